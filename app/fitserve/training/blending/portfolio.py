"""Which members a blend tries, and how much effort each gets. Both follow from the table's size, never from a clock."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fitserve.data.splits import Split, Splitter
from fitserve.estimators.boosting.growing import TreeRecipe
from fitserve.estimators.boosting.kind import Boosting
from fitserve.estimators.neural.bagged_training import NetworkRecipe

FOLDS = 5
MIN_ROWS = 50  # With fewer, nothing could be shown to beat the linear model.
LARGE_ROWS = 100_000  # From here, one member at a time has all the cores and the memory.
_MIN_ROWS_FOR_SECOND_TURN, _LATE_EPOCH = 1000, 0.6
_ENOUGH_HELD_OUT_ROWS, _LARGE_HELD_OUT_SHARE = 25_000, 0.1
_MAX_HELD_OUT_CELLS = 5_000_000  # Rows times classes.
_MAX_TREE_CLASSES, _MAX_NETWORK_TERMS, _MAX_EXPANDED_TERMS = 20, 2000, 150

# Shallow trees, deep ones, and smooth ones that mend the linear model's errors.
_SHALLOW = TreeRecipe(leaves=8, learning_rate=0.07, rounds=1500)
_DEEP = TreeRecipe(24, 0.08, 1000, column_share=0.6, node_share=0.4, row_share=0.8, leaf_rows=8, l2=5)
_MENDING = TreeRecipe(16, 0.08, 1000, column_share=0.8, leaf_rows=5, l2=3, random_cuts=True, mends_linear=True)
_FINE = TreeRecipe(64, 0.07, 1000, depth=16, column_share=0.7, node_share=0.5, row_share=0.9, leaf_rows=3, l2=0.1)
_FINE_RANDOM = TreeRecipe(
    100, 0.1, 1000, depth=16, column_share=1, node_share=0.7, leaf_rows=2, l2=0.1, random_cuts=True
)
_SMOOTH = NetworkRecipe()
_SHARP = NetworkRecipe((160, 160), ramps=0, waves=4, frequency=3, gate_speed=10, dropout=0.05, learning_rate=0.012)


class Turn(NamedTuple):
    forests: list[TreeRecipe]
    network: NetworkRecipe
    effort: float


# The first turn suits any table, and the second one with little noise. A budget buys the others.
TURNS = [
    Turn([_SHALLOW, _DEEP, _MENDING], _SMOOTH, 1),
    Turn([_FINE], _SHARP, 1.2),
    Turn(
        [_FINE_RANDOM, replace(_SHALLOW, leaves=12, random_cuts=True, column_share=0.8)],
        replace(_SHARP, hidden=(96, 96), frequency=2, dropout=0.2, weight_decay=0.5),
        1.5,
    ),
    Turn(
        [replace(_DEEP, leaves=40), replace(_MENDING, random_cuts=False)],
        replace(_SMOOTH, hidden=(128, 128, 128), ramps=8, dropout=0.1),
        2,
    ),
]
REPEATS = 2  # A long budget goes through the turns again, with other seeds.
_USUAL_ROWS = 15_000  # The recipes are for tables of up to this size.
# The cost of one tree, in cells of the table: a fixed part, and for each row the gradient beside the inputs.
_TREE_CELLS, _GRADIENT_CELLS = 200_000, 30
_FOREST_CELLS = 6e9  # What one forest of a usual table may cost, with its folds.
_MIN_ROUNDS, _MAX_RATE, _UNTESTED_ROUNDS = 60, 0.3, 100
_MIN_LEAVES_OF_ROWS = 20  # A small table must be able to fill this many leaves.
_MIN_TREE_INPUTS = 4  # A tree that saw fewer would miss how they act together.
_NETWORK_STEPS, _USUAL_WIDTH = 1200, 300
_MIN_EPOCHS, _MAX_EPOCHS = 3, 50


@dataclass(frozen=True)
class Size:
    rows: int
    inputs: int
    outputs: int
    folds: int


def has_more_to_learn(rows: int, best_epoch: int, epochs: int) -> bool:
    """A network that was still improving late in its training shows a table with fine structure and little noise."""
    return _MIN_ROWS_FOR_SECOND_TURN <= rows < LARGE_ROWS and best_epoch >= _LATE_EPOCH * epochs


def splits_for(splitter: Splitter, outputs: int) -> list[Split]:
    """A large table holds out enough rows with fewer folds. With many classes, memory allows fewer still."""
    if splitter.rows >= 2 * LARGE_ROWS and splitter.times is None:
        splits = splitter.usable_folds(round(1 / _LARGE_HELD_OUT_SHARE))[:1]
    else:
        splits = splitter.usable_folds(FOLDS)[: math.ceil(_ENOUGH_HELD_OUT_ROWS * FOLDS / splitter.rows)]
    return splits[: max(_MAX_HELD_OUT_CELLS * FOLDS // (splitter.rows * outputs), 1)]


def forests(size: Size, turn: Turn) -> list[TreeRecipe]:
    """Each round grows a tree for each class, so a target with very many is left to the other kinds."""
    if not size.inputs or size.outputs > _MAX_TREE_CLASSES:
        return []
    recipes = [each for each in turn.forests if size.rows < LARGE_ROWS or not each.mends_linear]
    return [_sized(each, size, turn.effort) for each in recipes]


def forest_for(options: Boosting, size: Size) -> TreeRecipe:
    """Gives the one forest of the kind boosting."""
    leaves = int(np.clip(8 * (size.rows / 3000) ** 0.5, 8, 16))
    recipe = _sized(replace(_SHALLOW, leaves=leaves, learning_rate=0.05, depth=16), size, 2)
    rate = options.learning_rate or recipe.learning_rate
    rounds = min(round(recipe.rounds * max(recipe.learning_rate / rate, 1)), 20_000) if size.folds else _UNTESTED_ROUNDS
    return replace(recipe, leaves=options.leaves or recipe.leaves, learning_rate=rate, rounds=options.trees or rounds)


def network(size: Size, turn: Turn) -> NetworkRecipe | None:
    if not 0 < size.inputs <= _MAX_NETWORK_TERMS:
        return None
    recipe = turn.network
    if size.inputs > _MAX_EXPANDED_TERMS:
        recipe = replace(recipe, ramps=0, waves=0)
    batch = 512 if size.rows >= LARGE_ROWS else int(np.clip(size.rows // 10, 32, 256))
    width = size.inputs * (1 + recipe.ramps + recipe.waves)
    steps = _NETWORK_STEPS * turn.effort * _growth(size) * min(_USUAL_WIDTH / width, 1) ** 0.5
    epochs = int(np.clip(steps / math.ceil(size.rows / batch), _MIN_EPOCHS, _MAX_EPOCHS * turn.effort))
    return replace(recipe, epochs=epochs, batch_size=batch)


def _sized(recipe: TreeRecipe, size: Size, effort: float) -> TreeRecipe:
    """More rows bear larger trees. A table that can afford fewer rounds learns faster in each."""
    fits = size.folds * (1 - 1 / FOLDS) + 1
    cells = size.outputs * fits * (_TREE_CELLS + size.rows * (size.inputs + _GRADIENT_CELLS))
    rounds = int(np.clip(effort * _FOREST_CELLS * _growth(size) / cells, _MIN_ROUNDS, effort * recipe.rounds))
    rate = min(recipe.learning_rate * max(effort * recipe.rounds / 3 / rounds, 1) ** 0.7, _MAX_RATE)
    leaf_rows = min(recipe.leaf_rows, max(size.rows // _MIN_LEAVES_OF_ROWS, 1))
    recipe = replace(recipe, column_share=max(recipe.column_share, min(_MIN_TREE_INPUTS / size.inputs, 1)))
    return replace(
        recipe,
        rounds=rounds,
        learning_rate=rate,
        leaves=round(recipe.leaves * _growth(size) ** 0.7),
        leaf_rows=leaf_rows,
    )


def _growth(size: Size) -> float:
    return max(size.rows / _USUAL_ROWS, 1) ** 0.5
