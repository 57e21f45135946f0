"""Runs work on every core, a share of the rows to each.

A thin product, a scatter or a sparse product uses one core in any library, so the rows are what is split.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from fitserve.cores import in_threads
from fitserve.estimators.design import strategy
from fitserve.torch_threads import keep_torch_to_one_core

Item = TypeVar("Item")

_MOST_LANES = 32
_MOST_HOLDING_THE_GIL = 500  # numpy keeps it for a result this small, however long the sums.


def lane_count() -> int:
    return min(torch.get_num_threads(), _MOST_LANES)


def combined(
    work: Callable[[Item], Tensor], items: Sequence[Item], combine: Callable[[Tensor, Tensor], Tensor] = operator.iadd
) -> Tensor:
    """The sum of the work's results, by default. The order is fixed, so rounding is the same each time."""
    lanes = min(lane_count(), len(items))
    if lanes == 1:
        return reduce(combine, map(work, items))
    threads = torch.get_num_threads()

    def of_lane(lane: int) -> Tensor:
        keep_torch_to_one_core(threads)
        return reduce(combine, map(work, items[lane::lanes]))

    return reduce(combine, in_threads(of_lane, range(lanes)))


@contextmanager
def cores_for(cells: int) -> Iterator[None]:
    """Keeps the fit of a small table on one core."""
    before = torch.get_num_threads()
    torch.set_num_threads(before if cells > strategy.MAX_CELLS_ON_ONE_CORE else 1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def product(left: Any, right: Tensor) -> Tensor:
    """On a CPU by numpy or scipy. Their BLAS knows a symmetric product, and has AVX-512 kernels for every make."""
    if isinstance(left, Tensor) and (right.is_cuda or len(left) * right.shape[1] <= _MOST_HOLDING_THE_GIL):
        return left @ (right.contiguous() if left.is_sparse_csr else right)
    with np.errstate(all="ignore"):
        return torch.from_numpy((left.numpy() if isinstance(left, Tensor) else left) @ right.numpy())
