"""Natural cubic splines, with the very basis of R's `ns`."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from msgspec import Struct

from fitserve.cores import in_threads, pieces
from fitserve.data.arrays import Array

_DEGREE = 3
_SHOVE = 1 / 8  # A knot on a boundary moves this share of the way to the next knot, as in R.


class Spline(Struct, dict=True, frozen=True):
    """Each term is a cubic between two knots, in the distance from the lower one. Outside them all it is straight."""

    low: float
    span: float
    knots: Array  # Distinct, on a scale from 0 to 1, with the boundaries.
    polynomials: Array  # (terms, pieces, powers). The first piece lies below the first knot, and is measured from it.

    def __post_init__(self) -> None:
        """The compiled code trusts these sizes, and an imported model may have any."""
        if not self.knots.size or self.polynomials.shape[1:] != (self.knots.size + 1, _DEGREE + 1):
            raise ValueError("a spline's polynomials do not match its knots")

    def basis(self, values: Array) -> Array:
        """Gives (terms, rows)."""
        basis, values = np.empty((len(self.polynomials), len(values))), np.ascontiguousarray(values)
        write = partial(self._kernel, values, self.low, self.span, self.knots, self.polynomials, basis)
        in_threads(lambda rows: write(rows.start, rows.stop), pieces(len(values), 8 * len(basis)))
        return basis

    @cached_property
    def _kernel(self) -> Callable[..., None]:
        """numba is imported only for a model that has a spline."""
        from fitserve.preparation.cubics import write_cubics

        return write_cubics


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
    starts = np.r_[0, knots]
    factors = [b_splines(starts, nu=power) @ natural / math.factorial(power) for power in range(_DEGREE + 1)]
    polynomials = np.array(factors).T
    polynomials[:, [0, -1], 2:] = 0
    return Spline(low, high - low, knots, np.ascontiguousarray(polynomials))


def quantile_knots(values: Array, degrees_of_freedom: int, low: float, high: float) -> Array:
    """Gives the inner knots that R chooses."""
    knots = np.quantile(values, np.arange(1, degrees_of_freedom) / degrees_of_freedom)
    knots[knots == low] += _SHOVE * (knots[knots > low].min(initial=high) - low)
    knots[knots == high] -= _SHOVE * (high - knots[knots < high].max(initial=low))
    return knots
