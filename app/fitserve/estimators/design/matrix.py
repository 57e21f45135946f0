"""A design matrix with its row weights. Columns are scaled on the fly, so the data is never copied for that."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from fitserve.estimators.design.blocks import Block, Bundle, Codes, Sparse, bundled, crossed, selected
from fitserve.estimators.design.dense import Dense, Elementwise, Rows

_CHUNK_CELLS = 2**18  # A piece this size stays in the processor's cache.
_SMALL_CELLS = 2**17


@dataclass(frozen=True)
class Design:
    blocks: tuple[Block, ...]
    weights: Tensor  # Of the rows; they sum to one.
    scales: Tensor  # What each column is divided by.
    moments: Tensor  # Each scaled column's weighted mean square.

    @classmethod
    def of(cls, blocks: list[Block], weights: Tensor) -> "Design":
        moments = torch.cat([block.squares(weights[None])[:, 0] for block in blocks])
        return cls(tuple(block for block in blocks if block.width), weights, torch.ones_like(moments), moments)

    @classmethod
    def bare(cls, blocks: list[Block], rows: int) -> "Design":
        """For serving, which needs no weights or moments."""
        ones = torch.ones(sum(block.width for block in blocks), dtype=torch.float64)
        return cls(tuple(block for block in blocks if block.width), ones.new_ones(rows), ones, ones)

    @property
    def rows(self) -> int:
        return len(self.weights)

    @property
    def width(self) -> int:
        return len(self.scales)

    @property
    def entries_per_row(self) -> float:
        def entries(block: Block) -> float:
            if isinstance(block, Sparse):
                return block.matrix.nnz / self.rows
            return block.width if isinstance(block, Dense) else len(block.parts) if isinstance(block, Bundle) else 1

        return sum(map(entries, self.blocks))

    def times(self, coefficients: Tensor) -> Tensor:
        """(columns, outputs) to (outputs, rows)."""
        parts = (coefficients / self.scales[:, None]).split(self._widths)
        result = self.blocks[0].times(parts[0]).contiguous()
        for block, part in zip(self.blocks[1:], parts[1:], strict=True):
            if part.any():  # A fit starts from zeros.
                result += block.times(part)
        return result

    def transposed_times(self, per_row: Tensor) -> Tensor:
        """(outputs, rows) to (columns, outputs)."""
        return torch.cat([block.transposed_times(per_row) for block in self.blocks]).div_(self.scales[:, None])

    def gram(self, factors: Tensor | None = None) -> Tensor:
        """X' diag(weights * factors) X."""
        return self._plain_gram if factors is None else self._gram(self.weights * factors)

    def gram_diagonal(self, factors: Tensor) -> Tensor:
        """Exact for sparse columns. A dense one meets every row, so the mean factor serves."""
        weights = self.weights * factors
        parts = zip(self.blocks, self.moments.split(self._widths), self.scales.split(self._widths), strict=True)
        return torch.cat(
            [
                moments * weights.sum()
                if isinstance(block, Dense)
                else block.squares(weights[None])[:, 0] / scales.square()
                for block, moments, scales in parts
            ]
        )

    def triangle(self, factors: Tensor | None = None, beside: Tensor | None = None) -> Tensor:
        """R of the QR factorisation of the weighted rows, with `beside` as a last column: the Gram's stable root."""
        roots = (self.weights if factors is None else self.weights * factors).sqrt()
        width = self.width + (beside is not None)
        triangle = roots.new_zeros(0, width)
        for rows in self.chunks(at_least=4 * width):
            part = self.take(rows).dense()
            part = part if beside is None else torch.cat([part, beside[None, rows]])
            triangle = torch.linalg.qr(torch.cat([triangle, (part * roots[rows]).T]), mode="r").R
        return torch.nn.functional.pad(triangle, (0, 0, 0, width - len(triangle)))

    def dense(self) -> Tensor:
        """(columns, rows), for a few rows."""
        return torch.cat([block.dense() for block in self.blocks]) / self.scales[:, None]

    def chunks(self, at_least: int = 256) -> Iterator[slice]:
        return _chunks(self.rows, self.width, at_least)

    def take(self, rows: Rows) -> "Design":
        """The weights are not scaled up again."""
        return replace(self, blocks=tuple(block.take(rows) for block in self.blocks), weights=self.weights[rows])

    def select(self, columns: Tensor) -> "Design":
        """`columns` are ascending."""
        if len(columns) == self.width:
            return self
        return Design(tuple(selected(self.blocks, columns)), self.weights, self.scales[columns], self.moments[columns])

    def rescaled(self, by: Tensor) -> "Design":
        return replace(self, scales=self.scales * by, moments=self.moments / by.square())

    def reweighted(self, weights: Tensor) -> "Design":
        return replace(self, weights=weights / weights.sum())

    def map(self, function: Elementwise) -> "Design":
        """For a function such as abs, which commutes with scaling and keeps 0 and 1."""
        return replace(self, blocks=tuple(block.map(function) for block in self.blocks))

    def packed(self) -> "Design":
        """In the fewest blocks. On a small table the number of calls is the cost, so there it is one."""
        if self.rows * self.width > _SMALL_CELLS or len(self.blocks) < 2:
            return replace(self, blocks=bundled(self.blocks, self.rows))
        return replace(self, blocks=(Dense(torch.cat([block.dense() for block in self.blocks])),))

    @cached_property
    def sample(self) -> tuple[Tensor, "Design"] | None:
        """Enough rows to estimate the Gram matrix within a tenth or so, if that is far from all of them."""
        size = max(min(200 * self.width, 50 * self.width + 30_000), 15_000)
        if self.rows < 3 * size:
            return None
        stride = self.rows // size
        jitter = torch.randint(stride, (size,), generator=torch.Generator().manual_seed(0))
        rows = (torch.arange(size) * self.rows // size + jitter).to(self.weights.device)
        part = self.take(rows)
        return (rows, part.reweighted(part.weights)) if part.weights.any() else None

    @cached_property
    def squares(self) -> Tensor:
        """Like `moments`, but of these very rows and weights."""
        return torch.cat([block.squares(self.weights[None])[:, 0] for block in self.blocks]) / self.scales.square()

    @cached_property
    def _widths(self) -> list[int]:
        return [block.width for block in self.blocks]

    @cached_property
    def _plain_gram(self) -> Tensor:
        return self._gram(self.weights)

    def _gram(self, weights: Tensor) -> Tensor:
        gram = weights.new_empty(self.width, self.width)
        cells = [strip.split(self._widths, 1) for strip in gram.split(self._widths)]
        for i, left in enumerate(self.blocks):
            for j, right in enumerate(self.blocks[: i + 1]):
                cross = _cross(left, right, weights)
                cells[i][j].copy_(cross)
                if i != j:
                    cells[j][i].copy_(cross.T)
        return gram.div_(self.scales).div_(self.scales[:, None])


def _cross(left: Block, right: Block, weights: Tensor) -> Tensor:
    """left' diag(weights) right."""
    if isinstance(left, Dense | Bundle) and left is right:
        return left.gram(weights)
    if isinstance(left, Codes | Bundle) and isinstance(right, Codes | Bundle):
        one, other = (block.parts if isinstance(block, Bundle) else [block] for block in (left, right))
        return crossed(one, other, weights)
    if (not isinstance(left, Dense), left.width) < (not isinstance(right, Dense), right.width):
        return _cross(right, left, weights).T
    if right.width * len(weights) <= _CHUNK_CELLS or right.width == 1:
        return left.transposed_times(right.dense() * weights)
    result = weights.new_zeros(left.width, right.width)
    for rows in _chunks(len(weights), right.width, 1024):
        result += left.take(rows).transposed_times(right.take(rows).dense() * weights[rows])
    return result


def _chunks(rows: int, width: int, at_least: int) -> Iterator[slice]:
    step = max(_CHUNK_CELLS // max(width, 1), at_least)
    return (slice(start, start + step) for start in range(0, rows, step))
