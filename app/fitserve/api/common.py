"""What the routes share."""

from typing import Annotated, Any

import msgspec
from fastapi import Depends, Header, Path, Query, Request, Response

from fitserve.service.context import Context


async def _context(request: Request) -> Context:
    return request.app.state.context


def example(value: Any) -> dict[str, Any]:
    return {"example": {"value": value}}


ContextDep = Annotated[Context, Depends(_context)]
Name = Annotated[str, Path(description="The model's name.", openapi_examples=example("example"))]
Ref = Annotated[
    str,
    Path(
        description="`name@3`, `name@alias`, or `name`: the alias `default`, else the newest.",
        openapi_examples=example("example"),
    ),
]
Limit = Annotated[int, Query(ge=1, le=1000)]
After = Annotated[str, Query(description="The `next` of the page before.")]
AfterNumber = Annotated[int, Query(ge=0, le=10**12, description="The `next` of the page before.")]
IdempotencyKey = Annotated[str | None, Header(description="The same key gives the same job.")]
Wait = Annotated[float, Query(ge=0, le=3600, allow_inf_nan=False, description="Seconds to wait for the job to end.")]


def reply(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")
