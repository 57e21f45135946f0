"""A JSON decoder made for one model's columns, which yields their raw values with no table in between.

Building a table would take ten times as long as the rest of a small request. A level, a rank or a date is read by the
encoder's own `value_of`, as in a table. Whatever this decoder does not accept is read as a table instead, and that
reader words the error if there is one.
"""

import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import lru_cache, partial
from itertools import starmap
from operator import attrgetter
from typing import Annotated, Any, NamedTuple, cast

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import astuple

from fitserve.data.arrays import Array
from fitserve.data.clock import CLOCKS, Clock, seconds_of
from fitserve.data.encoders.category import CategoryEncoder
from fitserve.data.encoders.number import DateEncoder, NumberEncoder, OrdinalEncoder
from fitserve.data.features import NONE, Features
from fitserve.data.levels import spelling
from fitserve.data.numbers import LARGEST
from fitserve.data.schema import Schema
from fitserve.data.tally import MAX_EXAMPLES
from fitserve.errors import DomainError

_MAX_ENUM_LEVELS = 5000  # msgspec looks an enum up without making a string, but each member takes some 10 µs to make.
_MAX_COLUMNS = 2000
_REMEMBERED_STRAYS, _LONGEST_REMEMBERED = 64, 100
FEW_ROWS = 32
_FORMS = "rows", "columns", "X"
_REFUSED = msgspec.MsgspecError, RecursionError, UnicodeDecodeError, DomainError
_Finite = Annotated[float, Meta(ge=-LARGEST, le=LARGEST)]
_Labelled = OrdinalEncoder | DateEncoder | CategoryEncoder


class Decoded(NamedTuple):
    """A row's cells are its numbers, its codes, then any offset and exposure."""

    # A few rows stay tuples, to be joined with those of other requests. More are an array of (inputs, rows).
    cells: list[tuple[Any, ...]] | Array
    rows: int
    unseen: dict[str, list[str]]
    options: dict[str, Any]


class _Level(float, Enum):
    """Is looked up by its text, and is its code."""

    def __new__(cls, text: str, code: float) -> "_Level":
        member = float.__new__(cls, code)
        member._value_ = text
        return member


class _Cell(float):
    """Stands for a cell that msgspec hands to a hook. Each column has a subclass of its own."""

    __slots__ = ()
    read: Callable[[Any], float]


class _Memo(dict[str, float]):
    """Calls a function once for each key. A hit runs no Python."""

    def __init__(self, function: Callable[[str], float]) -> None:
        self._function = function

    def __missing__(self, key: str) -> float:
        found = self[key] = self._function(key)
        return found


class ModelJsonReader:
    """It keeps the unseen levels of the request in hand, so it serves one thread."""

    def __init__(self, schema: Schema, other_columns: Sequence[str], options: Sequence[str]) -> None:
        encoders: list[Any] = [*schema.numerics, *schema.categories]
        self._schema, self._options, self._unseen = schema, tuple(options), dict[str, list[str]]()

        self._strays: list[_Memo] = []
        self._names = [each.name for each in encoders] + list(schema.roles)
        self._notations = [
            (source, each.notation)
            for source, each in enumerate(schema.numerics)
            if isinstance(each, NumberEncoder) and each.notation.changes_bare_numbers
        ]
        self._numbers, self._encoded, self.width = len(schema.numerics), len(encoders), len(self._names)
        self._missing_codes = np.array([each.missing_code for each in schema.categories], float)[:, None]
        self._pack, self._nothing = struct.Struct(f"{len(self._names)}d").pack, (None,) * len(options)
        types = [self._cell_type(each) | None for each in encoders] + [_Finite] * len(schema.roles)
        keys = [f"input{index}" for index in range(len(types))]
        fields, rename = list(zip(keys, types, strict=True)), dict(zip(keys, self._names, strict=True))
        self._columns = msgspec.defstruct("Columns", [(key, _list_of(kind)) for key, kind in fields], rename=rename)
        positional = self._names == [f"x{index}" for index in range(len(types))]
        cells = _list_of(tuple.__class_getitem__(tuple(types))) if positional else None
        row = msgspec.defstruct("Row", fields, rename=rename, gc=False)
        self._bodies = [(self._body_decoder(_list_of(row), self._columns, cells), astuple)]
        if len(keys) > 1 and (optional := {each.name for each in encoders if each.optional}):
            # An absent key might be there in another case, so here every key must be one that training had.
            others = {f"other{index}": name for index, name in enumerate(other_columns[:_MAX_COLUMNS])}
            gappy: list[Any] = [(key, kind, None) if rename[key] in optional else (key, kind) for key, kind in fields]
            gappy += [(key, Any, None) for key in others]
            row = msgspec.defstruct("Row", gappy, rename=rename | others, kw_only=True, forbid_unknown_fields=True)
            self._bodies.append((self._body_decoder(_list_of(row), None, None), attrgetter(*keys)))

    def decode(self, body: bytes) -> Decoded | None:
        for decode, cells_of in self._bodies:
            self._forget()
            try:
                rows, columns, positional, *given = astuple(decode(body))
            except _REFUSED:
                continue
            if (rows is None) + (columns is None) + (positional is None) != len(_FORMS) - 1:
                return None
            options = (
                {}
                if tuple(given) == self._nothing
                else {name: value for name, value in zip(self._options, given, strict=True) if value is not None}
            )
            if columns is not None:
                return self._of_columns(astuple(columns), options)
            if not (cells := positional or list(map(cells_of, rows or ()))):
                return None
            return Decoded(cells if len(cells) <= FEW_ROWS else self._matrix(cells), len(cells), self._unseen, options)
        return None

    def convert(self, columns: Mapping[str, list[Any]]) -> Decoded | None:
        """Reads columns that some other protocol has decoded already."""
        self._forget()
        try:
            return self._of_columns(astuple(msgspec.convert(columns, self._columns, dec_hook=_read_cell)), {})
        except _REFUSED:
            return None

    def features(self, decoded: Decoded) -> Features:
        cells, _, unseen, _ = decoded
        values = self._matrix(cells) if isinstance(cells, list) else cells
        if self._notations:
            values = values.copy()
            for source, notation in self._notations:
                values[source] = notation.of_bare(values[source])
        codes = values[self._numbers : self._encoded]
        codes = np.where(nulls, self._missing_codes, codes) if np.count_nonzero(nulls := np.isnan(codes)) else codes
        roles = self._names[self._encoded :]
        offset = self._schema.offset_of(lambda name: values[self._encoded + roles.index(name)]) if roles else None
        return Features(values[: self._numbers], codes.astype(np.intp), offset, unseen, NONE)

    def _of_columns(self, lists: tuple[list[Any], ...], options: dict[str, Any]) -> Decoded | None:
        if len(set(map(len, lists))) > 1 or not (rows := len(lists[0])):
            return None
        cells = list(zip(*lists, strict=True)) if rows <= FEW_ROWS else _stacked(lists, rows)
        return Decoded(cells, rows, self._unseen, options)

    def _matrix(self, rows: Sequence[Sequence[float | None]]) -> Array:
        """Packing whole rows is quickest, but takes no null."""
        try:
            return np.ndarray((len(rows), self.width), float, b"".join(starmap(self._pack, rows))).T
        except struct.error:
            return np.array(rows, float).T if len(rows) <= FEW_ROWS else _stacked(zip(*rows, strict=True), len(rows))

    def _body_decoder(self, *forms: Any) -> Callable[[bytes], Any]:
        fields = [*zip(_FORMS, forms, strict=True), *((name, Any) for name in self._options)]
        body = msgspec.defstruct("Body", [(name, kind, None) for name, kind in fields], forbid_unknown_fields=True)
        return msgspec.json.Decoder(body, dec_hook=_read_cell).decode

    def _cell_type(self, encoder: NumberEncoder | _Labelled) -> Any:
        if isinstance(encoder, NumberEncoder):
            if encoder.notation.unit not in CLOCKS:
                return float
            return type(
                "Cell", (_Cell,), {"read": staticmethod(partial(_seconds, encoder.notation.unit)), "__slots__": ()}
            )
        read = partial(self._value, encoder)
        levels = encoder.levels if isinstance(encoder, CategoryEncoder) else []
        if levels == ["false", "true"]:
            return bool
        if (
            not 0 < len(levels) <= _MAX_ENUM_LEVELS
            or levels[0].lstrip("-")[:1].isdigit()
            or levels[0] in ("false", "true")
        ):
            return type("Cell", (_Cell,), {"read": staticmethod(read), "__slots__": ()})
        members = {f"level{index}": (text, read(text)) for index, text in enumerate(levels)}
        enum: Any = _Level("Level", members)  # type: ignore[arg-type]
        enum._missing_ = self._stray_reader(cast(CategoryEncoder, encoder), enum)
        return enum

    def _stray_reader(self, encoder: CategoryEncoder, enum: Any) -> Callable[[str], float]:
        """Reads a text that is no level as it stands. Traffic repeats the same few new levels."""

        def member(text: str) -> float:
            return float.__new__(enum, encoder.value_of(text))

        remembered = lru_cache(_REMEMBERED_STRAYS)(member)

        def first_in_request(text: str) -> float:
            self._strays.append(strays)
            if (found := (remembered if len(text) <= _LONGEST_REMEMBERED else member)(text)) == encoder.unseen_code:
                self._unseen.setdefault(encoder.name, []).append(text)
            return found

        strays = _Memo(first_in_request)
        return strays.__getitem__

    def _forget(self) -> None:
        """Drops what the last request left."""
        self._unseen = {}
        while self._strays:
            self._strays.pop().clear()

    def _value(self, encoder: _Labelled, cell: Any) -> float:
        if isinstance(cell, list | dict | bytes):
            raise ValueError("The cell holds no plain value.")
        value = encoder.value_of(text := "" if cell != cell else spelling(cell))
        if isinstance(encoder, CategoryEncoder) and value == encoder.unseen_code:
            self._unseen.setdefault(encoder.name, []).append(text)
        return value


def reader_for(schema: Schema, other_columns: Sequence[str], options: Sequence[str]) -> ModelJsonReader | None:
    """There is none for a model that takes texts, pictures or lists, where reading is not where the time goes."""
    if schema.cells or not 0 < len(schema.encoders) <= _MAX_COLUMNS or {"vector", "tags"} & {*schema.inputs.values()}:
        return None
    try:
        return ModelJsonReader(schema, other_columns, options)
    except ValueError:  # msgspec takes no field name twice, nor one with a quote, a backslash or a control character.
        return None


def passed_through(body: bytes, names: Sequence[str], rows: int) -> dict[str, list[Any]] | None:
    """Picks columns out of a body that was decoded. It is None unless every row has each under that very name."""
    with suppress(KeyError, msgspec.MsgspecError, RecursionError):
        data = msgspec.json.decode(body)
        found = {
            name: [row[name] for row in data["rows"]] if "rows" in data else data["columns"][name] for name in names
        }
        return found if all(isinstance(cells, list) and len(cells) == rows for cells in found.values()) else None
    return None


def decode_apart(body: bytes, recipe: bytes) -> Decoded | None:
    """Decodes in a process that does not hold the model. `recipe` is the JSON of `reader_for`'s arguments."""
    if (reader := _reader_from(recipe)) is None or (decoded := reader.decode(body)) is None:
        return None
    cells = np.array(decoded.cells, float).T if isinstance(decoded.cells, list) else decoded.cells
    return decoded._replace(
        cells=cells,
        unseen={name: list(dict.fromkeys(texts))[: MAX_EXAMPLES + 1] for name, texts in decoded.unseen.items()},
    )


@lru_cache(maxsize=32)
def _reader_from(recipe: bytes) -> ModelJsonReader | None:
    return reader_for(*msgspec.json.decode(recipe, type=tuple[Schema, list[str], list[str]]))


def _stacked(columns: Iterable[Sequence[float | None]], rows: int) -> Array:
    pack = struct.Struct(f"{rows}d").pack

    def packed(cells: Sequence[float | None]) -> bytes:
        try:
            return pack(*cells)
        except struct.error:
            return pack(*[math.nan if cell is None else cell for cell in cells])

    return np.frombuffer(b"".join(map(packed, columns))).reshape(-1, rows)


def _seconds(clock: Clock, cell: Any) -> float:
    if type(cell) in (int, float):
        return cell
    if not isinstance(cell, str) or math.isnan(seconds := seconds_of(cell, clock)):
        raise ValueError("The cell holds no time.")
    return seconds


def _read_cell(kind: type[_Cell], cell: Any) -> _Cell:
    return kind(kind.read(cell))


def _list_of(kind: Any) -> Any:
    return list.__class_getitem__(kind)
