"""Minibatch stochastic gradient descent, with variance reduction (SVRG) so that it reaches the optimum."""

import math
from collections.abc import Iterator

import torch

from fitserve.solvers.line_search import improves
from fitserve.solvers.objective import Iterates, Point, SumOverRows, gauged, shrink

_MOMENTUM = 0.9


def sgd(f: SumOverRows, start: Point, seed: int) -> Iterates:
    """One iteration is one pass over the rows."""
    return gauged(f, _epochs(f, start, torch.Generator().manual_seed(seed)))


def _epochs(f: SumOverRows, anchor: Point, generator: torch.Generator) -> Iterator[Point]:
    rate, velocity = 0.05, torch.zeros_like(anchor.beta)
    while rate > 1e-12:
        yield anchor
        steps, beta = rate / f.diagonal(anchor), anchor.beta
        for batch in f.batches(generator):
            ahead = batch.at(beta.add(velocity, alpha=_MOMENTUM))
            if ahead.value == math.inf:
                beta = ahead.beta
                break
            moved = ahead.beta - steps * (ahead.gradient - batch.at(anchor.beta).gradient + anchor.gradient)
            moved = moved if f.l1 is None else shrink(moved, steps * f.l1)
            beta, velocity = moved, moved - beta
        trial = f.at(beta)
        if improves(f, anchor, trial, 0):
            anchor, rate = trial, min(rate * 1.1, 1)
        else:
            rate, velocity = rate / 2, torch.zeros_like(velocity)
