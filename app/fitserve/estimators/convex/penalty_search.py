"""Chooses the strength of a ridge penalty by cross-validation: that of all the terms, or of one shrunk factor."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fitserve.data.arrays import Array
from fitserve.data.held_out import HeldOut, chosen_without_each_part, out_of_fold
from fitserve.estimators.base import Training
from fitserve.estimators.convex.objective import LinearObjective
from fitserve.estimators.convex.options import ConvexOptions
from fitserve.estimators.convex.problem import Problem
from fitserve.estimators.convex.strategy import folds_needed
from fitserve.estimators.run import Run
from fitserve.solvers.objective import Point

_DECADES = 12
_FOLDS = 5
_FINE_STEP = 10**0.5  # The best strength for one factor is a narrow valley, and it decides every level's estimate.
_LEAST_RIDGE = 1e-8  # Of the curvature.

Solve = Callable[[LinearObjective, Tensor], Point]


@dataclass(frozen=True)
class Choice:
    l2: float
    start: Tensor  # Near the optimum for that penalty.
    held_out: HeldOut | None  # Its outputs are linear predictors.


@dataclass(frozen=True)
class _Trial:
    losses: Array  # On each part of the held-out rows. They add up to the mean loss.
    betas: list[Tensor]

    @property
    def loss(self) -> float:
        return value if math.isfinite(value := float(self.losses.sum())) else math.inf


class Ridge(NamedTuple):
    """A penalty whose strength is open."""

    objective: Callable[[float], LinearObjective]  # At a strength.
    sizes: Tensor  # The mean square of each column that it holds, in the units that it sees.
    is_even: bool  # No column's units can hide it from the penalty.
    step: float = 10  # Each strength that is tried is this many times weaker than the last.

    @classmethod
    def of_all(cls, problem: Problem, options: ConvexOptions) -> "Ridge":
        design = problem.objective.design
        sizes = design.moments if options.standardize else design.moments * design.scales.square()
        penalised = partial(problem.penalised, l1=options.l1, standardize=options.standardize)
        return cls(penalised, sizes[problem.structure.intercept :], options.standardize)

    @classmethod
    def of_factor(cls, problem: Problem, name: str, l2: float, options: ConvexOptions) -> "Ridge":
        """Other shrunk factors whose turn is yet to come get a fair strength meanwhile."""
        f, own = problem.objective, problem.shrunk[name]
        curvature = f.mean_curvature(f.at(problem.start))
        for other in sorted(problem.shrunk.keys() - problem.shrinkage.keys()):
            sizes = (f.design.moments / problem.shrunk[other])[problem.shrunk[other] > 0]
            problem = problem.with_strength(other, curvature * float(sizes.mean()))
        # A fold may lack every row of some other level, whose coefficient must then still be defined.
        l2 = max(l2, _LEAST_RIDGE * curvature)

        def penalised(strength: float) -> LinearObjective:
            return problem.with_strength(name, strength).penalised(l2, options.l1, options.standardize)

        return cls(penalised, (f.design.moments / own)[own > 0], True, _FINE_STEP)


def choose_strength(problem: Problem, ridge: Ridge, data: Training, solve: Solve, run: Run) -> Choice:
    """Weakens the penalty step by step, each fit starting from the last, then refines around the best."""
    f, sizes = problem.objective, ridge.sizes
    curvature = f.mean_curvature(f.at(problem.start))
    curvature = max(curvature, 1e-200)  # An offset can leave the start with none.
    strongest = 10 * curvature * (float(sizes.max()) if len(sizes) else 1.0)
    splitter = data.splitter()
    if not (splits := data.folds or splitter.usable_folds(_FOLDS)[: folds_needed(f.shape, _FOLDS)]):
        return Choice(strongest / 100, problem.start, None)
    rows = torch.cat(held := [run.tensor(split.test) for split in splits])
    weights, loss = f.design.weights[rows] / f.design.weights[rows].sum(), f.loss.take(rows)
    # A fold gives its rows no weight instead of copying the others.
    designs = [f.design.reweighted(f.design.weights * run.tensor(split.in_training)) for split in splits]

    def held_out_at(betas: list[Tensor]) -> HeldOut:
        return out_of_fold(splitter, splits, lambda fold, _: f.eta_at(betas[fold], held[fold]).T.cpu().numpy())

    def attempt(l2: float, starts: list[Tensor]) -> _Trial:
        penalised = ridge.objective(l2)
        betas = [
            solve(replace(penalised, design=design), start).beta for design, start in zip(designs, starts, strict=True)
        ]
        held_out = held_out_at(betas)
        losses = loss.evaluate(run.tensor(held_out.outputs).T)[0] * weights
        return _Trial(held_out.sums_by_part(losses.cpu().numpy()), betas)

    trials = {strongest: attempt(strongest, [problem.start] * len(held))}
    weakest = curvature * min(1.0, float(sizes.min()) if len(sizes) else 1.0) / data.rows
    decades, step = _DECADES + max(0, math.ceil(math.log10(strongest / curvature))), ridge.step
    for _ in range(round(decades / math.log10(step))):
        l2, last = min(trials) / step, trials[min(trials)]
        trials[l2] = trial = attempt(l2, last.betas)
        gain = last.loss - trial.loss
        levelled = gain < 1e-4 * (trials[strongest].loss - trial.loss) or (l2 < weakest and gain < 1e-4 * f.scale)
        if gain <= 0 or (levelled and (ridge.is_even or l2 < weakest)):
            break
    best = min(trials, key=lambda l2: trials[l2].loss)
    around = [trials[l2].loss for l2 in sorted(trials) if 0.5 / step < l2 / best < 2 * step]
    if len(around) == 3 and 0 < (bend := around[0] - 2 * around[1] + around[2]) < math.inf:
        vertex = best * step ** ((around[0] - around[2]) / (2 * bend))
        if not 0.8 < vertex / best < 1.25:
            trials[vertex] = attempt(vertex, trials[best].betas)
            best = min(best, vertex, key=lambda l2: trials[l2].loss)
    tried = list(trials.values())
    losses = np.array([trial.losses for trial in tried])
    held_out = chosen_without_each_part(lambda index: held_out_at(tried[index].betas), losses, "penalty")
    return Choice(best, torch.stack(trials[best].betas).mean(0), held_out)
