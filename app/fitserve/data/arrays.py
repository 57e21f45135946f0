"""Array types, and work spread over cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
Item = TypeVar("Item")
Result = TypeVar("Result")

_ROWS_WORTH_THREADS = 20_000


def in_threads(work: Callable[[Item], Result], items: Sequence[Item], rows: int) -> list[Result]:
    """In order. Work on many rows goes to threads, since Arrow and numpy release the GIL."""
    if rows < _ROWS_WORTH_THREADS or len(items) < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return list(pool.map(work, items))


def slices(rows: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, rows, step)]


def in_pieces(work: Callable[[slice], Array], rows: int, step: int) -> Array:
    """The work's rows, from pieces that stay in the processor's cache. A matrix comes with each column contiguous."""
    head = work(slice(step))
    if rows <= step:
        return head
    whole = np.empty((rows, *head.shape[1:]), head.dtype, order="F")
    whole[:step] = head
    in_threads(lambda part: np.copyto(whole[part], work(part)), slices(rows, step)[1:], rows * head[0].size)
    return whole


def first(mask: Any) -> int | None:
    """The index of the first true entry."""
    return int(mask.argmax()) if mask.any() else None
