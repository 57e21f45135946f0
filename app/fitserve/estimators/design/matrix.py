"""A design matrix with its row weights. Columns are scaled on the fly, so the data is never copied for that."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import pairwise, starmap
from operator import iadd

import torch
from torch import Tensor

from fitserve.cores import pieces
from fitserve.estimators.design import strategy
from fitserve.estimators.design.blocks import Block, bundled, cross
from fitserve.estimators.design.codes import Bundle, Codes
from fitserve.estimators.design.dense import Dense
from fitserve.estimators.design.indexing import Elementwise, RowIndex, selected
from fitserve.estimators.design.lanes import combined, lane_count
from fitserve.estimators.design.low_rank import leading_factors_of

Shard = tuple[slice, "Design"]


@dataclass(frozen=True)
class Design:
    blocks: tuple[Block, ...]
    weights: Tensor  # Of the rows; they sum to one.
    scales: Tensor  # What each column is divided by.
    moments: Tensor  # Each scaled column's weighted mean square.
    splits: bool = True  # False for a shard.
    _shards: dict[int, list[Shard]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, blocks: list[Block], weights: Tensor) -> "Design":
        design = cls.bare(blocks, weights)
        return replace(design, moments=design.squares)

    @classmethod
    def bare(cls, blocks: list[Block], weights: Tensor) -> "Design":
        """With ones for moments."""
        ones = weights.new_ones(sum(block.width for block in blocks))
        return cls(tuple(block for block in blocks if block.width), weights, ones, ones)

    @property
    def rows(self) -> int:
        return len(self.weights)

    @property
    def width(self) -> int:
        return len(self.scales)

    @cached_property
    def entries_per_row(self) -> float:
        return sum(block.entries_per_row for block in self.blocks)

    def shards(self, outputs: int = 1, table: int = 0) -> list[Shard]:
        """Gives views of the rows to work on apart. `table` is the size of a result, if that exceeds the columns."""
        if not self.splits or self.weights.is_cuda:
            return [(slice(None), self)]
        dense, table = self._dense_width, max(table, self._table_width)
        count = strategy.shard_count(self.rows, self.entries_per_row, dense, outputs, table, lane_count())
        if count == 1:
            return [(slice(None), self)]
        if count not in self._shards:
            parts = starmap(slice, pairwise(self.rows * index // count for index in range(count + 1)))
            self._shards[count] = [(rows, replace(self.take(rows), splits=False)) for rows in parts]
        return self._shards[count]

    def times(self, coefficients: Tensor) -> Tensor:
        """(columns, outputs) to (outputs, rows)."""
        parts, whole = self._by_block(coefficients), coefficients.new_empty(coefficients.shape[1], self.rows)
        return combined(
            lambda at: whole[:, at[0]].copy_(at[1]._times(parts)), self.shards(len(whole)), lambda *_: whole
        )

    def forward_backward(self, coefficients: Tensor, between: Callable[[int, Tensor], Tensor]) -> Tensor:
        """`transposed_times` of a function of `times`, a shard at a time, so that the data is fetched once.

        The function also gets the index of the shard.
        """
        parts, shards = self._by_block(coefficients), self.shards(coefficients.shape[1])

        def of_shard(index: int) -> Tensor:
            per_row = between(index, shards[index][1]._times(parts))
            return torch.cat([block.transposed_times(per_row) for block in shards[index][1].blocks])

        return combined(of_shard, range(len(shards))).div_(self.scales[:, None])

    def transposed_times(self, per_row: Tensor) -> Tensor:
        """(outputs, rows) to (columns, outputs)."""
        sums = self._summed(lambda rows, _, block: block.transposed_times(per_row[:, rows]), len(per_row))
        return sums.div_(self.scales[:, None])

    def sums_by(self, groups: Codes, *, squared: bool = False) -> Tensor:
        """(columns, groups): the weighted sum of each column, or of its squares, over each group's rows."""

        def sums(rows: slice, weights: Tensor, block: Block) -> Tensor:
            return cross(block.map(torch.square) if squared else block, groups.take(rows), weights)

        outputs = round(self.entries_per_row) if squared else 1
        return self._summed(sums, outputs).div_(self.scales[:, None] ** (1 + squared))

    def gram(self, factors: Tensor | None = None) -> Tensor:
        """X' diag(weights * factors) X."""
        if factors is None:
            return self._plain_gram
        if factors[0] == factors[-1] and torch.equal(*factors.aminmax()):  # As they are where a fit starts.
            return self._plain_gram * factors[0]
        return self._gram(self.weights * factors)

    def gram_diagonal(self, factors: Tensor) -> Tensor:
        """(outputs, rows) to (columns, outputs). A dense column meets every row, so for it the mean factor serves."""
        weights, dense = self.weights * factors, self.dense_columns

        def squares(rows: slice, _: Tensor, block: Block) -> Tensor:
            skipped = isinstance(block, Dense)
            return weights.new_zeros(block.width, len(weights)) if skipped else block.squares(weights[:, rows])

        diagonal = self._summed(squares, len(weights)).div_(self.scales.square()[:, None])
        return diagonal.index_copy_(0, dense, self.moments[dense, None] * weights.sum(1))

    def dense(self) -> Tensor:
        """(columns, rows), for a few rows."""
        return torch.cat([block.dense() for block in self.blocks]) / self.scales[:, None]

    def chunks(self, at_least: int = 256) -> list[slice]:
        return pieces(self.rows, 8 * self.width, at_least=at_least)

    def take(self, rows: RowIndex) -> "Design":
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
        """Gives the same design in the fewest blocks."""
        if not strategy.packs_densely(self.rows, self.width) or len(self.blocks) < 2:
            return replace(self, blocks=bundled(self.blocks, self.rows))
        return replace(self, blocks=(Dense(torch.cat([block.dense() for block in self.blocks])),))

    @cached_property
    def sample(self) -> tuple[Tensor, "Design"] | None:
        """Some rows that stand in for all in a Gram matrix, and their design. A small design has no sample."""
        return None if (size := strategy.sample_rows(self.rows, self.width)) is None else self.sampled(size)

    def sampled(self, size: int) -> tuple[Tensor, "Design"] | None:
        stride = self.rows // size
        jitter = torch.randint(stride, (size,), generator=torch.Generator().manual_seed(0))
        rows = (torch.arange(size) * self.rows // size + jitter).to(self.weights.device)
        part = self.take(rows)
        return (rows, part.reweighted(part.weights)) if part.weights.any() else None

    @cached_property
    def squares(self) -> Tensor:
        """Like `moments`, but of these very rows and weights."""
        return self._summed(lambda _, weights, block: block.squares(weights[None]))[:, 0] / self.scales.square()

    @cached_property
    def dense_columns(self) -> Tensor:
        flags = [torch.full((block.width,), isinstance(block, Dense)) for block in self.blocks]
        return torch.cat(flags).nonzero()[:, 0].to(self.weights.device)

    @cached_property
    def leading_factors(self) -> tuple[Tensor, float]:
        return leading_factors_of(self)

    @cached_property
    def _dense_width(self) -> int:
        return sum(block.width for block in self.blocks if isinstance(block, Dense))

    @cached_property
    def _table_width(self) -> int:
        return sum((block.joint if isinstance(block, Bundle) else block).width for block in self.blocks)

    @cached_property
    def _widths(self) -> list[int]:
        return [block.width for block in self.blocks]

    @cached_property
    def _plain_gram(self) -> Tensor:
        return self._gram(self.weights)

    def _by_block(self, coefficients: Tensor) -> list[tuple[int, Tensor]]:
        """Less those that are all zero, as a fit's first are."""
        parts = enumerate((coefficients / self.scales[:, None]).split(self._widths))
        return [(index, part) for index, part in parts if not index or part.any()]

    def _times(self, parts: list[tuple[int, Tensor]]) -> Tensor:
        last, *others = (self.blocks[index].times(part) for index, part in reversed(parts))
        return reduce(iadd, others, last.contiguous())

    def _summed(self, work: Callable[[slice, Tensor, Block], Tensor], outputs: int = 1) -> Tensor:
        """Over the shards. The work gets each block of a shard, with the shard's rows and weights."""
        return combined(
            lambda at: torch.cat([work(at[0], at[1].weights, block) for block in at[1].blocks]), self.shards(outputs)
        )

    def _gram(self, weights: Tensor) -> Tensor:
        def of_shard(shard: Shard) -> Tensor:
            (rows, part), gram = shard, weights.new_empty(self.width, self.width)
            cells = [strip.split(self._widths, 1) for strip in gram.split(self._widths)]
            for i, left in enumerate(part.blocks):
                for j, right in enumerate(part.blocks[: i + 1]):
                    cells[i][j].copy_(block := cross(left, right, weights[rows]))
                    if i != j:
                        cells[j][i].copy_(block.T)
            return gram

        return combined(of_shard, self.shards(table=self.width**2 // 8)).div_(self.scales).div_(self.scales[:, None])
