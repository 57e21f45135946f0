"""Runs work on every core, a share of the rows to each.

A thin product, a scatter or a sparse product uses one core in any library, so the rows are what is split.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

Item = TypeVar("Item")

_MOST_LANES = 32
_LEAST_SHARED_CELLS = 2**17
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
    pool = _pool(torch.get_num_threads())
    shares = [pool.submit(reduce, combine, map(work, items[lane::lanes])) for lane in range(lanes)]
    return reduce(combine, [share.result() for share in shares])


@contextmanager
def cores_for(cells: int) -> Iterator[None]:
    """One for a small table: each call would wait for the others, and on a busy machine for milliseconds."""
    usual = torch.get_num_threads()
    torch.set_num_threads(usual if cells > _LEAST_SHARED_CELLS else 1)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


def product(left: Any, right: Tensor) -> Tensor:
    """On a CPU by numpy or scipy. Their BLAS knows a symmetric product, and has AVX-512 kernels for every make."""
    if isinstance(left, Tensor) and (right.is_cuda or len(left) * right.shape[1] <= _MOST_HOLDING_THE_GIL):
        return left @ (right.contiguous() if left.is_sparse_csr else right)
    with np.errstate(all="ignore"):
        return torch.from_numpy((left.numpy() if isinstance(left, Tensor) else left) @ right.numpy())


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    def use_one_core() -> None:
        torch.get_num_threads()  # A thread's first call sets it up, which would undo the next line.
        torch.set_num_threads(1)
        with ThreadPoolExecutor(1) as other:  # That also became the default for threads yet to start.
            other.submit(torch.set_num_threads, threads)

    return ThreadPoolExecutor(min(threads, _MOST_LANES), "lane", use_one_core)
