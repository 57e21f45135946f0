"""The sizes of a network's inputs and outputs."""

from msgspec import Struct

from fitserve.data.tokens import RESERVED
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.sequence import TokenIds

_MIN_ROWS_FOR_CURVES, _MAX_NUMBERS_FOR_CURVES = 800, 200
_ROWS_A_BIN, _MAX_BINS = 100, 160


class SequenceShape(Struct, frozen=True):
    vocabulary: int  # 0 for steps of numbers.
    width: int  # Of a step or, if they are pretrained, of an embedding.


class Shapes(Struct, frozen=True):
    """All that a network needs to know of its data in order to be built."""

    numbers: int
    bins: int
    levels: list[int]
    bags: list[int]
    sequences: list[SequenceShape]
    images: list[tuple[int, int, int]]
    outputs: int

    @classmethod
    def of(cls, preparation: Preparation, rows: int, outputs: int) -> "Shapes":
        numbers = len(preparation.means)
        sequences = [
            SequenceShape(RESERVED + len(each.tokens), 0)
            if isinstance(each, TokenIds)
            else SequenceShape(0, len(each.means))
            for each in preparation.sequences
        ]
        has_curves = 0 < numbers <= _MAX_NUMBERS_FOR_CURVES and rows >= _MIN_ROWS_FOR_CURVES
        bins = min(_MAX_BINS, rows // _ROWS_A_BIN) if has_curves else 0
        levels, bags = (
            [len(each.levels) + 1 for each in preparation.categories],
            [each.width for each in preparation.texts],
        )
        return cls(numbers, bins, levels, bags, sequences, [each.shape for each in preparation.images], outputs)
