"""The Open Inference Protocol (KServe V2), over the same models."""

import re
from importlib.metadata import version as installed
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Path
from starlette.types import Receive, Send

from fitserve.api import health
from fitserve.api.common import ContextDep, Name, example
from fitserve.api.predictions import Headers
from fitserve.api.tensors import InferRequest, output_of, read_request
from fitserve.api.uploads import receive_body
from fitserve.data.readers.body import on_content
from fitserve.data.target import Target
from fitserve.errors import InvalidRequest, NotFound
from fitserve.service import catalogue
from fitserve.service.context import Context
from fitserve.service.intake import run
from fitserve.service.predicting import Prediction, predict_columns
from fitserve.wording import quoted

router = APIRouter(prefix="/v2", tags=["open inference protocol"])
VersionName = Annotated[str, Path(description="A number or an alias.", openapi_examples=example("1"))]

_INFER = re.compile(r"/v2/models/[^/]+(/versions/[^/]+)?/infer")
_JSON_LENGTH = b"inference-header-content-length"
_DATATYPES = {str: "BYTES", bool: "BOOL", int: "INT64", float: "FP64"}
_EXAMPLE = {
    "inputs": [
        {"name": "tenure", "shape": [1], "datatype": "FP64", "data": [4]},
        {"name": "plan", "shape": [1], "datatype": "BYTES", "data": ["pro"]},
    ]
}
_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": {"type": "object"}, "example": _EXAMPLE}},
    }
}

is_infer = _INFER.fullmatch


@router.get("")
def server_metadata() -> dict[str, Any]:
    return {
        "name": "fitserve",
        "version": installed("fitserve"),
        "extensions": ["binary_tensor_data", "model_repository"],
    }


@router.get("/health/live")
def server_live() -> dict[str, bool]:
    return {"live": True}


@router.get("/health/ready")
def server_ready(context: ContextDep) -> dict[str, bool]:
    health.ready(context, queue=False)
    return {"ready": True}


@router.post("/repository/index")
def repository_index(context: ContextDep) -> list[dict[str, str]]:
    """Every version. Each is loaded when it is first asked for, so all count as ready."""
    return [
        {"name": key.name, "version": str(key.version), "state": "READY"} for key in catalogue.version_keys(context)
    ]


@router.get("/models/{name}")
async def model_metadata(context: ContextDep, name: Name) -> dict[str, Any]:
    """An input tensor for each column."""
    key, model, _ = await catalogue.loaded(context, name)
    widths = {each.name: each.width for each in model.schema.numerics if each.type_name == "vector"}
    inputs = [
        {
            "name": column,
            "datatype": "FP64" if kind in ("number", "vector") else "BYTES",
            "shape": [-1, widths[column]] if column in widths else [-1],
        }
        for column, kind in model.schema.inputs.items()
    ]
    outputs = [{"name": "predictions", "datatype": _datatype(model.target), "shape": [-1]}]
    if classes := model.target.classes:
        outputs.append({"name": "probabilities", "datatype": "FP64", "shape": [-1, len(classes)]})
    versions = [str(each.version) for each in catalogue.version_keys(context, key.name)]
    return {"name": key.name, "versions": versions, "platform": "fitserve", "inputs": inputs, "outputs": outputs}


@router.get("/models/{name}/versions/{version}")
async def version_metadata(context: ContextDep, name: Name, version: VersionName) -> dict[str, Any]:
    return await model_metadata(context, f"{name}@{version}")


@router.get("/models/{name}/ready")
async def model_ready(context: ContextDep, name: Name) -> dict[str, Any]:
    key = (await catalogue.loaded(context, name)).key
    return {"name": key.name, "ready": True}


@router.get("/models/{name}/versions/{version}/ready")
async def version_ready(context: ContextDep, name: Name, version: VersionName) -> dict[str, Any]:
    return await model_ready(context, f"{name}@{version}")


@router.post("/models/{name}/infer", openapi_extra=_BODY)
def model_infer(name: Name) -> dict[str, Any]:
    """Gives `predictions` and, from a classifier, `probabilities`. It takes the binary tensor extension too."""
    raise NotFound("There is no such model.")  # Front answers infer before routing; this declares it.


@router.post("/models/{name}/versions/{version}/infer", openapi_extra=_BODY)
def version_infer(name: Name, version: VersionName) -> dict[str, Any]:
    return model_infer(name)


async def infer(
    context: Context, path: str, headers: dict[bytes, bytes], tag: Headers, receive: Receive, send: Send
) -> None:
    ref = path.removeprefix("/v2/models/").removesuffix("/infer").replace("/versions/", "@", 1)
    body = await receive_body(headers, receive, context)
    context.limits.require_object_bytes(body.size)
    stated = headers.get(_JSON_LENGTH, b"%d" % body.size)
    if not stated.isdigit() or len(stated) > 12 or int(stated) > body.size:
        raise InvalidRequest("Inference-Header-Content-Length must be the length of the JSON that starts the body.")
    if body.path:
        request, columns = await context.side_process.run(on_content, read_request, body.path, int(stated))
    else:
        request, columns = read_request(body.content(), int(stated))
    prediction = await predict_columns(context, ref, columns)
    described, packed = await run(_reply, request, prediction, inline=prediction.answers.outputs.size < 20_000)
    own = [(b"content-length", b"%d" % (len(described) + len(packed)))]
    own.append((b"content-type", b"application/octet-stream" if packed else b"application/json"))
    own += [(_JSON_LENGTH, b"%d" % len(described))] if packed else []
    await send({"type": "http.response.start", "status": 200, "headers": own + tag})
    await send({"type": "http.response.body", "body": described + packed})


def _reply(request: InferRequest, prediction: Prediction) -> tuple[bytes, bytes]:
    key, model, answers, warnings, *_ = prediction
    target, all_binary = model.target, bool(request.parameters.get("binary_data_output"))
    tensors = {"predictions": (answers.predictions(target), _datatype(target))}
    tensors |= {"probabilities": (answers.outputs, "FP64")} if target.classes else {}
    wanted = {each.name: bool(each.parameters.get("binary_data", all_binary)) for each in request.outputs or ()}
    if unknown := wanted.keys() - tensors.keys():
        raise InvalidRequest(f"There is no output {quoted(min(unknown))}; there is {' and '.join(tensors)}.")
    outputs = [
        output_of(name, *tensors[name], binary)
        for name, binary in (wanted or dict.fromkeys(tensors, all_binary)).items()
    ]
    # The protocol's parameters are plain values, so these two are JSON text.
    parameters = {
        name: msgspec.json.encode(value).decode()
        for name, value in (("classes", target.classes), ("warnings", warnings))
        if value
    }
    reply = {
        "model_name": key.name,
        "model_version": str(key.version),
        "parameters": parameters,
        "outputs": [each for each, _ in outputs],
    }
    return msgspec.json.encode(reply | ({} if request.id is None else {"id": request.id})), b"".join(
        packed for _, packed in outputs
    )


def _datatype(target: Target) -> str:
    return "BYTES" if target.generated else _DATATYPES[type(target.classes[0])] if target.classes else "FP64"
