"""Turns each token's floats into bytes, and the sums of those back, in one pass each. numba compiles these once."""

import numpy as np
from numba import float32, int32, njit, uint8, void

from fitserve.data.arrays import Array

_STEPS, _LEAST_STEP = np.float32(255), np.float32(1e-20)
_MAGNITUDE = np.int32(0x7FFFFFFF)


@njit(void(float32[:, ::1], uint8[:, ::1], float32[:, ::1]), cache=True, nogil=True)
def quantise(tokens: Array, integers: Array, grids: Array) -> None:
    """A token's value is about its grid's lowest, plus its integer times its grid's step."""
    bits, ends = tokens.view(np.int32), np.empty(2, np.int32)
    for row in range(len(tokens)):
        # Comparing floats does not vectorise. Their bits are in the same order once the negative ones are flipped.
        least = most = np.int32(bits[row, 0] ^ ((bits[row, 0] >> 31) & _MAGNITUDE))
        for column in range(tokens.shape[1]):
            key = np.int32(bits[row, column] ^ ((bits[row, column] >> 31) & _MAGNITUDE))
            least, most = min(least, key), max(most, key)
        ends[0], ends[1] = least ^ ((least >> 31) & _MAGNITUDE), most ^ ((most >> 31) & _MAGNITUDE)
        lowest, highest = ends.view(np.float32)
        grids[row, 0], grids[row, 1] = lowest, max((highest - lowest) / _STEPS, _LEAST_STEP)
        per_step = np.float32(1) / grids[row, 1]
        for column in range(tokens.shape[1]):
            integers[row, column] = np.int32((tokens[row, column] - lowest) * per_step + np.float32(0.5))


@njit(void(int32[:, ::1], float32[:, ::1], float32[:, ::1], float32[:, ::1]), cache=True, nogil=True)
def restore(sums: Array, floats: Array, grids: Array, outputs: Array) -> None:
    """The floats may share the memory of the sums. `outputs` has each one's scale, its sum of weights and its bias."""
    scales, totals, bias, own = outputs[0], outputs[1], outputs[2], np.empty(sums.shape[1], np.float32)
    for row in range(len(sums)):
        lowest, step = grids[row, 0], grids[row, 1]
        for column in range(len(own)):  # Writing to the floats at once would keep this from vectorising.
            own[column] = np.float32(sums[row, column]) * (step * scales[column])
        for column in range(len(own)):
            floats[row, column] = own[column] + (totals[column] * lowest + bias[column])
