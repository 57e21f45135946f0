"""The parts of a design matrix, each kept in the form that is quickest for it, and products between two of them."""

import math
from collections.abc import Sequence

from torch import Tensor

from fitserve.cores import pieces
from fitserve.estimators.design.codes import Bundle, Codes, crossed
from fitserve.estimators.design.dense import Dense, Ones
from fitserve.estimators.design.sparse import Sparse
from fitserve.estimators.design.strategy import may_bundle

Block = Ones | Dense | Codes | Bundle | Sparse
_MIN_ROWS_A_PRODUCT = 1024


def cross(left: Block, right: Block, weights: Tensor) -> Tensor:
    """left' diag(weights) right."""
    if isinstance(left, Dense | Bundle) and left is right:
        return left.gram(weights)
    if isinstance(left, Sparse) and isinstance(right, Sparse):
        return left.cross(right, weights)
    if isinstance(left, Codes | Bundle) and isinstance(right, Codes | Bundle):
        one, other = (block.parts if isinstance(block, Bundle) else [block] for block in (left, right))
        return crossed(one, other, weights)
    if isinstance(right, Ones):
        return left.transposed_times(weights[None])
    if isinstance(left, Ones) or _cost(right, left) < _cost(left, right):
        return cross(right, left, weights).T
    result = weights.new_zeros(left.width, right.width)
    for rows in pieces(len(weights), 8 * right.width, at_least=max(left.width, _MIN_ROWS_A_PRODUCT)):
        result += left.take(rows).transposed_times(right.take(rows).dense() * weights[rows])
    return result


def _cost(kept: Block, densified: Block) -> float:
    """Of a row, when one of the two is made dense. BLAS does some ten entries in the time of one scattered."""
    return densified.width * (1 + kept.entries_per_row / (10 if isinstance(kept, Dense) else 1))


def bundled(blocks: Sequence[Block], rows: int) -> tuple[Block, ...]:
    """Joins neighbouring category columns while their table of combinations stays small."""
    result: list[Block] = []
    for block in blocks:
        before = _plain_codes(result[-1]) if result else ()
        parts = before + _plain_codes(block)
        if 0 < len(before) < len(parts) and may_bundle(rows, math.prod(part.width + 1 for part in parts)):
            result[-1] = Bundle.of(parts)
        else:
            result.append(block)
    return tuple(result)


def unbundled(blocks: Sequence[Block]) -> list[Block]:
    return [part for block in blocks for part in (block.parts if isinstance(block, Bundle) else [block])]


def _plain_codes(block: Block) -> tuple[Codes, ...]:
    if isinstance(block, Bundle):
        return block.parts
    return (block,) if isinstance(block, Codes) and block.values is None else ()
