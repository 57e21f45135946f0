"""Writes that either happen whole and durably, or not at all."""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from fitserve.errors import CorruptStore

Result = TypeVar("Result")

FORMAT = 4
_SPACE_WAIT_SECONDS = 60
_TEMPORARY_SECONDS = 86_400


class Formatted(Struct):
    """How every stored header starts."""

    format: int


class StorePaths:
    """Where everything lives. No model name starts with a dot, so none collides with `.state`."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        state = self.root / ".state"
        self.queue = state / "queue.sqlite"
        self.datasets, self.inputs = state / "datasets", state / "inputs"
        self.locks, self.workers, self.temporary = state / "locks", state / "workers", state / "tmp"
        self.reserve, self.encoders = state / "reserve", state / "encoders"
        for folder in (
            self.datasets,
            self.inputs,
            self.locks,
            self.workers,
            self.temporary,
            self.reserve,
            self.encoders,
        ):
            folder.mkdir(parents=True, exist_ok=True)

    def sweep_temporary(self) -> None:
        """Removes what a killed process left."""
        for path in self.temporary.iterdir():
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _TEMPORARY_SECONDS:
                    remove(path)

    @contextmanager
    def scratch(self, folder: Path | None = None) -> Iterator[Path]:
        """A path on the store's own file system, which is gone afterwards."""
        path = (folder or self.temporary) / uuid.uuid4().hex
        try:
            yield path
        finally:
            remove(path)

    @contextmanager
    def writing(self, final: Path, staging: Path | None = None) -> Iterator[Path]:
        """A path to make a file or a folder at, which then becomes `final` in one step."""
        with self.scratch(staging) as path:
            yield path
            for written in [*(path.iterdir() if path.is_dir() else ()), path]:
                sync(written)
            path.replace(final)
            sync(final.parent)

    def withdraw(self, folder: Path) -> None:
        """Removes a folder. Once this returns, nothing can be written in it or moved out of it."""
        with self.scratch() as aside, suppress(OSError):  # It is gone already, or the disk has no room for a name.
            folder.rename(aside)
        remove(folder)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def waiting_for_space(write: Callable[[], Result]) -> Result:
    """Tries again while the disk is full, so that hours of work are not lost to a few seconds of that."""
    end = time.monotonic() + _SPACE_WAIT_SECONDS
    while True:
        try:
            return write()
        except OSError as error:
            if not is_disk_full(error) or time.monotonic() > end:
                raise
        time.sleep(1)


def require_known_format(found: int, what: str) -> None:
    if found > FORMAT:
        raise CorruptStore(f"{what} has format {found}, and this fitserve reads up to {FORMAT}; upgrade fitserve.")
