"""A block of number columns, and its products on every core."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Rows = Tensor | slice
Elementwise = Callable[[Tensor], Tensor]

_LARGE = 2**20  # Entries.


@dataclass(frozen=True)
class Dense:
    values: Tensor  # (columns, rows)

    @property
    def width(self) -> int:
        return len(self.values)

    def times(self, coefficients: Tensor) -> Tensor:
        if self.width == 1:
            return coefficients.T * self.values
        if (lanes := _lanes(self.values)) == 1:
            return coefficients.T @ self.values
        even, rest = _side_by_side(self.values, lanes)
        parts = torch.bmm(coefficients.T.contiguous().expand(lanes, -1, -1), even)
        return torch.cat([*parts, coefficients.T @ rest], 1)

    def transposed_times(self, per_row: Tensor) -> Tensor:
        if (lanes := _lanes(self.values)) == 1:
            return (per_row @ self.values.T).T
        (even, rest), (by_even, by_rest) = _side_by_side(self.values, lanes), _side_by_side(per_row.contiguous(), lanes)
        return torch.bmm(by_even, even.mT).sum(0).addmm_(by_rest, rest.T).T

    def gram(self, weights: Tensor) -> Tensor:
        """X' diag(weights) X. It is symmetric, so the lower left quarter is mirrored instead of computed."""
        lanes, half = _lanes(self.values), self.width // 8 * 4
        if lanes == 1 and (self.values.is_cuda or self.values.numel() < _LARGE):
            return (self.values * weights) @ self.values.T
        equal, step = _all_equal(weights), lanes * 2048
        roots, whole = weights.sqrt(), len(weights) // lanes * lanes
        upper = weights.new_zeros(lanes, half, self.width)
        lower = weights.new_zeros(lanes, self.width - half, self.width - half)
        for values, part in zip(self.values[:, :whole].split(step, 1), roots[:whole].split(step), strict=True):
            even = _side_by_side(values, lanes)[0]
            even = even if equal else even * part.view(lanes, 1, -1)
            upper.baddbmm_(even[:, :half], even.mT)
            lower.baddbmm_(even[:, half:], even[:, half:].mT)
        top, rest = upper.sum(0), self.values[:, whole:] * roots[whole:]
        gram = torch.cat([top, torch.cat([top[:, half:].T, lower.sum(0)], 1)])
        return (gram * weights[0] if equal else gram).addmm_(rest, rest.T)

    def squares(self, per_row: Tensor) -> Tensor:
        """Like `transposed_times`, with each entry squared."""
        if len(per_row) == 1 and _all_equal(per_row[0]):
            return torch.linalg.vector_norm(self.values, dim=1, keepdim=True).square() * per_row[0, 0]
        step = max(2**18 // max(self.width, 1), 256)
        parts = zip(self.values.split(step, 1), per_row.split(step, 1), strict=True)
        return torch.stack([Dense(values.square()).transposed_times(part) for values, part in parts]).sum(0)

    def dense(self) -> Tensor:
        return self.values

    def take(self, rows: Rows) -> "Dense":
        if isinstance(rows, slice):
            return Dense(self.values[:, rows])
        return Dense(self.values.gather(1, rows.expand(self.width, -1)))

    def select(self, columns: Tensor) -> "Dense":
        return Dense(self.values.index_select(0, columns))

    def map(self, function: Elementwise) -> "Dense":
        return Dense(function(self.values))


def _lanes(values: Tensor) -> int:
    """BLAS runs a thin product on one core, but the members of a batch on one each."""
    return 1 if values.is_cuda or values.numel() < _LARGE else min(torch.get_num_threads(), values.shape[1])


def _side_by_side(values: Tensor, lanes: int) -> tuple[Tensor, Tensor]:
    """Views of the table's rows as (lanes, columns, rows each), and of the few left over."""
    whole = values.shape[1] // lanes * lanes
    return values[:, :whole].unflatten(1, (lanes, -1)).transpose(0, 1), values[:, whole:]


def _all_equal(values: Tensor) -> bool:
    return bool(values[0] == values[-1] == values[len(values) // 2]) and bool(values.min() == values.max())
