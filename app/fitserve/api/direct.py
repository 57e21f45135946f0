"""The routes that are answered without FastAPI, whose routing and dependencies cost more than a prediction does."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from starlette.types import Receive, Scope, Send

from fitserve.api.infer import infer, is_infer
from fitserve.api.predictions import JsonWriter
from fitserve.api.replies import Headers, send_reply
from fitserve.api.table_replies import TableReplyWriter, table_format
from fitserve.api.uploads import receive_upload
from fitserve.service.context import Context
from fitserve.service.predicting import predict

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
    form = table_format(headers[b"accept"]) if b"accept" in headers else None
    writer = TableReplyWriter(context.scratch, form) if form else JsonWriter(context.scratch)
    await send_reply(await predict(context, ref, upload, query, writer), tag, send)


async def _infer(context: Context, call: Call) -> None:
    await infer(context, call.scope["path"], call.headers, call.tag, call.receive, call.send)


_PREDICT_ROUTE, _INFER_ROUTE = (
    DirectRoute("/v1/models/{ref}/predict", _predict),
    DirectRoute("/v2/models/{name}/infer", _infer),
)


def direct_route(path: str) -> DirectRoute | None:
    """Finds the route of a POST."""
    if path.endswith(_PREDICT) and path.startswith(_MODELS):
        return _PREDICT_ROUTE
    return _INFER_ROUTE if is_infer(path) else None
