"""Chooses the ridge penalty by cross-validation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fitserve.data.arrays import Array
from fitserve.data.folds import NEVER, assign_folds
from fitserve.estimators.base import Run, Training
from fitserve.estimators.convex.objective import LinearObjective
from fitserve.estimators.convex.options import ConvexOptions
from fitserve.estimators.convex.problem import Problem
from fitserve.solvers.objective import Point

_FOLDS = 5
_ENOUGH_HELD_OUT = 30_000  # RowIndex. More folds than give this many would not change the choice.
_MOST_WORK = 3e7  # Multiplications in one pass over all the folds in use.
_DECADES = 12

Solve = Callable[[LinearObjective, Tensor], Point]


@dataclass(frozen=True)
class Choice:
    l2: float
    start: Tensor  # Near the optimum for that penalty.
    rows: Array  # Those that were held out,
    eta: Tensor | None  # and their linear predictors from the fits that did not see them.


@dataclass(frozen=True)
class _Trial:
    loss: float
    betas: list[Tensor]
    eta: Tensor


def choose_l2(problem: Problem, options: ConvexOptions, data: Training, solve: Solve, run: Run) -> Choice:
    """Weakens the penalty tenfold at a time, each fit starting from the last, then refines around the best."""
    f = problem.objective
    curvature = float(f.loss.curvature(f.at(problem.start).state).diagonal().mean(0) @ f.design.weights)
    curvature = max(curvature, 1e-200)  # An offset can leave the start with none.
    sizes = f.design.moments if options.standardize else f.design.moments * f.design.scales.square()
    sizes = sizes[problem.structure.intercept :]
    strongest = 10 * curvature * (float(sizes.max()) if len(sizes) else 1.0)
    held = _held_out_rows(f, data, run)
    if not held:
        return Choice(strongest / 100, problem.start, np.empty(0, int), None)
    rows = torch.cat(held)
    weights, loss = f.design.weights[rows] / f.design.weights[rows].sum(), f.loss.take(rows)
    # A fold gives its rows no weight instead of copying the others.
    designs = [f.design.reweighted(f.design.weights.index_fill(0, fold, 0)) for fold in held]

    def attempt(l2: float, starts: list[Tensor]) -> _Trial:
        penalised = problem.penalised(l2, options.l1, options.standardize)
        points = [
            solve(replace(penalised, design=design), start) for design, start in zip(designs, starts, strict=True)
        ]
        eta = torch.cat([point.state[:, fold] for point, fold in zip(points, held, strict=True)], 1)
        value = float(loss.evaluate(eta)[0] @ weights)
        return _Trial(value if math.isfinite(value) else math.inf, [point.beta for point in points], eta)

    trials = {strongest: attempt(strongest, [problem.start] * len(held))}
    weakest = curvature * min(1.0, float(sizes.min()) if len(sizes) else 1.0) / data.rows
    for _ in range(_DECADES + max(0, math.ceil(math.log10(strongest / curvature)))):
        l2, last = min(trials) / 10, trials[min(trials)]
        trials[l2] = trial = attempt(l2, last.betas)
        gain = last.loss - trial.loss
        levelled = gain < 1e-4 * (trials[strongest].loss - trial.loss) or (l2 < weakest and gain < 1e-4 * f.scale)
        if gain <= 0 or (levelled and (options.standardize or l2 < weakest)):
            break
    best = min(trials, key=lambda l2: trials[l2].loss)
    around = [trials[l2].loss for l2 in sorted(trials) if 0.05 < l2 / best < 20]
    if len(around) == 3 and 0 < (bend := around[0] - 2 * around[1] + around[2]) < math.inf:
        vertex = best * 10 ** ((around[0] - around[2]) / (2 * bend))
        if not 0.8 < vertex / best < 1.25:
            trials[vertex] = attempt(vertex, trials[best].betas)
            best = min(best, vertex, key=lambda l2: trials[l2].loss)
    return Choice(best, torch.stack(trials[best].betas).mean(0), rows.cpu().numpy(), trials[best].eta)


def _held_out_rows(f: LinearObjective, data: Training, run: Run) -> list[Tensor]:
    folds = assign_folds(data.rows, _FOLDS, data.y if data.classes else None, run.seed)
    work = data.rows * f.design.entries_per_row * f.loss.outputs
    used = min(_FOLDS, math.ceil(_ENOUGH_HELD_OUT * _FOLDS / data.rows), max(1, int(_MOST_WORK / work)))
    held = [np.flatnonzero(folds == fold) for fold in np.unique(folds[folds != NEVER])[:used]]
    return [run.tensor(rows) for rows in held if len(rows) < data.rows]
