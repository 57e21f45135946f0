"""The outermost ASGI layer: keys, limits, metrics, logs and problems for every route, and predict itself.

FastAPI's routing and dependencies cost more than a one-row prediction does, so predict never enters them.
"""

import logging
import os
import re
from itertools import count
from time import perf_counter

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fitserve.api import inference_protocol
from fitserve.api.guard import Guard
from fitserve.api.metrics import Metrics
from fitserve.api.predictions import Headers, send_json, send_table, table_format
from fitserve.api.problems import failure_of, problem_response
from fitserve.api.uploads import receive_upload
from fitserve.errors import QueueFull
from fitserve.service.context import Context
from fitserve.service.predicting import predict, predict_to_file

log = logging.getLogger(__name__)

_MODELS, _PREDICT, _INFER = "/v1/models/", "/v1/models/{ref}/predict", "/v2/models/{name}/infer"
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
        route = _direct_route(path) if method == "POST" else None
        tag = [(b"x-request-id", given)] if given is not None and _REQUEST_ID.fullmatch(given) else []
        metrics.in_flight += 1
        try:
            trusted = self._guard.admit(method, path, headers, route is not None)
            if metrics.in_flight > self._most_in_flight and not path.startswith("/health/"):
                raise QueueFull(f"{self._most_in_flight:,} requests are being answered already; try again shortly.")
            if route is _PREDICT:
                ref = path[len(_MODELS) : -len("/predict")]
                upload, query = await receive_upload(headers, scope["query_string"], receive, self._context)
                upload.may_name_dataset = trusted
                if b"accept" in headers and (form := table_format(headers[b"accept"])):
                    await send_table(*await predict_to_file(self._context, ref, upload, query, form), form, tag, send)
                else:
                    prediction = await predict(self._context, ref, upload, query)
                    await send_json(prediction, tag, send, in_parts=scope["http_version"] != "1.0")
            elif route is _INFER:
                await inference_protocol.infer(self._context, path, headers, tag, receive, send)
            else:
                tag = tag or self._new_tag()
                status = await _tagged(self._routes, tag, scope, receive, send)
        except ClientDisconnect:
            status = 499
        except Exception as error:
            tag = tag or self._new_tag()
            response = problem_response(failure_of(error, tag[0][1].decode()), path)
            status = await _tagged(response, tag, scope, receive, send)
        finally:
            metrics.in_flight -= 1
        seconds = perf_counter() - started
        labels = (
            method if method in _METHODS else "other",
            route or getattr(scope.get("route"), "path", "other"),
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


def _direct_route(path: str) -> str | None:
    """The route's template, for a POST that is answered without FastAPI."""
    if path.endswith("/predict") and path.startswith(_MODELS):
        return _PREDICT
    return _INFER if inference_protocol.is_infer(path) else None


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
