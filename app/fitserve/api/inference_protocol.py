"""The Open Inference Protocol (KServe V2), over the same models."""

from importlib.metadata import version as installed
from typing import Annotated, Any

from fastapi import APIRouter, Path

from fitserve.api import health
from fitserve.api.common import ContextDep, Name, example
from fitserve.api.infer import outputs_of
from fitserve.errors import NotFound
from fitserve.service import catalogue

router = APIRouter(prefix="/v2", tags=["open inference protocol"])
VersionName = Annotated[str, Path(description="A number or an alias.", openapi_examples=example("1"))]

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


@router.post("/repository/models/{name}/load")
async def load_model(context: ContextDep, name: Name) -> dict[str, Any]:
    """Loads the version that the name serves, so that its first request does not wait."""
    await catalogue.loaded(context, name)
    return {}


@router.post("/repository/models/{name}/unload")
async def unload_model(context: ContextDep, name: Name) -> dict[str, Any]:
    """Frees the memory of the name's versions. They stay stored, and a request loads its version again."""
    catalogue.unload(context, name)
    return {}


@router.get("/models/{name}")
async def model_metadata(context: ContextDep, name: Name) -> dict[str, Any]:
    """An input tensor for each column."""
    key, model, _ = await catalogue.loaded(context, name)
    widths = {each.name: each.width for each in model.schema.numerics if each.type_name == "vector"}
    inputs = [
        {
            "name": column,
            "datatype": "FP64" if kind in ("number", "duration", "vector") else "BYTES",
            "shape": [-1, widths[column]] if column in widths else [-1],
        }
        for column, kind in model.schema.inputs.items()
    ]
    outputs = [
        {"name": output, "datatype": datatype, "shape": [-1, *shape]}
        for output, (datatype, shape) in outputs_of(model).items()
    ]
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
