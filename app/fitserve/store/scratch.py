"""Temporary space on the store's own disk, for layers that need none of its paths."""

from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from fitserve.data.readers.body import Body
from fitserve.store.files import StorePaths

_MAX_BYTES_IN_MEMORY = 2**20


class Scratch:
    def __init__(self, paths: StorePaths) -> None:
        self._paths = paths

    def body(self) -> Body:
        return Body(self._paths.temporary)

    def file(self) -> IO[bytes]:
        """It is gone once it is closed."""
        return SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY, dir=str(self._paths.temporary))

    def handover(self) -> AbstractContextManager[Path]:
        """Gives a name for a file that another process is to write and this one to read."""
        return self._paths.scratch()
