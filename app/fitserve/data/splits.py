"""The one splitter. Every held-out row of a fit or an evaluation is chosen here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fitserve.data.arrays import Array
from fitserve.wording import quoted

PARTS = 5
_NEVER = -1
_MAX_BALANCED_GROUPS = 2000  # The largest groups are placed one by one, and the others are dealt out like rows.


class Split(NamedTuple):
    in_training: Array  # A mask. With time, some rows are on neither side.
    test: Array  # Ascending indices.

    @property
    def train(self) -> Array:
        return np.flatnonzero(self.in_training)


@dataclass(frozen=True)
class Splitter:
    """Shuffles and stratifies the rows, but keeps each group on one side or tests on later times only."""

    rows: int
    seed: int
    classes: Array | None = None
    groups: Array | None = None  # A code for each row, shared by the user's groups and by copies of a row.
    times: Array | None = None
    column: str | None = None  # The user's column of groups or times.

    @property
    def described(self) -> str:
        if self.times is not None:
            return f"Each was later in {quoted(self.column)} than all the rows fitted on."
        if self.column is not None:
            return f"None shared its {quoted(self.column)} with a row fitted on."
        return "They were drawn at random" + (
            ", with the copies of a row kept together." if self.groups is not None else "."
        )

    def take(self, rows: Array) -> "Splitter":
        classes, groups, times = (
            None if each is None else each[rows] for each in (self.classes, self.groups, self.times)
        )
        if groups is None and (rows[1:] == rows[:-1]).any():  # A bootstrap sample makes copies of its own.
            groups = rows
        return Splitter(len(rows), self.seed, classes, groups, times, self.column)

    def folds(self, count: int) -> list[Split]:
        """Gives up to `count` splits: fewer if there are too few rows, groups or times."""
        if self.times is not None:
            blocks = (self._places_in_time() * (count + 1)).astype(int)
            splits = [Split(blocks < block, np.flatnonzero(blocks == block)) for block in range(1, count + 1)]
        else:
            folds = self._dealt([1 / count] * count, lambda ranks: ranks % count)
            folds[self._alone_in_class()] = _NEVER
            splits = [Split(~(held := folds == fold), np.flatnonzero(held)) for fold in range(count)]
        return [split for split in splits if len(split.test) and split.in_training.any()]

    def usable_folds(self, count: int) -> list[Split]:
        """Gives the folds that leave two classes to learn from. Those with the most training rows come first."""
        splits = [split for split in self.folds(count) if self._leaves_two_classes(split)]
        return splits if self.times is None else splits[::-1]

    def hold_out(self, share: float) -> Split:
        """Holds about `share` of the rows out, or none if there are too few."""
        if self.times is not None:
            places = self._places_in_time()
            held = (places >= min(1 - share, places.max())) & (places > places.min()) & (share > 0)
        elif share:
            sides = self._dealt(
                [1 - share, share], lambda ranks: np.floor((ranks + 1) * share + 0.5) > np.floor(ranks * share + 0.5)
            )
            held = self._leaving_each_class(sides == 1)
        else:
            held = np.zeros(self.rows, bool)
        return Split(~held, np.flatnonzero(held))

    def parts_of(self, rows: Array) -> Array:
        """Cuts some held-out rows into PARTS that are as independent as folds are, and gives each row's part."""
        if self.times is not None:
            return (self.take(rows)._places_in_time() * PARTS).astype(int)
        return (
            np.arange(len(rows)) if self.groups is None else np.unique(self.groups[rows], return_inverse=True)[1]
        ) % PARTS

    def _places_in_time(self) -> Array:
        """Gives each row's place from 0 to 1. Rows of the same time have the same place."""
        assert self.times is not None
        _, index, counts = np.unique(self.times, return_inverse=True, return_counts=True)
        return ((counts.cumsum() - counts / 2) / self.rows)[index]

    @cached_property
    def _units(self) -> tuple[Array | slice, Array | slice, Array | None]:
        """A unit is a group, or else a row. This has each unit's first row, each row's unit, and the units' sizes."""
        if self.groups is None:
            return slice(None), slice(None), None
        _, firsts, index, sizes = np.unique(self.groups, return_index=True, return_inverse=True, return_counts=True)
        return firsts, index, sizes

    def _dealt(self, shares: list[float], side_of: Callable[[Array], Array]) -> Array:
        """Gives each row's side. Units are shuffled within their class, and `side_of` deals them out by rank."""
        firsts, unit_of_row, sizes = self._units
        order = np.random.default_rng(self.seed).permutation(self.rows if sizes is None else len(sizes))
        if self.classes is not None:
            order = order[np.argsort(self.classes[firsts][order].astype(np.int16), kind="stable")]
        if sizes is not None:
            order = order[np.argsort(-sizes[order], kind="stable")]
        sides = np.empty(len(order), np.int8)
        sides[order] = side_of(np.arange(len(order)))
        if sizes is not None:
            largest = order[:_MAX_BALANCED_GROUPS]
            sides[largest] = _balanced(sizes[largest].tolist(), shares)
        return sides[unit_of_row]

    def _alone_in_class(self) -> Array:
        """Marks a class's only row and its copies, from which alone a model can learn that the class exists."""
        if self.classes is None or self.column is not None:
            return np.zeros(self.rows, bool)
        return (np.bincount(self.classes[self._units[0]]) == 1)[self.classes]

    def _leaving_each_class(self, held: Array) -> Array:
        classes = np.zeros(self.rows, int) if self.classes is None else self.classes
        for emptied in np.flatnonzero((np.bincount(classes, ~held) == 0) & (np.bincount(classes) > 0)):
            row = (classes == emptied).argmax()
            held[row if self.groups is None else self.groups == self.groups[row]] = False
        return held

    def _leaves_two_classes(self, split: Split) -> bool:
        if self.classes is None or self.column is None:
            return True
        return bool(np.count_nonzero(np.bincount(self.classes[split.in_training])) > 1)


def _balanced(sizes: list[int], shares: list[float]) -> list[int]:
    """Puts each group, from the largest, on the side that it fills least. No side stays empty if there are enough."""
    loads, sides = [0] * len(shares), []
    for left, size in zip(range(len(sizes), 0, -1), sizes, strict=True):
        empty = [side for side, load in enumerate(loads) if not load]
        allowed = empty if len(empty) >= left else range(len(shares))
        sides.append(side := min(allowed, key=lambda side: (loads[side] + size / 2) / shares[side]))
        loads[side] += size
    return sides
