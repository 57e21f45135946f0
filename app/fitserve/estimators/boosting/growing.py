"""Grows boosted trees with LightGBM. This runs in a process of its own, which never imports torch."""

import math
import time
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

import numpy as np
from msgspec import structs

from fitserve.cores import in_threads
from fitserve.data.arrays import Array
from fitserve.estimators.bagging import Folds
from fitserve.estimators.boosting.bins import MISSING_BIN, BinnedRows
from fitserve.estimators.boosting.nodes import Nodes, nodes_of
from fitserve.estimators.likelihood import Likelihood

_ROUNDS_A_LOOK = 10  # The held-out loss is taken this often.
_PATIENCE = 3.0  # Growing stops when rounds worth this much learning rate bring too little,
_LEAST_GAIN = 2e-4  # which is this share of the loss.
_SEEDS, _BINNING_ROWS = 2**31 - 1, 40_000
_MIN_ROWS_FOR_THREADS = 50_000
_REFIT_ROUNDS = 1.1  # More rows can bear more trees.
_MAX_STEP = 4.0  # On a log or logit scale, where Newton's step for a rare outcome can be huge.


@dataclass(frozen=True)
class TreeRecipe:
    leaves: int
    learning_rate: float
    rounds: int  # At most, if there are folds to stop by.
    depth: int = 12
    column_share: float = 0.5  # That each tree may split on.
    node_share: float = 1.0  # Of those, that each split may choose from.
    row_share: float = 1.0
    leaf_rows: int = 10
    l2: float = 1.0

    random_cuts: bool = False
    mends_linear: bool = False  # It is to start from the linear model.
    monotone: tuple[int, ...] = ()  # A sign for each input.


@dataclass(frozen=True)
class Grown:
    nodes: Nodes
    held: Array
    history: list[float]  # The mean held-out loss at each look.
    rounds: int

    def as_arrays(self) -> dict[str, Array]:
        return structs.asdict(self.nodes) | {
            "held": self.held,
            "history": np.array(self.history),
            "rounds": np.array([self.rounds]),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "Grown":
        nodes = Nodes(*(arrays[name] for name in Nodes.__struct_fields__))
        return cls(nodes, arrays["held"], arrays["history"].tolist(), int(arrays["rounds"][0]))


class _Booster:
    """Boosts on some rows, and keeps the eta of some others."""

    def __init__(self, rows: BinnedRows, folds: Folds, train: Array, test: Array, parameters: dict[str, Any]) -> None:
        import lightgbm

        likelihood, self._start = folds.likelihood, folds.start[train]
        self._likelihood: Likelihood = likelihood.take(train)
        # LightGBM sees a loss with no units: a number target is divided by its spread, and so the leaves are too.
        dispersion, self._unit = self._likelihood.dispersion(self._start), self._likelihood.unit(self._start)
        self._scales = self._unit / dispersion, self._unit**2 / dispersion
        matrices = map(_as_floats, rows.matrices(likelihood, train, test, parameters["seed"]))
        data = lightgbm.Dataset(next(matrices), params=parameters).construct()
        self._booster = lightgbm.Booster(parameters, data)
        self._held = np.zeros((len(test), likelihood.outputs))
        if len(test):
            self._booster.add_valid(lightgbm.Dataset(next(matrices), reference=data, params=parameters), "held")

    def boost(self, rounds: int) -> None:
        for _ in range(rounds):
            self._booster.update(fobj=self._derivatives)

    def held(self) -> Array:
        def keep(scores: Array, _: Any) -> tuple[str, float, bool]:
            self._held = scores.reshape(self._held.shape) * self._unit
            return "", 0, False

        self._booster.eval_valid(keep)
        return self._held

    def nodes(self) -> Nodes:
        return nodes_of(self._booster.model_to_string(), self._likelihood.outputs, self._unit)

    def _derivatives(self, scores: Array, _: Any) -> tuple[Array, Array]:
        gradient, curvature = self._likelihood.derivatives(self._start + scores.reshape(self._start.shape) * self._unit)
        if self._start.shape[1] == 1:
            gradient, curvature = gradient[:, 0], curvature[:, 0]
        return gradient * self._scales[0], curvature * self._scales[1]


def grow(
    rows: BinnedRows,
    folds: Folds,
    recipe: TreeRecipe,
    seed: int,
    threads: int,
    seconds: float,
) -> Grown:
    """Finds the number of rounds on the folds, then grows that many on all the rows.

    The folds grow in step and stop together, so that no fold's stop is fitted to its own rows alone.
    """
    # LightGBM's threads meet at every split, which only a long table repays. Else the folds grow side by side.
    is_long = len(folds.start) >= _MIN_ROWS_FOR_THREADS
    began, parameters = time.monotonic(), _parameters(recipe, folds.likelihood, threads if is_long else 1)
    boosters = [
        _Booster(rows, folds, split.train, split.test, parameters | {"seed": (seed + index) % _SEEDS})
        for index, split in enumerate(folds.splits)
    ]
    held, history, rounds = _grow_in_step(
        boosters, folds, recipe, began + seconds * (1 - _refit_share(folds)), threads > 1 and not is_long
    )
    rounds = min(round(rounds * _REFIT_ROUNDS), recipe.rounds)
    boosters.clear()
    whole = _Booster(rows, folds, np.arange(len(folds.start)), np.empty(0, int), parameters | {"seed": seed % _SEEDS})
    for done in range(1, rounds + 1):
        whole.boost(1)
        if time.monotonic() > began + seconds:
            return Grown(whole.nodes(), held, history, done)
    return Grown(whole.nodes(), held, history, rounds)


def _grow_in_step(
    boosters: list[_Booster],
    folds: Folds,
    recipe: TreeRecipe,
    deadline: float,
    side_by_side: bool,
) -> tuple[Array, list[float], int]:
    """Gives the held-out eta at the best round, the loss at each look, and that round."""
    likelihood, start = folds.likelihood.take(folds.held_rows), folds.held_start[folds.held_rows]
    best, history, done = (np.zeros_like(start), recipe.rounds), list[float](), 0
    patience = math.ceil(_PATIENCE / recipe.learning_rate / _ROUNDS_A_LOOK)
    while boosters and done < recipe.rounds:
        # The first look comes after one round, since a start may leave nothing to learn.
        step = min(_ROUNDS_A_LOOK if done else 1, recipe.rounds - done)
        in_threads(methodcaller("boost", step), boosters, math.inf if side_by_side else 0)
        done += step
        held = np.concatenate([each.held() for each in boosters])
        history.append(float(likelihood.losses(start + held).mean()))
        if history[-1] <= min(history):
            best = held, done
        stalled = min(history[-patience:]) > (1 - _LEAST_GAIN) * min(history[:-patience], default=math.inf)
        if stalled or time.monotonic() > deadline:
            break
    return best[0], history, best[1]


def _refit_share(folds: Folds) -> float:
    refit = _REFIT_ROUNDS * len(folds.start)
    return refit / (refit + sum(np.count_nonzero(split.in_training) for split in folds.splits))


def _parameters(recipe: TreeRecipe, likelihood: Likelihood, threads: int) -> dict[str, Any]:
    is_linear = likelihood.response.family == "gaussian"
    return {
        "objective": "custom",
        "metric": "none",
        "num_class": likelihood.outputs,
        "num_leaves": recipe.leaves,
        "max_depth": recipe.depth,
        "learning_rate": recipe.learning_rate,
        "feature_fraction": recipe.column_share,
        "feature_fraction_bynode": recipe.node_share,
        "bagging_fraction": recipe.row_share,
        "bagging_freq": 1,
        "min_data_in_leaf": recipe.leaf_rows,
        "lambda_l2": recipe.l2,
        "extra_trees": recipe.random_cuts,
        "max_delta_step": 0 if is_linear else _MAX_STEP,
        "monotone_constraints": list(recipe.monotone),
        "min_data_in_bin": 1,
        "bin_construct_sample_cnt": _BINNING_ROWS,
        "feature_pre_filter": False,
        "force_col_wise": True,
        "deterministic": True,
        "num_threads": threads,
        "verbosity": -1,
    }


def _as_floats(bins: Array) -> Array:
    values = bins.astype(np.float32)
    values[bins == MISSING_BIN] = np.nan
    return values
