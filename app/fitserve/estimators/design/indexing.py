"""How rows and columns are picked out of blocks.

In every block, coefficients are (columns, outputs), and whatever is per row is (outputs, rows).
"""

from collections.abc import Callable, Sequence
from typing import Protocol, Self, TypeVar

from torch import Tensor

RowIndex = Tensor | slice
Elementwise = Callable[[Tensor], Tensor]


class _Selectable(Protocol):
    @property
    def width(self) -> int: ...

    def select(self, columns: Tensor) -> Self: ...


Same = TypeVar("Same", bound=_Selectable)


def selected(blocks: Sequence[Same], columns: Tensor) -> list[Same]:
    """The blocks, less the columns that are not among the ascending `columns`."""
    kept, start = [], 0
    for block in blocks:
        own = columns[(columns >= start) & (columns < start + block.width)] - start
        start += block.width
        if len(own):
            kept.append(block if len(own) == block.width else block.select(own))
    return kept
