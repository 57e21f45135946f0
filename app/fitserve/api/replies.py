"""A reply that is whole before it is sent: in memory while it is short, and else in temporary files."""

import asyncio
from collections.abc import Sequence
from typing import IO, NamedTuple

from starlette.types import Send

from fitserve.store.scratch import Scratch

Headers = list[tuple[bytes, bytes]]
Part = bytes | IO[bytes]

JSON = (b"content-type", b"application/json")
SLICE_CELLS = 2000  # Encoding holds the GIL, so it takes this many at a time.
_HELD_BYTES, _SENT_BYTES = 2**17, 2**19


class Reply(NamedTuple):
    headers: Headers
    parts: Sequence[Part]


def size_of(parts: Sequence[Part]) -> int:
    return sum(len(part) if isinstance(part, bytes) else part.seek(0, 2) for part in parts)


async def send_reply(reply: Reply, tag: Headers, send: Send) -> None:
    headers, parts = reply
    is_whole = len(parts) == 1 and isinstance(parts[0], bytes)
    length = (b"content-length", b"%d" % (len(parts[0]) if is_whole else size_of(parts)))  # type: ignore[arg-type]
    await send({"type": "http.response.start", "status": 200, "headers": [*headers, length, *tag]})
    if is_whole:
        return await send({"type": "http.response.body", "body": parts[0]})
    for part in parts:
        if isinstance(part, bytes):
            await send({"type": "http.response.body", "body": part, "more_body": True})
            continue
        part.seek(0)
        while body := part.read(_SENT_BYTES):
            await send({"type": "http.response.body", "body": body, "more_body": True})
            await asyncio.sleep(0)
    await send({"type": "http.response.body"})
    return None


class Spool:
    """Joins runs of bytes, with a separator between them. They stay in memory while they are few."""

    def __init__(self, scratch: Scratch, separator: bytes = b"") -> None:
        self._scratch, self._separator = scratch, separator
        self.part: Part = b""

    def add(self, run: bytes) -> None:
        if not isinstance(self.part, bytes):
            self.part.write(self._separator + run)
            return
        self.part = self.part + self._separator + run if self.part else run
        if len(self.part) > _HELD_BYTES:
            (file := self._scratch.file()).write(self.part)
            self.part = file


def joined_if_short(parts: Sequence[Part]) -> Sequence[Part]:
    return [b"".join(parts)] if all(isinstance(part, bytes) for part in parts) else parts  # type: ignore[arg-type]
