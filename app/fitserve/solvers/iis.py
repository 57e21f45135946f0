"""Improved iterative scaling, for log-linear models.

Each step minimises a bound that treats every weight apart (Della Pietra, Della Pietra and Lafferty). A feature's
negative part scales the other way (Collins, Schapire and Singer), so number columns may take either sign.
"""

from collections.abc import Iterator

import torch

from fitserve.solvers.objective import Iterates, LogLinear, Point, gauged


def iis(f: LogLinear, start: Point) -> Iterates:
    return gauged(f, _points(f, start))


def _points(f: LogLinear, point: Point) -> Iterator[Point]:
    while point.value < torch.inf:
        yield point
        bound = f.scaling_bound(point)
        totals, reach = bound.totals[:, None], 2 / float(bound.totals.max())
        change = torch.zeros_like(point.beta)
        for _ in range(4):  # Newton's method on each weight's own equation.
            grown = (totals * change).exp()
            slope = (bound.positive * (grown - 1) - bound.negative * (1 / grown - 1)).sum(0)
            curve = (totals * (bound.positive * grown + bound.negative / grown)).sum(0)
            step = (point.gradient + slope + bound.l2 * change) / (curve + bound.l2).clamp(min=1e-300)
            change -= step.clamp(-reach, reach)
        point = f.at(point.beta + change)
