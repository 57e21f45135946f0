"""Which rows are held out."""

import numpy as np

from fitserve.data.arrays import Array

NEVER = -1


def _ranks(rows: int, classes: Array | None, seed: int) -> tuple[Array, Array]:
    """Shuffled ranks that keep each class together, and which rows are the only one of their class."""
    order = np.random.default_rng(seed).permutation(rows)
    alone = np.zeros(rows, bool)
    if classes is not None:
        order = order[np.argsort(classes[order].astype(np.int16), kind="stable")]
        alone = np.bincount(classes)[classes] == 1
    ranks = np.empty(rows, np.int64)
    ranks[order] = np.arange(rows)
    return ranks, alone


def assign_folds(rows: int, folds: int, classes: Array | None, seed: int) -> Array:
    """Each row's fold, shuffled and stratified. A class's only row is NEVER held out."""
    ranks, alone = _ranks(rows, classes, seed)
    return np.where(alone, NEVER, ranks % folds)


def hold_out(rows: int, share: float, classes: Array | None, seed: int) -> Array:
    """A stratified mask of about `share` of the rows, which leaves every class a row to train on."""
    ranks, _ = _ranks(rows, classes, seed)
    held = np.floor((ranks + 1) * share + 0.5) > np.floor(ranks * share + 0.5)
    groups = np.zeros(rows, int) if classes is None else classes
    for emptied in np.flatnonzero(np.bincount(groups, ~held) == 0):
        held[(groups == emptied).argmax()] = False
    return held
