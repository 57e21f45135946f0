"""Solvers that learn curvature from gradients: L-BFGS, BFGS, DFP, and plain gradient descent.

With an l1 penalty each works on the coefficients that are not held at zero, one orthant at a time.
"""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import count

import torch
from torch import Tensor

from fitserve.solvers.line_search import within_orthant, wolfe
from fitserve.solvers.objective import Iterates, Objective, Point, Preconditioner, gauged, steepest

Update = Callable[[Tensor, Tensor, Tensor, float], Tensor]

_NEAR = 1e-2  # A decrement, relative to the scale, below which the curvature hardly changes.


def lbfgs(f: Objective, start: Point) -> Iterates:
    """Starts each step from the objective's preconditioner, which is renewed while the curvature still changes."""
    pairs: deque[tuple[Tensor, Tensor, float]] = deque(maxlen=12 if len(start.beta) < 100_000 else 5)
    point, decrement = start, float("inf")
    inverse: Preconditioner = torch.clone
    for step in count():
        far = step <= 3 and decrement > _NEAR * f.scale
        if f.l1 is not None and (far or _is_overdue(step)):
            inverse = f.diagonal(point).reciprocal().mul
        elif far:
            last = step and f.repays_exactness and point.gradient @ inverse(point.gradient) <= _NEAR * f.scale
            inverse = f.preconditioner(point, exact=bool(last))
        elif _is_overdue(step):
            inverse = f.preconditioner(point, exact=True)
        if far:
            pairs.clear()
        gradient = steepest(f, point)
        direction = _restrict(f, point, gradient, _two_loops(gradient, pairs, inverse).neg_())
        decrement = -float(gradient @ direction)
        yield point, abs(decrement)
        moved = _advance(f, point, gradient, direction, 0.9)
        if moved is None and not pairs:
            return
        if moved is None:
            pairs.clear()
            continue
        if pair := _secant(f, point, moved):
            pairs.append(pair)
        point = moved


def _is_overdue(step: int) -> bool:
    return step >= 16 and step.bit_count() == 1


def bfgs(f: Objective, start: Point) -> Iterates:
    def update(inverse: Tensor, s: Tensor, y: Tensor, sy: float) -> Tensor:
        hy = inverse @ y
        return inverse.addr_(s, s * (1 + (y @ hy) / sy) - hy, alpha=1 / sy).addr_(hy, s, alpha=-1 / sy)

    return gauged(f, _full_memory(f, start, update, flatness=0.5))


def dfp(f: Objective, start: Point) -> Iterates:
    def update(inverse: Tensor, s: Tensor, y: Tensor, sy: float) -> Tensor:
        hy = inverse @ y
        return inverse.addr_(s, s, alpha=1 / sy).addr_(hy, hy, alpha=-1 / float(y @ hy))

    # DFP is slow to correct a poor estimate, so it needs a nearly exact line search.
    return gauged(f, _full_memory(f, start, update, flatness=0.05))


def gd(f: Objective, start: Point) -> Iterates:
    def points(point: Point | None) -> Iterator[Point]:
        length = 1 / float(f.diagonal(start).max())
        while point is not None:
            yield point
            gradient = steepest(f, point)
            moved = _advance(f, point, gradient, -length * gradient, 0.9)
            if moved is not None and (pair := _secant(f, point, moved)):
                length = float(pair[0] @ pair[0]) / pair[2]  # Barzilai and Borwein's first trial step.
            point = moved

    return gauged(f, points(start))


def _full_memory(f: Objective, point: Point, update: Update, flatness: float) -> Iterator[Point]:
    inverse = None
    while True:
        yield point
        fresh = inverse is None
        inverse = f.diagonal(point).reciprocal().diag() if inverse is None else inverse
        gradient = steepest(f, point)
        moved = _advance(f, point, gradient, _restrict(f, point, gradient, -(inverse @ gradient)), flatness)
        if moved is None and fresh:
            return
        if moved is None or (f.l1 is not None and not torch.equal(moved.beta == 0, point.beta == 0)):
            inverse = None
        elif pair := _secant(f, point, moved):
            inverse = update(inverse, *pair)
        point = moved or point


def _two_loops(gradient: Tensor, pairs: deque[tuple[Tensor, Tensor, float]], inverse: Preconditioner) -> Tensor:
    if not pairs:
        return inverse(gradient)
    vector, shares = gradient.clone(), []
    for s, y, sy in reversed(pairs):
        shares.append(float(s @ vector) / sy)
        vector.sub_(y, alpha=shares[-1])
    _, y, sy = pairs[-1]
    vector = inverse(vector).mul_(sy / float(y @ inverse(y)))
    for (s, y, sy), share in zip(pairs, reversed(shares), strict=True):
        vector.add_(s, alpha=share - float(y @ vector) / sy)
    return vector


def _restrict(f: Objective, point: Point, gradient: Tensor, direction: Tensor) -> Tensor:
    """A coefficient at zero may only leave it downhill."""
    if f.l1 is None:
        return direction
    return direction.masked_fill((point.beta == 0) & (direction * gradient >= 0) & (f.l1 > 0), 0)


def _advance(f: Objective, point: Point, gradient: Tensor, direction: Tensor, flatness: float) -> Point | None:
    return wolfe(f, point, direction, flatness) if f.l1 is None else within_orthant(f, point, gradient, direction)


def _secant(f: Objective, before: Point, after: Point) -> tuple[Tensor, Tensor, float] | None:
    """The step, the change of gradient and their product, if they show positive curvature."""
    s, y = after.beta - before.beta, after.gradient - before.gradient
    if f.l1 is not None:
        y.masked_fill_(s == 0, 0)
    sy = float(s @ y)
    return (s, y, sy) if sy > 0 else None
