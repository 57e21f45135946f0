"""Numbers that stand for a category's levels, so that a tree can split a category of any size in one step."""

from dataclasses import dataclass

import numpy as np

from fitserve.data.arrays import Array
from fitserve.estimators.likelihood import Likelihood

MAX_INDICATORS = 8  # A category with no more levels than this gets an indicator for each.
MIN_ROWS_FOR_INDICATOR = 20
_MAX_CLASS_MEANS = 8
_INNER_FOLDS = 10
_MIN_PRIOR_ROWS, _MAX_PRIOR_ROWS = 1.0, 100.0


@dataclass(frozen=True)
class LevelFigures:
    """Some figures are fixed: indicators, and a level's count. The others are its mean target: target encoding."""

    fixed: Array  # (figures, levels + 1). The last code is that of an unseen level.
    classes: Array  # The classes whose shares are encoded. A number target counts as one class.

    @classmethod
    def of(cls, codes: Array, levels: int, likelihood: Likelihood) -> "LevelFigures":
        counts = np.bincount(codes, minlength=levels + 1)
        commonest = np.argsort(-counts[:levels], kind="stable")[: 1 if levels == 2 else MAX_INDICATORS]
        if levels <= MAX_INDICATORS:
            return cls((commonest[:, None] == np.arange(levels + 1)).astype(float), np.empty(0, int))
        totals = np.bincount(likelihood.y, likelihood.weights) if likelihood.outputs > 1 else np.ones(1)
        return cls(counts[None].astype(float), np.argsort(-totals, kind="stable")[:_MAX_CLASS_MEANS])

    def by_level(self, codes: Array, likelihood: Likelihood) -> Array:
        """Gives (figures, levels + 1), learned from these rows."""
        means = [
            self._means(codes, np.zeros_like(codes), 1, y, likelihood.weights)[0] for y in self._targets(likelihood)
        ]
        return np.vstack([self.fixed, *means])

    def of_training_rows(self, codes: Array, likelihood: Likelihood, seed: int) -> Array:
        """Gives (figures, rows). A row's means come from the other inner folds, or they would hold its own target."""
        folds = np.random.default_rng(seed).permutation(len(codes)) % _INNER_FOLDS
        means = [
            self._means(codes, folds, _INNER_FOLDS, y, likelihood.weights)[folds, codes]
            for y in self._targets(likelihood)
        ]
        return np.vstack([self.fixed[:, codes], *means])

    def _targets(self, likelihood: Likelihood) -> list[Array]:
        return [likelihood.y == index if likelihood.outputs > 1 else likelihood.y for index in self.classes.tolist()]

    def _means(self, codes: Array, folds: Array, count: int, y: Array, weights: Array) -> Array:
        """Gives (folds, levels + 1): each level's mean without the fold, shrunk as a random effect is."""
        size, centre = self.fixed.shape[1], np.average(y, weights=weights)
        rows, sums = (
            np.bincount(folds * size + codes, each, count * size).reshape(count, size)
            for each in (weights, weights * (y - centre))
        )
        all_rows, all_sums = rows.sum(0), sums.sum(0)
        prior = _prior_rows(all_rows, all_sums, float(weights @ np.square(y - centre)))
        if count == 1:
            return centre + sums / (rows + prior)
        return centre + (all_sums - sums) / (all_rows - rows + prior)


def _prior_rows(rows: Array, sums: Array, squares: float) -> float:
    """Gives the ratio of the variance within levels to that between them, by the analysis of variance."""
    total, levels = rows.sum(), np.count_nonzero(rows)
    between = float(np.square(sums[rows > 0]) @ (1 / rows[rows > 0]))
    within = (squares - between) / max(total - levels, 1)
    excess = (between - (levels - 1) * within) / max(total - rows @ rows / total, 1e-9)
    return float(np.clip(within / excess, _MIN_PRIOR_ROWS, _MAX_PRIOR_ROWS)) if excess > 0 else _MAX_PRIOR_ROWS
