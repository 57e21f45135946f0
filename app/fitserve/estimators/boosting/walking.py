"""Sends rows down the trees. numba compiles these functions once, and keeps the result on disk."""

from typing import NamedTuple

import numpy as np
from msgspec import structs
from numba import njit

from fitserve.data.arrays import Array
from fitserve.estimators.boosting.bins import MISSING_BIN, Binning
from fitserve.estimators.boosting.nodes import LEAF_CUT, Nodes

LANES = 8  # Trees that are walked side by side, so that the processor need not wait for any one of them.
_BLOCK_ROWS = 128
_SLOT_SHIFT, _LEFT_SHIFT, _CUT_MASK, _SLOT_MASK = np.uint64(8), np.uint64(32), np.uint64(255), np.uint64(2**24 - 1)


class Walk(NamedTuple):
    """The trees, laid out for walking: in groups of LANES that add to one output and are about equally deep."""

    nodes: Array  # A left child's place, the slot and the cut, in one word.
    values: Array
    roots: Array  # (groups, LANES)
    outputs: Array  # Of each group.
    depths: Array


def walk_of(nodes: Nodes) -> Walk:
    roots = nodes.sizes.cumsum() - nodes.sizes
    lefts = (nodes.lefts + np.repeat(roots, nodes.sizes)).astype(np.uint64)
    words = lefts << _LEFT_SHIFT | nodes.slots.astype(np.uint64) << _SLOT_SHIFT | nodes.cuts
    depths = np.maximum.reduceat(_depths(lefts.astype(np.int64)), roots) if len(roots) else roots
    # One more tree, a leaf of no value, fills each output's last group up.
    blank, order = len(roots), np.argsort(depths, kind="stable")
    by_output = [order[nodes.outputs[order] == output] for output in np.unique(nodes.outputs)]
    padded = [np.pad(trees, (0, -len(trees) % LANES), constant_values=blank) for trees in by_output]
    groups = np.concatenate([order[:0], *padded]).reshape(-1, LANES)
    return Walk(
        np.append(words, np.uint64(len(words)) << _LEFT_SHIFT | _CUT_MASK),
        np.append(nodes.values, 0),
        np.append(roots, len(words))[groups].astype(np.uint64),
        nodes.outputs[groups[:, 0]],
        np.append(depths, 0)[groups].max(1, initial=0),
    )


def slots_of(binning: Binning, numbers: Array, codes: Array) -> Array:
    """Gives (rows, slots) from prepared rows."""
    return _slots(
        np.require(numbers, None, ["C", "W"]), np.require(codes, np.int64, ["C", "W"]), *structs.astuple(binning)
    )


def compile_all() -> None:
    """Sends a row down one leaf. Arrays that were read from a file have the same types."""
    one, none = np.ones(1, np.int64), np.zeros(0, np.int64)
    leaf = Nodes(one - 1, np.full(1, LEAF_CUT, np.uint8), one - 1, np.zeros(1), np.ones(1), one, one - 1)
    binning = Binning(np.zeros(0), np.zeros(2, np.int64), np.zeros(0, np.uint8), one - 1, none)
    add_trees(np.zeros((1, 1)), slots_of(binning, np.zeros((1, 1)), none.reshape(0, 1)), *walk_of(leaf))


@njit(cache=True, nogil=True)
def _depths(lefts: Array) -> Array:
    """A node's children lie after it."""
    depths = np.zeros(len(lefts), np.int64)
    for node, left in enumerate(lefts):
        if left != node:
            depths[left] = depths[left + 1] = depths[node] + 1
    return depths


@njit(cache=True, nogil=True)
def _slots(
    numbers: Array,
    codes: Array,
    edges: Array,
    edge_starts: Array,
    level_bins: Array,
    level_starts: Array,
    sources: Array,
) -> Array:
    terms, rows = numbers.shape
    slots = np.empty((rows, 2 * (terms + len(sources))), np.uint8)
    for term in range(terms + len(sources)):
        for row in range(rows):
            if term < terms:
                found = _bin(numbers[term, row], edges, edge_starts[term], edge_starts[term + 1])
            else:
                found = level_bins[level_starts[term - terms] + codes[sources[term - terms], row]]
            slots[row, 2 * term], slots[row, 2 * term + 1] = found, (found + 1) & MISSING_BIN
    return slots


@njit(cache=True, nogil=True)
def _bin(value: float, edges: Array, start: int, end: int) -> int:
    """Makes a binary search with no branch to mispredict."""
    low, count = start, end - start
    while count > 0:
        half = (count + 1) >> 1
        low += half * (edges[low + half - 1] < value)
        count >>= 1
    return low - start if value == value else MISSING_BIN


@njit(cache=True, nogil=True, inline="always")
def _step(nodes: Array, slots: Array, at: np.uint64) -> np.uint64:
    word = nodes[at]
    return (word >> _LEFT_SHIFT) + np.uint64(slots[(word >> _SLOT_SHIFT) & _SLOT_MASK] > (word & _CUT_MASK))


@njit(cache=True, nogil=True)
def add_trees(
    eta: Array, slots: Array, nodes: Array, values: Array, roots: Array, outputs: Array, depths: Array
) -> None:
    """Adds each tree's leaf to eta. A block of rows meets one group of trees at a time, which stays in the cache."""
    for block in range(0, len(slots), _BLOCK_ROWS):
        for group in range(len(depths)):
            starts, to = roots[group], outputs[group]
            for row in range(block, min(block + _BLOCK_ROWS, len(slots))):
                own = slots[row]
                a, b, c, d, e, f, g, h = (
                    starts[0],
                    starts[1],
                    starts[2],
                    starts[3],
                    starts[4],
                    starts[5],
                    starts[6],
                    starts[7],
                )
                for _ in range(depths[group]):
                    a, b, c, d = _step(nodes, own, a), _step(nodes, own, b), _step(nodes, own, c), _step(nodes, own, d)
                    e, f, g, h = _step(nodes, own, e), _step(nodes, own, f), _step(nodes, own, g), _step(nodes, own, h)
                eta[row, to] += (values[a] + values[b] + (values[c] + values[d])) + (
                    values[e] + values[f] + (values[g] + values[h])
                )
