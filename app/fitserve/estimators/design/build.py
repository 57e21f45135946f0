"""From terms and encoded rows to a design matrix on a device."""

from itertools import groupby

import numpy as np
from scipy import sparse

from fitserve.cores import BATCH_BYTES, in_threads, pieces
from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.estimators.base import Run
from fitserve.estimators.design.blocks import Block
from fitserve.estimators.design.codes import Codes
from fitserve.estimators.design.dense import Dense, Ones
from fitserve.estimators.design.sparse import Sparse
from fitserve.estimators.design.terms import Terms

_LEAST_SPARSE_RUN = 32  # Columns.
_MOST_SPARSE_SHARE = 0.08


def blocks_of(terms: Terms, features: Features, run: Run, numbers: list[Block] | None = None) -> list[Block]:
    """Every column of the layout. On the CPU the number columns are shared, not copied, unless others are given."""
    blocks: list[Block] = [Ones(features.rows, run.device)]
    blocks += numbers or [Dense(run.tensor(features.numbers[: len(terms.means)]))]
    blocks.append(Dense(run.tensor(terms.derived(features))))
    for factor in terms.factors:
        codes, values = terms.cells(factor, features)
        blocks.append(Codes(run.tensor(codes), factor.width, None if values is None else run.tensor(values)))
    return blocks + [Sparse(matrix, run.device) for matrix in features.texts[: len(terms.texts)]]


def number_blocks(terms: Terms, features: Features, run: Run, *, centred: bool) -> tuple[list[Block], Array]:
    """The number columns, and what each is less than the user's. A run of mostly zeros keeps them, and is sparse."""
    blocks: list[Block] = []
    means, start = terms.means[:, None], 0
    centres, numbers = terms.means * centred, features.numbers[: len(means)]
    filled = (numbers[:, :: max(features.rows // 100, 1)] != -means).mean(1)
    for is_sparse, run_of in groupby(_long_runs(filled <= _MOST_SPARSE_SHARE).tolist()):
        own = slice(start, start := start + len(list(run_of)))
        if is_sparse:
            blocks.append(Sparse(_without_zeros(numbers[own], terms.means[own]), run.device))
            centres[own] = 0
        else:
            blocks.append(Dense(run.tensor(numbers[own] if centred else numbers[own] + means[own])))
    return blocks, centres


def _long_runs(flags: Array) -> Array:
    groups = np.cumsum(~flags)
    return flags & (np.bincount(groups, flags)[groups] >= _LEAST_SPARSE_RUN)


def _without_zeros(numbers: Array, means: Array) -> sparse.csr_matrix:
    def entries(own: slice) -> sparse.csr_matrix:
        at = np.flatnonzero(numbers[own] != -means[own, None])
        columns, rows = np.divmod(at, numbers.shape[1])
        return sparse.csr_matrix((numbers[own].take(at) + means[own][columns], (columns, rows)), numbers[own].shape)

    parts = in_threads(entries, pieces(len(means), numbers[0].nbytes, BATCH_BYTES // 4), numbers.size)
    return sparse.vstack(parts, "csr").T.tocsr()
