"""What a file's cells show of how it was written, and rows of it that are not data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitserve.data.numbers import read_marked
from fitserve.data.table import Column, Decimal, Table, folded
from fitserve.notices import Notice
from fitserve.wording import quoted

BLANKS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "\\N", "<NA>", "None")

_BLANKS = pa.array(BLANKS)
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal", "合计", "总计", "合計"}
_NUMBER = r"^\W{0,3}\d[\d.,]*(e[-+]?\d+)?\W{0,3}$"


def decimal_mark(cells: pa.Table, default: Decimal | None) -> Decimal | None:
    """The mark that the first rows' numbers show, if they agree, and else the usual one."""
    sample = pa.chunked_array([chunk for column in cells.slice(0, 200).columns[:200] for chunk in column.chunks])
    if default == "." and not pc.any(pc.match_substring(sample, ",")).as_py():
        return default
    sample = sample.filter(pc.match_substring_regex(sample, r"^.{0,25}\d[.,]\d.{0,25}$")).combine_chunks()
    if not pc.any(pc.match_substring(sample, ",")).as_py():
        return "." if pc.any(pc.match_substring_regex(sample, r"^\d+\.(\d\d?|\d{4,})$")).as_py() else default
    unread = {mark: np.isnan(values) for mark, values in read_marked(sample).items()}
    point, comma = (unread[","] & ~unread["."]).any(), (unread["."] & ~unread[","]).any()
    return default if point == comma else "." if point else ","


def blanks_of(columns: Sequence[pa.ChunkedArray]) -> tuple[str, ...]:
    """The words that stand in the file's number columns, which must be how it writes a missing value."""
    found: set[str] = set()
    for cells in filter(_may_hold_blanks, columns):
        written = cells.slice(0, 200).drop_null()
        head = pc.utf8_trim_whitespace(written)
        others = head.filter(pc.invert(pc.is_in(head, _BLANKS)))
        if pc.all(pc.match_substring_regex(others, _NUMBER)).as_py():
            cells = cells if head.equals(written) else pc.utf8_trim_whitespace(cells)
            found.update(cells.filter(pc.is_in(cells, _BLANKS)).unique().to_pylist())
    return tuple(sorted(found))


def _may_hold_blanks(cells: pa.ChunkedArray) -> bool:
    """Each of those words has an n."""
    texts = (part.buffers()[2] or b"" for part in cells.chunks)
    return any(b"N" in (text := bytes(each)) or b"n" in text for each in texts)


def without_empty_rows(cells: pa.Table) -> pa.Table:
    if not all(column.null_count for column in cells.columns):
        return cells
    return cells.filter(reduce(pc.or_, (column.is_valid() for column in cells.columns)))


def without_totals(table: Table) -> Table:
    """A spreadsheet's last row may sum up the others."""
    first: Column | None = next(iter(table.columns.values()), None)
    if first is None or table.rows < 3 or not first.holds_text:
        return table
    label = first.cells[-1].as_py()
    if label is None or folded(label).rstrip(":") not in _TOTALS or pc.sum(pc.equal(first.cells, label)).as_py() > 1:
        return table
    notice = Notice("rows_skipped", f"The last row, {quoted(label)}, is taken as a row of totals and skipped.")
    return replace(table.slice(0, table.rows - 1), warnings=[*table.warnings, notice])
