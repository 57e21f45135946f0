"""Adds up a design's rows within groups. The sums are a design too, with a row for each group."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse

from fitserve.estimators.design import strategy
from fitserve.estimators.design.blocks import Block, cross, unbundled
from fitserve.estimators.design.codes import Codes
from fitserve.estimators.design.dense import Dense
from fitserve.estimators.design.matrix import Design
from fitserve.estimators.design.sparse import Sparse


def sums_within(design: Design, groups: Codes, per_row: torch.Tensor) -> Design:
    """Weighs the rows by `per_row`, which is (outputs, rows). The result has the columns of each output in turn."""

    def blocks() -> Iterator[Block]:
        for weights in per_row:
            for block in unbundled(design.blocks):
                if isinstance(block, Codes | Sparse) and not strategy.sums_densely(groups.width, block.width):
                    weighted = _as_sparse(Codes(groups.codes, groups.width, weights))
                    yield Sparse(weighted.T.tocsr() @ _as_sparse(block), weights.device)
                else:
                    yield Dense(cross(block, groups, weights).contiguous())

    return Design.bare(list(blocks()), per_row.new_ones(groups.width)).rescaled(design.scales.repeat(len(per_row)))


def _as_sparse(block: Codes | Sparse) -> Any:
    if isinstance(block, Sparse):
        return block.matrix
    codes = block.codes.cpu().numpy()
    values = np.ones(len(codes)) if block.values is None else block.values.cpu().numpy()
    return sparse.csr_matrix((values, codes, np.arange(len(codes) + 1)), (len(codes), block.width + 1))[:, :-1]
