"""From terms and encoded rows to a design matrix on a device."""

import torch

from fitserve.data.features import Features
from fitserve.estimators.base import Run
from fitserve.estimators.design.blocks import Block, Codes, Sparse
from fitserve.estimators.design.dense import Dense
from fitserve.estimators.design.terms import Terms


def blocks_of(terms: Terms, features: Features, run: Run) -> list[Block]:
    """Every column of the layout. On the CPU the number columns are shared, not copied."""
    blocks: list[Block] = [
        Dense(torch.ones(1, features.rows, dtype=torch.float64, device=run.device)),
        Dense(run.tensor(features.numbers[: len(terms.means)])),
        Dense(run.tensor(terms.derived(features))),
    ]
    for factor in terms.factors:
        codes, values = terms.cells(factor, features)
        blocks.append(Codes(run.tensor(codes), factor.width, None if values is None else run.tensor(values)))
    return blocks + [Sparse(matrix, run.device) for matrix in features.texts[: len(terms.texts)]]
