"""Trees as plain arrays, and how they are read out of LightGBM."""

import re
from collections.abc import Sequence

import numpy as np
from msgspec import Struct, structs

from fitserve.data.arrays import Array

LEAF_CUT = 255  # No bin lies above it, so a walk that has reached a leaf stays there.
_MISSING_GOES_LEFT, _MISSING_IS_SEEN = 2, 8  # Bits of LightGBM's decision_type.
_FIELD = re.compile(r"^(\w+)=(.*)$", re.MULTILINE)


class Nodes(Struct, frozen=True):
    """A tree's nodes lie together, from its root. A row goes to the right if its slot's bin is above the cut.

    Each input has two slots. In the even one a missing value is above every bin. In the odd one it is 0, and the
    other bins are one higher.
    """

    slots: Array
    cuts: Array
    lefts: Array  # The left child, counted from the root; the right one follows it. A leaf names itself.
    values: Array  # What a leaf adds to eta.
    covers: Array  # How many training rows came to the node.
    sizes: Array  # For each tree: how many nodes it has,
    outputs: Array  # and which output it adds to.

    def scaled(self, factor: float) -> "Nodes":
        return structs.replace(self, values=self.values * factor)


def joined(parts: Sequence[Nodes]) -> Nodes:
    return Nodes(*map(np.concatenate, zip(*map(structs.astuple, parts), strict=True)))


def nodes_of(model: str, outputs: int, factor: float) -> Nodes:
    """Reads LightGBM's text format. The model must have been fitted on bins."""
    trees = [dict(_FIELD.findall(text)) for text in model.partition("end of trees")[0].split("\nTree=")[1:]]

    def field(name: str, dtype: type = np.int64) -> Array:
        return np.array(" ".join(tree[name] for tree in trees).split(), float).astype(dtype)

    leaves = field("num_leaves")
    sizes, splits = 2 * leaves - 1, leaves - 1
    roots, first_split, first_leaf = (each.cumsum() - each for each in (sizes, splits, leaves))
    tree_of_split = np.repeat(np.arange(len(trees)), splits)
    # The children of a tree's split number i lie at 2i + 1 and 2i + 2.
    left = 2 * (np.arange(splits.sum()) - first_split[tree_of_split]) + 1
    split_at, leaf_at = roots[tree_of_split], np.repeat(roots, leaves)
    for side, children in enumerate((field("left_child"), field("right_child"))):
        places, is_leaf = roots[tree_of_split] + left + side, children < 0
        split_at[(first_split[tree_of_split] + children)[~is_leaf]] = places[~is_leaf]
        leaf_at[(first_leaf[tree_of_split] + ~children)[is_leaf]] = places[is_leaf]

    total, kinds = int(sizes.sum()), field("decision_type")
    missing_left = (kinds & _MISSING_GOES_LEFT > 0) | (kinds & _MISSING_IS_SEEN == 0)
    slots, cuts = np.zeros(total, np.int32), np.full(total, LEAF_CUT, np.uint8)
    slots[split_at] = 2 * field("split_feature") + missing_left
    cuts[split_at] = np.floor(field("threshold", float).clip(-1, LEAF_CUT - 2)) + missing_left
    lefts = (np.arange(total) - np.repeat(roots, sizes)).astype(np.int32)
    lefts[split_at] = left
    values, covers = np.zeros(total), np.ones(total, np.float32)
    values[leaf_at], covers[leaf_at] = field("leaf_value", float) * factor, field("leaf_count").clip(min=1)
    covers[split_at] = field("internal_count")
    return Nodes(slots, cuts, lefts, values, covers, sizes, np.arange(len(trees)) % outputs)
