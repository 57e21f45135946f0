"""Excel workbooks."""

import datetime
import io
import re
import zlib
from dataclasses import replace
from typing import Any
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from fitserve.data.levels import spelling
from fitserve.data.readers.data_rows import data_rows
from fitserve.data.readers.header import SAMPLE_ROWS, Record, head_of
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
    """The named sheet, or the first visible one that holds a table. A single column may be notes, and comes last."""
    try:
        _require_small(content, limits)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if sheet is not None and sheet not in book.sheet_names:
            raise InvalidRequest(f"The workbook has no sheet {quoted(sheet)}. {suggestion(sheet, book.sheet_names)}")
        visible = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
        name, grid = _first_table(book, [sheet] if sheet else visible)
    except _FAULTS as error:
        raise UnreadableData(f"The body is not a whole xlsx file: {error}") from None
    used = [index for index, cells in enumerate(zip(*grid, strict=True)) if any(cell != "" for cell in cells)]
    grid = [[_plain(row[index]) for index in used] for row in grid]
    if not used:
        raise UnreadableData("The workbook has no visible sheet with a header and rows.")
    sample = [
        Record(line, line, ["" if cell is None else spelling(cell) for cell in row])
        for line, row in enumerate(grid[:SAMPLE_ROWS], 1)
    ]
    notices = (head := head_of(sample)).notices
    if sheet is None and (others := [other for other in book.sheet_names if other != name]):
        notices.append(Notice("rows_skipped", f"Read the sheet {quoted(name)}, not {listed(others)}; ?sheet= chooses."))
    names, rows = unique_names(head.names, notices), grid[head.last_line :]
    cells = zip(names, map(list, zip(*rows, strict=True)), strict=False)
    table = data_rows(
        Table({name: _column(name, each) for name, each in cells}, len(rows), notices, head.last_line + 1)
    )
    if not table.rows:
        raise UnreadableData(f"The sheet {quoted(name)} has a header and no rows.")
    # A column that only a skipped row or the head wrote in is none.
    named = {name for name, written in zip(names, head.names, strict=True) if written.strip()}
    columns = {
        name: each for name, each in table.columns.items() if name in named or each.cells.null_count < table.rows
    }
    return replace(table, columns=columns)


def _first_table(book: CalamineWorkbook, names: list[str]) -> tuple[str, list[list[Any]]]:
    narrow = []
    for name in names:
        if len(grid := _grid(book.get_sheet_by_name(name, load_merged_cells=True))) > 1:
            if any(sum(cell != "" for cell in row) > 1 for row in grid):
                return name, grid
            narrow.append((name, grid))
    return max(narrow, key=lambda each: len(each[1]), default=("", []))


def _grid(sheet: CalamineSheet) -> list[list[Any]]:
    """A merged cell counts on each of its rows."""
    grid: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in grid[top + 1 : bottom + 1]:
            row[left : left + 1] = grid[top][left : left + 1]
    return grid


def _column(name: str, cells: list[Any]) -> Column:
    column = column_of(name, cells)
    return replace(column, untyped=True) if column.holds_text else column


def _plain(cell: Any) -> Any:
    if isinstance(cell, datetime.timedelta):
        return f"{'-' * (cell.days < 0)}PT{abs(cell.total_seconds()):f}S"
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
