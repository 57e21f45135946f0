"""The outermost ASGI layer: keys and problems for every route, and predict itself.

FastAPI's routing and dependencies cost more than a one-row prediction does, so predict never enters them.
"""

import asyncio

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from fitserve.api.guard import Guard
from fitserve.api.predictions import WHOLE_REPLY_CELLS, json_in_parts, whole_json
from fitserve.api.problems import failure_of, problem_response
from fitserve.api.uploads import receive_upload
from fitserve.service.context import Context
from fitserve.service.predicting import Answers, predict

_MODELS, _PREDICT = "/v1/models/", "/predict"
_JSON = (b"content-type", b"application/json")


class Front:
    def __init__(self, routes: ASGIApp, context: Context) -> None:
        self._routes, self._context, self._guard = routes, context, Guard(context.settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._routes(scope, receive, send)
        path, headers = scope["path"], dict(scope["headers"])
        predicts = path.endswith(_PREDICT) and path.startswith(_MODELS) and scope["method"] == "POST"
        try:
            self._guard.admit(path, headers, predicts)
            if not predicts:
                return await self._routes(scope, receive, send)
            upload, query = await receive_upload(headers, scope["query_string"], receive, self._context)
            answers = await predict(self._context, path[len(_MODELS) : -len(_PREDICT)], upload, query)
        except ClientDisconnect:
            return None
        except Exception as error:
            return await problem_response(failure_of(error))(scope, receive, send)
        return await _send(answers, send)


async def _send(answers: Answers, send: Send) -> None:
    if answers.outputs.size <= WHOLE_REPLY_CELLS:
        body = whole_json(answers)
        await send(
            {"type": "http.response.start", "status": 200, "headers": [_JSON, (b"content-length", b"%d" % len(body))]}
        )
        await send({"type": "http.response.body", "body": body})
        return
    await send({"type": "http.response.start", "status": 200, "headers": [_JSON]})
    for part in json_in_parts(answers):
        await send({"type": "http.response.body", "body": part, "more_body": True})
        await asyncio.sleep(0)
    await send({"type": "http.response.body"})
