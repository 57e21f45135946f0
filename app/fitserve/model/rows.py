"""The rows that count: those with a target and a weight."""

from dataclasses import dataclass, replace

import numpy as np

from fitserve.data.arrays import Array, first
from fitserve.data.numbers import read_numbers
from fitserve.data.schema import required_numbers
from fitserve.data.table import Table
from fitserve.errors import InvalidTarget, InvalidValue
from fitserve.notices import Notice
from fitserve.wording import counted, quoted


@dataclass(frozen=True)
class LabelledRows:
    table: Table
    y: Array
    weights: Array | None
    exposure: Array | None = None

    def take(self, rows: Array) -> "LabelledRows":
        weights, exposure = (None if each is None else each[rows] for each in (self.weights, self.exposure))
        return LabelledRows(self.table.take(rows), self.y[rows], weights, exposure)


def rows_that_count(
    table: Table, target: str, y: Array, weight: str | None, exposure: str | None, notices: list[Notice]
) -> LabelledRows:
    """`y` is NaN, or None, where the target is missing."""

    def without(rows: LabelledRows, dropped: Array, column: str, why: str) -> LabelledRows:
        if not dropped.any():
            return rows
        if dropped.all():
            error = InvalidTarget if column == target else InvalidValue
            raise error(f"Every row has {why} in {quoted(column)}, so none is left.", column)
        notices.append(
            Notice(
                "rows_dropped", f"Left out {counted(int(dropped.sum()), 'row')} with {why} in {quoted(column)}.", column
            )
        )
        return rows.take(np.flatnonzero(~dropped))

    rows = without(
        LabelledRows(table, y, None), ~y.astype(bool) if y.dtype == object else np.isnan(y), target, "no target"
    )
    if weight is not None:
        with rows.table.locating():
            weights = required_numbers(rows.table, weight)
            if (row := first(weights < 0)) is not None:
                raise InvalidValue(
                    f"The weight {quoted(weight)} is {weights[row]:g}; weights cannot be negative.", weight, row
                )
        rows = without(replace(rows, weights=weights), weights == 0, weight, "a weight of zero")
    if exposure is not None:
        with rows.table.locating():
            unexposed = (amounts := read_numbers(rows.table.require(exposure))) == 0
            if (row := first(unexposed & (rows.y != 0))) is not None:
                detail = (
                    f"{quoted(target)} is not 0 where the exposure {quoted(exposure)} is; correct or remove the row."
                )
                raise InvalidValue(detail, exposure, row)
        rows = without(replace(rows, exposure=amounts), unexposed, exposure, "zero exposure")
    return rows
