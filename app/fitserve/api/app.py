"""Puts the routes together."""

from functools import cache, partial
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.types import ASGIApp

from fitserve.api import (
    aliases,
    datasets,
    evaluations,
    health,
    inference_protocol,
    jobs,
    metrics,
    models,
    pages,
    transfer,
)
from fitserve.api.front import Front
from fitserve.api.openapi import schema_of
from fitserve.api.problems import problem_response
from fitserve.errors import Failure, InvalidRequest, NotFound
from fitserve.service.context import Context
from fitserve.validation import described

_ABOUT = "Post a table, get back a served, versioned model. Run **fit** first: the other examples use its model."


def create_app(context: Context) -> ASGIApp:
    app: FastAPI = FastAPIOffline(
        title="fitserve",
        version=version("fitserve"),
        description=_ABOUT,
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0, "syntaxHighlight": False},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={RequestValidationError: _invalid, HTTPException: _unrouted},
    )
    app.state.context, app.state.metrics = context, metrics.Metrics(context)
    for resource in (
        models,
        pages,
        transfer,
        aliases,
        datasets,
        evaluations,
        jobs,
        inference_protocol,
        health,
        metrics,
    ):
        app.include_router(resource.router)
    for deleting in (models.clean_up, datasets.clean_up):
        app.include_router(deleting)
    app.openapi = cache(partial(schema_of, app))  # type: ignore[method-assign]
    # Starlette's last resort would answer an exception in plain text before Front could make a problem of it.
    stack = app.build_middleware_stack()
    assert isinstance(stack, ServerErrorMiddleware)
    app.middleware_stack = stack.app
    return Front(app, context, app.state.metrics)


async def _invalid(_: Request, error: RequestValidationError) -> Response:
    raise InvalidRequest(described(error.errors()))


async def _unrouted(request: Request, error: HTTPException) -> Response:
    if error.status_code != 405:
        raise NotFound("There is no such route; /docs lists them.")
    response = problem_response(
        Failure("method_not_allowed", f"This route does not take {request.method}; see /docs."), request.url.path
    )
    response.headers.update(error.headers or {})
    return response
