"""Which terms a linear model has, and their values for encoded rows.

Every term has a column in one layout: the intercept, numbers, products of numbers, rules, the cells of each factor,
then the terms of each text. A factor has cells for unseen levels too, which get the mean of the others.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, product

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.data.schema import Schema
from fitserve.errors import InvalidRequest, TooLarge
from fitserve.wording import listed, quoted

MAX_CELLS = 5_000_000


class Factor(Struct):
    """Crossed category columns, perhaps times number columns."""

    parts: list[str]
    categories: list[int]
    sizes: list[int]  # Each category's levels, and one more for the unseen.
    numbers: list[int]

    @property
    def width(self) -> int:
        return math.prod(self.sizes)


class Rule(Struct):
    """An indicator that all of some conditions hold."""

    name: str
    levels: list[tuple[int, int, int, float]]  # A category, its code, its unseen code, and the level's share.
    numbers: list[tuple[int, float]]  # A number column and its centred value.
    words: list[tuple[int, int]]  # A text column and its term.

    def values(self, features: Features) -> Array:
        holds = np.ones(features.rows)
        for column, code, unseen, share in self.levels:
            holds *= np.where(features.codes[column] == unseen, share, features.codes[column] == code)
        for column, value in self.numbers:
            holds *= features.numbers[column] == value
        for column, term in self.words:
            holds *= features.texts[column][:, term].toarray()[:, 0] > 0
        return holds


class Terms(Struct, dict=True):
    means: Array  # Of the number columns in use.
    products: list[list[int]]
    rules: list[Rule]
    factors: list[Factor]  # The category columns in use, then interactions.
    texts: list[int]  # Widths.

    @classmethod
    def of(cls, schema: Schema, interactions: Sequence[Sequence[str]] = ()) -> "Terms":
        numbers = {name: index for index, name in enumerate(schema.number_terms)}
        categories = {encoder.name: index for index, encoder in enumerate(schema.categories)}
        products, factors = [], []
        for parts in [*([name] for name in categories), *interactions]:
            if unusable := [name for name in parts if name not in numbers and name not in categories]:
                detail = f"An interaction takes number and category features, and {quoted(unusable[0])} is not one."
                raise InvalidRequest(detail, unusable[0])
            crossed = [categories[name] for name in parts if name in categories]
            times = [numbers[name] for name in parts if name in numbers]
            if not crossed:
                products.append(times)
                continue
            factors.append(Factor(list(parts), crossed, [len(schema.categories[i].levels) + 1 for i in crossed], times))
            if factors[-1].width > MAX_CELLS:
                raise TooLarge(f"The interaction of {listed(parts)} has over {MAX_CELLS:,} terms; group some levels.")
        return cls(schema.means[:, 0], products, [], factors, [encoder.width for encoder in schema.texts])

    @classmethod
    def of_rules(cls, rules: list[Rule]) -> "Terms":
        return cls(np.empty(0), [], rules, [], [])

    @cached_property
    def starts(self) -> list[int]:
        """Where each factor starts, then each text, then the width."""
        dense = 1 + len(self.means) + len(self.products) + len(self.rules)
        return list(accumulate([factor.width for factor in self.factors] + self.texts, initial=dense))

    @property
    def width(self) -> int:
        return self.starts[-1]

    @property
    def numbers(self) -> slice:
        return slice(1, 1 + len(self.means))

    def derived(self, features: Features) -> Array:
        """(products + rules, rows)"""
        rows = [self._product(features, columns) for columns in self.products]
        return np.array(rows + [rule.values(features) for rule in self.rules]).reshape(-1, features.rows)

    def cells(self, factor: Factor, features: Features) -> tuple[Array, Array | None]:
        """Each row's cell, and its value there if that is not 1."""
        codes = features.codes[factor.categories[0]].astype(np.int64)
        for column, size in zip(factor.categories[1:], factor.sizes[1:], strict=True):
            codes = codes * size + features.codes[column]
        return codes, self._product(features, factor.numbers) if factor.numbers else None

    def columns(self, schema: Schema, *, intercept: bool, contrasts: bool) -> Array:
        """The columns to fit, in the order of R's formula. With contrasts, reference levels have none."""
        numbers = np.arange(1, 1 + len(self.means))
        parts = {name: numbers[rows] for name, rows in schema.number_rows.items()}
        crossed = [np.arange(1 + len(self.means), self.starts[0])]
        for index, (factor, start) in enumerate(zip(self.factors, self.starts, strict=False)):
            # With no intercept, the first category takes its place and keeps every level.
            drop = contrasts and (intercept or index > 0)
            axes = [
                [code for code in range(size - 1) if not drop or code != schema.categories[column].reference]
                for column, size in zip(factor.categories, factor.sizes, strict=True)
            ]
            cells = start + np.ravel_multi_index(np.meshgrid(*axes, indexing="ij"), factor.sizes).ravel(order="F")
            if len(factor.parts) == 1:
                parts[factor.parts[0]] = cells
            else:
                crossed.append(cells)
        for encoder, start, width in zip(schema.texts, self.starts[len(self.factors) :], self.texts, strict=False):
            parts[encoder.name] = np.arange(start, start + width)
        ordered = [parts[encoder.name] for encoder in schema.encoders if encoder.name in parts]
        return np.concatenate([np.arange(int(intercept)), *ordered, *crossed])

    def has_units(self) -> Array:
        """Which columns are in the units of some number column."""
        flags = np.zeros(self.width, bool)
        flags[1 : 1 + len(self.means) + len(self.products)] = True
        for factor, start in zip(self.factors, self.starts, strict=False):
            flags[start : start + factor.width] = bool(factor.numbers)
        return flags

    def names(self, schema: Schema) -> list[str]:
        numbers = schema.number_terms
        names = ["intercept", *numbers[: len(self.means)]]
        names += [":".join(numbers[column] for column in columns) for columns in self.products]
        names += [rule.name for rule in self.rules]
        for factor in self.factors:
            names += _cell_names(factor, schema)
        for encoder in schema.texts[: len(self.texts)]:
            names += [f"{encoder.name}={term}" for term in encoder.term_names()]
        return names

    def _product(self, features: Features, columns: list[int]) -> Array:
        return (features.numbers[columns] + self.means[columns, None]).prod(0)


def _cell_names(factor: Factor, schema: Schema) -> Iterator[str]:
    encoders = {schema.categories[column].name: schema.categories[column] for column in factor.categories}
    axes = [
        [f"{name}={level}" for level in (*encoders[name].levels, "")] if name in encoders else [name]
        for name in factor.parts
    ]
    return map(":".join, product(*axes))
