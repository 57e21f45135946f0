"""Warnings about whatever could make a fit look better than it is."""

import numpy as np
import pandas as pd
import pytest

from fitting import fit, labelled, measured, subset


@pytest.mark.parametrize("columns", [measured(), labelled(3)], ids=["number", "class"])
def test_a_column_that_gives_the_target_away_is_pointed_out(columns):
    give_away = columns["y"] * 1.2 if columns["y"].dtype == float else np.array(["p", "q", "r"])[columns["y"]]
    assert [
        each.column for each in fit(columns | {"later": give_away}).version.warnings if each.code == "target_leak"
    ] == ["later"]
    assert (
        "target_leak"
        not in fit(columns | {"y": columns["a"] / 300 + columns["b"] * 1000 + np.sin(np.arange(300)) / 10}).warnings
    )


def warned(model, code):
    return [each.column for each in model.version.warnings if each.code == code]


@pytest.mark.parametrize("combine", [np.add, np.subtract, np.multiply], ids=["sum", "difference", "product"])
def test_the_parts_of_a_target_are_pointed_out(combine):
    rng = np.random.default_rng(0)
    casual, members = rng.poisson(rng.gamma(2, 20, (2, 800))) + 1
    columns = {
        "heat": casual + rng.normal(0, 9, 800),
        "casual": casual,
        "wind": rng.normal(size=800),
        "members": members,
    }
    assert warned(fit(columns | {"y": combine(casual, members)}), "target_leak") == ["casual", "members"]


@pytest.mark.parametrize(
    "order", [np.arange(1, 301), np.random.default_rng(0).permutation(375)[:300]], ids=["whole", "split"]
)
def test_a_row_counter_is_pointed_out_whatever_its_name(order):
    columns = measured() | {"instant": order, "age": np.arange(300) % 60, "price": np.arange(300) * 7}
    assert warned(fit(columns), "row_counter") == ["instant"]
    assert warned(fit(columns, time="instant"), "row_counter") == []


@pytest.mark.parametrize("layout", ["forwards", "backwards", "by shop", "day first", "no feature"])
def test_rows_in_order_of_a_date_are_pointed_out_unless_time_is_given(layout):
    days = {"backwards": np.arange(900)[::-1], "by shop": np.arange(900) % 150}.get(layout, np.arange(900) // 3)
    written = (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime(
        "%d/%m/%Y" if layout == "day first" else "%Y-%m-%d"
    )
    columns, fields = measured(900) | {"day": list(written)}, {"features": ["a"]} if layout == "no feature" else {}
    assert warned(fit(columns, **fields), "rows_in_time_order") == ["day"]
    assert warned(fit(columns, time="day", **fields), "rows_in_time_order") == []
    assert warned(fit(subset(columns, np.random.default_rng(0).permutation(900)), **fields), "rows_in_time_order") == []
