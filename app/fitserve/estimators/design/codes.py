"""Blocks of category columns, which stay integer codes: a gather for a product, and a scatter for its transpose."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fitserve.estimators.design.indexing import Elementwise, RowIndex, selected


@dataclass(frozen=True)
class Codes:
    """Each row has one entry, in the column `codes`; the code `width` stands for none."""

    codes: Tensor
    width: int
    values: Tensor | None = None  # The entries, if they are not 1.

    entries_per_row = 1

    def times(self, coefficients: Tensor) -> Tensor:
        table = torch.nn.functional.pad(coefficients.T, (0, 1)).contiguous()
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

    def take(self, rows: RowIndex) -> "Codes":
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
    joint: Codes

    @classmethod
    def of(cls, parts: Sequence[Codes]) -> "Bundle":
        codes = parts[0].codes
        for part in parts[1:]:
            codes = part.codes.add(codes, alpha=part.width + 1)
        return cls(tuple(parts), Codes(codes, math.prod(part.width + 1 for part in parts)))

    @property
    def entries_per_row(self) -> float:
        return len(self.parts)

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    def times(self, coefficients: Tensor) -> Tensor:
        table = coefficients.new_zeros(1, coefficients.shape[1])
        for own in coefficients.split([part.width for part in self.parts]):
            table = (table[:, None] + torch.nn.functional.pad(own, (0, 0, 0, 1))).flatten(0, 1)
        return self.joint.times(table)

    def transposed_times(self, per_row: Tensor) -> Tensor:
        sums, margins = self.joint.transposed_times(per_row).T, []
        for part in self.parts:
            sums = sums.reshape(len(per_row), part.width + 1, -1)
            margins.append(sums.sum(2)[:, :-1])
            sums = sums.sum(1)
        return torch.cat(margins, 1).T

    squares = transposed_times

    def gram(self, weights: Tensor) -> Tensor:
        """From the table of combinations, which is far shorter than the rows."""
        totals = self.joint.transposed_times(weights[None])[:, 0]
        axes = torch.meshgrid(
            *(torch.arange(part.width + 1, device=totals.device) for part in self.parts), indexing="ij"
        )
        parts = [Codes(axis.flatten(), part.width) for axis, part in zip(axes, self.parts, strict=True)]
        return crossed(parts, parts, totals)

    def dense(self) -> Tensor:
        return torch.cat([part.dense() for part in self.parts])

    def take(self, rows: RowIndex) -> "Bundle":
        return Bundle(tuple(part.take(rows) for part in self.parts), self.joint.take(rows))

    def select(self, columns: Tensor) -> "Bundle":
        return Bundle.of(selected(self.parts, columns))

    def map(self, function: Elementwise) -> "Bundle":
        return self


def crossed(left: Sequence[Codes], right: Sequence[Codes], weights: Tensor) -> Tensor:
    return torch.cat([torch.cat([one.cross(other, weights) for other in right], 1) for one in left])


def _sums_by(codes: Tensor, per_row: Tensor, size: int) -> Tensor:
    return per_row.new_zeros(len(per_row), size).scatter_add_(1, codes.expand(len(per_row), -1), per_row)
