"""The Open Inference Protocol's infer, which is answered without FastAPI."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import numpy as np
from starlette.types import Receive, Send

from fitserve.api.replies import JSON, SLICE_CELLS, Headers, Part, Reply, Spool, joined_if_short, send_reply, size_of
from fitserve.api.tensors import InferRequest, encoded, read_as_table, read_request
from fitserve.api.uploads import receive_body
from fitserve.cores import pieces
from fitserve.data.levels import spelling
from fitserve.errors import InvalidRequest
from fitserve.model.answers import Answers
from fitserve.model.model import Model
from fitserve.notices import Notice
from fitserve.service import catalogue
from fitserve.service.context import Context
from fitserve.service.intake import parsed
from fitserve.service.predicting import Kept, Request, Writer, predict_columns, predict_table
from fitserve.store.scratch import Scratch
from fitserve.wording import quoted

Rows = TypeVar("Rows")

is_infer = re.compile(r"/v2/models/[^/]+(/versions/[^/]+)?/infer").fullmatch

_JSON_LENGTH = b"inference-header-content-length"
_DATATYPES = {str: "BYTES", bool: "BOOL", int: "INT64", float: "FP64"}
_MAX_INLINE_BYTES = 2**17
_encode = msgspec.json.Encoder().encode


async def infer(
    context: Context, path: str, headers: dict[bytes, bytes], tag: Headers, receive: Receive, send: Send
) -> None:
    ref = path.removeprefix("/v2/models/").removesuffix("/infer").replace("/versions/", "@", 1)
    body = await receive_body(headers, receive, context)
    stated = headers.get(_JSON_LENGTH, b"%d" % body.size)
    if not stated.isdigit() or len(stated) > 12 or int(stated) > body.size:
        raise InvalidRequest("Inference-Header-Content-Length must be the length of the JSON that starts the body.")
    loaded = await catalogue.loaded(context, ref)
    model, writer = loaded.model, _TensorWriter(context.scratch, loaded.model)

    def read(reader: Callable[..., tuple[InferRequest, Rows]], *more: Any) -> Rows:
        request, rows = parsed(context, reader, body, int(stated), model.positions, *more)
        writer.begin(request)
        return rows

    if body.size <= _MAX_INLINE_BYTES:
        reply = await predict_columns(context, loaded, read(read_request), writer)
    else:
        reply = await predict_table(context, loaded, lambda: read(read_as_table, context.limits, model.wanted), writer)
    await send_reply(reply, tag, send)


def outputs_of(model: Model) -> dict[str, tuple[str, list[int]]]:
    """Gives each output's datatype, and the shape of one row. A tensor has no null, so no class is an empty text."""
    if (target := model.target).classes:
        return {
            "predictions": ("BYTES" if model.min_probability else _DATATYPES[type(target.classes[0])], []),
            "probabilities": ("FP64", [len(target.classes)]),
        }
    return {"predictions": ("BYTES" if target.generated else "FP64", [])}


class _TensorWriter(Writer[Reply]):
    def __init__(self, scratch: Scratch, model: Model) -> None:
        self._scratch, self._target, self._outputs, self._rows = scratch, model.target, outputs_of(model), 0

    def begin(self, request: InferRequest) -> None:
        all_binary = bool(request.parameters.get("binary_data_output"))
        wanted = {each.name: bool(each.parameters.get("binary_data", all_binary)) for each in request.outputs or ()}
        if unknown := wanted.keys() - self._outputs.keys():
            raise InvalidRequest(f"There is no output {quoted(min(unknown))}; there is {' and '.join(self._outputs)}.")
        self._id, self._binary = request.id, wanted or dict.fromkeys(self._outputs, all_binary)
        self._spools = {name: Spool(self._scratch, b"" if binary else b",") for name, binary in self._binary.items()}

    def write(self, request: Request, answers: Answers, kept: Kept | None) -> None:
        self._rows += (rows := len(answers.outputs))
        for name, spool in self._spools.items():
            values = answers.predictions(self._target) if name == "predictions" else answers.outputs
            if name == "predictions" and request.model.min_probability:
                values = np.array(["" if label is None else spelling(label) for label in values], object)
            for part in pieces(rows, request.model.output_width, SLICE_CELLS):
                spool.add(encoded(values[part], self._outputs[name][0], self._binary[name]))

    def finish(self, request: Request, warnings: list[Notice]) -> Reply:
        # The protocol's parameters are plain values, so these two are JSON text.
        texts = ("classes", self._target.classes), ("warnings", warnings)
        head = {
            "model_name": request.key.name,
            "model_version": str(request.key.version),
            "parameters": {name: _encode(value).decode() for name, value in texts if value},
        } | ({} if self._id is None else {"id": self._id})
        described: list[Part] = [_encode(head)[:-1], b',"outputs":[']
        packed: list[Part] = []
        for place, (name, spool) in enumerate(self._spools.items()):
            datatype, shape = self._outputs[name]
            start = (
                b"," * bool(place) + _encode({"name": name, "datatype": datatype, "shape": [self._rows, *shape]})[:-1]
            )
            if self._binary[name]:
                described.append(b'%b,"parameters":{"binary_data_size":%d}}' % (start, size_of([spool.part])))
                packed.append(spool.part)
            else:
                described += [start, b',"data":[', spool.part, b"]}"]
        described.append(b"]}")
        headers = [JSON]
        if packed and self._rows:
            headers = [(b"content-type", b"application/octet-stream"), (_JSON_LENGTH, b"%d" % size_of(described))]
        return Reply(headers, joined_if_short(described + packed))
