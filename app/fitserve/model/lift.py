"""Actual against expected: by tenth of the prediction, with lift and Gini, and by each column's levels or bands."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from fitserve.cores import in_threads
from fitserve.data.arrays import Array
from fitserve.data.encoders.category import MISSING_LEVEL
from fitserve.data.encoders.number import DateEncoder, NumericEncoder, OrdinalEncoder
from fitserve.data.features import Features
from fitserve.data.profile import TrainingProfile
from fitserve.data.schema import Schema
from fitserve.data.target import Target
from fitserve.preparation.shape_learning import bin_labels
from fitserve.preparation.shapes import bins_of

_TENTHS, _MAX_LEVELS = 10, 50
_LEAST_HIDDEN_BITS = 20  # Rates that agree to about ten digits are tied.
_UNSEEN, _REST = "(unseen)", "(the rest)"


@dataclass(frozen=True)
class Experience:
    """What some rows were expected to give, and what they gave. Each amount is times its row's weight."""

    exposure: Array  # It is 1 for a row where the model has none.
    actual: Array
    expected: Array
    counts_rows: bool  # Every exposure is 1.

    @classmethod
    def of(
        cls, target: Target, y: Array, outputs: Array, weights: Array | None, exposure: Array | None
    ) -> "Experience":
        """For two classes, the amounts are of the positive one."""
        if target.positive is not None:
            y, outputs = (y == target.positive).astype(float), outputs[:, target.positive]
        amounts = np.ones(len(y)) if exposure is None else exposure, y, outputs
        on_risk, actual, expected = amounts if weights is None else (each * weights for each in amounts)
        return cls(on_risk, actual, expected, counts_rows=weights is None and exposure is None)

    def sums(self, bands: Array, count: int) -> Array:
        """Gives the rows and the three amounts of each band."""
        bands = bands.astype(np.intp, copy=False)
        rows = np.bincount(bands, None, count)
        exposure = rows if self.counts_rows else np.bincount(bands, self.exposure, count)
        return np.array([rows, exposure, *(np.bincount(bands, each, count) for each in (self.actual, self.expected))])


def has_amounts(target: Target) -> bool:
    return target.task == "regression" or target.positive is not None


def ranking(experience: Experience) -> dict[str, Any]:
    """Orders the rows by their expected rate. Those that tie stay together, so that the table's order cannot matter."""
    order, ends = _ranked(experience.expected / experience.exposure)
    amounts = [experience.exposure, experience.actual, experience.expected]
    running = np.zeros((4, len(ends) + 1))  # The rows and the amounts, up to the end of each run of ties.
    running[0, 1:] = ends + 1
    in_threads(lambda at: amounts[at].take(order).cumsum().take(ends, out=running[at + 1, 1:]), range(3), len(order))
    exposure, actual = running[1:3, -1].tolist()
    middles = (running[1, 1:] + running[1, :-1]) / (2 * exposure)
    bounds = np.r_[0, middles.searchsorted(np.arange(1, _TENTHS) / _TENTHS), len(ends)]
    rows = _rows("tenth", list(range(1, _TENTHS + 1)), np.diff(running[:, bounds]))
    if not actual > 0 or experience.actual.min() < 0:
        return {"gini": None, "lift": None, "tenths": [row | {"lift": None} for row in rows]}
    overall = actual / exposure
    rows = [row | {"lift": row["actual"] / row["exposure"] / overall if row["exposure"] else None} for row in rows]
    return {"gini": float(2 * (np.diff(running[2]) @ middles) / actual - 1), "lift": rows[-1]["lift"], "tenths": rows}


def _ranked(rates: Array) -> tuple[Array, Array]:
    """Gives the order of the rates, and the last place of each run of ties.

    Each float's last bits make way for its index, so one plain sort does it. That also hides a division's rounding.
    """
    index_bits = max(len(rates).bit_length(), _LEAST_HIDDEN_BITS)
    keys = (rates - min(rates.min(), 0) + 0.0).view(np.uint64)  # Floats from zero up sort as their bits do.
    keys += 1 << index_bits - 1
    keys >>= index_bits
    keys <<= index_bits
    keys |= np.arange(len(keys), dtype=np.uint64)
    keys.sort()
    order = (keys & (1 << index_bits) - 1).view(np.int64)
    keys >>= index_bits
    return order, np.append(np.flatnonzero(keys[1:] != keys[:-1]), len(keys) - 1)


class ByColumn:
    """Adds the experience up by each column's levels or bands, a piece of the rows at a time."""

    def __init__(
        self, schema: Schema, profile: TrainingProfile | None, cuts: dict[str, Array], names: list[str]
    ) -> None:
        """A number's bands are its `cuts` if it has any, or else about tenths of the training rows."""
        categories = {each.name: (source, each) for source, each in enumerate(schema.categories)}
        numbers = {each.name: each for each in schema.numerics if each.width == 1}
        self._columns: dict[str, tuple[int, Array | None, list[str]]] = {}
        for name in names:
            if name in categories:
                source, category = categories[name]
                self._columns[name] = source, None, [*category.levels, MISSING_LEVEL, _UNSEEN]
            elif name in numbers and profile is not None:
                source = schema.number_owners.index(name)
                own, labels = (
                    (cuts[name], bin_labels(cuts[name])) if name in cuts else _bands(numbers[name], profile, source)
                )
                self._columns[name] = source, own, [*labels, MISSING_LEVEL]
        self._sums = {name: np.zeros((4, len(labels))) for name, (_, _, labels) in self._columns.items()}

    def add(self, features: Features, experience: Experience, rows: Array | slice = slice(None)) -> None:
        """The experience is of those rows of the features."""

        def add_column(name: str) -> None:
            source, cuts, labels = self._columns[name]
            bands = features.codes[source][rows] if cuts is None else bins_of(features.numbers[source][rows], cuts)
            self._sums[name] += experience.sums(bands, len(labels))

        in_threads(add_column, list(self._columns), len(experience.actual))

    def tables(self) -> list[dict[str, Any]]:
        """Of very many levels, those with the least exposure are joined."""
        found = []
        for name, (_, cuts, labels) in self._columns.items():
            sums = self._sums[name]
            if cuts is None and np.count_nonzero(sums[0]) > _MAX_LEVELS:
                kept, rest = map(np.sort, np.split(np.argsort(-sums[1], kind="stable"), [_MAX_LEVELS - 1]))
                labels = [*(labels[index] for index in kept), _REST]
                sums = np.column_stack([sums[:, kept], sums[:, rest].sum(1)])
            found.append({"column": name, "levels": _rows("level", labels, sums)})
        return found


def _bands(encoder: NumericEncoder, profile: TrainingProfile, source: int) -> tuple[Array, list[str]]:
    """Gives cuts at the deciles, and labels. A least value that fills a tenth by itself is a band of its own."""
    if isinstance(encoder, OrdinalEncoder):
        return np.arange(2.0, len(encoder.levels) + 1), encoder.levels
    deciles, least = np.unique(profile.quantiles[source, 1::2]), profile.minimum[source]
    if isinstance(encoder, DateEncoder):
        return deciles, [f"{low} to {high}" for low, high in pairwise(["earlier", *encoder.shown(deciles), "later"])]
    first, second, *others = bin_labels(deciles)
    if deciles[0] > least:
        return deciles, [first, second, *others]
    return np.r_[np.nextafter(least, np.inf), deciles[1:]], [f"{first[:-1]}]", f"({second[1:]}", *others]


def _rows(key: str, labels: list[Any], sums: Array) -> list[dict[str, Any]]:
    return [
        {key: label, "rows": int(rows), "exposure": exposure, "actual": actual, "expected": expected}
        | {"ratio": actual / expected if expected > 0 else None}
        for label, (rows, exposure, actual, expected) in zip(labels, sums.T.tolist(), strict=True)
        if rows
    ]
