"""Finds a delimited file's separator and header from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from fitserve.errors import UnreadableData
from fitserve.notices import Notice
from fitserve.wording import counted

_SEPARATORS = "\t;,|"  # On a tie the earlier wins: commas also turn up inside the cells of the others.
_SAMPLE_ROWS = 60
_NUMBER = re.compile(r"[-+]?[\d.,]*\d")

csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Record:
    line: int  # Where it starts, from 1.
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class Dialect:
    separator: str
    header: Record
    titles: int  # Lines of text above the header.

    def notices(self) -> list[Notice]:
        detail = f"Skipped {counted(self.titles, 'line')} above the header, which is line {self.header.line}."
        return [Notice("rows_skipped", detail)] if self.titles else []


def records(text: str, separator: str) -> Iterator[Record]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    line = 1
    for cells in reader:
        yield Record(line, reader.line_num, cells)
        line = reader.line_num + 1


def find_dialect(head: str) -> Dialect:
    stated = re.match(r"sep=([,;|\t: ])[\r\n]", head)  # Excel's own way to say it.
    samples = {mark: list(islice(records(head, mark), _SAMPLE_ROWS)) for mark in (stated[1] if stated else _SEPARATORS)}
    separator = max(samples, key=lambda mark: _fit(samples[mark]))
    sample = samples[separator][bool(stated) :]
    if not _fit(sample)[0]:  # One column, whose cells may hold any mark.
        separator, sample = "\x1f", list(islice(records(head, "\x1f"), _SAMPLE_ROWS))
    return dialect_of(separator, sample)


def dialect_of(separator: str, sample: list[Record]) -> Dialect:
    if not any(record.filled for record in sample):
        raise UnreadableData("The file is empty, or starts with many empty rows; it needs a header and rows.")
    header = find_header(sample)
    return Dialect(separator, header, sum(bool(record.filled) for record in sample if record.line < header.line))


def find_header(sample: list[Record]) -> Record:
    """The first record that is no title. A title fills one cell, or fewer than the table's and stands apart."""
    width = _commonest_width(sample)
    written = [record for record in sample if record.filled]
    blank_lines = [record.line for record in sample[:12] if not record.filled]
    for record in written:
        lone = record.filled == 1 and bool(record.cells[0].strip())
        apart = record.filled < width and any(line > record.line for line in blank_lines) and len(record.cells) != width
        apart |= record.filled * 2 <= width and record.last_line + 1 in blank_lines
        comment = record.cells[0].startswith("#") and len(record.cells) != width
        if width == 1 or not (lone or apart or comment):
            # Numbers are data, so what stood above them was the header after all.
            return written[0] if any(_NUMBER.fullmatch(cell.strip()) for cell in record.cells[:2]) else record
    return written[0]


def _commonest_width(sample: list[Record]) -> int:
    widths = Counter(len(record.cells) for record in sample if record.filled)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _fit(sample: list[Record]) -> tuple[bool, int, int]:
    """Whether this separator splits the header at all, how well the records then agree, and how early it comes."""
    written = [record for record in sample if record.filled]
    if not written:
        return False, 0, 0
    header = find_header(sample)
    width = len(header.cells)
    # Under the wrong separator, the quotes around cells end up inside them.
    agreeing = sum(
        len(each.cells) == width and not any(cell.count('"') % 2 and cell.endswith('"') for cell in each.cells)
        for each in written
    )
    return width > 1, 2 * agreeing - len(written), -header.line
