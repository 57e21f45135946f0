"""The quick way from a predict request to features, for JSON that needs no filling, matching or error.

A decoder made for the model's own columns turns the text straight into floats, a level into its code. Whatever it
does not accept is read as a table instead, so both ways give the same features.
"""

import struct
from enum import Enum
from functools import lru_cache
from itertools import starmap
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.data.numbers import LARGEST
from fitserve.data.schema import Schema

# Each column's name, with its levels if it is a category.
Layout = tuple[tuple[str, tuple[str, ...] | None], ...]

_MOST_LEVELS = 5000  # An enum takes some 10 µs a member to make.
_MOST_COLUMNS = 2000
_Number = Annotated[float, msgspec.Meta(ge=-LARGEST, le=LARGEST)]


class _Level(float, Enum):
    """Is looked up by its text, and is its code."""

    def __new__(cls, text: str, code: int) -> "_Level":
        member = float.__new__(cls, code)
        member._value_ = text
        return member


class Decoder:
    def __init__(self, layout: Layout) -> None:
        names = {f"f{index}": name for index, (name, _) in enumerate(layout)}
        types = dict(zip(names, (_cell_type(levels) for _, levels in layout), strict=True))
        row = msgspec.defstruct("Row", list(types.items()), rename=names, gc=False)
        columns = msgspec.defstruct("Columns", [(key, _list_of(kind)) for key, kind in types.items()], rename=names)
        forms = [("rows", _list_of(row), None), ("columns", columns, None)]
        if list(names.values()) == [f"x{index}" for index in range(len(layout))]:
            forms.append(("X", _list_of(tuple.__class_getitem__(tuple(types.values()))), None))
        self._decode = msgspec.json.Decoder(msgspec.defstruct("Body", forms, forbid_unknown_fields=True)).decode
        self._pack = struct.Struct(f"{len(layout)}d").pack
        self._width = len(layout)

    def matrix(self, body: bytes) -> Array | None:
        """(columns, rows), or None if the request is not clean."""
        try:
            rows, columns, *positional = astuple(self._decode(body))
        except (msgspec.MsgspecError, RecursionError, UnicodeDecodeError):
            return None
        cells = positional[0] if positional else None
        if (rows is None) + (columns is None) + (cells is None) != 2:
            return None
        if columns is None:
            packed = b"".join(starmap(self._pack, cells or map(astuple, rows or ())))
            return np.frombuffer(packed).reshape(-1, self._width).T if packed else None
        lists = astuple(columns)
        if len(set(map(len, lists))) > 1 or not lists[0]:
            return None
        return np.frombuffer(b"".join(starmap(struct.Struct(f"{len(lists[0])}d").pack, lists))).reshape(self._width, -1)


class CleanJson:
    def __init__(self, schema: Schema, layout: Layout) -> None:
        self.layout, self.decoder = layout, Decoder(layout)
        self._schema, self._means = schema, schema.means
        self._numbers, self._encoded = len(schema.numbers), len(schema.encoders)
        self._position = {name: index for index, (name, _) in enumerate(layout)}

    def features(self, matrix: Array) -> Features:
        numbers = matrix[: self._numbers] - self._means
        codes = matrix[self._numbers : self._encoded].astype(np.intp)
        if len(matrix) == self._encoded:
            return Features(numbers, codes)
        return Features(numbers, codes, (), self._schema.offset_of(lambda name: matrix[self._position[name]]))


def clean_json_for(schema: Schema) -> CleanJson | None:
    numbers = [(encoder.name, None) for encoder in schema.numbers]
    categories = [(encoder.name, tuple(encoder.levels)) for encoder in schema.categories]
    roles = [(name, None) for name in (schema.offset, schema.exposure) if name is not None]
    layout = (*numbers, *categories, *roles)
    if not 0 < len(numbers) + len(categories) == len(schema.encoders) <= _MOST_COLUMNS:
        return None
    if sum(len(levels) for _, levels in categories) > _MOST_LEVELS:
        return None
    try:
        return CleanJson(schema, layout)
    except ValueError:  # msgspec takes no field name with a quote, a backslash or a control character.
        return None


def save_matrix(body: bytes, layout: Layout, path: Path) -> bool:
    """For a process that does not hold the model. False if the request is not clean."""
    if (matrix := _decoder(layout).matrix(body)) is not None:
        with path.open("wb") as file:
            np.save(file, matrix)
    return matrix is not None


_decoder = lru_cache(maxsize=32)(Decoder)


def _list_of(kind: Any) -> Any:
    return list.__class_getitem__(kind)


def _cell_type(levels: tuple[str, ...] | None) -> Any:
    if levels is None:
        return _Number
    if levels == ("false", "true"):
        return bool
    members = {f"level{code}": (text, code) for code, text in enumerate(levels)}
    return _Level("Level", members)  # type: ignore[arg-type]
