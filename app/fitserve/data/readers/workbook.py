"""Excel workbooks."""

import datetime
import io
import re
import zlib
from dataclasses import replace
from typing import Any
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineWorkbook

from fitserve.data.levels import spelling
from fitserve.data.readers.conventions import BLANKS, without_totals
from fitserve.data.readers.dialect import Record, dialect_of
from fitserve.data.readers.json_cells import column_of
from fitserve.data.readers.limits import CELL_BYTES, Limits
from fitserve.data.readers.names import unique_names
from fitserve.data.table import Column, Table
from fitserve.errors import InvalidRequest, TooLarge, UnreadableData
from fitserve.notices import Notice
from fitserve.settings import Settings
from fitserve.wording import listed, quoted, suggestion

_FAULTS = CalamineError, BadZipFile, zlib.error, RuntimeError, EOFError, OSError, ValueError
_SMALL = replace(Limits.of(Settings.model_construct()), object_bytes=2**19)
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)>')


def read_workbook(content: bytes, sheet: str | None, limits: Limits) -> Table:
    """The named sheet, or the first that holds anything."""
    try:
        _require_small(content, limits)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if sheet is not None and sheet not in book.sheet_names:
            raise InvalidRequest(f"The workbook has no sheet {quoted(sheet)}. {suggestion(sheet, book.sheet_names)}")
        grids = (
            (name, book.get_sheet_by_name(name).to_python(skip_empty_area=False))
            for name in ([sheet] if sheet else book.sheet_names)
        )
        name, grid = next(((name, grid) for name, grid in grids if len(grid) > 1), ("", []))
    except _FAULTS as error:
        raise UnreadableData(f"The body is not a whole xlsx file: {error}") from None
    used = [index for index, cells in enumerate(zip(*grid, strict=True)) if any(cell != "" for cell in cells)]
    grid = [[_plain(row[index]) for index in used] for row in grid]
    if not used:
        raise UnreadableData("The workbook has no sheet with a header and rows.")
    sample = [
        Record(line, line, ["" if cell is None else spelling(cell) for cell in row])
        for line, row in enumerate(grid[:60], 1)
    ]
    dialect = dialect_of("", sample)
    notices = dialect.notices()
    if sheet is None and (others := [other for other in book.sheet_names if other != name]):
        notices.append(Notice("rows_skipped", f"Read the sheet {quoted(name)}, not {listed(others)}; ?sheet= chooses."))
    below = grid[dialect.header.line :]
    rows = [row for row in below if any(cell is not None for cell in row)]
    if not rows:
        raise UnreadableData(f"The sheet {quoted(name)} has a header and no rows.")
    names = unique_names(dialect.header.cells, notices)
    values = list(map(list, zip(*rows, strict=True)))
    blanks = {
        cell
        for cells in values
        if any(isinstance(cell, int | float) for cell in cells)
        for cell in cells
        if cell in BLANKS
    }
    columns = {name: _column(name, cells, tuple(sorted(blanks))) for name, cells in zip(names, values, strict=True)}
    return without_totals(
        Table(columns, len(rows), notices, dialect.header.line + 1 if len(rows) == len(below) else None)
    )


def _column(name: str, cells: list[Any], blanks: tuple[str, ...]) -> Column:
    column = column_of(name, cells)
    return replace(column, untyped=True, blanks=blanks) if column.holds_text else column


def _plain(cell: Any) -> Any:
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:  # A sheet has no other whole numbers.
        return int(cell)
    return None if isinstance(cell, str) and not cell.strip() else cell


def is_small_workbook(content: bytes) -> bool:
    """Tells whether it can be read in a few milliseconds."""
    try:
        _require_small(content, _SMALL)
    except (TooLarge, *_FAULTS):
        return False
    return True


def _require_small(content: bytes, limits: Limits) -> None:
    """A sheet is loaded as a full grid, so one far-off cell in a tiny file could take any amount of memory."""
    with ZipFile(io.BytesIO(content)) as archive:
        limits.require_object_bytes(sum(entry.file_size for entry in archive.infolist()))
        for name in archive.namelist():
            if cells := _FILLED_CELL.findall(archive.read(name)):
                letters = max({letters for letters, _ in cells}, key=lambda letters: (len(letters), letters))
                columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
                rows = max(int(row) for _, row in cells)
                limits.require_shape(rows - 1, columns)
                limits.require_object_bytes(CELL_BYTES * rows * columns)
