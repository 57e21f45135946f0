"""Parts of a design matrix, each kept in the form that is quickest for it.

Coefficients are (columns, outputs), and whatever is per row is (outputs, rows).
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from fitserve.estimators.design.dense import Dense, Elementwise, Rows

warnings.filterwarnings("ignore", "Sparse CSR tensor support")


@dataclass(frozen=True)
class Codes:
    """Each row has one entry, in the column `codes`; the code `width` stands for none."""

    codes: Tensor
    width: int
    values: Tensor | None = None  # The entries, if they are not 1.

    def times(self, coefficients: Tensor) -> Tensor:
        table = torch.nn.functional.pad(coefficients.T, (0, 1)).contiguous()
        if len(table) == 1:
            return self.weigh(table[0].take(self.codes)[None])
        return self.weigh(table.gather(1, self.codes.expand(len(table), -1)))

    def transposed_times(self, per_row: Tensor) -> Tensor:
        return _sums_by(self.codes, self.weigh(per_row), self.width + 1)[:, :-1].T

    def squares(self, per_row: Tensor) -> Tensor:
        return self.transposed_times(self.weigh(per_row))

    def cross(self, other: "Codes", weights: Tensor) -> Tensor:
        """self' diag(weights) other, by counting pairs of codes."""
        if other is self:
            return self.squares(weights[None])[:, 0].diag()
        pairs = other.codes.add(self.codes, alpha=other.width + 1)
        sums = _sums_by(pairs, self.weigh(other.weigh(weights))[None], (self.width + 1) * (other.width + 1))
        return sums.view(self.width + 1, -1)[:-1, :-1]

    def dense(self) -> Tensor:
        matrix = self.codes.new_zeros(self.width + 1, len(self.codes), dtype=torch.float64)
        return self.weigh(matrix.scatter_(0, self.codes[None], 1)[:-1])

    def take(self, rows: Rows) -> "Codes":
        return Codes(self.codes[rows], self.width, None if self.values is None else self.values[rows])

    def select(self, columns: Tensor) -> "Codes":
        renumbered = self.codes.new_full((self.width + 1,), len(columns))
        renumbered[columns] = torch.arange(len(columns), device=columns.device)
        return Codes(renumbered.take(self.codes), len(columns), self.values)

    def map(self, function: Elementwise) -> "Codes":
        return self if self.values is None else Codes(self.codes, self.width, function(self.values))

    def weigh(self, per_row: Tensor) -> Tensor:
        return per_row if self.values is None else per_row * self.values


@dataclass(frozen=True)
class Bundle:
    """Category columns read in one pass: each row has a single code for its combination of their levels."""

    parts: tuple[Codes, ...]

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    def times(self, coefficients: Tensor) -> Tensor:
        table = coefficients.new_zeros(1, coefficients.shape[1])
        for own in coefficients.split([part.width for part in self.parts]):
            table = (table[:, None] + torch.nn.functional.pad(own, (0, 0, 0, 1))).flatten(0, 1)
        return self._joint.times(table)

    def transposed_times(self, per_row: Tensor) -> Tensor:
        sums, margins = self._joint.transposed_times(per_row).T, []
        for part in self.parts:
            sums = sums.reshape(len(per_row), part.width + 1, -1)
            margins.append(sums.sum(2)[:, :-1])
            sums = sums.sum(1)
        return torch.cat(margins, 1).T

    squares = transposed_times

    def gram(self, weights: Tensor) -> Tensor:
        """From the table of combinations, which is far shorter than the rows."""
        totals = self._joint.transposed_times(weights[None])[:, 0]
        axes = torch.meshgrid(
            *(torch.arange(part.width + 1, device=totals.device) for part in self.parts), indexing="ij"
        )
        parts = [Codes(axis.flatten(), part.width) for axis, part in zip(axes, self.parts, strict=True)]
        return crossed(parts, parts, totals)

    def dense(self) -> Tensor:
        return torch.cat([part.dense() for part in self.parts])

    def take(self, rows: Rows) -> "Bundle":
        return Bundle(tuple(part.take(rows) for part in self.parts))

    def select(self, columns: Tensor) -> "Bundle":
        return Bundle(tuple(selected(self.parts, columns)))

    def map(self, function: Elementwise) -> "Bundle":
        return self

    @cached_property
    def _joint(self) -> Codes:
        codes = self.parts[0].codes
        for part in self.parts[1:]:
            codes = part.codes.add(codes, alpha=part.width + 1)
        return Codes(codes, math.prod(part.width + 1 for part in self.parts))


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


def _sums_by(codes: Tensor, per_row: Tensor, size: int) -> Tensor:
    return per_row.new_zeros(len(per_row), size).scatter_add_(1, codes.expand(len(per_row), -1), per_row)


def _product(matrix: Tensor, right: Tensor) -> Tensor:
    return (matrix @ right[:, 0].contiguous())[:, None] if right.shape[1] == 1 else matrix @ right.contiguous()


Block = Dense | Codes | Bundle | Sparse
Same = TypeVar("Same", Block, Codes)


def selected(blocks: Sequence[Same], columns: Tensor) -> list[Same]:
    """The blocks, less the columns that are not among the ascending `columns`."""
    kept, start = [], 0
    for block in blocks:
        own = columns[(columns >= start) & (columns < start + block.width)] - start
        start += block.width
        if len(own):
            kept.append(block if len(own) == block.width else block.select(own))
    return kept


def crossed(left: Sequence[Codes], right: Sequence[Codes], weights: Tensor) -> Tensor:
    return torch.cat([torch.cat([one.cross(other, weights) for other in right], 1) for one in left])


def bundled(blocks: Sequence[Block], rows: int) -> tuple[Block, ...]:
    """Joins neighbouring category columns while their table of combinations stays small."""
    result: list[Block] = []
    for block in blocks:
        parts = _plain_codes(result[-1]) + _plain_codes(block) if result and _plain_codes(block) else ()
        if len(parts) > len(_plain_codes(block)) and math.prod(part.width + 1 for part in parts) <= min(
            rows / 8, 2**16
        ):
            result[-1] = Bundle(parts)
        else:
            result.append(block)
    return tuple(result)


def _plain_codes(block: Block) -> tuple[Codes, ...]:
    if isinstance(block, Bundle):
        return block.parts
    return (block,) if isinstance(block, Codes) and block.values is None else ()
