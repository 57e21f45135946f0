"""Finds the header among the first lines of a file or a sheet, and what stands above and under it."""

import re
from collections import Counter
from dataclasses import dataclass

from fitserve.data.words_for import means_missing
from fitserve.errors import UnreadableData
from fitserve.notices import Notice
from fitserve.wording import lines_named

SAMPLE_ROWS = 60
is_number = re.compile(r"\s*[^\w\s]{0,2}\s?[^\w\s]{0,2}\d").match  # Loosely: dates and amounts with units pass too.
_BARE_NUMBER = re.compile(r"[-+]?[\d.,]*\d")
_RULE, _IN_BRACKETS = re.compile(r"[-=+|: ]*[-=]{3}[-=+|: ]*"), re.compile(r"[(\[].*[)\]]")
_LATEST_HEADER = 40
_MIN_SHARE_OF_NUMBERS = 0.8
_LONGEST_UNIT = 24


@dataclass(frozen=True)
class Record:
    line: int  # Where it starts, from 1.
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class Head:
    header: Record
    names: list[str]
    last_line: int  # The rows start after it.
    notices: list[Notice]


def head_of(sample: list[Record]) -> Head:
    if not (written := [record for record in sample if record.filled]):
        raise UnreadableData("The file is empty, or starts with many empty rows; it needs a header and rows.")
    header = find_header(sample)
    above, below = written[: (place := written.index(header))], written[place + 1 :]
    under: list[Record] = []
    while below and (_RULE.fullmatch("".join(below[0].cells)) or _gives_units(below[0], below[1:])):
        under.append(below.pop(0))
    notices = [
        Notice(
            "rows_skipped",
            f"Skipped {lines_named([each.line for each in records])} {where} the header, which is line {header.line}.",
        )
        for records, where in ((above, "above"), (under, "under"))
        if records
    ]
    has_headings = above and above[-1].last_line + 1 == header.line and above[-1].filled > 1
    names = _with_headings(header.cells, above[-1].cells) if has_headings else header.cells
    return Head(header, names, (under or [header])[-1].last_line, notices)


def find_header(sample: list[Record]) -> Record:
    """It is the first record that is no title, unless a fuller row of words stands between that and the numbers."""
    written, width = [record for record in sample if record.filled], commonest_width(sample)
    header = _first_without_title(sample, written, width)
    rest = written[written.index(header) + 1 :]
    if len(header.cells) == width and all(map(str.strip, header.cells[1:])):  # An index has no name.
        return header
    for place, record in enumerate(rest[:_LATEST_HEADER]):
        before, numbers = [header, *rest[:place]], _number_columns(rest[place + 1 :], width)
        has_words = all(_is_word(cell) for cell in _cells_at(record, numbers)) if len(record.cells) == width else False
        is_fuller = all(each.filled < record.filled and (numbers or len(each.cells) < width - 1) for each in before)
        if has_words and is_fuller:
            return record
    return header


def commonest_width(sample: list[Record]) -> int:
    widths = Counter(len(record.cells) for record in sample if record.filled)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _first_without_title(sample: list[Record], written: list[Record], width: int) -> Record:
    """A title fills one cell, or fewer than the table's and stands apart."""
    blank_lines = [record.line for record in sample[:12] if not record.filled]
    for record in written:
        lone = record.filled == 1 and bool(record.cells[0].strip())
        apart = record.filled < width and any(line > record.line for line in blank_lines) and len(record.cells) != width
        apart |= record.filled * 2 <= width and record.last_line + 1 in blank_lines
        comment = record.cells[0].startswith("#") and len(record.cells) != width
        if width == 1 or not (lone or apart or comment):
            # Numbers are data, so what stood above them was the header after all.
            is_data = any(_BARE_NUMBER.fullmatch(cell.strip()) for cell in record.cells[:2])
            return written[0] if is_data and record.filled * 2 > width else record
    return written[0]


def _number_columns(rows: list[Record], width: int) -> list[int]:
    columns = zip(*(row.cells for row in rows[-20:] if len(row.cells) == width), strict=True)
    known = ([cell for cell in cells if not means_missing(cell)] for cells in columns)
    return [
        index
        for index, cells in enumerate(known)
        if cells and sum(map(bool, map(is_number, cells))) >= _MIN_SHARE_OF_NUMBERS * len(cells)
    ]


def _gives_units(record: Record, rows: list[Record]) -> bool:
    """Such a row has words where the others have numbers, and none of their labels."""
    if any(map(is_number, record.cells)) or not (numbers := _number_columns(rows, len(record.cells))):
        return False
    units = [cell.strip() for cell in _cells_at(record, numbers) if _is_word(cell)]
    if len(units) * 2 < len(numbers) or max(map(len, units)) > _LONGEST_UNIT:
        return False
    labels = [(index, cell) for index, cell in enumerate(record.cells) if index not in numbers and _is_word(cell)]
    if any(row.cells[index : index + 1] == [cell] for index, cell in labels for row in rows):
        return False
    return len(units) > 1 or bool(_IN_BRACKETS.fullmatch(units[0])) or (len(record.cells) > len(numbers) and not labels)


def _with_headings(names: list[str], headings: list[str]) -> list[str]:
    """A name that repeats is told apart by the heading over its group, and an empty one takes that heading."""
    if len(headings) != len(names):
        return names
    counts, group, found = Counter(map(str.strip, names)), "", []
    for name, heading in zip(map(str.strip, names), map(str.strip, headings), strict=True):
        group = heading or group
        found.append(heading if not name else f"{group} {name}".strip() if counts[name] > 1 else name)
    return found


def _cells_at(record: Record, places: list[int]) -> list[str]:
    return [record.cells[place] for place in places]


def _is_word(cell: str) -> bool:
    return not means_missing(cell) and not is_number(cell)
