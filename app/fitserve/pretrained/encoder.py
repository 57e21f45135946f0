"""An encoder's file, and a model's pin on it."""

import mmap
import threading
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import finalize

import msgspec
from msgspec import Struct
from safetensors import safe_open

from fitserve.data.arrays import Array
from fitserve.data.table import Column
from fitserve.errors import CorruptStore
from fitserve.pretrained.recipe import RECIPE, Recipe
from fitserve.workload import take_turn

if TYPE_CHECKING:
    import torch

    from fitserve.pretrained.embedding import Embedder


class Encoder:
    """It holds its file open and mapped, so it works on if that is deleted, and only the words in use take memory."""

    def __init__(self, path: Path, checksum: str) -> None:
        self.checksum, self._file = checksum, path.open("rb")
        finalize(self, self._file.close)
        with safe_open(path, "pt") as tensors:
            self._weights = {name: tensors.get_tensor(name) for name in tensors.keys()}  # noqa: SIM118
        self.recipe = msgspec.json.decode(self._weights.pop(RECIPE).numpy().tobytes(), type=Recipe)
        self._on_cpu: Embedder | None = None
        self._lock = threading.Lock()

    def reading(self) -> mmap.mmap:
        """Gives the file's bytes, with a place in them of the caller's own."""
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

    def embed(
        self,
        column: Column,
        device: "torch.device | None" = None,
        progress: Callable[[int, int], None] = lambda *_: take_turn(),
    ) -> Array:
        return self.embedder(device).embed(column, progress)

    def embedder(self, device: "torch.device | None" = None) -> "Embedder":
        """Only the CPU's is kept, so that a GPU's memory is free for the fit."""
        import torch

        from fitserve.pretrained.embedding import Embedder

        if device is not None and device.type != "cpu":
            return Embedder(self.recipe, dict(self._weights), device)
        with self._lock:
            self._on_cpu = self._on_cpu or Embedder(self.recipe, dict(self._weights), torch.device("cpu"))
        return self._on_cpu


class Pin(Struct, dict=True, frozen=True):
    """Says which encoder a column has. Whoever fits or loads the model then gives it that encoder."""

    column: str
    name: str  # As the operator's setting had it.
    checksum: str  # The SHA-256 of its file.

    def holding(self, encoder: Encoder) -> "Pin":
        vars(self)["encoder"] = encoder
        return self

    @cached_property
    def encoder(self) -> Encoder:
        raise CorruptStore(f"The encoder {self.name} has not been opened.")
