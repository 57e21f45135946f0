"""A name's index file, which says what versions and aliases exist. It is replaced whole, under the name's lock."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct

from fitserve.errors import CorruptStore, Unavailable
from fitserve.store.files import FORMAT, StorePaths, is_disk_full, require_known_format
from fitserve.store.reserve import fill_reserve, write_from_reserve

_LOCK_SECONDS = 60
_USUAL_BYTES = 4096


class Index(Struct):
    format: int = FORMAT
    next: int = 1  # Outlives a delete, so that no number is used twice.
    versions: dict[int, str] = {}  # The job that published each.
    aliases: dict[str, int] = {}


class DamagedIndex(CorruptStore):
    pass


class IndexFiles:
    def __init__(self, paths: StorePaths) -> None:
        self._paths, self._root = paths, str(paths.root)
        fill_reserve(paths)

    def read(self, name: str) -> Index:
        return decode_index(name, self.text(name))

    def text(self, name: str) -> bytes:
        try:  # Bare system calls, since every predict makes them.
            descriptor = os.open(f"{self._root}/{name}/index.json", os.O_RDONLY)
        except (FileNotFoundError, NotADirectoryError):
            return b"{}"
        try:
            text = os.read(descriptor, _USUAL_BYTES)
            return text if len(text) < _USUAL_BYTES else text + os.read(descriptor, os.fstat(descriptor).st_size)
        finally:
            os.close(descriptor)

    def save(self, name: str, index: Index, staging: Path | None = None) -> None:
        """One with no staging folder of its own may draw on the reserve."""
        final, content = self._paths.root / name / "index.json", msgspec.json.encode(index)
        try:
            with self._paths.writing(final, staging) as path:
                path.write_bytes(content)
        except OSError as error:
            if staging or not is_disk_full(error) or not write_from_reserve(self._paths, final, content):
                raise
        else:
            fill_reserve(self._paths)

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        try:
            with FileLock(self._paths.locks / name, timeout=_LOCK_SECONDS):
                yield
        except Timeout:
            raise Unavailable(f"Another process has held the lock of {name} for a minute; it may be frozen.") from None


def decode_index(name: str, text: bytes) -> Index:
    try:
        index = msgspec.json.decode(text, type=Index)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        ways = f"POST /v1/models/{name}/repair rebuilds it, and DELETE /v1/models/{name} removes the model"
        raise DamagedIndex(f"The index of {name} is damaged ({error}). {ways}.") from None
    require_known_format(index.format, f"The index of {name}")
    return index
