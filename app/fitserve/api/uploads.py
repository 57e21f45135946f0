"""Reads a request's body and query string."""

import asyncio
from email.message import Message
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive

from fitserve.data.readers.body import Body
from fitserve.data.readers.upload import Upload, gunzip
from fitserve.data.table import Decimal
from fitserve.errors import InvalidRequest, UnsupportedMediaType, quoted
from fitserve.service.context import Context

_DECIMALS: dict[Any, Decimal | None] = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}
_COLUMN_NAMES = ("target", "weight", "offset", "exposure", "positive")


async def receive_upload(
    headers: dict[bytes, bytes], query_string: bytes, receive: Receive, context: Context
) -> tuple[Upload, dict[str, Any]]:
    query = _query(query_string) if query_string else {}
    decimal = query.pop("decimal", None)
    if not isinstance(decimal, str | None) or decimal not in _DECIMALS:
        raise InvalidRequest(f"decimal is point or comma, not {quoted(decimal)}.")
    limits = context.limits
    limits.require_bytes(int(headers.get(b"content-length", 0)))
    body, more = Body(context.layout.temporary), True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body.append(message["body"])
        limits.require_bytes(body.size)
        more = message.get("more_body", False)
    if (encoding := headers.get(b"content-encoding", b"identity").lower()) != b"identity":
        if encoding != b"gzip":
            raise UnsupportedMediaType("The only Content-Encoding that fitserve reads is gzip.")
        body = await asyncio.to_thread(gunzip, body, Body(context.layout.temporary), limits)
    return Upload(body, *_content_type(headers.get(b"content-type", b"")), _DECIMALS[decimal]), query


async def upload_of(request: Request, *declared: str) -> tuple[Upload, dict[str, Any]]:
    """The query fields that the route has `declared` for itself are left out."""
    context = request.app.state.context
    upload, query = await receive_upload(
        dict(request.scope["headers"]), request.scope["query_string"], request.receive, context
    )
    return upload, {name: value for name, value in query.items() if name not in declared}


@lru_cache(maxsize=64)
def _content_type(header: bytes) -> tuple[str, str | None]:
    message = Message()
    message["content-type"] = header.decode("latin-1")
    return message.get_content_type() if header else "", message.get_content_charset()


def _query(query_string: bytes) -> dict[str, Any]:
    """A list or an object may be given as JSON."""
    fields: dict[str, Any] = {}
    for name, value in parse_qsl(query_string.decode(errors="replace"), keep_blank_values=True):
        if name in fields:
            raise InvalidRequest(f"{quoted(name)} is in the query string twice; give it once.")
        try:
            nested = value[:1] in ("[", "{") and name not in _COLUMN_NAMES
            fields[name] = msgspec.json.decode(value) if nested else value
        except (msgspec.DecodeError, RecursionError) as error:
            raise InvalidRequest(f"{quoted(name)} in the query string is not valid JSON: {error}.") from None
    return fields
