"""What the batches of an Arrow file or stream will take, from their headers alone. pyarrow unpacks before it tells.

The field numbers are those of Arrow's Message.fbs and File.fbs.
"""

import struct
from collections.abc import Iterator
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from flatbuffers.table import Table as Flatbuffer

FILE_MAGIC = b"ARROW1"
_MESSAGE_HEADER, _DICTIONARY_DATA = 2, 1
_BATCH_NODES, _BATCH_BUFFERS, _BATCH_COMPRESSION = 1, 2, 3
_FOOTER_DICTIONARIES, _FOOTER_BATCHES = 2, 3


class Unpacked(NamedTuple):
    values: int  # With the items of lists.
    size: int  # In bytes.
    is_dictionary: bool


def unpacked_sizes(source: pa.Buffer, is_file: bool, schema: pa.Schema, places: list[int]) -> list[Unpacked]:
    """Counts the columns at these places."""
    chosen = set(places)
    nodes = [(kind, place in chosen) for place, column in enumerate(schema.types) for kind in _with_children(column)]
    are_read = [is_read for _, is_read in nodes], [is_read for kind, is_read in nodes for _ in range(kind.num_buffers)]
    if any(kind.has_variadic_buffers for kind, _ in nodes):
        are_read = [], []
    try:
        messages = _of_file(source) if is_file else pa.ipc.MessageReader.open_stream(source)
        return [_unpacked(message, *are_read) for message in messages if message.type != "schema"]
    except (struct.error, TypeError, IndexError, EOFError):
        raise ValueError("its headers are damaged") from None


def _of_file(source: pa.Buffer) -> Iterator[Any]:
    end = source.size - len(FILE_MAGIC) - 4
    footer = _root(source[end - struct.unpack_from("<i", source, end)[0] : end].to_pybytes())
    for field in (_FOOTER_DICTIONARIES, _FOOTER_BATCHES):
        for offset, _, _ in _structs(footer, field, 3):
            yield pa.ipc.read_message(source[offset:])


def _with_children(kind: pa.DataType) -> Iterator[pa.DataType]:
    yield kind
    for index in range(kind.num_fields):
        yield from _with_children(kind.field(index).type)


def _unpacked(message: Any, read_nodes: list[bool], read_buffers: list[bool]) -> Unpacked:
    batch, body = _child(_root(message.metadata.to_pybytes()), _MESSAGE_HEADER), message.body
    if is_dictionary := message.type == "dictionary":
        batch = _child(batch, _DICTIONARY_DATA)
    nodes, buffers = _structs(batch, _BATCH_NODES, 2), _structs(batch, _BATCH_BUFFERS, 2)
    # A few rare types write other buffers than they have in memory. Then every column is counted.
    if not is_dictionary and (len(nodes), len(buffers)) == (len(read_nodes), len(read_buffers)):
        nodes, buffers = list(compress(nodes, read_nodes)), list(compress(buffers, read_buffers))
    sizes = [length for _, length in buffers]
    if _offset(batch, _BATCH_COMPRESSION):  # Each compressed buffer starts with its unpacked length.
        sizes = [max(struct.unpack_from("<q", body, offset)[0], length) for offset, length in buffers if length]
    values = sum(abs(length) for length, _ in nodes)
    return Unpacked(values, sum(map(abs, sizes)), is_dictionary)


def _root(content: bytes) -> Flatbuffer:
    return Flatbuffer(content, struct.unpack_from("<I", content)[0])


def _offset(table: Flatbuffer, field: int) -> int:
    return table.Offset(4 + 2 * field)


def _child(table: Flatbuffer, field: int) -> Flatbuffer:
    return Flatbuffer(table.Bytes, table.Indirect(table.Pos + _offset(table, field)))


def _structs(table: Flatbuffer, field: int, width: int) -> list[list[int]]:
    """Reads a vector of structs that have `width` 64-bit words each."""
    if not (offset := _offset(table, field)):
        return []
    words = np.frombuffer(table.Bytes, "<i8", width * table.VectorLen(offset), table.Vector(offset))
    return words.reshape(-1, width).tolist()
