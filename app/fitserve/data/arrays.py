"""The array type, and two helpers on arrays."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fitserve.cores import in_threads, pieces

Array: TypeAlias = np.ndarray[Any, Any]


def in_pieces(work: Callable[[slice], Array], rows: int, row_bytes: float) -> Array:
    """Joins the work's rows from pieces that stay in the cache. A matrix comes with each column contiguous."""
    start, *rest = pieces(rows, row_bytes)
    head = work(start)
    if not rest:
        return head
    whole = np.empty((rows, *head.shape[1:]), head.dtype, order="F")
    whole[start] = head
    in_threads(lambda part: np.copyto(whole[part], work(part)), rest)
    return whole


def first(mask: Any) -> int | None:
    """The index of the first true entry."""
    return int(mask.argmax()) if mask.any() else None
