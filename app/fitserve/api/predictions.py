"""Writes a predict reply."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.errors import Notice
from fitserve.model.metrics import likeliest
from fitserve.service.predicting import Answers

WHOLE_REPLY_CELLS = 20_000  # A longer reply is sent in parts, and other requests are served between them.

_encode = msgspec.json.Encoder().encode


class Predictions(Struct, omit_defaults=True):
    model: str
    version: int
    warnings: list[Notice]
    classes: list[Any] | None = None
    predictions: list[Any] | None = None
    probabilities: list[list[float]] | None = None


def whole_json(answers: Answers) -> bytes:
    key, model, outputs, warnings = answers
    target = model.target
    if target.classes is None:
        return _encode(Predictions(key.name, key.version, warnings, None, outputs.tolist()))
    labels = target.labels.take(likeliest(outputs)).tolist()
    return _encode(Predictions(key.name, key.version, warnings, target.classes, labels, outputs.tolist()))


def json_in_parts(answers: Answers) -> Iterator[bytes]:
    key, model, outputs, warnings = answers
    target, step = model.target, max(WHOLE_REPLY_CELLS * len(outputs) // outputs.size, 1)
    fields: dict[bytes, Callable[[Array], Array]] = {b"predictions": lambda part: part}
    if target.classes is not None:
        fields = {b"predictions": lambda part: target.labels.take(likeliest(part)), b"probabilities": lambda part: part}
    yield _encode(Predictions(key.name, key.version, warnings, target.classes))[:-1]
    for name, values in fields.items():
        for start in range(0, len(outputs), step):
            yield (b"," if start else b',"%s":[' % name) + _encode(values(outputs[start : start + step]).tolist())[1:-1]
        yield b"]"
    yield b"}"
