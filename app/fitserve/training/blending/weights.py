"""Weighs a blend's members by their out-of-fold etas.

The weights need not sum to 1, so they calibrate the blend as a temperature would. A prior draws them towards equal
shares, which decides where the rows are too few to.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from fitserve.data.arrays import Array
from fitserve.estimators.likelihood import Likelihood

_PRIOR_SPREAD = 1.5  # Of a weight, in equal shares.
_LUCKY_LOG_LIKELIHOOD = 2.0
_MAX_FITTED_CELLS = 1_000_000  # Of the held-out rows and their classes.
_MAX_STEPS, _TOLERANCE = 30, 1e-4
# A member earns its serving cost with this much of an equal share of the weight, or by lowering the loss by this share.
_WORTHY_WEIGHT, _WORTHY_GAIN, _USUAL_MEMBERS = 0.4, 1e-3, 5


@dataclass(frozen=True)
class Stack:
    """The held-out rows, with what each member adds to the start."""

    likelihood: Likelihood
    start: Array  # (rows, outputs)
    additions: Array  # (members, rows, outputs)

    def take(self, rows: Array) -> "Stack":
        return Stack(self.likelihood.take(rows), self.start[rows], self.additions[:, rows])

    def thinned(self, rows: Array) -> "Stack":
        """Takes as many of these rows, evenly, as the fitting of a few weights needs."""
        return self.take(rows[:: math.ceil(len(rows) * self.start.shape[1] / _MAX_FITTED_CELLS)])

    def eta(self, weights: Array) -> Array:
        return self.start + np.tensordot(weights, self.additions, 1)

    def loss(self, weights: Array) -> float:
        return float(self.likelihood.losses(self.eta(weights)).sum())

    def best_weights(self, kept: Array, first: Array | None = None) -> Array:
        """Takes Newton's steps, each a nonnegative least squares. Members outside the mask get no weight."""
        own, count = replace(self, additions=self.additions[kept]), int(kept.sum())
        prior = np.full(count, 1 / count)
        weights = prior if first is None else first[kept]
        stiffness = self.likelihood.dispersion(own.eta(weights)) / (_PRIOR_SPREAD / max(count, _USUAL_MEMBERS)) ** 2

        def objective(weights: Array) -> float:
            return own.loss(weights) + stiffness * float(np.square(weights - prior).sum()) / 2

        value = objective(weights)
        for _ in range(_MAX_STEPS):
            gradient, hessian = self.likelihood.along(own.eta(weights), own.additions)
            hessian, gradient = hessian / stiffness + np.eye(count), gradient / stiffness + weights - prior
            values, vectors = np.linalg.eigh(hessian)
            roots = np.sqrt(values.clip(min=1))
            step = nnls(roots[:, None] * vectors.T, vectors.T @ (hessian @ weights - gradient) / roots)[0] - weights
            while np.abs(step).max() > _TOLERANCE and not (after := objective(weights + step)) <= value:
                step /= 2
            if np.abs(step).max() <= _TOLERANCE:
                break
            weights, value = weights + step, after
        found = np.zeros(len(kept))
        found[kept] = weights
        return found

    def pruned_weights(self) -> Array:
        """Drops the lightest member while it does not earn its place."""
        weights = self.best_weights(kept := np.ones(len(self.additions), bool))
        while np.count_nonzero(kept) > 1:
            lightest = int(np.where(kept, weights, np.inf).argmin())
            if weights[lightest] >= _WORTHY_WEIGHT * weights.sum() / max(len(kept), _USUAL_MEMBERS) > 0:
                break
            kept[lightest] = False
            if self.loss(without := self.best_weights(kept, weights)) > (1 + _WORTHY_GAIN) * self.loss(weights):
                break
            weights = without
        return weights

    def eta_without_each_part(self, weights: Array, parts: Array) -> Array:
        """Answers each part of the rows with weights that were fitted on the other parts."""
        eta = self.eta(weights)
        for part in np.unique(parts) if weights.any() and parts.min() < parts.max() else ():
            own = parts == part
            eta[own] = self.take(own).eta(self.thinned(np.flatnonzero(~own)).best_weights(weights > 0, weights))
        return eta

    def is_no_better(self, eta: Array, simple: Array) -> bool:
        """Tells whether a simple model's weights do as well as this eta, but for what luck could give."""
        loss = float(self.likelihood.losses(eta).sum())
        return self.loss(simple) - loss <= max(
            _WORTHY_GAIN * loss, _LUCKY_LOG_LIKELIHOOD * self.likelihood.dispersion(eta)
        )
