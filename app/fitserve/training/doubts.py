"""Warns of whatever in a table could make a fit look better than it is, or hides a decision about it."""

import json
from contextlib import suppress
from typing import get_args

import numpy as np

from fitserve.data.dates import DateOrder, holds_dates
from fitserve.data.learning import Encoded, typed_as_given
from fitserve.data.table import Column, Table
from fitserve.data.tally import Tally
from fitserve.data.types import ColumnType
from fitserve.errors import InvalidValue
from fitserve.model.model import Model
from fitserve.model.version import MetricSets
from fitserve.notices import Notice
from fitserve.training.leaks import leaks
from fitserve.training.task import LearningTask
from fitserve.wording import counted, quoted

_MIN_COUNTED_ROWS, _MAX_COUNTER_SPAN = 20, 1.5  # A counter may have lost a third of its values to a test set.
_FEW_ROWS_A_CLASS = 50
_ORDER_SAMPLE_ROWS, _MIN_TIME_STEPS, _MIN_SHARE_IN_ORDER = 300, 10, 0.95


def doubts_about(table: Table, task: LearningTask, encoded: Encoded, model: Model, metrics: MetricSets) -> list[Notice]:
    tally = Tally()
    filled = model.filled
    assert model.profile is not None
    for encoder, share in zip(model.schema.encoders, model.profile.missing_shares.tolist(), strict=True):
        if share and encoder.name in filled:
            tally.add(filled[encoder.name], encoder.name, round(share * task.rows))
    notices = [*tally.notices(), *row_counters(task, encoded), *leaks(encoded, task.y, metrics.train)]
    notices += _about_encoders(task, model)
    return notices if metrics.validation is None else notices + doubts_about_splits(table, task)


def _about_encoders(task: LearningTask, model: Model) -> list[Notice]:
    pins, used = task.columns.embeddings.pins, {pin.column for pin in model.encoders}
    if task.spec.pretrained and not pins:
        return [Notice("encoder_unused", 'pretrained found no text or image column; give one that type in "types".')]
    unused = "did not help on held-out rows, so it is left out."
    notices = [
        Notice("encoder_unused", f"The embedding of {quoted(name)} {unused}", name) for name in pins if name not in used
    ]
    readable = [each.name for each in model.schema.cells if each.holds != "sequence"]
    is_open = readable and task.spec.pretrained is None and not pins and task.target.classes
    if is_open and (rows := round(float(np.median(task.target.constant)) * task.rows)) < _FEW_ROWS_A_CLASS:
        detail = f'A typical class has only {counted(rows, "row")}. With so few, "pretrained": true usually helps'
        notices.append(Notice("few_rows_a_class", f"{detail} a model to read {quoted(readable[0])}.", readable[0]))
    return notices


def doubts_about_splits(table: Table, task: LearningTask) -> list[Notice]:
    notices = []
    if task.columns.has_copies:
        detail = "Some rows are copies of others. The copies of a row were kept in one fold, or they would flatter the"
        notices.append(Notice("duplicate_rows", f"{detail} figures. If they were pasted by mistake, remove them."))
    if task.spec.time is None and (name := _ordering_date(table, task)) is not None:
        detail = (
            f"The rows are in order of {quoted(name)}, but the held-out rows were not the latest, so their figures "
            f'may flatter a forecast. To test on later rows, give "time": {json.dumps(name[:60], ensure_ascii=False)}.'
        )
        notices.append(Notice("rows_in_time_order", detail, name))
    return notices


def row_counters(task: LearningTask, encoded: Encoded) -> list[Notice]:
    """Finds numbers that count the rows, whatever their names. A dose may look the same, so they stay features."""
    statistics, rows, found = encoded.statistics, task.rows, []
    span = statistics.maximum - statistics.minimum + 1
    for index in np.flatnonzero((rows >= _MIN_COUNTED_ROWS) & (span >= rows) & (span <= _MAX_COUNTER_SPAN * rows)):
        name, values = encoded.schema.number_owners[index], encoded.features.numbers[index]
        if encoded.schema.inputs[name] != "number" or task.columns.is_chosen(name) or (values % 1 != 0).any():
            continue
        if len(np.unique(values)) == rows:
            detail = (
                f"{quoted(name)} seems to count the rows, and is used as a feature. If it is a row number, leave it"
            )
            found.append(
                Notice("row_counter", f'{detail} out of features; if it stands for time, give it as "time".', name)
            )
    return found


def _ordering_date(table: Table, task: LearningTask) -> str | None:
    """Finds a date column that the rows follow, as a whole or within each shop or customer. It need be no feature."""
    types = {each.column.name: each.type for each in task.columns.typed}
    head = np.arange(min(table.rows, _ORDER_SAMPLE_ROWS))
    for name, column in table.columns.items():
        if types.get(name, "date") != "date" or not (name in types or column.holds_text or holds_dates(column)):
            continue
        for rows in (head * table.rows // len(head), head)[: 1 + (len(head) < table.rows)]:
            if _runs_one_way(column.take(rows), task.spec.types.get(name)):
                return name
    return None


def _runs_one_way(column: Column, given: ColumnType | None) -> bool:
    if (typed := typed_as_given(column, given)).type != "date":
        return False
    # A few rows may not show whether the day or the month is first, and rows in order are so under either.
    for order in [given.order] if given and given.order else get_args(DateOrder):
        with suppress(InvalidValue):
            steps = np.diff((days := typed.days(order))[~np.isnan(days)])
            later, earlier = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
            if max(later, earlier) >= max(_MIN_TIME_STEPS, _MIN_SHARE_IN_ORDER * (later + earlier)):
                return True
    return False
