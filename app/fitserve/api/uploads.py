"""Reads a request's body and query string."""

from collections.abc import Sequence
from email.message import Message
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive

from fitserve.api.multipart import read_form
from fitserve.data.readers.body import Body
from fitserve.data.readers.upload import GZIP, ZIP, Upload, format_of, gunzip, unzipped
from fitserve.data.table import Decimal
from fitserve.errors import InvalidRequest, UnsupportedMediaType
from fitserve.service.context import Context
from fitserve.wording import quoted

_DECIMALS: dict[Any, Decimal | None] = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}
_NEVER_JSON = (
    "target",
    "formula",
    "weight",
    "offset",
    "exposure",
    "positive",
    "decimal",
    "sheet",
    "class",
    "group",
    "cluster",
    "time",
    "description",
)


async def receive_body(headers: dict[bytes, bytes], receive: Receive, context: Context) -> Body:
    limits = context.limits
    limits.require_bytes(int(headers.get(b"content-length", 0)))
    body, more = context.scratch.body(), True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body.append(message["body"])
        limits.require_bytes(body.size)
        more = message.get("more_body", False)
    if b"content-encoding" not in headers or (encoding := headers[b"content-encoding"].lower()) == b"identity":
        return body
    if encoding != b"gzip":
        raise UnsupportedMediaType("The only Content-Encoding that fitserve reads is gzip.")
    return await context.admission.run(gunzip, body, limits)


async def receive_upload(
    headers: dict[bytes, bytes], query_string: bytes, receive: Receive, context: Context
) -> tuple[Upload, dict[str, Any]]:
    """Gives the upload, and the fields of the query string and the form."""
    body, content_type = await receive_body(headers, receive, context), headers.get(b"content-type", b"")
    if content_type == b"application/json" and not query_string:
        return Upload(body), {}
    pairs, name = _pairs(query_string), ""
    media_type, charset, boundary = _content_type(content_type)
    if media_type == "multipart/form-data":
        file, more = await context.admission.run(read_form, body, boundary)
        body, pairs, media_type = body.another(), [*pairs, *more], ""
        if file is not None:
            body, name, (media_type, charset, _) = file.body, file.name, _content_type(file.content_type)
    if body.starts_with(GZIP):
        body = await context.admission.run(gunzip, body, context.limits)
    query = _fields(pairs)
    if (decimal := query.pop("decimal", None)) not in _DECIMALS:
        raise InvalidRequest(f"decimal is point or comma, not {quoted(decimal)}.")
    charset = str(query.pop("charset")) if "charset" in query else charset
    if (form := format_of(media_type, name, body)) != "xlsx" and body.starts_with(ZIP):
        body, form = await context.admission.run(unzipped, body, context.limits)
    return Upload(body, form, charset, _DECIMALS[decimal], query.pop("sheet", None)), query


async def upload_of(request: Request, *declared: str) -> tuple[Upload, dict[str, Any]]:
    """The query fields that the route has `declared` for itself are left out."""
    headers, context = dict(request.scope["headers"]), request.app.state.context
    upload, query = await receive_upload(headers, request.scope["query_string"], request.receive, context)
    return upload, {name: value for name, value in query.items() if name not in declared}


@lru_cache(maxsize=64)
def _content_type(header: bytes) -> tuple[str, str | None, str]:
    message = Message()
    message["content-type"] = header.decode("latin-1")
    return message.get_content_type() if header else "", message.get_content_charset(), message.get_boundary("")


@lru_cache(maxsize=64)
def _pairs(query_string: bytes) -> Sequence[tuple[str, str]]:
    return parse_qsl(query_string.decode(errors="replace"), keep_blank_values=True)


def _fields(pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """A list or an object may be given as JSON."""
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise InvalidRequest(f"{quoted(name)} is given twice; give it once.")
        try:
            nested = value[:1] in ("[", "{") and name not in _NEVER_JSON
            fields[name] = msgspec.json.decode(value) if nested else value
        except (msgspec.DecodeError, RecursionError) as error:
            raise InvalidRequest(f"{quoted(name)} in the query string is not valid JSON: {error}.") from None
    return fields
