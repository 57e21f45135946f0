"""The report's relativities, and its actual against expected."""

from typing import Any

import numpy as np

from fitserve.model.model import Model
from fitserve.model.relativities import RelativityTable
from fitserve.report.charts import Chart, Series, chart

_MOST_TABLES, _MOST_LEVELS = 24, 40
_SCALES = {"relativity": "Relativity", "odds_ratio": "Odds ratio"}


def relativities_of(model: Model) -> dict[str, Any] | None:
    """Shows ratios where the link gives them, and else differences."""
    if len(model.relativities) < 2:
        return None
    base, *tables = model.relativities
    ratio = next((name for name in _SCALES if name in base.figures), None)
    keys = ("estimate", "ci_low", "ci_high") if ratio is None else (ratio, f"{ratio}_low", f"{ratio}_high")
    title, shown = _SCALES.get(ratio or "", "Effect"), tables[:_MOST_TABLES]
    return {
        "title": title,
        "keys": keys,
        "base": base.rows(slice(None))[0],
        "curves": [curve for table in shown if (curve := _curve(table, keys, title))],
        "tables": [table for each in shown if (table := _levels(each))],
        "left_out": [table.column for table in tables if table.form == "left_out"],
        "more": len(tables) - len(shown),
    }


def lift_chart(experience: dict[str, Any]) -> Chart:
    def rates(amount: str) -> list[tuple[float, float]]:
        return [(each["tenth"], each[amount] / each["exposure"]) for each in experience["tenths"] if each["exposure"]]

    series = Series(rates("expected"), "line", "Expected"), Series(rates("actual"), "second", "Actual")
    return chart("By tenth of the prediction", "Each tenth has about as much exposure.", "Tenth", "Rate", *series)


def _curve(table: RelativityTable, keys: tuple[str, str, str], title: str) -> Chart | None:
    rows = [row for row in table.rows(slice(None if table.form == "curve" else 0)) if not isinstance(row["level"], str)]
    if not (line := [(row["level"], row[keys[0]]) for row in rows if row[keys[0]] is not None]):
        return None
    low, high = ([(row["level"], row[keys[0] if row["base"] else key]) for row in rows] for key in keys[1:])
    has_band = all(y is not None for _, y in (*low, *high))
    base = next(row["level"] for row in rows if row["base"])
    caption = f"Against {base:g}" + (", with its 95% band." if has_band else ".")
    band = [Series([*low, *reversed(high)], "band")] * has_band
    return chart(table.column, caption, table.column, title, *band, Series(line, "line"))


def _levels(table: RelativityTable) -> dict[str, Any] | None:
    """Gives what no curve shows. Of very many levels, it keeps the base and those with most rows."""
    if table.form == "curve":
        listed = np.flatnonzero([isinstance(level, str) for level in table.levels])
    else:
        listed = np.flatnonzero(~table.is_base | (table.form != "interaction"))
    sizes = np.where(table.is_base, np.inf, np.nan_to_num(table.figures["rows"]))[listed]
    rows = table.take(np.sort(listed[np.argsort(-sizes, kind="stable")[:_MOST_LEVELS]])).rows(slice(None))
    return {"column": table.column, "levels": rows, "more": len(listed) - len(rows)} if rows else None
