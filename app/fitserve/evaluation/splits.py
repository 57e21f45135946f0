"""Which rows each fold trains on, and which it is scored on."""

from typing import NamedTuple

import numpy as np

from fitserve.data.arrays import Array, first
from fitserve.data.folds import assign_folds
from fitserve.data.inference import infer
from fitserve.data.levels import distinct
from fitserve.data.table import Column
from fitserve.errors import InvalidRequest, InvalidValue
from fitserve.model.task import LearningTask
from fitserve.wording import counted, quoted


class Split(NamedTuple):
    train: Array
    test: Array


def splits_of(task: LearningTask, folds: int, group: str | None = None, time: str | None = None) -> list[Split]:
    table, seed = task.rows.table, task.spec.seed
    with table.locating():
        if time is not None:
            blocks = _in_time(table.require(time), folds + 1)
            found = [
                Split(np.flatnonzero(blocks < block), np.flatnonzero(blocks == block)) for block in range(1, folds + 1)
            ]
        else:
            classes = task.rows.y if task.target.classes else None
            each = (
                assign_folds(table.rows, folds, classes, seed)
                if group is None
                else _by_group(table.require(group), folds, seed)
            )
            found = [Split(np.flatnonzero(each != fold), np.flatnonzero(each == fold)) for fold in range(folds)]
    if not all(len(split.test) and len(split.train) for split in found):
        what = "distinct times" if time else "groups" if group else "rows"
        raise InvalidRequest(f"There are too few {what} for {counted(folds, 'fold')}; lower folds.")
    return found


def _by_group(column: Column, folds: int, seed: int) -> Array:
    """The largest groups first, each into the fold that has fewest rows."""
    codes = distinct(column).codes
    _require_known(column, codes < 0)
    sizes, totals = np.bincount(codes), [0] * folds
    fold_of = np.empty(len(sizes), int)
    order = np.random.default_rng(seed).permutation(len(sizes))
    for group in order[np.argsort(-sizes[order], kind="stable")].tolist():
        fold_of[group] = fold = totals.index(min(totals))
        totals[fold] += int(sizes[group])
    return fold_of[codes]


def _in_time(column: Column, blocks: int) -> Array:
    """Blocks of about one size, in order. Rows of the same time stay together."""
    typed = infer(column)
    times = typed.numbers() if typed.type == "number" else typed.days()
    _require_known(column, np.isnan(times))
    _, index, counts = np.unique(times, return_inverse=True, return_counts=True)
    return ((counts.cumsum() - counts / 2) * blocks // len(times)).astype(int)[index]


def _require_known(column: Column, missing: Array) -> None:
    if (row := first(missing)) is not None:
        raise InvalidValue(
            f"Column {quoted(column.name)} decides the folds, so every row needs a value.", column.name, row
        )
