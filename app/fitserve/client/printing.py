"""Lays a summary out as text, in the manner of R's."""

from collections.abc import Sequence
from typing import Any

_MOST_IMPORTANT, _MOST_LEVELS, _CURVE_POINTS = 15, 30, 8
_RATIOS = {"relativity": "Relativity", "odds_ratio": "Odds ratio"}
_FIGURES = {
    "dispersion": "Dispersion",
    "null_deviance": "Null deviance",
    "deviance": "Residual deviance",
    "df_residual": "Residual degrees of freedom",
    "effective_terms": "Effective terms",
    "aic": "AIC",
    "theta": "Theta",
    "clusters": "Clusters",
    "parameters": "Weights",
    "best_epoch": "Best epoch",
    "trees": "Trees",
}


def summary_lines(summary: dict[str, Any]) -> list[str]:
    lines = [f"Model: {summary['model']}@{summary['version']}", "", *_coefficients(summary), ""]
    lines += [f"Standard errors: {summary['covariance']}"] if summary.get("covariance") else []
    lines += [f"{title}: {summary[key]:.7g}" for key, title in _FIGURES.items() if summary.get(key) is not None]
    lines += [
        f"{each['class']}: {', '.join(word['word'] for word in each['words'])}"
        for each in summary.get("telling_words", ())
    ]
    lines += _relativities(summary.get("relativities", []))
    if experience := summary.get("experience"):
        source = f"{experience['rows']:,} {'held-out' if experience['held_out'] else 'training'} rows"
        lines += ["", f"Actual against expected, on {source}:", *experience_lines(experience)]
    if leading := summary.get("importance", [])[:_MOST_IMPORTANT]:
        lines += ["", "Importance:", *(f"{each['importance']:6.1%}  {each['column']}" for each in leading)]
    return lines


def experience_lines(experience: dict[str, Any]) -> list[str]:
    """Takes a summary's experience, or a score's metrics."""
    keys = "rows", "exposure", "actual", "expected", "ratio"
    rows = [["", *map(str.capitalize, keys), "Lift"]]
    rows += [
        [f"tenth {each['tenth']}", *(_figure(each[key]) for key in (*keys, "lift"))] for each in experience["tenths"]
    ]
    for table in experience["actual_vs_expected"]:
        levels = table["levels"][:_MOST_LEVELS]
        rows += [[f"{table['column']}={each['level']}", *(_figure(each[key]) for key in keys), ""] for each in levels]
        rows += _more(len(table["levels"]) - len(levels), len(rows[0]))
    return [*_aligned(rows), *([] if experience["gini"] is None else [f"Gini: {experience['gini']:.4f}"])]


def _coefficients(summary: dict[str, Any]) -> list[str]:
    if not (terms := summary["terms"]):
        return []
    test = summary.get("test", "z")
    titles = {"estimate": "Estimate", "std_error": "Std. Error", "statistic": f"{test} value"}
    titles |= {"p_value": f"Pr(>|{test}|)", "mean": "Mean", "std": "Std. Dev."}
    titles = {key: title for key, title in titles.items() if any(term.get(key) is not None for term in terms)}
    rows, stars = [["", *titles.values()]], ["", *(_stars(term["p_value"]) for term in terms)]
    for term in terms:
        name = "(Intercept)" if term["term"] == "intercept" else term["term"]
        name += f" [{term['class']}]" if "class" in term else ""
        rows.append([name, *((_p_value if key == "p_value" else _figure)(term.get(key)) for key in titles)])
    lines = ["Coefficients:", *(f"{line} {star}".rstrip() for line, star in zip(_aligned(rows), stars, strict=True))]
    lines += [f"... and {more:,} more"] if (more := summary["terms_total"] - len(terms)) else []
    codes = ["---", "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"]
    return lines + codes * ("p_value" in titles)


def _relativities(tables: list[dict[str, Any]]) -> list[str]:
    """Slopes alone would repeat the coefficients."""
    if all(table["form"] in ("intercept", "slope") for table in tables):
        return []
    first = tables[0]["levels"][0]
    ratio = next((name for name in _RATIOS if name in first), None)
    keys = ["rows", "exposure"][: 1 + (first["exposure"] is not None)]
    rows = [["", *map(str.capitalize, keys), _RATIOS.get(ratio or "", "Effect"), "2.5%", "97.5%"]]
    keys += ["estimate", "ci_low", "ci_high"] if ratio is None else [ratio, f"{ratio}_low", f"{ratio}_high"]
    for table in tables:
        levels = _printed_levels(table)
        for each in levels:
            level = each["level"] if isinstance(each["level"], str) else _figure(each["level"])
            name = "(Base row)" if table["form"] == "intercept" else f"{table['column']}={level}"
            cells = ["" if each[key] is None else _figure(each[key]) for key in keys]
            rows.append([name + " (base)" * each["base"], *cells])
        rows += [[f"{table['column']}: too many to list", *[""] * len(keys)]] * (table["form"] == "left_out")
        rows += _more(0 if table["form"] == "curve" else table["levels_total"] - len(levels), len(rows[0]))
    return ["", "Against the base row:", *_aligned(rows)]


def _printed_levels(table: dict[str, Any]) -> list[dict[str, Any]]:
    """A curve is shown by a few points, with its ends and its base."""
    levels = table["levels"]
    if table["form"] != "curve":
        return levels[:_MOST_LEVELS]
    step = -(-len(levels) // _CURVE_POINTS)
    return [each for at, each in enumerate(levels) if each["base"] or not at % step or each is levels[-1]]


def _more(count: int, width: int) -> list[list[str]]:
    return [[f"... and {count:,} more", *[""] * (width - 1)]] if count else []


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [" ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in rows]


def _figure(value: float | None) -> str:
    if value is None:
        return "NA"
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:.5g}"


def _p_value(value: float | None) -> str:
    return "NA" if value is None else "<2e-16" if value < 2e-16 else f"{value:.3g}"


def _stars(p_value: float | None) -> str:
    marks = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
    return next((mark for bound, mark in marks if p_value is not None and p_value < bound), "")
