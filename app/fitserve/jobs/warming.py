"""What a worker's first blend would otherwise wait seconds for. It is done a step at a time, while no job waits."""

from collections.abc import Callable

import torch

from fitserve.estimators.boosting.pool import POOL


def _load_optimisers() -> None:
    torch.optim.AdamW([torch.zeros(1, requires_grad=True)]).step()


def _compile_trees() -> None:
    """numba keeps the result on disk, where the API finds it too."""
    from fitserve.estimators.boosting.walking import compile_all

    compile_all()


def warm_up_steps() -> list[Callable[[], None]]:
    return [POOL.warm_up, _load_optimisers, _compile_trees]
