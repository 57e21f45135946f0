"""What a table's cells show of how it was written: its decimal mark, and its words for a missing value."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitserve.data.table import Decimal, Table
from fitserve.data.words_for import BLANKS
from fitserve.data.written_numbers import written

_NUMBER = r"^\W{0,3}\d[\d.,]*(e[-+]?\d+)?\W{0,3}$"
_SURE_POINT = r"^-?(\d+\.(\d\d?|\d{4,})|(0|\d{4,})\.\d+)$"
_SAMPLE = 200


def with_conventions(table: Table) -> Table:
    """Looks at the text of a table to fit on, whatever its format was. A stored dataset has been looked at."""
    texts = [each for each in table.columns.values() if each.holds_text]
    if table.dataset is not None or not texts:
        return table
    cells = [each.cells for each in texts]
    blanks, decimal = _blanks_of(cells), texts[0].decimal or decimal_mark(cells, texts[0].decimal_is_open)
    if not blanks and decimal == texts[0].decimal:
        return table
    return replace(
        table, columns=table.columns | {each.name: replace(each, blanks=blanks, decimal=decimal) for each in texts}
    )


def decimal_mark(columns: Sequence[pa.ChunkedArray], is_open: bool) -> Decimal | None:
    """Gives the mark that the first rows' numbers show, if they agree. Where a point is usual, it is not looked for."""
    chunks = (chunk for cells in columns[:_SAMPLE] for chunk in cells.slice(0, _SAMPLE).chunks)
    sample = pa.concat_arrays([pa.array([], pa.large_string()), *(chunk.cast(pa.large_string()) for chunk in chunks)])
    if not is_open and not pc.any(pc.match_substring(sample, ",")).as_py():
        return None
    sample = sample.filter(pc.match_substring_regex(sample, r"^.{0,25}\d[.,]\d.{0,25}$"))
    if not pc.any(pc.match_substring(sample, ",")).as_py():
        return "." if pc.any(pc.match_substring_regex(sample, _SURE_POINT)).as_py() else None
    unread = {mark: np.isnan(values) for mark, values in written(sample).values.items()}
    point, comma = (unread[","] & ~unread["."]).any(), (unread["."] & ~unread[","]).any()
    return None if point == comma else "." if point else ","


def _blanks_of(columns: Sequence[pa.ChunkedArray]) -> tuple[str, ...]:
    """The words that stand in the number columns, which must be how the table writes a missing value."""
    found: set[str] = set()
    for cells in filter(_may_hold_blanks, map(_spellings, columns)):
        words, start = pa.array(BLANKS, cells.type), cells.slice(0, _SAMPLE).drop_null()
        head = pc.utf8_trim_whitespace(start)
        if pc.all(pc.match_substring_regex(head.filter(pc.invert(pc.is_in(head, words))), _NUMBER)).as_py():
            cells = cells if head.equals(start) else pc.utf8_trim_whitespace(cells)
            found.update(cells.filter(pc.is_in(cells, words)).unique().to_pylist())
    return tuple(sorted(found))


def _spellings(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(cells.type):
        return pa.chunked_array([chunk.dictionary for chunk in cells.chunks], cells.type.value_type)
    return cells


def _may_hold_blanks(cells: pa.ChunkedArray) -> bool:
    """Each of those words has an n."""
    texts = (part.buffers()[2] or b"" for part in cells.chunks)
    return any(b"N" in (text := bytes(each)) or b"n" in text for each in texts)
