"""Finds the header among the first lines of a file or a sheet, and what stands above and under it."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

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
_YEAR = re.compile(r"(19|20)\d\d")
_RATE = re.compile(r"(1|10\^\d+)/[^\W\d]+")  # A unit that starts as a number does.
_SURE_UNIT = re.compile(r"[^\W\d]{1,3}|.*[/()\[\]%°$€£²³].*")


@dataclass(frozen=True)
class Record:
    line: int  # Where it starts, from 1.
    last_line: int
    cells: list[str]

    @cached_property
    def filled(self) -> int:
        return sum(map(bool, map(str.strip, self.cells)))

    @property
    def groups(self) -> int:
        """A heading that is written over each of its columns counts once."""
        return sum(bool(cell) for cell, _ in groupby(map(str.strip, self.cells)))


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
    """It is the first record that is no title, unless a row of words stands between that and the numbers.

    Such a row must be fuller than those above it, or follow a preamble and an empty line.
    """
    written, width = [record for record in sample if record.filled], commonest_width(sample)
    header = _first_without_title(sample, written, width)
    rest = written[written.index(header) + 1 :]
    is_whole = len(header.cells) == width and header.groups == width - (not header.cells[0].strip())  # Or an index.
    if is_whole and len(written) == len(sample):
        return header
    for place, record in enumerate(rest[:_LATEST_HEADER]):
        before, below = [header, *rest[:place]], rest[place + 1 :]
        is_apart = place > 0 and record.groups == width and record.line > before[-1].last_line + 1
        is_fuller = not is_whole and all(each.groups < record.groups for each in before)
        if len(record.cells) != width or not (is_apart or is_fuller) or _recurs(record, below):
            continue
        if numbers := _number_columns(below, width):
            if all(map(_is_word, _cells_at(record, numbers))) and not _starts_table(before, numbers, width):
                return record
        elif is_fuller and all(len(each.cells) < width - 1 for each in before):
            return record
    return header


def _starts_table(records: list[Record], numbers: list[int], width: int) -> bool:
    """Tells whether rows of data stand under the first record already."""
    rows = [_cells_at(each, numbers) for each in records[1:] if len(each.cells) == width]
    return len(records[0].cells) == width and bool(rows) and all(is_number(cell) for row in rows for cell in row)


def _recurs(record: Record, rows: list[Record]) -> bool:
    """A row of data shares labels with later rows. A header does not, unless it comes again as a whole."""
    labels = [(index, cell) for index, cell in enumerate(record.cells) if _is_word(cell)]
    others = [row.cells for row in rows if row.cells != record.cells]
    return any(cells[index : index + 1] == [cell] for index, cell in labels for cells in others)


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
            is_data = any(_BARE_NUMBER.fullmatch(cell.strip()) for cell in record.cells[:2]) and not _has_years(record)
            is_data |= len(written[0].cells) == 1 and _holds_tags(written[1:], record)
            return written[0] if is_data and record.filled * 2 > width else record
    return written[0]


def _has_years(record: Record) -> bool:
    years = [cell for cell in map(str.strip, record.cells) if _BARE_NUMBER.fullmatch(cell)]
    return len(set(years)) == len(years) > 1 and all(map(_YEAR.fullmatch, years))


def _holds_tags(rows: list[Record], first: Record) -> bool:
    """Under one name, a;b is a cell of tags and no header if it is the only row, or its parts come again."""
    later = {cell for row in rows if row is not first for cell in row.cells}
    return bool(rows) and first is rows[0] and (not later or bool(later & set(first.cells) - {""}))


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
    if any(is_number(cell) and not _RATE.fullmatch(cell) for cell in record.cells):
        return False
    numbers = _number_columns(rows, len(record.cells))
    units = [cell.strip() for cell in _cells_at(record, numbers) if not means_missing(cell)]
    if not units or max(map(len, units)) > _LONGEST_UNIT or _recurs(record, rows):
        return False
    if any(_is_word(cell) for index, cell in enumerate(record.cells) if index not in numbers):
        # It may be a row of data whose numbers are unknown.
        is_plain = len(set(units)) > 1 and any(map(_SURE_UNIT.fullmatch, units))
        return is_plain or all(map(_IN_BRACKETS.fullmatch, units))
    is_full = len(units) * 2 >= len(numbers) and (len(units) > 1 or len(record.cells) > len(numbers))
    return is_full or all(map(_IN_BRACKETS.fullmatch if len(record.cells) == 1 else _SURE_UNIT.fullmatch, units))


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
