"""Makes a model of a fit: its figures, its threshold, its intervals and what it shows of its columns."""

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
from fitserve.model.deciding import Costs, Cutoff, cheapest_threshold
from fitserve.model.diagnostics import plots_of
from fitserve.model.members import distribution_of, outputs_of
from fitserve.model.metrics import held_out_metrics, metrics_of
from fitserve.model.model import Model, require_finite
from fitserve.model.version import MetricSets
from fitserve.training.fit import Fit
from fitserve.training.influence import influence_of
from fitserve.training.task import LearningTask
from fitserve.wording import counted

Seen = tuple[Array | slice, Array]

_FEW_CLASSES, _MAX_OUTPUTS = 10, 5_000_000
_MAX_BLEND_MEASURED_ROWS = 5000


def require_decidable(task: LearningTask) -> None:
    """Refuses a threshold or costs before any time is spent on the fit."""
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
    metrics = MetricSets(metrics_of(*scored(*seen), cutoff=cutoff), None, None)  # type: ignore[misc]
    if held is not None:
        metrics.validation = held_out_metrics(*scored(held.rows, held), cutoff=cutoff)  # type: ignore[misc]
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
    return structs.replace(model, influence=influence_of(model, encoded.features, spec.seed)), metrics


def _noise(task: LearningTask, encoded: Encoded, held: HeldOut) -> noise.Noise | None:
    some = slice(None, None, -(-len(held.rows) // noise.MAX_ROWS))
    features = replace(encoded.features, cells={}).take(rows := held.rows[some])
    levels = [each.unseen_code + 1 for each in encoded.schema.categories]
    is_share = task.columns.rows.y.max() <= 1 and getattr(task.spec.estimator, "family", None) == "binomial"
    bounds = 0.0 if task.y.min() >= 0 else None, 1.0 if is_share else None
    return noise.learn_noise(features, levels, task.y[rows], held.outputs[some], bounds)
