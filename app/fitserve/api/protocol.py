"""uvicorn's HTTP protocol, with what it leaves to a proxy, and with one system call for a small reply."""

import asyncio
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MOST_HEAD_BYTES = 2**17
_LINGER_SECONDS = 10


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
        super().connection_made(cast(asyncio.Transport, self._wire))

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
