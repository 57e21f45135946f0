"""Pretrained word vectors, from a dataset."""

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.inference import infer
from fitserve.data.levels import spelling
from fitserve.data.table import Table, folded
from fitserve.data.vectors import vectors_of
from fitserve.errors import InvalidRequest


def word_vectors(table: Table, fold: bool) -> tuple[dict[str, int], Array]:
    """Each word's row, and the vectors. The first column holds the words, and the rest their numbers."""
    words, *others = table.columns.values()
    typed = [infer(column) for column in others]
    if not typed or any(each.type not in ("number", "vector") for each in typed):
        raise InvalidRequest("The dataset of vectors needs a column of words, and then only numbers.")
    with table.locating():
        parts = [each.numbers()[None] if each.type == "number" else vectors_of(each.column, None) for each in typed]
    matrix = np.concatenate(parts, dtype=np.float32).T
    if not np.isfinite(matrix).all() or not matrix.any():
        raise InvalidRequest("The dataset of vectors has missing, infinite or only zero values.")
    rows: dict[str, int] = {}
    for row, word in enumerate(map(spelling, words.cells.to_pylist())):
        rows.setdefault(folded(word) if fold else word, row)  # Such files list the commoner spelling first.
    return rows, matrix * (0.5 / np.sqrt(np.square(matrix[:10_000]).mean()))
