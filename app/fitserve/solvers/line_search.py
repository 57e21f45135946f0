"""How far to go along a direction. A step that leaves the objective's domain is shortened like any bad step."""

import math

import torch
from torch import Tensor

from fitserve.solvers.objective import Objective, Point, total

_ARMIJO = 1e-4
_TRIALS = 60


def improves(f: Objective, start: Point, trial: Point, promised: float) -> bool:
    """Near the optimum a decrease is smaller than the value's rounding error, which is therefore forgiven."""
    before = total(f, start)
    return total(f, trial) <= before + _ARMIJO * promised + 1e-14 * (abs(before) + f.scale)


def wolfe(f: Objective, start: Point, direction: Tensor, flatness: float = 0.9) -> Point | None:
    """A lower point whose slope is at most `flatness` times the first, or else the best that was found."""
    slope = float(start.gradient @ direction)
    if not slope < 0:
        return None
    low, low_slope, high, high_slope = 0.0, slope, math.inf, math.nan
    length, best = 1.0, None
    for attempt in range(_TRIALS):
        trial = f.at(start.beta.add(direction, alpha=length))
        trial_slope = float(trial.gradient @ direction) if trial.value < math.inf else math.nan
        lower = improves(f, start, trial, length * slope)
        if lower and abs(trial_slope) <= -flatness * slope:
            return trial
        if lower and trial_slope < 0:
            low, low_slope, best = length, trial_slope, trial
        else:
            high, high_slope = length, trial_slope
        if best is not None and attempt >= 12:
            break
        if high == math.inf:
            length *= min(slope / (slope - low_slope), 10) if low_slope > slope else 10
        else:
            share = low_slope / (low_slope - high_slope) if high_slope > 0 else 0.5
            length = low + (high - low) * min(max(share, 0.1), 0.9)
    return best


def backtrack(f: Objective, start: Point, direction: Tensor, promised: float) -> Point | None:
    for halvings in range(_TRIALS):
        length = 0.5**halvings
        trial = f.at(start.beta.add(direction, alpha=length))
        if improves(f, start, trial, length * promised):
            return trial
    return None


def within_orthant(f: Objective, start: Point, gradient: Tensor, direction: Tensor) -> Point | None:
    """A penalised coefficient that would change sign stops at exactly zero."""
    assert f.l1 is not None
    orthant = torch.where(start.beta == 0, -gradient.sign(), start.beta.sign())
    for halvings in range(_TRIALS):
        beta = start.beta.add(direction, alpha=0.5**halvings)
        beta = beta.masked_fill((beta * orthant <= 0) & (f.l1 > 0), 0)
        promised = float(gradient @ (beta - start.beta))
        if promised < 0 and improves(f, start, trial := f.at(beta), promised):
            return trial
    return None
