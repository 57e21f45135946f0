"""Finds rows that are copies of one another, as opposed to the chance repeats of a few discrete columns.

A copy on each side of a split lets a model be scored on what it was fitted on. Chance repeats are different: fresh
rows will repeat the training rows just as often, so to keep them together would make a model look worse than it is.
"""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitserve.data.arrays import Array
from fitserve.data.features import Features

MAX_CHANCE_FACTOR = 10  # Repeats are chance if they are at most this many times what independent columns would give.
MIN_DISAGREEMENT = 0.05  # Or if rows with equal inputs differ in their target this often, relative to any two rows.
MAX_DISCRETE_VALUES = 20
MIN_ROWS_A_COMBINATION = 10  # Or if discrete columns, however related, have this many rows for each combination.
_SAMPLE_ROWS = 5000
_NARROWING_SHARE = 0.25
_MULTIPLIER, _SHIFT = np.uint64(0x9E3779B97F4A7C15), np.uint64(29)


def copy_groups(features: Features, y: Array, has_classes: bool) -> Array | None:
    """Gives each row a code that its copies share. It is None if there are no copies."""
    columns = [*features.numbers, *([] if features.offset is None else [features.offset])]
    numbers = len(columns)
    columns += [*features.codes, *(_cell_codes(each.column.cells) for each in features.cells.values())]
    if not columns or (found := _with_equal_inputs(columns, features.rows)) is None:
        return None
    twins, inputs = found
    y = _object_codes(y) if y.dtype == object else y
    _, firsts, pattern, copies = np.unique(mixed(inputs.copy(), y[twins]), True, True, True)
    if copies.max() == 1 or _targets_disagree(inputs, copies[pattern], y, has_classes):
        return None
    groups = np.arange(features.rows)
    groups[twins] = twins[firsts][pattern]
    if not features.cells and _expected_by_chance(columns, numbers, y, groups, float(copies @ (copies - 1.0))):
        return None
    return groups


def _with_equal_inputs(columns: list[Array], rows: int) -> tuple[Array, Array] | None:
    """Finds the rows whose inputs some other row has too, and a hash of those. One precise column ends the search."""
    twins, hashes = np.arange(rows), np.zeros(rows, np.uint64)
    for count, values in enumerate(columns, 1):
        hashes = mixed(hashes, values if len(twins) == rows else values[twins])
        if (last := count == len(columns)) or count.bit_count() == 1:
            ordered = np.sort(hashes)
            if not len(repeats := ordered[1:][ordered[1:] == ordered[:-1]]):
                return None
            if last or len(repeats) < _NARROWING_SHARE * len(hashes):
                kept = pc.is_in(pa.array(hashes), pa.array(repeats)).to_numpy(zero_copy_only=False)
                twins, hashes = twins[kept], hashes[kept]
    return twins, hashes


def _targets_disagree(inputs: Array, copies: Array, y: Array, has_classes: bool) -> bool:
    """Tells whether rows with equal inputs have targets that were drawn apart. `copies` counts the row itself."""
    _, index, counts = np.unique(inputs, return_inverse=True, return_counts=True)
    agreement, by_chance = float(np.mean((copies - 1) / (counts[index] - 1))), chance_of_equal(y)
    differ = 1 - agreement > MIN_DISAGREEMENT * (1 - by_chance)
    return differ and (has_classes or agreement <= MAX_CHANCE_FACTOR * by_chance)


def _expected_by_chance(columns: list[Array], numbers: int, y: Array, groups: Array, pairs: float) -> bool:
    rows, originals = len(y), np.flatnonzero(groups == np.arange(len(y)))
    expected, discrete = rows * (rows - 1.0), True
    for index, values in enumerate([*columns, y]):
        few = numbers <= index < len(columns) or len(np.unique(_sample(values))) <= MAX_DISCRETE_VALUES
        # A measurement repeats in copies alone, so its own chance of repeating is judged without them.
        expected *= chance_of_equal(values if few else values[originals])
        discrete &= few
    return pairs <= MAX_CHANCE_FACTOR * expected or (discrete and rows >= MIN_ROWS_A_COMBINATION * len(originals))


def chance_of_equal(values: Array) -> float:
    """Estimates the chance that two different rows have the same value."""
    counts = np.unique(sample := _sample(values), return_counts=True)[1]
    return float(counts @ (counts - 1.0)) / max(len(sample) * (len(sample) - 1), 1)


def _sample(values: Array) -> Array:
    if len(values) <= _SAMPLE_ROWS:
        return values
    return values[np.random.default_rng(0).choice(len(values), _SAMPLE_ROWS, replace=False)]


def mixed(hashes: Array, values: Array) -> Array:
    """Folds a column into the hashes, in place. Adding zero makes one value of 0.0 and -0.0."""
    hashes ^= (values + 0.0).view(np.uint64) if values.dtype.kind == "f" else values.astype(np.uint64)
    hashes ^= hashes >> _SHIFT
    hashes *= _MULTIPLIER
    return hashes


def _cell_codes(cells: pa.ChunkedArray) -> Array:
    if pa.types.is_nested(cells.type) or pa.types.is_null(cells.type):
        return _object_codes(cells.to_pylist())
    return cells.dictionary_encode().unify_dictionaries().combine_chunks().indices.fill_null(-1).to_numpy()


def _object_codes(cells: Iterable[Any]) -> Array:
    codes: dict[bytes, int] = {}
    return np.array([codes.setdefault(msgspec.json.encode(cell), len(codes)) for cell in cells])
