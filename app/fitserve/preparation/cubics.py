"""Evaluates piecewise cubics. numba compiles this as it is first imported, and keeps the result on disk."""

import numpy as np
from numba import njit, types

from fitserve.data.arrays import Array

_BLOCK_ROWS = 256
_VECTOR, _TABLE = (types.Array(types.float64, axes, "C", readonly=True) for axes in (1, 3))


@njit(
    types.void(_VECTOR, types.float64, types.float64, _VECTOR, _TABLE, types.float64[:, ::1], types.intp, types.intp),
    cache=True,
    nogil=True,
)
def write_cubics(
    values: Array, low: float, span: float, knots: Array, polynomials: Array, out: Array, start: int, stop: int
) -> None:
    """Fills some rows of `out`, which is (terms, rows). Each step runs over a block, so that none has a branch."""
    places, distances = np.empty(_BLOCK_ROWS, np.uint64), np.empty(_BLOCK_ROWS)
    for first in range(start, stop, _BLOCK_ROWS):
        own = values[first : min(first + _BLOCK_ROWS, stop)]
        for row in range(len(own)):
            places[row], distances[row] = 0, (own[row] - low) / span
        for knot in knots:
            for row in range(len(own)):
                places[row] += np.uint64(distances[row] >= knot)
        for row in range(len(own)):
            distances[row] -= knots[max(places[row], np.uint64(1)) - np.uint64(1)]
        for term in range(len(polynomials)):
            factors, result = polynomials[term], out[term, first:]
            for row in range(len(own)):
                at, x = places[row], distances[row]
                result[row] = ((factors[at, 3] * x + factors[at, 2]) * x + factors[at, 1]) * x + factors[at, 0]
