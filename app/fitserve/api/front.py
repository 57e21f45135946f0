"""The outermost ASGI layer: keys, limits, metrics, logs and problems for every route."""

import asyncio
import logging
import os
import re
from itertools import count
from time import perf_counter

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fitserve.api.direct import Call, direct_route
from fitserve.api.guard import Guard
from fitserve.api.metrics import Metrics
from fitserve.api.problems import failure_of, problem_response
from fitserve.api.protocol import TASK
from fitserve.api.replies import Headers
from fitserve.errors import QueueFull
from fitserve.service.context import Context

log = logging.getLogger(__name__)

_METHODS = {"GET", "HEAD", "POST", "PUT", "DELETE"}
_REQUEST_ID = re.compile(rb"[\w.-]{1,64}")


class Front:
    def __init__(self, routes: ASGIApp, context: Context, metrics: Metrics) -> None:
        self._routes, self._context, self._metrics, self._guard = routes, context, metrics, Guard(context.settings)
        self._prefix, self._numbers = os.urandom(4).hex().encode(), count(1)
        self._most_in_flight = context.settings.max_requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._routes(scope, receive, send)
        started, path, method, headers = perf_counter(), scope["path"], scope["method"], dict(scope["headers"])
        given, status, metrics = headers.get(b"x-request-id"), 200, self._metrics
        route = direct_route(path) if method == "POST" else None
        tag = [(b"x-request-id", given)] if given is not None and _REQUEST_ID.fullmatch(given) else []
        metrics.in_flight += 1
        scope[TASK] = asyncio.current_task()
        try:
            trusted = self._guard.admit(method, path, headers, route is not None)
            if metrics.in_flight > self._most_in_flight and not path.startswith("/health/"):
                raise QueueFull(f"{self._most_in_flight:,} requests are being answered already; try again shortly.")
            if route is not None:
                await route.answer(self._context, Call(scope, headers, trusted, tag, receive, send))
            else:
                tag = tag or self._new_tag()
                status = await _tagged(self._routes, tag, scope, receive, send)

        except (Exception, asyncio.CancelledError) as error:
            status = 499
            if TASK in scope and not isinstance(error, ClientDisconnect):  # Otherwise its client has gone.
                tag = tag or self._new_tag()
                response = problem_response(failure_of(error, tag[0][1].decode()), path)
                status = await _tagged(response, tag, scope, receive, send)
        finally:
            scope.pop(TASK, None)
            metrics.in_flight -= 1
        seconds = perf_counter() - started
        labels = (
            method if method in _METHODS else "other",
            route.template if route else getattr(scope.get("route"), "path", "other"),
            status,
        )
        metrics.record(labels, seconds)
        # A line for each prediction would halve the throughput.
        if status >= 400 or (route is None and method != "GET"):
            fields = dict(zip(("method", "route", "status"), labels, strict=True))
            log.info(
                "Answered",
                extra=fields | {"request_id": (tag or self._new_tag())[0][1].decode(), "seconds": round(seconds, 4)},
            )
        return None

    def _new_tag(self) -> Headers:
        """A request id. A prediction that succeeds is in no log, so it gets none."""
        return [(b"x-request-id", b"%b-%x" % (self._prefix, next(self._numbers)))]


async def _tagged(app: ASGIApp, tag: Headers, scope: Scope, receive: Receive, send: Send) -> int:
    """Runs the app with a header added to its reply, and gives the status."""
    status = 500

    async def tagging(message: Message) -> None:
        nonlocal status
        if message["type"] == "http.response.start":
            status, message["headers"] = message["status"], [*message["headers"], *tag]
        await send(message)

    await app(scope, receive, tagging)
    return status
