"""A version's report, and the front page."""

from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from fitserve.data.levels import spelling
from fitserve.model.influence import Effect
from fitserve.model.model import Model
from fitserve.model.version import Version
from fitserve.report.charts import Axis, Chart, Series, chart
from fitserve.report.tariff import lift_chart, relativities_of

_MOST_TERMS, _MOST_CLASSES, _MOST_INPUTS = 30, 12, 60
_MOST_COLUMNS = 15
_DIAGONAL = Series([(0, 0), (1, 1)], "guide")
METRICS = {
    "accuracy": ("Accuracy", "The share of rows classed correctly"),
    "auc": ("AUC", "How well it ranks: 0.5 is chance, 1 is perfect"),
    "f1": ("F1", "Precision and recall together; higher is better"),
    "log_loss": ("Log loss", "The cost of its probabilities; lower is better"),
    "deviance_explained": ("Deviance explained", "The share of a constant's loss that it removes"),
    "r2": ("R²", "The share of the variation that it explains"),
    "rmse": ("RMSE", "A typical error, with large ones counting more"),
    "mae": ("MAE", "The average size of an error"),
    "deviance": ("Deviance", "The loss that it minimises; lower is better"),
    "bleu": ("BLEU", "Overlap with the references, from 0 to 100"),
    "exact_match": ("Exact match", "The share of rows that are exactly right"),
}


def figure(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"


@cache
def _templates() -> Environment:
    loader = PackageLoader("fitserve.report")
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"figure": figure, "spelling": spelling}
    return templates


def front_page(models: list[Version], more: bool, jobs: list[Any]) -> str:
    return _templates().get_template("front.html").render(models=models, more=more, jobs=jobs, names=METRICS)


def report_page(model: Model, version: Version) -> str:
    summary = model.summary(slice(_MOST_TERMS))
    terms = [term for term in summary["terms"] if term["estimate"] is not None and term["term"] != "intercept"]
    # Naive Bayes has no coefficients, and the first few of thousands of words would say nothing.
    terms = [] if version.estimator["kind"] == "naive_bayes" or model.lead.preparation.reads_content else terms
    for term in terms:
        term["axis"] = Axis.around("", (0, term["estimate"], term["ci_low"], term["ci_high"]), 4, 116)
    return (
        _templates()
        .get_template("report.html")
        .render(
            version=version,
            plots=model.plots,
            names=METRICS,
            inputs=version.inputs[:_MOST_INPUTS],
            charts=_charts(model, summary),
            importance=summary["importance"][:_MOST_COLUMNS],
            effects=_effects(model, summary["effects"]),
            shows_deviance=(model.distribution.family != "gaussian" and not version.classes)
            or version.estimator["kind"] == "glm",
            terms=terms,
            terms_total=summary["terms_total"],
            words=summary.get("telling_words", [])[:_MOST_CLASSES],
            confusion=_confusion(version),
            relativities=relativities_of(model),
            experience=(experience := model.experience),
            lift_chart=experience and lift_chart(experience),
            by_column=experience
            and [(each["column"], "level", each["levels"]) for each in experience["actual_vs_expected"]],
        )
    )


def _charts(model: Model, summary: dict[str, Any]) -> list[Chart]:
    plots, charts = model.plots, []
    assert plots is not None
    source = "Held-out rows." if plots.held_out else "Training rows."
    if plots.roc:
        caption = f"The nearer the top left, the better. {source}"
        charts.append(
            chart("ROC curve", caption, "False alarms", "Events caught", _DIAGONAL, Series(plots.roc, "line"))
        )
    if plots.calibration:
        points = [(each["predicted"], each["observed"]) for each in plots.calibration]
        caption = f"On the diagonal, its probabilities can be taken at their word. {source}"
        series = _DIAGONAL, Series(points, "line"), Series(points, "dots")
        charts.append(chart("Calibration", caption, "Predicted probability", "Observed share", *series))
    if plots.residuals:
        level = Series([(bound(each[0] for each in plots.residuals), 0) for bound in (min, max)], "guide")
        caption = f"A curve or a funnel means that the model misses something. {source}"
        charts.append(
            chart("Residuals", caption, "Prediction", "Actual less predicted", level, Series(plots.residuals, "dots"))
        )
    if len(history := summary.get("loss_history", [])) > 2:
        epochs = summary.get("epochs", [])
        held = [(each.epoch, each.validation_loss) for each in epochs if each.validation_loss is not None]
        curves = [Series(list(enumerate(history, bool(epochs)))[:: -(-len(history) // 500)], "line", "Training rows")]
        curves += [Series(held, "second", "Held-out rows")] if held else []
        charts.append(chart("Loss curve", "How training went.", "Epoch" if epochs else "Iteration", "Loss", *curves))
    return charts


def _effects(model: Model, effects: list[Effect]) -> list[dict[str, Any]]:
    """A number's effect is a curve, and any other is a row for each value. Of many classes, one that it moves most."""
    shown, target = [], model.target
    for effect in effects:
        means, of = np.array(effect.predictions), f"Mean {target.name}"
        if means.ndim == 2:
            index = int(np.ptp(means, 0).argmax()) if target.positive is None else target.positive
            means, of = means[:, index], f"Chance of {spelling(target.labels[index])}"
        points = list(zip(effect.values, means.tolist(), strict=True))
        is_curve = not isinstance(effect.values[0], str)
        curve = (
            chart(effect.column, "", effect.column, of, Series(points, "line"), Series(points, "dots"))
            if is_curve
            else None
        )
        shown.append(
            {
                "column": effect.column,
                "of": of,
                "chart": curve,
                "points": points,
                "axis": Axis.around("", means.tolist(), 4, 116),
            }
        )
    return shown


def _confusion(version: Version) -> dict[str, Any] | None:
    """Of the commonest classes."""
    held_out = "confusion" in (version.metrics.validation or {})
    counts = np.array(
        ((version.metrics.validation if held_out else None) or version.metrics.train).get("confusion", [])
    )
    if not len(counts) or version.classes is None:
        return None
    shown = np.sort(np.argsort(-counts.sum(1), kind="stable")[:_MOST_CLASSES])
    rows = [[(counts[i, j], counts[i, j] / (counts[i].sum() or 1)) for j in shown] for i in shown]
    return {"labels": [version.classes[index] for index in shown], "rows": rows, "held_out": held_out}
