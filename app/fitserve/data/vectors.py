"""Cells that are lists of numbers of one length."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitserve.data.arrays import Array
from fitserve.data.cells import nested_cells
from fitserve.data.table import Column
from fitserve.errors import InvalidValue
from fitserve.wording import counted, quoted


def vectors_of(column: Column, width: int | None) -> Array:
    """Gives (width, rows), with NaN where a value is missing. With no width, the first list sets it."""
    name, cells = column.name, column.cells
    is_list = pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type)
    if is_list and not cells.null_count:
        lengths, flat = pc.list_value_length(cells).unique().to_pylist(), pc.list_flatten(cells)
        if lengths == [width or lengths[0]] and (pa.types.is_floating(flat.type) or pa.types.is_integer(flat.type)):
            return np.ascontiguousarray(flat.cast(pa.float64(), safe=False).to_numpy().reshape(len(cells), -1).T)
    rows = nested_cells(column)
    width = width or next((len(cell) for cell in rows if isinstance(cell, list)), 1)
    values = np.full((width, len(rows)), np.nan)
    for row, cell in enumerate(rows):
        try:
            if cell is not None:
                values[:, row] = np.array(cell, np.float64).reshape(width)
        except (ValueError, TypeError, OverflowError):
            detail = f"Column {quoted(name)} takes a list of {counted(width, 'number')}, not {quoted(cell)}."
            raise InvalidValue(detail, name, row) from None
    return values
