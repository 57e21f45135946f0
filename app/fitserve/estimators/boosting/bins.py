"""What the trees split on: each number, and each figure of a category's level, as one of at most 254 bins."""

from dataclasses import dataclass, replace

import numpy as np
from msgspec import Struct

from fitserve.cores import in_threads
from fitserve.data.arrays import Array
from fitserve.estimators.boosting.keywords import numbers_for_trees
from fitserve.estimators.boosting.level_figures import LevelFigures
from fitserve.estimators.likelihood import Likelihood
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared

MAX_EDGES = 253
MISSING_BIN = 255
_SAMPLE_ROWS = 100_000


class Binning(Struct, frozen=True):
    """The trees' inputs are the number terms, the keywords, then the figures of levels."""

    edges: Array  # Of every number term, joined. A value's bin is how many of its term's edges lie below it.
    edge_starts: Array
    level_bins: Array  # Of every figure, joined: a bin for each code of its category.
    level_starts: Array
    level_sources: Array  # Each figure's row of `Prepared.codes`.

    def owners(self, preparation: Preparation) -> list[str]:
        """Names the column behind each input."""
        numbers = [column for step in preparation.steps for column in step.columns]
        numbers += [each.name for each in preparation.texts for _ in range(each.width)]
        return numbers + [preparation.categories[source].name for source in self.level_sources.tolist()]


@dataclass(frozen=True)
class BinnedRows:
    """The training rows. A figure that is learned from the target must be learned again for each fold."""

    numbers: Array  # (number terms, rows)
    codes: Array
    figures: list[LevelFigures]
    figure_edges: list[list[Array]]

    @property
    def width(self) -> int:
        return len(self.numbers) + sum(map(len, self.figure_edges))

    def matrices(self, likelihood: Likelihood, train: Array, test: Array, seed: int) -> tuple[Array, Array]:
        """Gives (rows, inputs) bins of the training rows and of the test rows. No row's own target is in its inputs."""
        sides = [list(self.numbers[:, train]), list(self.numbers[:, test])]
        learned_from = likelihood.take(train)
        for figures, codes, edges in zip(self.figures, self.codes, self.figure_edges, strict=True):
            of_train = figures.of_training_rows(codes[train], learned_from, seed)
            of_test = figures.by_level(codes[train], learned_from)[:, codes[test]]
            for side, values in zip(sides, (of_train, of_test), strict=True):
                side += map(_bins, values, edges)
        return np.stack(sides[0], 1), np.stack(sides[1], 1)


def learn_bins(preparation: Preparation, prepared: Prepared, likelihood: Likelihood) -> tuple[Binning, BinnedRows]:
    step, prepared = -(-prepared.rows // _SAMPLE_ROWS), replace(prepared, numbers=numbers_for_trees(prepared))
    edges = in_threads(lambda values: _edges(values[::step]), list(prepared.numbers), prepared.numbers.size)
    numbers = np.empty(prepared.numbers.shape, np.uint8)
    in_threads(
        lambda at: np.copyto(numbers[at], _bins(prepared.numbers[at], edges[at])), range(len(edges)), numbers.size
    )
    figures = [
        LevelFigures.of(codes, len(each.levels), likelihood)
        for each, codes in zip(preparation.categories, prepared.codes, strict=True)
    ]
    tables = [each.by_level(codes, likelihood) for each, codes in zip(figures, prepared.codes, strict=True)]
    figure_edges = [
        [_edges(values[codes[::step]]) for values in table] for table, codes in zip(tables, prepared.codes, strict=True)
    ]
    level_bins = [bins for table, own in zip(tables, figure_edges, strict=True) for bins in map(_bins, table, own)]
    sources = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    binning = Binning(*_joined(edges, np.float64), *_joined(level_bins, np.uint8), sources)
    return binning, BinnedRows(numbers, prepared.codes, figures, figure_edges)


def _edges(values: Array) -> Array:
    """Cuts between distinct values. Half of the cuts are by rows and half by values, so that a tail keeps some."""
    distinct, counts = np.unique(values[values == values], return_counts=True)
    after = np.arange(len(distinct) - 1)
    if len(after) > MAX_EDGES:
        places = (counts.cumsum()[:-1] / counts.sum() + (after + 1) / len(distinct)) / 2
        after = np.flatnonzero(np.diff(np.floor(places * (MAX_EDGES + 1)), prepend=0))
    # A new value often lies exactly halfway, where rounding would pick its side. The edge lies just past that.
    return distinct[after] + (distinct[after + 1] - distinct[after]) * 0.500001


def _bins(values: Array, edges: Array) -> Array:
    bins = edges.searchsorted(values).astype(np.uint8)
    bins[values != values] = MISSING_BIN
    return bins


def _joined(parts: list[Array], dtype: type) -> tuple[Array, Array]:
    return np.concatenate([np.empty(0, dtype), *parts]), np.cumsum([0, *map(len, parts)])
