"""Finds a delimited file's separator and columns from its first lines."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from fitserve.data.readers.header import SAMPLE_ROWS, Head, Record, commonest_width, find_header, head_of
from fitserve.notices import Notice

_SEPARATORS = "\t;,|"  # On a tie the earlier wins: commas also turn up inside the cells of the others.
_QUOTED_WORDS = re.compile(r'"[^"\n]*"( "[^"\n]*")+\r?\n')  # R's write.table parts them with spaces.
ONE_COLUMN = "\x1f"

csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Dialect:
    separator: str
    head: Head  # It has a name for each cell of a row.


def records(text: str, separator: str) -> Iterator[Record]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    line = 1
    for cells in reader:
        yield Record(line, reader.line_num, cells)
        line = reader.line_num + 1


def find_dialect(start: str) -> Dialect:
    stated = re.match(r"sep=([,;|\t: ])[\r\n]", start)  # Excel's own way to say it.
    marks = stated[1] if stated else " " if _QUOTED_WORDS.match(start) else _SEPARATORS
    samples = {mark: list(islice(records(start, mark), SAMPLE_ROWS)) for mark in marks if mark in start}
    fits = {mark: _fit(sample[bool(stated) :]) for mark, sample in samples.items()}
    if not fits or not fits[separator := max(fits, key=fits.__getitem__)][0]:  # Its cells may hold any mark.
        return Dialect(ONE_COLUMN, head_of(list(islice(records(start, ONE_COLUMN), bool(stated), SAMPLE_ROWS))))
    head = head_of(sample := samples[separator][bool(stated) :])
    rows = [record for record in sample if record.line > head.last_line and record.filled]
    return Dialect(separator, _as_wide_as(head, rows, separator != "," or '\n"' in start))


def _as_wide_as(head: Head, rows: list[Record], may_have_row_names: bool) -> Head:
    """A separator may end each row, or the header alone. R gives each row a name, and the header no cell for it."""
    names, width = head.names, commonest_width(rows)
    rows = [row for row in rows if len(row.cells) == width]
    if rows and width == len(names) - 1 and not names[-1].strip():
        return replace(head, names=names[:-1])
    if not rows or width != len(names) + 1:
        return head
    if not any(row.cells[-1].strip() for row in rows):
        return replace(head, names=[*names, ""])
    firsts = [row.cells[0].strip() for row in rows]
    counts_rows = all(map(str.isdecimal, firsts)) and all(int(b) == int(a) + 1 for a, b in pairwise(["0", *firsts]))
    if not (counts_rows and len(rows) > 1) and not (may_have_row_names and len(set(firsts)) == len(firsts)):
        return head
    notice = Notice(
        "column_renamed", "The header is one cell short, so each row's first cell is taken as its name.", "unnamed_1"
    )
    return replace(head, names=["", *names], notices=[*head.notices, notice])


def _fit(sample: list[Record]) -> tuple[bool, int, int]:
    """Whether this separator splits the header at all, how well the records then agree, and how early it comes."""
    written = [record for record in sample if record.filled]
    if not written:
        return False, 0, 0
    header, usual = find_header(sample), commonest_width(sample)
    width = usual if abs(usual - len(header.cells)) == 1 and usual > 1 else len(header.cells)
    # Under the wrong separator, the quotes around cells end up inside them.
    agreeing = sum(
        len(each.cells) == width and not any(cell.count('"') % 2 and cell.endswith('"') for cell in each.cells)
        for each in written
    )
    return len(header.cells) > 1, 2 * agreeing - len(written) - (width != len(header.cells)), -header.line
