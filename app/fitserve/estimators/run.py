"""The surroundings of a fit: its device, its seed, and where its progress, warnings and checkpoints go."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from fitserve.data.arrays import Array
from fitserve.data.table import Table
from fitserve.notices import Notice
from fitserve.pretrained.catalogue import Catalogue

if TYPE_CHECKING:
    import torch


class Checkpoints:
    """Where a long fit leaves its state for a retry to find. This one keeps nothing."""

    def save(self, arrays: dict[str, Array]) -> None:
        pass

    def load(self) -> dict[str, Array]:
        return {}

    def of(self, member: str) -> "Checkpoints":
        """Gives the place of one member of a model."""
        return self


@dataclass(frozen=True)
class Run:
    device: "torch.device"
    seed: int = 0
    progress: Callable[[dict[str, Any]], None] = lambda _: None  # Raises once the job is cancelled.
    notices: list[Notice] = field(default_factory=list)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    side_table: Table | None = None  # The estimator's `side_dataset`.
    max_levels: int = sys.maxsize
    encoders: Catalogue = field(default_factory=Catalogue)

    def tensor(self, array: Array) -> "torch.Tensor":
        import torch

        return torch.from_numpy(array if array.flags.writeable else array.copy()).to(self.device)

    def reporting(self, **stage: object) -> "Run":
        """Gives a run whose progress also shows which refit it is in."""
        self.progress(dict(stage))
        return replace(self, progress=lambda shown: self.progress(stage | shown))
