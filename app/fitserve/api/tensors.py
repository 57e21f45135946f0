"""Tensors as the Open Inference Protocol carries them: as JSON, or as bytes after the JSON."""

import math
import struct
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.readers.json import table_of_columns
from fitserve.data.readers.limits import Limits
from fitserve.data.table import Table, Wanted
from fitserve.errors import InvalidRequest, InvalidValue
from fitserve.wording import quoted

_DTYPES = {"BOOL": "?", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8"}
_DTYPES |= {
    f"{sign}INT{bits}": f"<{letter}{bits // 8}" for sign, letter in (("", "i"), ("U", "u")) for bits in (8, 16, 32, 64)
}
_LENGTH = struct.Struct("<I")


class Input(Struct):
    name: str
    shape: list[int]
    datatype: str
    data: list[Any] | None = None
    parameters: dict[str, Any] = {}


class Output(Struct):
    name: str
    parameters: dict[str, Any] = {}


class InferRequest(Struct):
    inputs: list[Input]
    outputs: list[Output] | None = None
    id: str | None = None
    parameters: dict[str, Any] = {}


_decode = msgspec.json.Decoder(InferRequest).decode


def read_request(body: bytes, json_bytes: int, positions: list[str]) -> tuple[InferRequest, dict[str, Any]]:
    """Gives the request without its data, and a column for each input: a list, or an Arrow array of binary numbers.

    A model that was fitted on X has `positions`, the names of its columns. One tensor may then hold them all.
    """
    try:
        request = _decode(body[:json_bytes])
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidRequest(f"The body is no inference request: {error}.") from None
    columns, at = dict[str, Any](), json_bytes
    for each in request.inputs:
        size = each.parameters.get("binary_data_size")
        if isinstance(size, int) and 0 <= size <= len(body) - at:
            values, at = _unpacked(each, body[at : at + size]), at + size
        elif each.data is None or size is not None:
            raise InvalidRequest(f"The input {quoted(each.name)} needs data, or as many bytes as its binary_data_size.")
        else:
            values = each.data
        if each.name in columns:
            raise InvalidRequest(f"The input {quoted(each.name)} is given twice.")
        is_matrix = positions and len(request.inputs) == 1 and len(each.shape) == 2 and each.name not in positions
        columns |= _by_position(each, values, positions) if is_matrix else {each.name: _rows(each, values)}
    request.inputs = []
    return request, columns


def read_as_table(
    body: bytes, json_bytes: int, positions: list[str], limits: Limits, wanted: Wanted
) -> tuple[InferRequest, Table]:
    request, columns = read_request(body, json_bytes, positions)
    return request, table_of_columns(columns, limits, wanted)


def _rows(tensor: Input, values: list[Any] | Array) -> Any:
    """Gives a value for each index of the first axis."""
    if isinstance(values, list) and tensor.shape == [len(values)]:
        return values
    cells = _shaped(tensor, values)
    return _column(cells.ravel() if cells.size == len(cells) else cells)


def _by_position(tensor: Input, values: list[Any] | Array, positions: list[str]) -> dict[str, Any]:
    if tensor.shape[1] != len(positions):
        raise InvalidRequest(f"The input {quoted(tensor.name)} must have the shape [rows, {len(positions)}].")
    return dict(zip(positions, map(_column, _shaped(tensor, values).T), strict=True))


def _shaped(tensor: Input, values: list[Any] | Array) -> Array:
    """The data may be flat, or nested to its shape."""
    with suppress(ValueError):
        cells = np.array(values, object) if isinstance(values, list) else values
        shape = tensor.shape
        if shape and shape[0] >= 0 and min(shape[1:], default=1) > 0 and cells.size == math.prod(shape):
            return cells.reshape(shape)
    raise InvalidRequest(f"The input {quoted(tensor.name)} does not have the shape {quoted(tensor.shape)}.")


def _column(cells: Array) -> Any:
    return pa.array(cells, from_pandas=True) if cells.ndim == 1 and cells.dtype != object else cells.tolist()


def encoded(values: Array, datatype: str, binary: bool) -> bytes:
    """Gives an output's bytes, or its JSON without the brackets."""
    if datatype == "BYTES":
        texts = [each if isinstance(each, str) else msgspec.json.encode(each).decode() for each in values]
        if binary:
            return b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, texts))
        return msgspec.json.encode(texts)[1:-1]
    return values.astype(_DTYPES[datatype]).tobytes() if binary else msgspec.json.encode(values.ravel().tolist())[1:-1]


def _unpacked(tensor: Input, packed: bytes) -> list[Any] | Array:
    try:
        if tensor.datatype != "BYTES":
            values = np.frombuffer(packed, _DTYPES[tensor.datatype])
            if np.isinf(values).any():
                raise InvalidValue(f"The input {quoted(tensor.name)} holds an infinity.", tensor.name)
            return values.astype(np.float64) if values.dtype.kind == "f" else values
        texts, at = [], 0
        while at < len(packed):
            start, at = at + 4, at + 4 + _LENGTH.unpack_from(packed, at)[0]
            texts.append(_text_or_bytes(packed[start:at]))
        if at > len(packed):
            raise ValueError
        return texts
    except (KeyError, ValueError, struct.error):
        raise InvalidRequest(
            f"The bytes of {quoted(tensor.name)} are not of the datatype {quoted(tensor.datatype)}."
        ) from None


def _text_or_bytes(content: bytes) -> str | bytes:
    """Bytes that are no text are most likely a picture."""
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content
