"""A table as it was sent: named columns whose types are not decided yet."""

import base64
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from itertools import filterfalse, islice
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa

from fitserve.data.arrays import Array
from fitserve.errors import DomainError, MissingColumn
from fitserve.notices import Notice
from fitserve.wording import quoted, suggestion

Decimal = Literal[".", ","]
_MAX_UNREAD_NAMES = 1000


def folded(text: str) -> str:
    """Without the differences of case, spacing and Unicode form that people do not mean."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Writes timestamps as text, durations as microseconds and bytes as base64. Other cells stay as they are."""
    if pa.types.is_large_binary(cells.type):
        texts = [cell and base64.b64encode(cell).decode() for cell in cells.to_pylist()]
        return pa.chunked_array([texts], pa.large_string())
    if pa.types.is_duration(cells.type):
        return cells.cast(pa.int64())
    return cells.cast(pa.large_string()) if pa.types.is_temporal(cells.type) else cells


@dataclass(frozen=True)
class Column:
    name: str
    cells: pa.ChunkedArray
    untyped: bool = False  # The cells are a file's text, so "7" does not say that a string was meant.
    decimal: Decimal | None = None  # The decimal mark that the request states, or that the table shows.
    numbers: pa.ChunkedArray | None = None  # Text already found to be numbers, kept by a dataset.
    absent_at: int | None = None  # The first JSON row without this key.
    blanks: tuple[str, ...] = ()  # How the table's number columns write a missing value.
    decimal_is_stated: bool = False
    decimal_is_open: bool = False  # The file's separator would allow either mark. Otherwise a point is usual.

    @property
    def holds_text(self) -> bool:
        kind = self.cells.type
        return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_dictionary(kind)

    def as_text(self) -> "Column":
        """Spells out timestamps and bytes, for a use that takes them as labels or as text."""
        return self if (cells := as_text(self.cells)) is self.cells else replace(self, cells=cells)

    def slice(self, start: int, rows: int) -> "Column":
        numbers = None if self.numbers is None else self.numbers.slice(start, rows)
        absent_at = (
            self.absent_at - start if self.absent_at is not None and 0 <= self.absent_at - start < rows else None
        )
        return replace(self, cells=self.cells.slice(start, rows), numbers=numbers, absent_at=absent_at)

    def take(self, rows: Array) -> "Column":
        numbers = None if self.numbers is None else self.numbers.take(rows)
        return replace(self, cells=self.cells.take(rows), numbers=numbers, absent_at=None)


def _as_words(name: str) -> str:
    return folded(name.replace("_", " "))


@dataclass(frozen=True)
class Wanted:
    """The columns that are worth reading: any that `Table.find` could give for some names, or with None all."""

    words: frozenset[str] | None = None

    @classmethod
    def of(cls, names: Iterable[str]) -> "Wanted":
        return cls(frozenset(map(_as_words, names)))

    def with_kept(self, fields: Mapping[str, Any]) -> "Wanted":
        """Adds those that a request's `keep` passes through. The option is checked later."""
        kept = fields.get("keep")
        if self.words is None or not isinstance(kept, str | list):
            return self
        return Wanted(
            self.words.union(_as_words(str(name)) for name in (kept.split(",") if isinstance(kept, str) else kept))
        )

    def split(self, names: Iterable[str]) -> tuple[list[str], tuple[str, ...]]:
        """Gives those to read, and some of the others."""
        names = list(names)
        if self.words is None:
            return names, ()
        read = [name for name in names if _as_words(name) in self.words]
        return read, tuple(islice(filterfalse(set(read).__contains__, names), _MAX_UNREAD_NAMES))


ALL_COLUMNS = Wanted()


def _keep() -> None:
    pass


@dataclass(frozen=True)
class Table:
    columns: dict[str, Column]
    rows: int
    warnings: list[Notice] = field(default_factory=list)
    first_line: int | None = None  # Of the first data row, in a file with one row a line.
    positional: bool = False  # Sent as X, so a column too many is a mistake.
    origin: Array | None = None  # Each row's index in the table as it was sent.
    release: Callable[[], None] = _keep  # Lets the system take back a mapped file's pages until they are read again.
    dataset: str | None = None  # Its id, if it is a stored one.
    sha256: str | None = None  # Of the file that it was read from.
    unread: tuple[str, ...] = ()  # The names of columns that were not wanted, one of which may be a misspelling.

    def find(self, name: str) -> Column | None:
        if name in self.columns:
            return self.columns[name]
        alike = self._by_folded_name.get(_as_words(name), [])
        alike = [column for column in alike if folded(column.name) == folded(name)] or alike
        return alike[0] if len(alike) == 1 else None

    def require(self, name: str) -> Column:
        if (column := self.find(name)) is None:
            raise self.lacks(name)
        return column

    def lacks(self, name: str) -> MissingColumn:
        return MissingColumn(
            f"The data has no column {quoted(name)}. {suggestion(name, [*self.columns, *self.unread])}", name
        )

    def take(self, rows: Array) -> "Table":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        origin = rows if self.origin is None else self.origin[rows]
        return replace(self, columns=columns, rows=len(rows), origin=origin)

    def slice(self, start: int, most: int) -> "Table":
        if (rows := min(most, self.rows - start)) == self.rows:
            return self
        columns = {name: column.slice(start, rows) for name, column in self.columns.items()}
        origin = np.arange(start, start + rows) if self.origin is None else self.origin[start : start + rows]
        return replace(self, columns=columns, rows=rows, origin=origin if start else self.origin)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Makes an error about one of these rows point at the row, and the line, that the user sent."""
        try:
            yield
        except DomainError as error:
            locate(error, self.origin, self.first_line)
            raise

    def checksum(self) -> str:
        """Gives the SHA-256 of the file or, for a table that came as JSON, of its names and cells."""
        if self.sha256 is not None:
            return self.sha256
        digest = sha256()
        for name, column in self.columns.items():
            digest.update(msgspec.json.encode([name, str(column.cells.type)]))
            digest.update(pa.record_batch([in_one_piece(column.cells)], [name]).serialize())
        return digest.hexdigest()

    @cached_property
    def _by_folded_name(self) -> dict[str, list[Column]]:
        alike: dict[str, list[Column]] = {}
        for name, column in self.columns.items():
            alike.setdefault(_as_words(name), []).append(column)
        return alike


def locate(error: DomainError, origin: Array | None = None, first_line: int | None = None) -> None:
    """Starts the error's detail with its row or line, once. `origin` has each row's index as it was sent."""
    if error.row is not None and not hasattr(error, "__notes__"):
        error.row = error.row if origin is None else int(origin[error.row])
        place = f"Line {first_line + error.row}" if first_line else f"Row {error.row} (from 0)"
        error.detail = f"{place}: {error.detail}"
        error.add_note(place)


def in_one_piece(cells: pa.ChunkedArray) -> pa.Array:
    if cells.num_chunks == 1:
        return cells.chunk(0)
    return (
        cells.cast(pa.large_string()) if pa.types.is_string(cells.type) and cells.nbytes >= 2**31 else cells
    ).combine_chunks()
