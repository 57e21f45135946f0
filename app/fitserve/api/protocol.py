"""uvicorn's HTTP protocol, with what it leaves to a proxy, and with one system call for a small reply."""

import asyncio
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fitserve.api.problems import problem_response
from fitserve.errors import Failure

TASK = "fitserve.task"  # The key in a request's scope for the task that answers it.
_MOST_HEAD_BYTES = 2**17
_LINGER_SECONDS = 10
_PROBLEM = problem_response(Failure("request_stalled", "The request stalled before it was whole; send it again.")).body
_STALLED = (
    b"HTTP/1.1 408 Request Timeout\r\ncontent-type: application/problem+json\r\n"
    b"content-length: %d\r\nconnection: close\r\n\r\n%b" % (len(_PROBLEM), bytes(_PROBLEM))
)


class _Transport:
    """Holds the head of a 200 back until something follows it, and does not hang up on a client that is sending."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.is_closing = transport.is_closing
        self.in_body = self.lingers = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._head and data.startswith(b"HTTP/1.1 200 "):
            self._head = data
        elif not self.lingers:
            data, self._head = self._head + data, b""
            self._transport.write(data)

    def flush(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")

    def close(self) -> None:
        self.flush()
        if not self.in_body or self.lingers or self.is_closing():
            return self._transport.close()
        # Closing with bytes unread would reset the connection, and the client would never see the refusal.
        self.lingers = True
        self._transport.write_eof()
        asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._transport.close)
        return None


class Protocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._wire, self._head_bytes = _Transport(transport), 0
        self._state, self._state_since = object(), 0.0
        super().connection_made(cast(asyncio.Transport, self._wire))

    def connection_lost(self, exc: Exception | None) -> None:
        """uvicorn would let the request run on."""
        super().connection_lost(exc)
        if (
            self.cycle
            and not self.cycle.response_complete
            and (task := cast(dict[str, Any], self.cycle.scope).pop(TASK, None))
        ):
            task.cancel()

    def close_if_stalled(self, now: float, seconds: float, is_crowded: bool) -> None:
        """It is called about once a second. A head must be whole in that time; a body or a reply need only move."""
        cycle, in_body, unsent = self.cycle, self._wire.in_body, self._wire.get_write_buffer_size()
        is_answering = cycle is not None and not cycle.response_complete
        is_kept_alive = self.timeout_keep_alive_task is not None and not is_crowded  # uvicorn's own timer ends that.
        awaits_client = unsent or (in_body and not self.flow.read_paused) or not (is_answering or is_kept_alive)
        state = cycle, is_answering, in_body and self._head_bytes, unsent, cycle and cycle.expected_content_length
        if not awaits_client or state != self._state:
            self._state, self._state_since = state, now
        elif now >= self._state_since + seconds:
            is_owed_a_reply = not cycle.response_started if is_answering else self._head_bytes and not in_body
            if is_owed_a_reply and not unsent and not self._wire.is_closing():
                self._wire.write(_STALLED)
            self._wire.abort()

    def data_received(self, data: bytes) -> None:
        if self._wire.lingers:
            return
        self._unset_keepalive_if_required()
        self._head_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self.send_400_response("The request is not valid HTTP.")
        else:
            if self._head_bytes > _MOST_HEAD_BYTES and not self._wire.in_body:
                self.send_400_response(f"The URL and the headers may have {_MOST_HEAD_BYTES:,} bytes.")

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._wire.in_body = True
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        if self._wire.in_body:
            self._wire.in_body = False
            super().on_message_complete()
            if self.flow.read_paused and not self.pipeline:  # Only a connection that is read shows its client go.
                self.flow.resume_reading()

    def on_response_complete(self) -> None:
        self._wire.flush()
        super().on_response_complete()

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's HttpClient and curl --http2 offer one, and the parser then stops short of the body."""
        if (method := self.parser.get_method()) == b"CONNECT":
            return self.send_400_response("This is no proxy.")
        headers = b"".join(b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        head, self.parser = b"%b %b HTTP/1.1\r\n%b\r\n" % (method, self.url, headers), httptools.HttpRequestParser(self)
        return self.data_received(head + rest)
