"""Users' data as the body of a request."""

import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import msgspec

ARROW = "application/vnd.apache.arrow.stream"
JSON = "application/json"
_MANY_ROWS = 1000
_MISSING_TYPES = "NAType", "NaTType"  # Of pandas.
_PIECE = 2**20
# The server tells the other formats, and gzip, by their first bytes.
_BY_SUFFIX = {
    ".jsonl": "application/jsonl",
    ".ndjson": "application/jsonl",
    ".zip": "application/zip",
    ".csv": "text/csv",
}


@dataclass(frozen=True)
class Payload:
    """It can be sent more than once."""

    content: bytes | memoryview | Path
    media_type: str

    @property
    def size(self) -> int:
        return self.content.stat().st_size if isinstance(self.content, Path) else len(self.content)

    def pieces(self) -> Iterator[Any]:
        if isinstance(self.content, Path):
            with self.content.open("rb") as file:
                yield from iter(lambda: file.read(_PIECE), b"")
        else:
            step = 16 * _PIECE
            yield from (self.content[start : start + step] for start in range(0, len(self.content), step))


def json_payload(body: Any) -> Payload:
    return Payload(msgspec.json.encode(body, enc_hook=_plain), JSON)


def payload_of(data: Any, y: Any = None) -> Payload:
    """A path, a file's bytes, a dataset, a list of dicts, a dict of columns, an array, or a table of any library."""
    if isinstance(data, str | os.PathLike | bytes):
        if y is not None:
            raise ValueError("A file holds its own target; name it with target=.")
        if isinstance(data, bytes):
            return Payload(data, "application/octet-stream")
        return Payload(
            Path(data),
            _BY_SUFFIX.get(Path(os.fspath(data).lower().removesuffix(".gz")).suffix, "application/octet-stream"),
        )
    if isinstance(data, Mapping) and isinstance(data.get("id"), str):
        return json_payload({"dataset": data["id"]})
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data[:1]):
        rows = data if y is None else [{**row, "y": value} for row, value in zip(data, y, strict=True)]
        if len(rows) < _MANY_ROWS or any(row.keys() != rows[0].keys() for row in rows):
            return _json_table("rows", rows)
        return _from_columns({name: [row[name] for row in rows] for name in rows[0]})
    return _from_columns(_columns_of(data) | ({} if y is None else {"y": y}))


def query_of(fields: Mapping[str, Any]) -> dict[str, str]:
    present = ((name, value) for name, value in fields.items() if value is not None)
    return {name: value if isinstance(value, str) else json.dumps(value, default=_plain) for name, value in present}


def _columns_of(data: Any) -> dict[str, Any]:
    if isinstance(data, Mapping):
        return dict(data)
    if "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame):
        if not data.columns.is_unique:
            raise ValueError("The data frame repeats a column name.")
        return {str(name): values for name, values in data.items()}
    if hasattr(data, "__arrow_c_stream__"):
        import pyarrow as pa

        table = pa.table(data)
        return dict(zip(table.column_names, table.columns, strict=True))
    import numpy as np

    array = data if isinstance(data, np.ndarray) else np.array(data, object)
    if array.ndim < 2:
        raise TypeError("Pass a path, a list of dicts, a dict of columns, an array of rows, or a data frame.")
    return {"x0": array.tolist()} if array.ndim > 2 else {f"x{index}": values for index, values in enumerate(array.T)}


def _from_columns(columns: dict[str, Any]) -> Payload:
    """As Arrow if there are many rows, unless some column mixes types."""
    columns = {str(name): each for name, each in columns.items()}
    if len(next(iter(columns.values()), ())) >= _MANY_ROWS and not any(map(_mixes_types, columns.values())):
        import pyarrow as pa

        try:
            arrow = (pa.Array, pa.ChunkedArray)
            table = pa.table(
                {
                    name: each if isinstance(each, arrow) else pa.array(each, from_pandas=True)
                    for name, each in columns.items()
                }
            )
        except (pa.ArrowException, OverflowError):
            pass
        else:
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
                writer.write_table(table)
            return Payload(memoryview(sink.getvalue()), ARROW)
    return _json_table(
        "columns", {name: each if isinstance(each, list) else _plain(each) for name, each in columns.items()}
    )


def _mixes_types(cells: Any) -> bool:
    """Arrow would turn some mixes into one type without a word: a time into a date, or True into 1.0."""
    if not isinstance(cells, list | tuple) and str(getattr(cells, "dtype", None)) != "object":
        return False
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) > 1:  # NaN is how pandas writes a missing value of any type.
        kinds = {type(cell) for cell in cells if not (isinstance(cell, float) and math.isnan(cell))} - {type(None)}
    kinds = {kind for kind in kinds if kind.__name__ not in _MISSING_TYPES}
    return len(kinds) > 1 and not all(issubclass(kind, Real) and kind.__name__ != "bool" for kind in kinds)


def _json_table(form: str, table: Any) -> Payload:
    """JSON would turn an infinity into a missing value without a word."""
    groups = table.values() if form == "columns" else (row.values() for row in table)
    if any(isinstance(cell, float) and math.isinf(cell) for cells in groups for cell in cells):
        raise ValueError("The data holds an infinity; replace it, or make it None.")
    return json_payload({form: table})


def _plain(value: Any) -> Any:
    """numpy's, pandas' and Arrow's own types as JSON's."""
    if type(value).__name__ in _MISSING_TYPES:
        return None
    if getattr(getattr(value, "dtype", None), "kind", None) == "M" and not hasattr(value, "index"):
        value = value.astype("datetime64[us]")
    if getattr(getattr(value, "dtype", None), "kind", None) == "m" and not hasattr(value, "index"):
        value = value.astype("timedelta64[us]")
    for method in ("to_pylist", "tolist", "to_list", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    return list(value) if isinstance(value, tuple | range) else str(value)
