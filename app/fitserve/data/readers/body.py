"""The bytes of a request: in memory while they are few, and then in a temporary file."""

import io
import mmap
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

_MOST_IN_MEMORY = 2**20
_CLOSER = ThreadPoolExecutor(1)


class Body:
    """The file is deleted along with this object."""

    __slots__ = ("__weakref__", "_file", "_folder", "_held", "size")

    def __init__(self, folder: Path | None, start: bytes = b"") -> None:
        self._folder, self._held, self.size = folder, start, len(start)
        self._file: IO[bytes] | None = None

    @property
    def path(self) -> str | None:
        """Where another process can read a large body."""
        return self._file.name if self._file else None

    def append(self, part: bytes) -> None:
        self.size += len(part)
        if self._file is None and self.size <= _MOST_IN_MEMORY:
            self._held += part
            return
        if self._file is None:
            self._file = self.adopt(NamedTemporaryFile(dir=self._folder), self.size)  # noqa: SIM115
            part, self._held = self._held + part, b""
        self._file.write(part)
        self._file.flush()

    def adopt(self, file: IO[bytes], size: int) -> IO[bytes]:
        """Takes over a named temporary file as the content."""
        self._file, self.size = file, size
        file.flush()
        # Freeing a large file takes a while, and the last user of this may be the event loop.
        weakref.finalize(self, _CLOSER.submit, file.close).atexit = False
        return file

    @property
    def folder(self) -> str | None:
        return None if self._folder is None else str(self._folder)

    def another(self) -> "Body":
        return Body(self._folder)

    def starts_with(self, start: bytes) -> bool:
        return self.view()[: len(start)] == start

    def view(self) -> bytes | mmap.mmap:
        """Without a copy. It stays valid after the file is deleted."""
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) if self._file else self._held

    def content(self) -> bytes:
        return Path(self._file.name).read_bytes() if self._file else self._held

    def open(self) -> IO[bytes]:
        return Path(self._file.name).open("rb") if self._file else io.BytesIO(self._held)
