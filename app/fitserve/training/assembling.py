"""Makes a model of a fit: its figures, its threshold, its intervals and what it shows of its columns."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from fitserve.data.arrays import Array
from fitserve.data.encoders.base import CellsEncoder
from fitserve.data.features import Features
from fitserve.data.held_out import HeldOut
from fitserve.data.learning import Encoded
from fitserve.data.profile import profile_of
from fitserve.data.table import Table
from fitserve.errors import InvalidRequest
from fitserve.model import noise
from fitserve.model.deciding import Costs, Cutoff, cheapest_threshold, require_classes_for
from fitserve.model.deviance import with_deviance_explained
from fitserve.model.diagnostics import plots_of
from fitserve.model.lift import Experience, has_amounts, ranking
from fitserve.model.members import distribution_of, outputs_of, response_of
from fitserve.model.metrics import Metrics, held_out_metrics, metrics_of
from fitserve.model.model import Model, require_finite
from fitserve.model.version import MetricSets
from fitserve.training.fit import Fit
from fitserve.training.influence import influence_of
from fitserve.training.task import LearningTask
from fitserve.wording import counted

Seen = tuple[Array | slice, Array]

_FEW_CLASSES, _MAX_OUTPUTS = 10, 5_000_000
_MAX_BLEND_MEASURED_ROWS = 5000
_MAX_EXPERIENCE_ROWS = 20_000


def require_decidable(task: LearningTask) -> None:
    """Refuses a threshold or costs before any time is spent on the fit."""
    require_classes_for(task.spec.min_probability, task.target)
    if task.spec.threshold is not None:
        task.spec.threshold.cutoff(task.target)
    if task.spec.costs is not None and task.target.positive is None:
        raise InvalidRequest("costs need a target with two classes.")


def measured(task: LearningTask, fit: Fit, features: Features) -> Seen:
    """Gives training rows and their outputs. With many classes or a blend, those of every row would cost too much."""
    classes = len(task.target.classes or ())
    most = _MAX_OUTPUTS // classes if classes > _FEW_CLASSES else task.rows
    most = _MAX_BLEND_MEASURED_ROWS if any(each.predictor.is_slow for each in fit.members) else most
    rows = None if task.rows <= most else np.sort(np.random.default_rng(task.spec.seed).choice(task.rows, most, False))
    if fit.prepared is None or fit.prepared.sparse_numbers is not None:
        outputs = fit.outputs(features if rows is None else features.take(rows), classes)
    else:
        prepared = fit.prepared if rows is None else fit.prepared.take(rows)
        outputs = require_finite(outputs_of(fit.members, fit.blend, [prepared], classes))
    return slice(None) if rows is None else rows, outputs


def assembled(
    table: Table, task: LearningTask, encoded: Encoded, fit: Fit, seen: Seen, held: HeldOut | None
) -> tuple[Model, MetricSets]:
    target, spec, distribution = task.target, task.spec, distribution_of(fit.members, fit.blend)

    def scored(rows: Array | slice, outputs: Any) -> tuple[Any, ...]:
        return target, distribution, task.y[rows], outputs, None if task.weights is None else task.weights[rows]

    best_known = scored(*((held.rows, held.outputs) if held else seen))
    costs = None if spec.costs is None else Costs(**spec.costs.model_dump())
    cutoff = None if spec.threshold is None else spec.threshold.cutoff(target)
    if costs is not None and (positive := target.positive) is not None:
        _, _, y, outputs, weights = best_known
        cutoff = Cutoff(positive, cheapest_threshold(costs, y == positive, outputs[:, positive], weights))

    def measures(measure: Callable[..., Metrics], rows: Array | slice, outputs: Any) -> Metrics:
        *_, y, _, weights = arguments = scored(rows, outputs)
        offset = None if encoded.features.offset is None else encoded.features.offset[rows]
        response = response_of(fit.members, fit.blend)
        return with_deviance_explained(measure(*arguments, cutoff=cutoff), response, y, weights, offset)

    metrics = MetricSets(measures(metrics_of, *seen), None, None)
    if held is not None:
        metrics.validation = measures(held_out_metrics, held.rows, held)
        source = f"{counted(len(held.rows), 'held-out row')}, from {held.method}."
        metrics.validation_source = " ".join([source, task.splitter.described, held.choice]).strip()
    plots = plots_of(*best_known, held_out=held is not None)  # type: ignore[misc]
    # A text with no words is found out only as it is prepared. No request need send it.
    schema, used = encoded.schema, fit.columns.union(*(each.preparation.columns for each in fit.members))
    schema = structs.replace(
        schema, encoders=[each for each in schema.encoders if each.name in used or not isinstance(each, CellsEncoder)]
    )
    unused = [name for name in table.columns if name not in schema.inputs]
    profile = profile_of(schema, encoded.features, encoded.statistics)
    spread = _noise(task, encoded, held) if held is not None and target.task == "regression" else None
    model = Model(
        schema, profile, target, spec.weight, unused, fit.members, plots, fit.blend, spread, None, cutoff, costs
    )
    embedded = {name for member in fit.members for name in member.preparation.embedded}
    model = structs.replace(
        model, encoders=[pin for name, pin in task.columns.embeddings.pins.items() if name in embedded]
    )
    influence = influence_of(model, encoded.features, spec.seed)
    model = structs.replace(model, influence=influence, min_probability=spec.min_probability)
    if has_amounts(target):
        experience = _experience(model, task, encoded.features, (held.rows, held.outputs) if held else seen)
        model = structs.replace(model, experience={"held_out": held is not None} | experience)
    return model, metrics


def _experience(model: Model, task: LearningTask, features: Features, seen: Seen) -> dict[str, Any]:
    """Counts and amounts of money are too noisy for a sample. For other targets one does, and spares time."""
    rows, outputs = seen
    if not model.is_tariff and len(outputs) > _MAX_EXPERIENCE_ROWS:
        some = np.sort(np.random.default_rng(0).choice(len(outputs), _MAX_EXPERIENCE_ROWS, replace=False))
        rows, outputs = some if isinstance(rows, slice) else rows[some], outputs[some]
    weighing = (None if each is None else each[rows] for each in (task.weights, task.columns.rows.exposure))
    experience = Experience.of(model.target, task.y[rows], outputs, *weighing)
    (by_column := model.by_column()).add(features, experience, rows)
    return {"rows": len(outputs)} | ranking(experience) | {"actual_vs_expected": by_column.tables()}


def _noise(task: LearningTask, encoded: Encoded, held: HeldOut) -> noise.Noise | None:
    some = slice(None, None, -(-len(held.rows) // noise.MAX_ROWS))
    features = replace(encoded.features, cells={}).take(rows := held.rows[some])
    levels = [each.unseen_code + 1 for each in encoded.schema.categories]
    is_share = task.columns.rows.y.max() <= 1 and getattr(task.spec.estimator, "family", None) == "binomial"
    bounds = 0.0 if task.y.min() >= 0 else None, 1.0 if is_share else None
    return noise.learn_noise(features, levels, task.y[rows], held.outputs[some], bounds)
