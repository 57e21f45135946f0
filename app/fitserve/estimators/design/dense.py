"""Blocks with an entry in every cell: number columns, and the intercept's ones."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fitserve.cores import BATCH_BYTES, pieces
from fitserve.estimators.design.indexing import Elementwise, RowIndex
from fitserve.estimators.design.lanes import product


@dataclass(frozen=True)
class Dense:
    values: Tensor  # (columns, rows)

    @property
    def width(self) -> int:
        return len(self.values)

    @property
    def entries_per_row(self) -> float:
        return self.width

    def times(self, coefficients: Tensor) -> Tensor:
        return product(coefficients.T, self.values)

    def transposed_times(self, per_row: Tensor) -> Tensor:
        return product(per_row, self.values.T).T

    def gram(self, weights: Tensor) -> Tensor:
        """X' diag(weights) X, as a matrix times its own transpose, which takes half the work."""
        low, high = weights.aminmax()
        if low == high:
            return product(self.values, self.values.T).mul_(low)
        if low < 0 < high:
            return self.gram(weights.clamp(min=0)) + self.gram(weights.clamp(max=0))
        gram = weights.new_zeros(self.width, self.width)
        for values, roots in self._pieces(weights.abs().sqrt_(), at_least=1024):
            scaled = values * roots
            gram += product(scaled, scaled.T)
        return gram.neg_() if low < 0 else gram

    def squares(self, per_row: Tensor) -> Tensor:
        """Like `transposed_times`, with each entry squared."""
        if len(per_row) == 1 and torch.equal(*per_row.aminmax()):
            return torch.linalg.vector_norm(self.values, dim=1, keepdim=True).square() * per_row[0, 0]
        pieces = self._pieces(per_row, at_least=256)
        return torch.stack([Dense(values.square()).transposed_times(part) for values, part in pieces]).sum(0)

    def dense(self) -> Tensor:
        return self.values

    def take(self, rows: RowIndex) -> "Dense":
        if isinstance(rows, slice):
            return Dense(self.values[:, rows])
        return Dense(self.values.gather(1, rows.expand(self.width, -1)))

    def select(self, columns: Tensor) -> "Dense":
        return Dense(self.values.index_select(0, columns))

    def map(self, function: Elementwise) -> "Dense":
        return Dense(function(self.values))

    def _pieces(self, per_row: Tensor, at_least: int) -> list[tuple[Tensor, Tensor]]:
        """Cuts the rows into pieces that stay in the cache. A product reads only half of its piece at a time."""
        parts = pieces(per_row.shape[-1], 4 * self.width, BATCH_BYTES if per_row.is_cuda else None, at_least)
        return [(self.values[:, rows], per_row[..., rows]) for rows in parts or [slice(None)]]


@dataclass(frozen=True)
class Ones:
    """The intercept's column, which takes no memory."""

    rows: int
    device: torch.device

    width = 1
    entries_per_row = 1

    def times(self, coefficients: Tensor) -> Tensor:
        return coefficients.T.expand(-1, self.rows)

    def transposed_times(self, per_row: Tensor) -> Tensor:
        return per_row.sum(1)[None]

    squares = transposed_times

    def dense(self) -> Tensor:
        return torch.ones(1, 1, dtype=torch.float64, device=self.device).expand(1, self.rows)

    def take(self, rows: RowIndex) -> "Ones":
        return Ones(len(range(self.rows)[rows] if isinstance(rows, slice) else rows), self.device)

    def select(self, columns: Tensor) -> "Ones":
        return self

    def map(self, function: Elementwise) -> "Ones":
        return self
