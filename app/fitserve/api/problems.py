"""Errors as RFC 9457 problems."""

import asyncio
import logging
from http import HTTPStatus

import msgspec
from msgspec import Struct
from starlette.responses import Response

from fitserve.errors import DomainError, Failure

log = logging.getLogger(__name__)

STATUSES = {
    "invalid_request": 422,
    "unreadable_data": 422,
    "missing_column": 422,
    "invalid_value": 422,
    "invalid_target": 422,
    "infeasible": 422,
    "encoder_unavailable": 422,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "request_stalled": 408,
    "conflict": 409,
    "too_large": 413,
    "unsupported_media_type": 415,
    "timed_out": 422,
    "queue_full": 429,
    "corrupt_store": 500,
    "internal_error": 500,
    "worker_died": 500,
    "unavailable": 503,
    "storage_error": 507,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "2"}, 503: {"Retry-After": "2"}}


class Problem(Struct, omit_defaults=True):
    type: str
    title: str
    status: int
    code: str
    detail: str
    column: str | None = None
    row: int | None = None


def problem_of(failure: Failure) -> Problem:
    status = HTTPStatus(STATUSES[failure.code])
    return Problem(
        "about:blank", status.phrase, status.value, failure.code, failure.detail, failure.column, failure.row
    )


def problem_response(failure: Failure, path: str = "") -> Response:
    problem = problem_of(failure)
    headers = _HEADERS.get(problem.status)
    if problem.status == 401 and (path == "/" or path.endswith("/report")):
        headers = {"WWW-Authenticate": 'Basic realm="fitserve: the API key is the password"'}
    if path.startswith("/v2"):  # The Open Inference Protocol has an error of its own.
        return Response(msgspec.json.encode({"error": problem.detail}), problem.status, headers, "application/json")
    return Response(msgspec.json.encode(problem), problem.status, headers, "application/problem+json")


def failure_of(error: BaseException, request_id: str) -> Failure:
    if isinstance(error, asyncio.CancelledError):
        return Failure("unavailable", "The server is stopping; try again shortly.")
    if isinstance(error, DomainError):
        return error.failure()
    log.error("A request failed", exc_info=error, extra={"request_id": request_id})
    if isinstance(error, MemoryError):
        return Failure("too_large", "The server ran out of memory; send fewer rows at a time.")
    if isinstance(error, OSError):
        return Failure("storage_error", f"The store cannot be used: {error.strerror or 'see the log'}.")
    return Failure("internal_error", "The request hit a fault in fitserve; the server's log has it.")
