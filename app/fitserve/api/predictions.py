"""Sends a predict reply."""

import asyncio
import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import IO, Any, cast, get_args

import msgspec
from msgspec import Struct
from starlette.types import Send

from fitserve.cores import pieces
from fitserve.data.readers.upload import FORMATS, MEDIA_TYPES
from fitserve.data.writers import TableFormat
from fitserve.model.answers import Answers, threshold_class
from fitserve.notices import Notice
from fitserve.service.predicting import NO_OPTIONS, Prediction
from fitserve.store.index import Key

Headers = list[tuple[bytes, bytes]]

_WHOLE_REPLY_CELLS = 20_000  # A longer reply is sent in parts, and other requests are served between them.
_MOST_WARNING_BYTES = 6000  # Proxies refuse a longer header.
_JSON = (b"content-type", b"application/json")
_encode = msgspec.json.Encoder().encode


class Predictions(Struct, omit_defaults=True):
    model: str
    version: int
    warnings: list[Notice]
    classes: list[Any] | None = None
    predictions: list[Any] | None = None
    probabilities: list[list[float]] | None = None
    threshold: dict[str, Any] | None = None
    top_k: list[list[dict[str, Any]]] | None = None
    entropy: list[float] | None = None
    intervals: list[list[float | None]] | None = None
    kept: dict[str, list[Any]] | None = None


@lru_cache(maxsize=64)
def table_format(accept: bytes) -> TableFormat | None:
    """The first format that the Accept header names, if it is a table's."""
    named = (FORMATS.get(each.partition(";")[0].strip()) for each in accept.decode("latin-1").lower().split(","))
    first = next((name for name in named if name), None)
    return cast(TableFormat, first) if first in get_args(TableFormat) and not accept.startswith(b"text/plain") else None


async def send_json(prediction: Prediction, headers: Headers, send: Send, *, in_parts: bool) -> None:
    """uvicorn would send parts as chunks even to HTTP/1.0, which has none."""
    key, model, answers, warnings, options, _ = prediction
    if options is NO_OPTIONS and answers.outputs.size <= _WHOLE_REPLY_CELLS:
        classes, predictions = model.target.classes, answers.predictions(model.target).tolist()
        probabilities = None if classes is None else answers.outputs.tolist()
        body = _encode(Predictions(key.name, key.version, warnings, classes, predictions, probabilities))
    elif in_parts:
        return await _send_parts(_json_parts(prediction), [_JSON, *headers], send)
    else:
        body = await asyncio.to_thread(b"".join, _json_parts(prediction))
    await send(
        {
            "type": "http.response.start",
            "status": 200,
            "headers": [_JSON, (b"content-length", b"%d" % len(body)), *headers],
        }
    )
    return await send({"type": "http.response.body", "body": body})


async def send_table(
    key: Key, file: IO[bytes], warnings: list[Notice], form: TableFormat, headers: Headers, send: Send
) -> None:
    """A table has no place for the model and the warnings, so they go in headers."""
    while len(described := json.dumps(msgspec.to_builtins(warnings))) > _MOST_WARNING_BYTES:
        warnings = warnings[: len(warnings) // 2]
    own = {
        "content-type": MEDIA_TYPES[form][0] + ("; charset=utf-8" if form == "csv" else ""),
        "content-length": str(file.seek(0, 2)),
        "fitserve-model": f"{key.name}@{key.version}",
        "fitserve-warnings": described,
    }
    with file:
        file.seek(0)
        parts = iter(lambda: file.read(2**20), b"")
        await _send_parts(parts, [(name.encode(), value.encode()) for name, value in own.items()] + headers, send)


async def _send_parts(parts: Iterator[bytes], headers: Headers, send: Send) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    for part in parts:
        await send({"type": "http.response.body", "body": part, "more_body": True})
        await asyncio.sleep(0)
    await send({"type": "http.response.body"})


def _json_parts(prediction: Prediction) -> Iterator[bytes]:
    key, model, answers, warnings, options, kept = prediction
    target, rows = model.target, len(answers.outputs)
    parts = pieces(rows, answers.outputs.nbytes / max(rows, 1), 8 * _WHOLE_REPLY_CELLS)

    def listed(values: Callable[[slice], list[Any]]) -> Iterator[bytes]:
        for part in parts:
            yield (b"," if part.start else b"[") + _encode(values(part))[1:-1]
        yield b"]"

    def ranked(part: Answers) -> list[Any]:
        pairs = zip(part.outputs.tolist(), cast(Any, part.top_k).tolist(), strict=True)
        return [[{"class": target.labels[index], "probability": row[index]} for index in best] for row, best in pairs]

    head = Predictions(key.name, key.version, warnings, target.classes)
    if options.threshold is not None:
        head.threshold = {
            "class": target.labels[threshold_class(target, options.threshold)],
            "value": options.threshold.value,
        }
    fields: dict[str, Callable[[slice], list[Any]]] = {
        "predictions": lambda at: answers.part(at).predictions(target).tolist()
    }
    arrays = {
        "probabilities": answers.outputs if target.classes else None,
        "entropy": answers.entropy,
        "intervals": answers.intervals,
    }
    fields |= {name: _sliced(array) for name, array in arrays.items() if array is not None}
    if answers.top_k is not None:
        fields["top_k"] = lambda at: ranked(answers.part(at))
    yield _encode(head)[:-1]
    for name, values in fields.items():
        yield b',"%s":' % name.encode()
        yield from listed(values)
    for index, (name, cells) in enumerate((kept or {}).items()):
        yield (b"," if index else b',"kept":{') + _encode(name) + b":"
        yield from listed(_sliced(cells))
    yield b"}}" if kept else b"}"


def _sliced(array: Any) -> Callable[[slice], list[Any]]:
    return lambda at: array[at].tolist() if hasattr(array, "tolist") else array[at].to_pylist()
