"""Measures a model on rows that include the target."""

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.table import Table
from fitserve.errors import InvalidRequest
from fitserve.model.deciding import Threshold, by_min_probability, by_threshold, require_classes_for
from fitserve.model.deviance import with_deviance_explained
from fitserve.model.diagnostics import details_of
from fitserve.model.lift import Experience, has_amounts, ranking
from fitserve.model.members import response_of
from fitserve.model.metrics import Metrics, metrics_of
from fitserve.model.model import Model
from fitserve.model.rows import LabelledRows, rows_that_count
from fitserve.notices import Notice
from fitserve.wording import counted, listed, quoted
from fitserve.workload import claim

_TARIFF_COLUMNS = 30  # Of actual against expected. Each costs a pass over the rows, so other models get fewer.


def score_rows(
    model: Model,
    table: Table,
    notices: list[Notice],
    threshold: Threshold | None = None,
    min_probability: float | None = None,
) -> tuple[int, Metrics]:
    """Gives the rows that counted, and the metrics; weighted if the table has the column that training was."""
    if not table.rows:
        raise InvalidRequest("There are no rows to score.")
    require_classes_for(min_probability, model.target)
    claim("scores", table.rows * model.answer_bytes)
    target, rows = model.target, _labelled(model, table, notices)
    y, weights = rows.y, rows.weights
    by_column = model.by_column(_TARIFF_COLUMNS) if model.is_tariff else model.by_column()

    def experience(own: slice, outputs: Array) -> Experience:
        weighing = (None if each is None else each[own] for each in (weights, rows.exposure))
        return Experience.of(target, y[own], outputs, *weighing)

    parts, offsets = [], []
    for own, features, outputs in model.answered(rows.table, notices):
        parts.append(outputs)
        offsets += [] if features.offset is None else [features.offset]
        if has_amounts(target):
            by_column.add(features, experience(own, outputs))
    scored = target, model.distribution, y, (outputs := np.concatenate(parts)), weights
    metrics = metrics_of(*scored, model.cutoff_for(threshold))
    offset = np.concatenate(offsets) if offsets else None
    metrics = with_deviance_explained(metrics, response_of(model.members, model.blend), y, weights, offset)
    details = details_of(*scored, metrics.get("confusion"))
    details |= by_threshold(target, y, outputs, weights, model.costs, metrics)
    if target.classes is not None:
        least = model.min_probability if min_probability is None else min_probability
        details |= by_min_probability(y, model.classes_for(outputs, threshold), outputs, weights, least)
    if has_amounts(target):
        details |= ranking(experience(slice(None), outputs)) | {"actual_vs_expected": by_column.tables()}
    return len(y), metrics | details


def _labelled(model: Model, table: Table, notices: list[Notice]) -> LabelledRows:
    name, classes = model.target.name, model.target.classes
    weight = model.weight if model.weight is not None and table.find(model.weight) else None
    with table.locating():
        y = model.target.encode(table.require(name))
    rows = rows_that_count(table, name, y, weight, model.schema.exposure, notices)
    if classes is None:
        return rows
    if unseen := int((rows.y == len(classes)).sum()):
        detail = f"{quoted(name)} is none of {listed(classes)} in {counted(unseen, 'row')}."
        notices.append(Notice("unseen_class", f"{detail} They count as wrong.", name))
    return LabelledRows(rows.table, rows.y.astype(np.intp), rows.weights, rows.exposure)
