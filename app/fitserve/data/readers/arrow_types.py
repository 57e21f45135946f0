"""One Arrow type for each kind of value, so that the rest of the code meets few."""

import json
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_STRINGS = pa.string(), pa.large_string(), pa.string_view()
_BYTES = pa.binary(), pa.large_binary(), pa.binary_view()
_EXTENSION, _EXTENSION_NOTES = b"ARROW:extension:name", b"ARROW:extension:metadata"
_LONGEST_LEVEL = 256  # A dictionary of longer strings is text, which will be spelt out row by row.


def normalised(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = cells.type
    if kind in (pa.float64(), pa.int64()):
        return cells
    if isinstance(kind, pa.BaseExtensionType):
        return normalised(cells.cast(kind.storage_type))
    if pa.types.is_run_end_encoded(kind):
        return normalised(pc.run_end_decode(cells))
    if pa.types.is_dictionary(kind):
        if kind.value_type not in _STRINGS:
            return normalised(cells.cast(kind.value_type))
        cells = cells.cast(pa.dictionary(pa.int32(), pa.large_string()))
        return cells.cast(pa.large_string()) if any(part.dictionary.null_count for part in cells.chunks) else cells
    if pa.types.is_decimal(kind):  # Through text, 0.1 becomes the float that a CSV's 0.1 does.
        return cells.cast(pa.string()).cast(pa.float64())
    if pa.types.is_floating(kind):
        return cells.cast(pa.float64())
    if pa.types.is_duration(kind):
        return cells.cast(pa.duration("us"), safe=False)
    if kind in _BYTES or pa.types.is_fixed_size_binary(kind):
        with suppress(pa.ArrowInvalid):  # Bytes that are no text are most likely pictures.
            return cells.cast(pa.large_string())
        return cells.cast(pa.large_binary())
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return cells
    return cells.cast(_plain(kind))


def with_intervals_as_labels(cells: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    """Writes the bins of pandas' `cut` as pandas itself writes them to a CSV file, such as (0, 10]."""
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    notes = field.metadata or {}
    if isinstance(kind, pa.ExtensionType):  # This process has imported pandas.
        notes = {_EXTENSION: kind.extension_name.encode(), _EXTENSION_NOTES: kind.__arrow_ext_serialize__()}
    if notes.get(_EXTENSION) != b"pandas.interval":
        return cells
    closed = json.loads(notes[_EXTENSION_NOTES])["closed"]
    opening, closing = "[" if closed in ("left", "both") else "(", "]" if closed in ("right", "both") else ")"

    def labels(bins: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(bins.type):
            return labels(bins.dictionary).take(bins.indices)
        ends = getattr(bins, "storage", bins).to_pylist()
        return pa.array(
            [each and f"{opening}{each['left']}, {each['right']}{closing}" for each in ends], pa.large_string()
        )

    return pa.chunked_array(map(labels, cells.chunks), pa.large_string())


def _plain(kind: pa.DataType) -> pa.DataType:
    """Without the types that some of Arrow's own functions, such as take, do not know."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain(field.type)) for field in kind])
    if hasattr(kind, "value_field") and not pa.types.is_map(kind):
        return pa.large_list(_plain(kind.value_type))
    if pa.types.is_duration(kind):
        return pa.int64()
    if pa.types.is_temporal(kind) or kind == pa.string_view():
        return pa.large_string()
    return pa.large_binary() if kind == pa.binary_view() else kind


def repeated_bytes(cells: pa.Array, nested: bool = False) -> int:
    """What the values that are held once would take if each row had its own, unless they are a category's levels."""
    kind = cells.type
    if pa.types.is_run_end_encoded(kind):
        return len(cells) * _longest(cells.values)
    if kind in (pa.string_view(), pa.binary_view()):  # Each view is four words, and the first is its length.
        return int(np.frombuffer(cells.buffers()[1] or b"", np.int32)[::4].clip(min=0).sum(dtype=np.int64))
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        return pc.sum(cells.sizes, min_count=0).as_py() * max(_longest(cells.values), 8)
    if pa.types.is_dictionary(kind) and kind.value_type in (*_STRINGS, *_BYTES):
        lengths = pc.binary_length(cells.dictionary.cast(pa.large_binary()))
        if not nested and kind.value_type in _STRINGS and (pc.max(lengths).as_py() or 0) <= _LONGEST_LEVEL:
            return 0
        return pc.sum(lengths.take(cells.indices), min_count=0).as_py()
    if pa.types.is_dictionary(kind):
        return len(cells) * _longest(cells.dictionary)
    if pa.types.is_struct(kind):
        return sum(repeated_bytes(field, nested=True) for field in cells.flatten())
    return repeated_bytes(cells.values, nested=True) if pa.types.is_nested(kind) and hasattr(cells, "values") else 0


def _longest(values: pa.Array) -> int:
    """Gives the bytes of the longest value or, of a nested type, a bound on them."""
    if values.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return pc.max(pc.binary_length(values)).as_py() or 0
    if pa.types.is_primitive(values.type) or pa.types.is_decimal(values.type):
        return 0  # It is counted as a cell.
    return values.get_total_buffer_size() + repeated_bytes(values, nested=True)
