"""Parts of a design matrix, each kept in the form that is quickest for it.

Coefficients are (columns, outputs), and whatever is per row is (outputs, rows).
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

Rows = Tensor | slice
Elementwise = Callable[[Tensor], Tensor]

_LARGE = 2**20  # Entries.

warnings.filterwarnings("ignore", "Sparse CSR tensor support")


@dataclass(frozen=True)
class Dense:
    values: Tensor  # (columns, rows)

    @property
    def width(self) -> int:
        return len(self.values)

    def times(self, coefficients: Tensor) -> Tensor:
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
        return Dense(self.values[:, rows])

    def select(self, columns: Tensor) -> "Dense":
        return Dense(self.values.index_select(0, columns))

    def map(self, function: Elementwise) -> "Dense":
        return Dense(function(self.values))


@dataclass(frozen=True)
class Codes:
    """Each row has one entry, in the column `codes`; the code `width` stands for none."""

    codes: Tensor
    width: int
    values: Tensor | None = None  # The entries, if they are not 1.

    def times(self, coefficients: Tensor) -> Tensor:
        table = torch.nn.functional.pad(coefficients.T, (0, 1)).contiguous()
        return self.weigh(table.gather(1, self.codes.expand(len(table), -1)))

    def transposed_times(self, per_row: Tensor) -> Tensor:
        sums = per_row.new_zeros(len(per_row), self.width + 1)
        return sums.scatter_add_(1, self.codes.expand(len(per_row), -1), self.weigh(per_row))[:, :-1].T

    def squares(self, per_row: Tensor) -> Tensor:
        return self.transposed_times(self.weigh(per_row))

    def cross(self, other: "Codes", weights: Tensor) -> Tensor:
        """self' diag(weights) other, by counting pairs of codes."""
        pairs = other.codes.add(self.codes, alpha=other.width + 1)
        sums = weights.new_zeros(self.width + 1, other.width + 1)
        sums.view(-1).scatter_add_(0, pairs, self.weigh(other.weigh(weights)))
        return sums[:-1, :-1]

    def dense(self) -> Tensor:
        matrix = self.codes.new_zeros(self.width + 1, len(self.codes), dtype=torch.float64)
        return self.weigh(matrix.scatter_(0, self.codes[None], 1)[:-1])

    def take(self, rows: Rows) -> "Codes":
        return Codes(self.codes[rows], self.width, None if self.values is None else self.values[rows])

    def select(self, columns: Tensor) -> "Codes":
        renumbered = self.codes.new_full((self.width + 1,), len(columns))
        renumbered[columns] = torch.arange(len(columns), device=columns.device)
        return Codes(renumbered.gather(0, self.codes), len(columns), self.values)

    def map(self, function: Elementwise) -> "Codes":
        return self if self.values is None else Codes(self.codes, self.width, function(self.values))

    def weigh(self, per_row: Tensor) -> Tensor:
        return per_row if self.values is None else per_row * self.values


@dataclass(frozen=True)
class Sparse:
    """scipy slices the matrix on the host; torch multiplies by it on the device."""

    matrix: Any  # CSR, rows by columns.
    device: torch.device

    @property
    def width(self) -> int:
        return self.matrix.shape[1]

    def times(self, coefficients: Tensor) -> Tensor:
        return _product(self._by_row, coefficients).T

    def transposed_times(self, per_row: Tensor) -> Tensor:
        return _product(self._by_column, per_row.T)

    def squares(self, per_row: Tensor) -> Tensor:
        return _product(self._squared, per_row.T)

    def dense(self) -> Tensor:
        return self._by_row.to_dense().T

    def take(self, rows: Rows) -> "Sparse":
        return Sparse(self.matrix[rows if isinstance(rows, slice) else rows.cpu().numpy()], self.device)

    def select(self, columns: Tensor) -> "Sparse":
        return Sparse(self.matrix[:, columns.cpu().numpy()], self.device)

    def map(self, function: Elementwise) -> "Sparse":
        matrix = self.matrix.copy()
        matrix.data = function(torch.from_numpy(matrix.data)).numpy()
        return Sparse(matrix, self.device)

    @cached_property
    def _by_row(self) -> Tensor:
        return self._csr(self.matrix)

    @cached_property
    def _by_column(self) -> Tensor:
        return self._csr(self.matrix.T.tocsr())

    @cached_property
    def _squared(self) -> Tensor:
        matrix = self._by_column
        parts = matrix.crow_indices(), matrix.col_indices(), matrix.values().square()
        return torch.sparse_csr_tensor(*parts, matrix.shape, check_invariants=False)

    def _csr(self, matrix: Any) -> Tensor:
        starts, columns, values = (
            torch.from_numpy(part).to(self.device) for part in (matrix.indptr, matrix.indices, matrix.data)
        )
        return torch.sparse_csr_tensor(starts, columns, values, matrix.shape, check_invariants=False)


def _lanes(values: Tensor) -> int:
    """BLAS runs a thin product on one core, but the members of a batch on one each."""
    return 1 if values.is_cuda or values.numel() < _LARGE else min(torch.get_num_threads(), values.shape[1])


def _side_by_side(values: Tensor, lanes: int) -> tuple[Tensor, Tensor]:
    """Views of the table's rows as (lanes, columns, rows each), and of the few left over."""
    whole = values.shape[1] // lanes * lanes
    return values[:, :whole].unflatten(1, (lanes, -1)).transpose(0, 1), values[:, whole:]


def _all_equal(values: Tensor) -> bool:
    return bool(values[0] == values[-1] == values[len(values) // 2]) and bool(values.min() == values.max())


def _product(matrix: Tensor, right: Tensor) -> Tensor:
    return (matrix @ right[:, 0].contiguous())[:, None] if right.shape[1] == 1 else matrix @ right.contiguous()


Block = Dense | Codes | Sparse
