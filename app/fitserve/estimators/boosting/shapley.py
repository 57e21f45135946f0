"""Exact Shapley values of a sum of trees, with a column's inputs as one player.

Each leaf is a game of its own. A player on the leaf's path multiplies its value: by 1 or 0 when present, as the row
follows the path or not, and by the share of training rows that followed it when absent. In such a product game a
player's value is an integral of a polynomial, which Gauss-Legendre quadrature gives exactly.
"""

import numpy as np
from numba import njit

from fitserve.cores import in_threads, pieces
from fitserve.data.arrays import Array
from fitserve.estimators.boosting.nodes import Nodes

_POINTS = 8  # Exact for paths of up to twice as many players. No tree is deeper than that.
_ROWS_A_PIECE = 50


def shapley_values(nodes: Nodes, slots: Array, players: Array, count: int, by_output: Array) -> tuple[Array, Array]:
    """Gives each row's baseline and its (rows, count) values, for the sum of the outputs weighted by `by_output`."""
    roots = np.repeat(nodes.sizes.cumsum() - nodes.sizes, nodes.sizes)
    lefts, places = nodes.lefts + roots, np.arange(len(roots))
    splits, leaves = places[lefts != places], places[lefts == places]
    parents = np.full(len(roots), -1)
    parents[lefts[splits]] = parents[lefts[splits] + 1] = splits
    outputs = np.repeat(nodes.outputs, nodes.sizes)
    expected = np.bincount(outputs, nodes.values * nodes.covers / nodes.covers[roots], by_output.shape[1])
    points, weights = np.polynomial.legendre.leggauss(_POINTS)
    tree = leaves, parents, lefts, nodes.slots, nodes.cuts, nodes.values, nodes.covers.astype(float), outputs
    parts = np.zeros((len(slots), count))
    in_threads(
        lambda rows: _add_leaves(
            parts[rows], slots[rows], by_output[rows], players, tree, (points + 1) / 2, weights / 2
        ),
        pieces(len(slots), 1, _ROWS_A_PIECE),
    )
    return by_output @ expected, parts


@njit(cache=True, nogil=True, fastmath=True)
def _add_leaves(
    parts: Array, rows: Array, by_output: Array, players: Array, tree: tuple[Array, ...], points: Array, weights: Array
) -> None:
    leaves, parents, lefts, slots, cuts, values, covers, outputs = tree
    most = 2 * _POINTS
    who, absent, present = np.empty(most, np.int64), np.empty(most), np.empty(most, np.int64)
    path, player_at, rightward = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most, np.bool_)
    # For each player, and for whether the row follows its splits: its factor at each point, and its gain over that.
    factors, gains, product = np.empty((most, 2, _POINTS)), np.empty((most, 2, _POINTS)), np.empty(_POINTS)
    for leaf in leaves:
        node, depth, found = leaf, 0, 0
        while parents[node] >= 0:
            parent = parents[node]
            player, at = players[slots[parent] >> 1], 0
            while at < found and who[at] != player:
                at += 1
            if at == found:
                who[at], absent[at], found = player, 1.0, found + 1
            absent[at] *= covers[node] / covers[parent]
            path[depth], player_at[depth], rightward[depth] = parent, at, node != lefts[parent]
            node, depth = parent, depth + 1
        for at in range(found):
            for follows in range(2):
                for point in range(_POINTS):
                    factors[at, follows, point] = absent[at] + (follows - absent[at]) * points[point]
                    gains[at, follows, point] = (follows - absent[at]) / factors[at, follows, point]
        for row in range(len(rows)):
            for at in range(found):
                present[at] = 1
            for step in range(depth):
                present[player_at[step]] &= (rows[row, slots[path[step]]] > cuts[path[step]]) == rightward[step]
            for point in range(_POINTS):
                product[point] = weights[point] * values[leaf] * by_output[row, outputs[leaf]]
            for at in range(found):
                for point in range(_POINTS):
                    product[point] *= factors[at, present[at], point]
            for at in range(found):
                total = 0.0
                for point in range(_POINTS):
                    total += product[point] * gains[at, present[at], point]
                parts[row, who[at]] += total
