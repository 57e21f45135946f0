"""Judges whether a new model is good enough to take an alias over. The store moves the alias as it publishes."""

from contextlib import suppress

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.row_hashes import RowHashes
from fitserve.data.table import Table
from fitserve.errors import Conflict, DomainError, InvalidRequest, NotFound
from fitserve.model.metrics import HEADLINE, badness, require_metric
from fitserve.model.model import Model
from fitserve.model.scoring import score_rows
from fitserve.model.version import Promotion
from fitserve.notices import Notice
from fitserve.store.models import ModelStore
from fitserve.store.references import Key
from fitserve.store.tables import TableStore
from fitserve.training.spec import Promote
from fitserve.training.train import Trained
from fitserve.wording import counted

_MIN_ROWS_LEFT = 30  # Of a dataset that lost some. Fewer are too few to judge by.
_ADVICE = "give promote a dataset of rows that were kept out of training"


def require_other_rows(table: Table, trial: Table) -> None:
    """Refuses the plain case before any time is spent on the fit."""
    if table.rows == trial.rows and table.checksum() == trial.checksum():
        raise InvalidRequest(f"The dataset of promote is the one to fit on, so any model would pass; {_ADVICE}.")


def judge(models: ModelStore, tables: TableStore, name: str, new: Trained, rule: Promote, trial: Table) -> Promotion:
    """The version is stored whatever this finds, so a failure here is a reason, not an error."""
    task = new.model.target.task
    verdict = Promotion(rule.alias, False, metric := rule.metric or HEADLINE[task])
    try:
        key = models.resolve(f"{name}@{rule.alias}")
    except NotFound:
        key = None
    try:
        require_metric(metric, task)
        verdict.previous_version = key.version if key else None
        previous = models.load(key)[0] if key else None
        fitted_on = _fitted_on(new.model, new.rows, trial)
        if key and previous:
            fitted_on |= _fitted_on_before(models, tables, key, previous, trial)
        trial = _fresh_rows(trial, fitted_on, new.version.warnings)
        verdict.score = score_rows(new.model, trial, [])[1].get(metric)
        verdict.previous_score = score_rows(previous, trial, [])[1].get(metric) if previous else None
        if verdict.score is None or (previous and verdict.previous_score is None):
            raise Conflict(f"The dataset leaves {metric} undefined.")
        if (drop := badness(metric, verdict.score) - badness(metric, verdict.previous_score)) > rule.max_drop:
            worse = f"Its {metric} is worse than version {verdict.previous_version}'s by {drop:.4g}"
            raise Conflict(f"{worse}, and max_drop is {rule.max_drop:g}.")
        verdict.promoted = True
    except DomainError as error:
        verdict.reason = error.detail
    return verdict


def _fitted_on(model: Model, rows: RowHashes, table: Table) -> Array:
    with table.locating():
        return rows.fitted_on(*model.labelled(table))


def _fitted_on_before(models: ModelStore, tables: TableStore, key: Key, model: Model, trial: Table) -> Array:
    """An imported or older version has no hashes, but may name its dataset, or at least that dataset's checksum."""
    rows, origin = models.row_hashes(key), models.version(key).data
    is_the_same = origin is not None and origin.sha256 == trial.checksum()
    if rows is None and origin is not None and origin.dataset is not None:
        with suppress(NotFound):
            rows = RowHashes.of(*model.labelled(tables.dataset_table(origin.dataset)))
    return np.full(trial.rows, is_the_same) if is_the_same or rows is None else _fitted_on(model, rows, trial)


def _fresh_rows(trial: Table, fitted_on: Array, notices: list[Notice]) -> Table:
    if not (count := int(fitted_on.sum())):
        return trial
    found = (
        f"This version or the alias's was fitted on {count:,} of the {counted(trial.rows, 'row')} of promote's dataset"
    )
    if trial.rows - count < _MIN_ROWS_LEFT:
        raise Conflict(f"{found}; {_ADVICE}.")
    notices.append(Notice("rows_dropped", f"{found}, so both were judged on the others."))
    return trial.take(np.flatnonzero(~fitted_on))
