"""The quadratic form x' A x of each row of a design, without making its categories dense."""

import torch
from torch import Tensor

from fitserve.cores import in_threads, pieces
from fitserve.estimators.design.blocks import Block, unbundled
from fitserve.estimators.design.codes import Codes
from fitserve.estimators.design.matrix import Design

_MIN_ROWS_A_PIECE = 4096


def quadratic_forms(design: Design, matrix: Tensor) -> Tensor:
    """The matrix is symmetric, and is for the scaled columns."""
    blocks = unbundled(design.blocks)
    widths = [block.width for block in blocks]
    cells = [strip.split(widths, 1) for strip in (matrix / design.scales / design.scales[:, None]).split(widths)]
    forms = matrix.new_zeros(design.rows)
    for i, left in enumerate(blocks):
        for j, right in enumerate(blocks[: i + 1]):
            forms.add_(_between(left, right, cells[i][j], design.rows), alpha=1 if i == j else 2)
    return forms


def _between(left: Block, right: Block, cell: Tensor, rows: int) -> Tensor:
    if isinstance(left, Codes) and isinstance(right, Codes):
        return left.weigh(right.weigh(torch.nn.functional.pad(cell, (0, 1, 0, 1))[left.codes, right.codes]))
    if right.width > left.width:  # The narrower one is made dense.
        left, right, cell = right, left, cell.T

    def of_rows(own: slice) -> Tensor:
        return (left.take(own).times(cell) * right.take(own).dense()).sum(0)

    return torch.cat(in_threads(of_rows, pieces(rows, 8 * right.width, at_least=_MIN_ROWS_A_PIECE)))
