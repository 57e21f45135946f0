"""Tensors as the Open Inference Protocol carries them: as JSON, or as bytes after the JSON."""

import math
import struct
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from fitserve.data.arrays import Array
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


class Wanted(Struct):
    name: str
    parameters: dict[str, Any] = {}


class InferRequest(Struct):
    inputs: list[Input]
    outputs: list[Wanted] | None = None
    id: str | None = None
    parameters: dict[str, Any] = {}


_decode = msgspec.json.Decoder(InferRequest).decode


def read_request(body: bytes, json_bytes: int) -> tuple[InferRequest, dict[str, Any]]:
    """Gives the request without its data, and a column for each input: a list, or an Arrow array of binary numbers."""
    try:
        request = _decode(body[:json_bytes])
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidRequest(f"The body is no inference request: {error}.") from None
    columns, at = {}, json_bytes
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
        columns[each.name] = _rows(each, values)
    request.inputs = []
    return request, columns


def output_of(name: str, values: Array, datatype: str, binary: bool) -> tuple[dict[str, Any], bytes]:
    described: dict[str, Any] = {"name": name, "datatype": datatype, "shape": values.shape}
    if datatype == "BYTES":
        values = np.array(
            [each if isinstance(each, str) else msgspec.json.encode(each).decode() for each in values], object
        )
    if not binary:
        return described | {"data": values.ravel().tolist()}, b""
    if datatype == "BYTES":
        packed = b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, values))
    else:
        packed = values.astype(_DTYPES[datatype]).tobytes()
    return described | {"parameters": {"binary_data_size": len(packed)}}, packed


def _rows(tensor: Input, values: list[Any] | Array) -> Any:
    """Gives a value for each index of the first axis. The data may be flat, or nested to its shape."""
    shape = tensor.shape
    if isinstance(values, list) and shape == [len(values)]:
        return values
    try:
        cells = np.array(values, object) if isinstance(values, list) else values
        if not shape or min(shape) < 0 or cells.size != math.prod(shape):
            raise ValueError
        cells = cells.reshape(shape[0] if cells.size == shape[0] else shape)
    except ValueError:
        raise InvalidRequest(f"The input {quoted(tensor.name)} does not have the shape {quoted(shape)}.") from None
    return pa.array(cells, from_pandas=True) if cells.ndim == 1 and cells.dtype != object else cells.tolist()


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
