"""Looks over a request's encoded rows, however they came. This is the one place that sees every value served."""

from collections.abc import Mapping, Set

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.data.numbers import LARGEST, require_in_range
from fitserve.data.profile import TrainingProfile
from fitserve.data.schema import Schema
from fitserve.data.tally import OUT_OF_RANGE, UNSEEN_LEVEL, UNSEEN_POOLED, UNSEEN_TAG, Finding, Tally


class InputCheck:
    """Tallies missing values that get filled, unseen levels, and numbers far outside those of training."""

    def __init__(
        self, schema: Schema, profile: TrainingProfile | None, filled: Mapping[str, Finding], pooled: Set[str]
    ) -> None:
        self._pooled = pooled
        self._owners, self._categories, self._filled = schema.number_owners, schema.categories, filled
        low, high = np.full((2, len(self._owners)), [[-LARGEST], [LARGEST]])
        if profile is not None:
            low, high = profile.ordinary_range(np.array([schema.inputs[name] == "date" for name in self._owners], bool))
        self._low, self._high = low.clip(min=-LARGEST)[:, None], high.clip(max=LARGEST)[:, None]
        self._missing_codes = np.array([each.missing_code for each in schema.categories], np.int32)[:, None]

    def __call__(self, features: Features, tally: Tally) -> None:
        """Also notes on the features whether they are free of gaps."""
        features.numbers_complete = features.codes_known = True
        for found in features.by_blocks(self._unusual_numbers):
            for name, missing, outside in found:
                if missing is not None:
                    features.numbers_complete = False
                    if name in self._filled:
                        tally.add_marked(self._filled[name], name, missing)
                if outside is not None:
                    tally.add_marked(OUT_OF_RANGE, name, outside)
        for name, marked in features.unseen_tags.items():
            tally.add_marked(UNSEEN_TAG, name, marked, features.unseen)
        if np.count_nonzero(unknown := features.codes >= self._missing_codes):
            features.codes_known = False
            for index in _rows_with_any(unknown):
                encoder = self._categories[index]
                unseen = features.codes[index] == encoder.unseen_code
                finding = UNSEEN_POOLED if encoder.name in self._pooled else UNSEEN_LEVEL
                tally.add_marked(finding, encoder.name, unseen, features.unseen)
                if encoder.name in self._filled and np.count_nonzero(blank := unknown[index] ^ unseen):
                    tally.add_marked(self._filled[encoder.name], encoder.name, blank)

    def _unusual_numbers(self, block: Array, place: slice) -> list[tuple[str, Array | None, Array | None]]:
        """Lists each number of the block that has any, with masks of its missing values and of those far outside."""
        inside = (block >= self._low[place]) & (block <= self._high[place])
        if np.count_nonzero(inside) == inside.size:
            return []
        found, unusual = [], ~inside
        for index in _rows_with_any(unusual):
            name, values = self._owners[place.start + index], block[index]
            missing = values != values
            if (outside := _if_any(unusual[index] ^ missing)) is not None:
                require_in_range(name, values)
            found.append((name, _if_any(missing), outside))
        return found


def _rows_with_any(mask: Array) -> list[int]:
    return (mask if mask.shape[1] == 1 else np.logical_or.reduce(mask, 1)).nonzero()[0].tolist()


def _if_any(mask: Array) -> Array | None:
    return mask if np.count_nonzero(mask) else None
