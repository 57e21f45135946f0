"""Counts numbered words, and runs of them, in each row."""

from typing import Any

import numpy as np
from scipy import sparse

from fitserve.cores import in_threads, pieces
from fitserve.data.arrays import Array

Matrix = Any  # scipy's CSR.


def counts_of(ids: Array, starts: Array, width: int) -> Matrix:
    """How often each id is in each row. Negative ids are skipped."""

    def of_part(rows: slice) -> Matrix:
        own = starts[rows.start : rows.stop + 1]
        return _counts_by_sorting(ids[own[0] : own[-1]], own, width)

    parts = in_threads(of_part, pieces(len(starts) - 1, 8 * len(ids) / len(starts)), len(ids))
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack([sparse.csr_matrix((0, width)), *parts], "csr")


def _counts_by_sorting(ids: Array, starts: Array, width: int) -> Matrix:
    rows = len(starts) - 1
    keys = np.repeat(np.arange(rows, dtype=np.int64) << 32, np.diff(starts))
    keys |= ids  # A negative id makes the key negative, so it sorts ahead of every row.
    keys.sort()
    keys = keys[np.searchsorted(keys, 0) :]
    firsts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]])) if len(keys) else np.zeros(1, int)
    keys = keys[firsts[:-1]]
    indptr = np.searchsorted(keys, np.arange(rows + 1, dtype=np.int64) << 32)
    return sparse.csr_matrix((np.diff(firsts).astype(np.float64), keys.astype(np.int32), indptr), (rows, width))


def run_keys(heads: Array, ids: Array, starts: Array, reach: int, words: int) -> Array:
    """At each position, the key of the run `heads` with the word `reach` further on; -1 if there is none."""
    lasts = np.full(len(ids), -1, np.int64)
    lasts[:-reach] = ids[reach:]
    ends = starts[1:] - reach  # Runs that start later than this were already cut off as shorter runs.
    lasts[ends[ends >= starts[:-1]]] = -1
    return np.where((heads < 0) | (lasts < 0), -1, heads.astype(np.int64) * words + lasts)


def repeated(keys: Array) -> Array:
    """A run of words seen once says nothing about another row, and most are."""
    ordered = np.sort(keys[keys >= 0])
    again = ordered[1:][ordered[1:] == ordered[:-1]]
    return again[np.diff(again, prepend=-1) != 0]


def positions(keys: Array, known: Array) -> Array:
    """Each key's index among the sorted known ones, or -1."""
    if not len(known):
        return np.full(len(keys), -1, np.int32)
    found = np.searchsorted(known, keys).clip(max=len(known) - 1)
    return np.where(known[found] == keys, found, -1).astype(np.int32)
