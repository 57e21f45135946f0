"""How much each column says about the target, from the observed frequencies."""

import math
from typing import Any

import numpy as np
from scipy.special import entr

from fitserve.data.arrays import Array
from fitserve.data.typed import Typed
from fitserve.errors import InvalidRequest
from fitserve.notices import Notice
from fitserve.training.task import LearningTask
from fitserve.wording import quoted

_BINS = 10
_MOST_UNBINNED = 20


def information(task: LearningTask, unit: str, notices: list[Notice]) -> dict[str, Any]:
    """A missing value is a level of its own."""
    rows, scale = task.columns.rows, 1 / math.log(2) if unit == "bits" else 1
    if task.target.generated is not None:
        raise InvalidRequest("information needs a class or a number as the target.")
    y = rows.y if task.target.classes else _binned(rows.y, task.target.name, notices)

    def entropy(codes: Array) -> float:
        totals = np.bincount(np.unique(codes, return_inverse=True)[1], rows.weights)
        return float(entr(totals / totals.sum()).sum() * scale)

    whole, columns = entropy(y), {}
    for name, typed in zip(task.columns.names, task.columns.typed, strict=True):
        with rows.table.locating():
            codes = _codes(typed, task, notices)
        if codes is not None:
            left = min(max(entropy(codes.astype(np.int64) * (y.max() + 1) + y) - entropy(codes), 0), whole)
            columns[name] = {"conditional_entropy": left, "mutual_information": whole - left}
    return {"entropy": whole, "unit": unit, "columns": columns}


def _codes(typed: Typed, task: LearningTask, notices: list[Notice]) -> Array | None:
    name = typed.column.name
    if typed.is_number:
        return _binned(typed.numbers(), name, notices)
    if typed.type == "date":
        given = task.spec.types.get(name)
        return _binned(typed.days(given.order if given else None), name, notices)
    if typed.type in ("category", "ordinal"):
        codes = typed.levels().codes
        if codes.max() * 5 > len(codes) > 50:
            notices.append(
                Notice(
                    "few_rows_a_level", f"{quoted(name)} has so many levels that its information is overstated.", name
                )
            )
        return codes
    notices.append(
        Notice("column_ignored", f"Column {quoted(name)} is left out: {typed.type} values have no frequencies.", name)
    )
    return None


def _binned(values: Array, name: str, notices: list[Notice]) -> Array:
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) <= _MOST_UNBINNED:
        return codes
    notices.append(Notice("values_binned", f"{quoted(name)} is cut into {_BINS} bins of about equal count.", name))
    edges = np.nanquantile(values, np.arange(1, _BINS) / _BINS)
    return np.where(np.isnan(values), _BINS, np.searchsorted(edges, values))
