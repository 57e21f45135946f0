"""A long fit's state, kept beside its input until the job ends."""

from contextlib import suppress
from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError

from fitserve.data.arrays import Array
from fitserve.estimators.run import Checkpoints
from fitserve.store.files import StorePaths


class CheckpointFile(Checkpoints):
    def __init__(self, paths: StorePaths, path: Path) -> None:
        self._paths, self._path = paths, path

    def save(self, arrays: dict[str, Array]) -> None:
        """The fit goes on if this fails, since only a retry would miss it."""
        with suppress(OSError), self._paths.writing(self._path) as path:
            path.write_bytes(safetensors.numpy.save(arrays))

    def load(self) -> dict[str, Array]:
        try:
            return safetensors.numpy.load(self._path.read_bytes())
        except (FileNotFoundError, SafetensorError):  # Training then starts afresh.
            return {}

    def of(self, member: str) -> "CheckpointFile":
        return CheckpointFile(self._paths, self._path.with_stem(f"{self._path.stem}.{member}"))
