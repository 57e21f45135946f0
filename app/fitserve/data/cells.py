"""Cells that hold more than one plain value."""

from contextlib import suppress
from typing import Any

import msgspec

from fitserve.data.table import Column, as_text


def nested_cells(column: Column) -> list[Any]:
    """As Python values. A file can only hold a list or an object as JSON text, so that is decoded."""
    cells = as_text(column.cells).to_pylist()
    if column.untyped:
        for row, cell in enumerate(cells):
            if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
                with suppress(msgspec.DecodeError, RecursionError):
                    cells[row] = msgspec.json.decode(cell)
    return cells


def depth(cell: Any) -> int:
    levels = 0
    while isinstance(cell, list):
        cell, levels = cell[0] if cell else None, levels + 1
    return levels
