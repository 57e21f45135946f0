"""Writes predict's reply as JSON."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from fitserve.api.replies import JSON, SLICE_CELLS, Part, Reply, Spool
from fitserve.cores import pieces
from fitserve.model.answers import NO_OPTIONS, Answers
from fitserve.notices import Notice
from fitserve.service.predicting import MAX_INLINE_OUTPUTS, Kept, Request, Writer
from fitserve.store.scratch import Scratch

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


class JsonWriter(Writer[Reply]):
    """A short reply is encoded in one call. A long one has a spool for each field."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._only: tuple[Answers, Kept | None] | None = None
        self._fields: dict[str, Spool] = {}
        self._kept: dict[str, Spool] = {}

    def write(self, request: Request, answers: Answers, kept: Kept | None) -> None:
        if self._only is None and not self._fields and answers.outputs.size <= MAX_INLINE_OUTPUTS:
            self._only = answers, kept
            return
        for each in filter(None, [self._only, (answers, kept)]):
            self._spool(request, *each)
        self._only = None

    def finish(self, request: Request, warnings: list[Notice]) -> Reply:
        key, model, options = request
        reply, target = Predictions(key.name, key.version, warnings, model.target.classes), model.target
        if (cutoff := model.cutoff_for(options.threshold)) is not None:
            reply.threshold = cutoff.shown(target)
        if self._fields:
            kept = [b',"kept":', *_object_parts(self._kept, b"{"), b"}"] if self._kept else []
            return Reply([JSON], [_encode(reply)[:-1], *_object_parts(self._fields, b","), *kept, b"}"])
        answers, cells = self._only or (Answers(np.empty((0, model.output_width) if target.classes else 0)), None)
        for name in _row_fields(request, answers):
            setattr(reply, name, _ROW_FIELDS[name](answers, target))
        reply.kept = {name: _listed(each) for name, each in cells.items()} if cells else None
        return Reply([JSON], [_encode(reply)])

    def _spool(self, request: Request, answers: Answers, kept: Kept | None) -> None:
        def add(spools: dict[str, Spool], name: str, values: list[Any]) -> None:
            spools.setdefault(name, Spool(self._scratch, b",")).add(_encode(values)[1:-1])

        for rows in pieces(len(answers.outputs), request.model.output_width, SLICE_CELLS):
            for name in _row_fields(request, answers):
                add(self._fields, name, _ROW_FIELDS[name](answers.part(rows), request.model.target))
            for name, cells in (kept or {}).items():
                add(self._kept, name, _listed(cells[rows]))


def _object_parts(lists: dict[str, Spool], opening: bytes) -> list[Part]:
    parts: list[Part] = []
    for name, spool in lists.items():
        parts += [(b"," if parts else opening) + _encode(name) + b":[", spool.part, b"]"]
    return parts


def _row_fields(request: Request, answers: Answers) -> list[str]:
    names = ["predictions"] if answers.outputs.ndim == 1 else ["predictions", "probabilities"]
    if request.options is NO_OPTIONS:
        return names
    return names + [name for name in ("top_k", "entropy", "intervals") if getattr(answers, name) is not None]


def _ranked(answers: Any, target: Any) -> list[Any]:
    best = answers.outputs[np.arange(len(answers.top_k))[:, None], answers.top_k]
    return [
        [{"class": target.classes[index], "probability": probability} for index, probability in zip(*row, strict=True)]
        for row in zip(answers.top_k.tolist(), best.tolist(), strict=True)
    ]


_ROW_FIELDS: dict[str, Callable[[Any, Any], list[Any]]] = {
    "predictions": lambda answers, target: answers.predictions(target).tolist(),
    "probabilities": lambda answers, _: answers.outputs.tolist(),
    "top_k": _ranked,
    "entropy": lambda answers, _: answers.entropy.tolist(),
    "intervals": lambda answers, _: answers.intervals.tolist(),
}


def _listed(cells: Any) -> list[Any]:
    return cells if isinstance(cells, list) else cells.to_pylist()
