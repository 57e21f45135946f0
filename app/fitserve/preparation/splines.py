"""Natural cubic splines, with the very basis of R's `ns`."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array, in_pieces

_DEGREE = 3
_SHOVE = 1 / 8  # A knot on a boundary moves this share of the way to the next knot, as in R.


class Spline(Struct, dict=True, frozen=True):
    """Each term is a sum over the pieces of a polynomial in a ramp: how far into that piece a value has come.

    Two more ramps run outwards from the boundary knots. They have no higher powers, so the curve is straight there.
    """

    low: float
    span: float
    knots: Array  # Distinct, on a scale from 0 to 1, with the boundaries.
    polynomials: Array  # (terms, powers): the factors of every ramp, then of the inner ones' squares and cubes.

    def basis(self, values: Array) -> Array:
        """Gives (terms, rows)."""
        return in_pieces(lambda rows: self._basis(values[rows]).T, len(values), 2 * self.polynomials[0].nbytes).T

    def _basis(self, values: Array) -> Array:
        starts, ends, origins = self._ramps
        ramps = np.maximum((values - self.low) / self.span, starts)
        np.minimum(ramps, ends, out=ramps)
        ramps -= origins
        squares = np.square(inner := ramps[1:-1])
        return self.polynomials @ np.concatenate([ramps, squares, squares * inner])

    @cached_property
    def _ramps(self) -> tuple[Array, Array, Array]:
        edges = np.r_[-np.inf, self.knots, np.inf][:, None]
        return edges[:-1], edges[1:], edges[:-1].clip(min=0)


def natural_spline(low: float, high: float, inner_knots: Array) -> Spline:
    """The inner knots are ascending, and lie strictly between the boundaries."""
    from scipy.interpolate import BSpline

    inner = (inner_knots - low) / (high - low)
    # A knot that stood more often than the degree would break the curve.
    inner = inner[np.arange(len(inner)) - inner.searchsorted(inner) < _DEGREE]
    sequence = np.r_[[0] * (_DEGREE + 1), inner, [1] * (_DEGREE + 1)]
    # The first B-spline is left to the intercept. We keep the sums of the others that are straight at both ends.
    b_splines = BSpline(sequence, np.eye(len(inner) + _DEGREE + 1)[:, 1:], _DEGREE)
    natural = np.linalg.qr(b_splines([0, 1], nu=2).T, mode="complete").Q[:, 2:]
    knots = np.unique(sequence)
    factors = [b_splines(np.r_[0, knots], nu=1), b_splines(knots[:-1], nu=2) / 2, b_splines(knots[:-1], nu=3) / 6]
    return Spline(low, high - low, knots, np.ascontiguousarray((np.concatenate(factors) @ natural).T))


def quantile_knots(values: Array, degrees_of_freedom: int, low: float, high: float) -> Array:
    """Gives the inner knots that R chooses."""
    knots = np.quantile(values, np.arange(1, degrees_of_freedom) / degrees_of_freedom)
    knots[knots == low] += _SHOVE * (knots[knots > low].min(initial=high) - low)
    knots[knots == high] -= _SHOVE * (high - knots[knots < high].max(initial=low))
    return knots
