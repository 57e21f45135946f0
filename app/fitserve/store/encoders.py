"""Keeps each pretrained encoder once, under its checksum, for as long as some version needs it."""

import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from weakref import WeakValueDictionary

import msgspec
from filelock import FileLock
from safetensors import SafetensorError

from fitserve.errors import CorruptStore
from fitserve.pretrained.catalogue import checksum_of
from fitserve.pretrained.encoder import Encoder, Pin
from fitserve.store.files import StorePaths, remove

ENCODER_SUFFIX = ".encoder"  # A version's folder has an empty file of the same name for each that it needs.


class EncoderStore:
    def __init__(self, paths: StorePaths) -> None:
        self._paths, self._opening = paths, threading.Lock()
        self._open: WeakValueDictionary[str, Encoder] = WeakValueDictionary()

    def path(self, pin: Pin) -> Path:
        return self._paths.encoders / f"{pin.checksum}{ENCODER_SUFFIX}"

    def attach(self, pin: Pin) -> None:
        """Gives a pin its encoder. All the loaded models that pin one share it."""
        with self._opening:
            if (encoder := self._open.get(pin.checksum)) is None:
                encoder = self._open[pin.checksum] = checked(self.path(pin), pin)
        pin.holding(encoder)

    @contextmanager
    def keeping(self, pins: Sequence[Pin]) -> Iterator[None]:
        """Stores the encoders that are new, or damaged. None is freed while the caller writes its version."""
        if not pins:
            yield
            return
        with self._locked():
            for pin in pins:
                if not (final := self.path(pin)).exists() or checksum_of(final) != pin.checksum:
                    with self._paths.writing(final) as path, path.open("wb") as file:
                        copy_encoder(pin, file)
            yield

    def sweep(self) -> None:
        """Removes those that no version needs."""
        if not any(self._paths.encoders.iterdir()):
            return
        with self._locked():
            needed = {path.name for path in self._paths.root.glob(f"*/[0-9]*/*{ENCODER_SUFFIX}")}
            for path in self._paths.encoders.iterdir():
                if path.name not in needed:
                    remove(path)

    def _locked(self) -> FileLock:
        return FileLock(self._paths.locks / ".encoders")


def checked(path: Path, pin: Pin) -> Encoder:
    try:
        if checksum_of(path) == pin.checksum:
            return Encoder(path, pin.checksum)
    except (OSError, LookupError, SafetensorError, msgspec.MsgspecError):
        pass
    detail = f"The encoder {pin.name} ({pin.checksum[:12]}) is missing or damaged."
    raise CorruptStore(f"{detail} Import an export that carries it, fit with it again, or restore it from a backup.")


def copy_encoder(pin: Pin, file: IO[bytes]) -> None:
    with pin.encoder.reading() as source:
        shutil.copyfileobj(source, file, 2**20)
