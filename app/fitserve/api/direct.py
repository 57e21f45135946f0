"""The routes that are answered without FastAPI, whose routing and dependencies cost more than a prediction does."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from starlette.types import Receive, Scope, Send

from fitserve.api import inference_protocol
from fitserve.api.predictions import Headers, send_json, send_table, table_format
from fitserve.api.uploads import receive_upload
from fitserve.service.context import Context
from fitserve.service.predicting import predict, predict_to_file

_MODELS, _PREDICT = "/v1/models/", "/predict"


class Call(NamedTuple):
    """A request that the guard has let in."""

    scope: Scope
    headers: dict[bytes, bytes]
    trusted: bool  # The caller may do more than predict.
    tag: Headers  # To be added to the reply.
    receive: Receive
    send: Send


class DirectRoute(NamedTuple):
    template: str
    answer: Callable[[Context, Call], Awaitable[None]]


async def _predict(context: Context, call: Call) -> None:
    scope, headers, trusted, tag, receive, send = call
    ref = scope["path"][len(_MODELS) : -len(_PREDICT)]
    upload, query = await receive_upload(headers, scope["query_string"], receive, context)
    upload.may_name_dataset = trusted
    if b"accept" in headers and (form := table_format(headers[b"accept"])):
        await send_table(*await predict_to_file(context, ref, upload, query, form), form, tag, send)
    else:
        await send_json(await predict(context, ref, upload, query), tag, send, in_parts=scope["http_version"] != "1.0")


async def _infer(context: Context, call: Call) -> None:
    await inference_protocol.infer(context, call.scope["path"], call.headers, call.tag, call.receive, call.send)


_PREDICT_ROUTE, _INFER_ROUTE = (
    DirectRoute("/v1/models/{ref}/predict", _predict),
    DirectRoute("/v2/models/{name}/infer", _infer),
)


def direct_route(path: str) -> DirectRoute | None:
    """Finds the route of a POST."""
    if path.endswith(_PREDICT) and path.startswith(_MODELS):
        return _PREDICT_ROUTE
    return _INFER_ROUTE if inference_protocol.is_infer(path) else None
