"""The OpenAPI schema. Routes read their own bodies, so their types are declared here."""

from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel, Field
from pydantic.json_schema import models_json_schema

from fitserve.api.problems import Problem
from fitserve.data.readers.upload import MEDIA_TYPES
from fitserve.evaluation.spec import EvaluationSpec
from fitserve.model.answers import PredictOptions
from fitserve.model.explaining import ExplainOptions
from fitserve.service.inspecting import ScoreOptions
from fitserve.training.spec import FitSpec

_REF = "#/components/schemas/{name}"
FILE = {"schema": {"type": "string", "format": "binary"}}
# In this order the examples all succeed.
_SECTIONS = ("models", "aliases", "datasets", "evaluations", "jobs", "open inference protocol", "health", "clean up")
_FILE_PARAMETERS = [
    {"name": name, "in": "query", "required": False, "description": about, "schema": {"type": "string"}}
    for name, about in {
        "decimal": "CSV: point or comma, where its values cannot show it.",
        "sheet": "xlsx: which sheet.",
    }.items()
]
_replies: list[Any] = [Problem]
_bodies: list[type[BaseModel]] = []

EXAMPLE_COLUMNS = {
    "tenure": [2, 30, 5, 41, 8, 17, 3, 26, 12, 35, 1, 22],
    "plan": ["basic", "pro", "basic", "pro", "pro", "basic", "pro", "basic", "basic", "pro", "basic", "pro"],
    "churned": [True, False, False, False, True, True, True, False, True, False, True, True],
}


class Data(BaseModel):
    """Exactly one of rows, columns, X or dataset."""

    rows: list[dict[str, Any]] | None = None
    columns: dict[str, list[Any]] | None = None
    X: list[list[Any]] | None = Field(None, description="The columns are named x0, x1 and so on.")
    y: list[Any] | None = Field(None, description="The target, with X.")
    dataset: str | None = Field(None, description="The id of a stored dataset.")


class FitBody(FitSpec, Data):
    """A fit request. With a file as the body, these fields and the estimator's options go in the query string."""

    target: str = Field("y", description="The column to predict. It may be left out with a formula, or X and y.")


class EvaluationBody(EvaluationSpec, FitBody):
    """A fit request and a method."""


class PredictBody(PredictOptions, Data):
    """Rows to predict. With a file as the body, the options go in the query string."""


class ScoreBody(ScoreOptions, Data):
    """Rows that include the target."""


class ExplainBody(ExplainOptions, Data):
    """Rows to explain."""


def replies(kind: Any, *statuses: int) -> dict[int | str, dict[str, Any]]:
    _replies.append(kind)
    (schema,), _ = msgspec.json.schema_components([kind], ref_template=_REF)
    return {status: {"content": {"application/json": {"schema": schema}}} for status in statuses or (200,)}


def takes_json(body: type[BaseModel], sample: dict[str, Any]) -> dict[str, Any]:
    _bodies.append(body)
    json = {"schema": {"$ref": _REF.format(name=body.__name__)}, "example": sample}
    return {"requestBody": {"required": True, "content": {"application/json": json}}}


def takes(body: type[BaseModel], sample: dict[str, Any]) -> dict[str, Any]:
    """JSON, or a table in any format."""
    form = {
        "schema": {"type": "object", "properties": {"file": FILE["schema"]} | _form_fields(body), "required": ["file"]}
    }
    files = {media_types[0]: FILE for name, media_types in MEDIA_TYPES.items() if name != "json"}
    declared = takes_json(body, sample)
    declared["requestBody"]["content"] |= {"multipart/form-data": form} | files
    return declared | {"parameters": _FILE_PARAMETERS}


def _form_fields(body: type[BaseModel]) -> dict[str, Any]:
    """The few that the docs page needs in order to fit from a file. Any other may be sent too."""
    examples = {"target": "", "kind": "auto"} if "target" in body.model_fields else {}
    examples |= {"method": "cross_validation"} if "method" in body.model_fields else {}
    return {name: {"type": "string", "example": example} for name, example in examples.items()}


def schema_of(app: FastAPI) -> dict[str, Any]:
    schema = get_openapi(
        title=app.title,
        version=app.version,
        description=app.description,
        routes=app.routes,
        tags=[{"name": name} for name in _SECTIONS],
    )
    _, bodies = models_json_schema([(body, "validation") for body in _bodies], ref_template=_REF.format(name="{model}"))
    schema["components"] = {
        "schemas": bodies["$defs"] | msgspec.json.schema_components(_replies, ref_template=_REF)[1],
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
    }
    result = [{"$ref": _REF.format(name="Version")}, {"type": "object", "title": "Evaluation"}, {"type": "null"}]
    schema["components"]["schemas"]["Job"]["properties"]["result"] = {"anyOf": result}
    schema["security"] = [{"key": []}, {}]
    problem = {"application/problem+json": {"schema": {"$ref": _REF.format(name="Problem")}}}
    error = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
    for path, operations in schema["paths"].items():
        content = {"application/json": {"schema": error}} if path.startswith("/v2") else problem
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = {"description": "A problem", "content": content}
    _give_arrays_items(schema["components"])
    return schema


def _give_arrays_items(node: Any) -> None:
    """A list of anything needs no `items` by the standard, but client generators refuse it."""
    if isinstance(node, dict):
        if node.get("type") == "array" and "prefixItems" not in node:
            node.setdefault("items", {})
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        _give_arrays_items(child)
