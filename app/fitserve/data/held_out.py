"""The one way to get outputs that a fit has not seen, and to keep a choice among fits from seeing them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.splits import Split, Splitter


@dataclass(frozen=True)
class HeldOut:
    rows: Array
    outputs: Array  # Each row's output, from a fit without it.
    parts: Array  # Each row's fold or, if there was one split, its part of that.
    method: str  # How the rows were held out, in a few words.
    choice: str = ""  # A sentence on how a choice was kept from seeing them.
    mixed: bool = False  # The parts are from different choices, whose outputs need not rank against each other.

    def sums_by_part(self, per_row: Array) -> Array:
        return np.bincount(self.parts, per_row)


def out_of_fold(splitter: Splitter, splits: Sequence[Split], outputs_of: Callable[[int, Split], Array]) -> HeldOut:
    """`outputs_of` gets each split with its index, fits on its training rows, and answers its test rows."""
    outputs = np.concatenate([outputs_of(index, split) for index, split in enumerate(splits)])
    if len(splits) == 1:
        return HeldOut(splits[0].test, outputs, splitter.parts_of(splits[0].test), "one split")
    parts = np.repeat(np.arange(len(splits)), [len(split.test) for split in splits])
    return HeldOut(np.concatenate([split.test for split in splits]), outputs, parts, f"{len(splits)} folds")


def losses_without_each_part(losses: Array) -> Array:
    """Turns the loss on each part, along the last axis, into the loss on all the other parts."""
    losses = np.nan_to_num(losses, nan=np.inf, posinf=np.inf)
    return np.where(np.eye(losses.shape[-1], dtype=bool), 0, losses[..., None, :]).sum(-1)


def chosen_without_each_part(candidate: Callable[[int], HeldOut], losses: Array, what: str) -> HeldOut:
    """Gives each part the outputs of the candidate that did best on the other parts. `losses` is (candidates, parts).

    The best candidate's own outputs would flatter it, since it won partly by luck on those very rows.
    """
    choices = losses_without_each_part(losses).argmin(0).tolist()
    candidate = lru_cache(1)(candidate)  # With many classes, the outputs of every candidate would be too much to hold.
    return with_choices(candidate(choices[0]), choices, lambda index, _, own: candidate(index).outputs[own], what)


def with_choices(
    like: HeldOut, choices: Sequence[int], outputs_of: Callable[[int, int, Array], Array], what: str
) -> HeldOut:
    """Joins each part's outputs under its own choice. `outputs_of` gets the choice, the part and a mask of its rows."""
    outputs = np.empty_like(like.outputs)
    for part, choice in enumerate(choices):
        if (own := like.parts == part).any():
            outputs[own] = outputs_of(choice, part, own)
    sentence = f"The {what} for each part of them was chosen without that part."
    return replace(like, outputs=outputs, choice=sentence, mixed=len(set(choices)) > 1)
