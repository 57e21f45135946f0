"""Sends a predict reply."""

import asyncio
import json
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, count
from typing import IO, Any, cast, get_args

import msgspec
from msgspec import Struct
from starlette.types import Send

from fitserve.cores import pieces
from fitserve.data.readers.upload import FORMATS, MEDIA_TYPES
from fitserve.data.writers import TableFormat
from fitserve.model.answers import NO_OPTIONS
from fitserve.notices import Notice
from fitserve.service.predicting import Prediction
from fitserve.store.index import Key
from fitserve.wording import counted

Headers = list[tuple[bytes, bytes]]

_WHOLE_REPLY_CELLS = 20_000  # A longer reply is sent in parts, and other requests are served between them.
_MOST_WARNING_BYTES = 6000  # Proxies refuse a longer header.
_CUT_NOTICE_BYTES = 400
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
    answers, kept = prediction.answers, prediction.kept
    if answers.outputs.size <= _WHOLE_REPLY_CELLS:
        reply, target = _head(prediction), prediction.model.target
        for name in _row_fields(prediction):
            setattr(reply, name, _ROW_FIELDS[name](answers, target))
        reply.kept = {name: _listed(cells) for name, cells in kept.items()} if kept else None
        body = _encode(reply)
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

    own = {
        "content-type": MEDIA_TYPES[form][0] + ("; charset=utf-8" if form == "csv" else ""),
        "content-length": str(file.seek(0, 2)),
        "fitserve-model": f"{key.name}@{key.version}",
        "fitserve-warnings": _warnings_header(warnings),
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


def _warnings_header(warnings: list[Notice]) -> str:
    """Holds as many as fit, taking the codes in turn, and then a warning that counts the rest."""
    texts = [json.dumps(msgspec.to_builtins(notice)) for notice in warnings]
    if sum(map(len, texts)) + len(texts) <= _MOST_WARNING_BYTES:
        return f"[{','.join(texts)}]"
    turns: defaultdict[str, Iterator[int]] = defaultdict(count)
    order = sorted(range(len(warnings)), key=lambda index: next(turns[warnings[index].code]))
    fitting = bisect(
        list(accumulate(len(texts[index]) + 1 for index in order)), _MOST_WARNING_BYTES - _CUT_NOTICE_BYTES
    )
    left = Counter(warnings[index].code for index in order[fitting:])
    detail = (
        f"{counted(left.total(), 'more warning')} did not fit in this header: "
        f"{', '.join(f'{number:,} {code}' for code, number in left.items())}. A JSON, Arrow or Parquet reply has all."
    )
    cut = json.dumps(msgspec.to_builtins(Notice("warnings_cut", detail)))
    return f"[{','.join([*(texts[index] for index in order[:fitting]), cut])}]"


def _head(prediction: Prediction) -> Predictions:
    """Gives the reply less whatever it has for each row."""
    key, model, _, warnings, options, _ = prediction
    head, target = Predictions(key.name, key.version, warnings, model.target.classes), model.target
    if (cutoff := model.cutoff_for(options.threshold)) is not None:
        head.threshold = cutoff.shown(target)
    return head


def _row_fields(prediction: Prediction) -> list[str]:
    answers = prediction.answers
    names = ["predictions"] if answers.outputs.ndim == 1 else ["predictions", "probabilities"]
    if prediction.options is NO_OPTIONS:
        return names
    return names + [name for name in ("top_k", "entropy", "intervals") if getattr(answers, name) is not None]


def _ranked(answers: Any, target: Any) -> list[Any]:
    pairs = zip(answers.outputs.tolist(), answers.top_k.tolist(), strict=True)
    return [[{"class": target.classes[index], "probability": row[index]} for index in best] for row, best in pairs]


_ROW_FIELDS: dict[str, Callable[[Any, Any], list[Any]]] = {
    "predictions": lambda answers, target: answers.predictions(target).tolist(),
    "probabilities": lambda answers, _: answers.outputs.tolist(),
    "top_k": _ranked,
    "entropy": lambda answers, _: answers.entropy.tolist(),
    "intervals": lambda answers, _: answers.intervals.tolist(),
}


def _json_parts(prediction: Prediction) -> Iterator[bytes]:
    answers, target, kept = prediction.answers, prediction.model.target, prediction.kept or {}
    parts = pieces(len(answers.outputs), answers.outputs[:1].nbytes, 8 * _WHOLE_REPLY_CELLS)

    def joined(lists: Iterable[list[Any]]) -> Iterator[bytes]:
        for index, values in enumerate(lists):
            yield (b"," if index else b"[") + _encode(values)[1:-1]
        yield b"]"

    yield _encode(_head(prediction))[:-1]
    for name in _row_fields(prediction):
        yield b',"%s":' % name.encode()
        yield from joined(_ROW_FIELDS[name](answers.part(rows), target) for rows in parts)
    for index, (name, cells) in enumerate(kept.items()):
        yield (b"," if index else b',"kept":{') + _encode(name) + b":"
        yield from joined(_listed(cells[rows]) for rows in parts)
    yield b"}}" if kept else b"}"


def _listed(cells: Any) -> list[Any]:
    return cells if isinstance(cells, list) else cells.to_pylist()
