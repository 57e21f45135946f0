"""Sets aside the rows of a file or a sheet that are no data: empty rows, notes under the table, and totals."""

import re
from dataclasses import replace
from functools import reduce
from statistics import median
from typing import Any

import numpy as np
import pyarrow.compute as pc

from fitserve.data.arrays import Array
from fitserve.data.readers.header import is_number
from fitserve.data.readers.totals import shape_of, summary_rows
from fitserve.data.table import Table
from fitserve.notices import Notice
from fitserve.wording import lines_named

MAX_FOOTER_LINES = 20
_ROWS_ABOVE = 20  # A footer is told from these.
_MAX_LABEL_WORDS = 3


def data_rows(table: Table) -> Table:
    kept, notices = np.flatnonzero(filled) if (filled := _filled(table)) is not None else None, list(table.warnings)

    def report(rows: Any, why: str) -> None:
        if len(rows):
            where = lines_named([row + (table.first_line or 1) for row in rows], "line" if table.first_line else "row")
            notices.append(Notice("rows_skipped", f"Skipped {where} as {why}."))

    rest = table if kept is None else _part(table, kept)
    places = np.arange(rest.rows) if kept is None else kept
    end = rest.rows - _footer_rows(rest, places)
    summaries = summary_rows(rest.slice(0, end))
    if kept is None and end == table.rows and not summaries:
        return table
    if filled is not None:
        report(np.flatnonzero(~filled).tolist(), "empty")
    report(places[summaries].tolist(), "totals or averages of other rows")
    report(places[end:].tolist(), "notes under the table")
    return replace(_part(table, np.delete(places[:end], summaries)), warnings=notices)


def _filled(table: Table) -> Array | None:
    """Marks the rows that hold anything. It is None if all do."""
    cells = [column.cells for column in table.columns.values()]
    if not cells or not all(each.null_count for each in cells):
        return None
    filled = reduce(pc.or_, (each.is_valid() for each in cells)).to_numpy()
    return None if filled.all() else filled


def _part(table: Table, rows: Array) -> Table:
    """Its rows count from 0 again, and keep their lines if they are one run."""
    if not len(rows) or rows[-1] - rows[0] + 1 == len(rows):
        start = int(rows[0]) if len(rows) else 0
        return replace(
            table.slice(start, len(rows)), origin=None, first_line=table.first_line and table.first_line + start
        )
    return replace(table.take(rows), origin=None, first_line=None)


def _footer_rows(table: Table, places: Array) -> int:
    """Counts the last rows that have words in the first cell alone, or in a few cells after an empty row."""
    columns = list(table.columns.values())
    if len(columns) < 2 or table.rows < 2 or (columns[1].cells[-1].is_valid and not columns[-1].cells.null_count):
        return 0
    start = max(table.rows - MAX_FOOTER_LINES - _ROWS_ABOVE, 0)
    rows = list(zip(*(column.cells.slice(start).to_pylist() for column in columns), strict=True))
    end = len(rows)
    while end > 1 and len(rows) - end < MAX_FOOTER_LINES and _has_words_alone(rows[end - 1]):
        end -= 1
    above = rows[:end]
    for place in range(end, len(rows)):
        stands_apart = places[start + place] - places[start + place - 1] > 1 and not any(map(_has_words_alone, above))
        if stands_apart or (all(_is_lone(row) for row in rows[place:]) and _is_unlike(rows[place][0], above)):
            return len(rows) - place
    return 0


def _has_words_alone(row: tuple[Any, ...]) -> bool:
    return None in row and all(cell is None or (isinstance(cell, str) and not is_amount(cell)) for cell in row)


def is_amount(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(is_number(cell) and not re.search(r"[^\W\d]{4}", cell))


def _is_lone(row: tuple[Any, ...]) -> bool:
    """A note such as "Source:" may go on in the next cell."""
    return all(cell is None for cell in row[2 if str(row[0]).endswith(":") else 1 :])


def _is_unlike(note: str, above: list[tuple[Any, ...]]) -> bool:
    """A column of free text may hold anything, and so may one whose rows are often otherwise empty."""
    labels = [str(row[0]) for row in above if row[0] is not None]
    if not labels or any(map(_is_lone, above)) or median(len(label.split()) for label in labels) > _MAX_LABEL_WORDS:
        return False
    is_label = len(note.split()) <= (_MAX_LABEL_WORDS if note.replace(" ", "").isalpha() else 1) and note[-1] != ":"
    return shape_of(note) not in map(shape_of, labels) and (not is_label or all(map(is_amount, labels)))
