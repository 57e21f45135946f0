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
from fitserve.errors import InvalidRequest, TooLarge
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared
from fitserve.wording import listed, quoted

MAX_CELLS, MAX_PRODUCTS = 5_000_000, 1000


class Factor(Struct, frozen=True):
    """Crossed category columns, perhaps times number columns."""

    parts: list[str]
    categories: list[int]
    sizes: list[int]  # Each category's levels, and one more for the unseen.
    numbers: list[int]  # Rows of `Prepared.factors`.

    @property
    def name(self) -> str:
        return ":".join(self.parts)

    def is_shrunk(self, preparation: Preparation) -> bool:
        return any(preparation.categories[column].is_shrunk for column in self.categories)

    @property
    def width(self) -> int:
        return math.prod(self.sizes)


class Rule(Struct, frozen=True):
    """An indicator that all of some conditions hold."""

    name: str
    levels: list[tuple[int, int, int, float]]  # A category, its code, its unseen code, and the level's share.
    numbers: list[tuple[int, float]]  # A number column and its prepared value.
    words: list[tuple[int, int]]  # A text column and its term.

    def values(self, prepared: Prepared) -> Array:
        holds = np.ones(prepared.rows)
        for column, code, unseen, share in self.levels:
            holds *= np.where(prepared.codes[column] == unseen, share, prepared.codes[column] == code)
        for column, value in self.numbers:
            holds *= prepared.numbers[column] == value
        for column, term in self.words:
            holds *= prepared.texts[column][:, term].toarray()[:, 0] > 0
        return holds


class Terms(Struct, dict=True, frozen=True):
    centres: Array  # Of the number terms in use.
    products: list[list[int]]  # Rows of `Prepared.factors`.
    rules: list[Rule]
    factors: list[Factor]  # The category columns in use, then interactions.
    texts: list[int]  # Widths.

    @classmethod
    def of(cls, preparation: Preparation, interactions: Sequence[Sequence[str]] = ()) -> "Terms":
        numbers, categories, names = preparation.factor_rows, preparation.category_rows, _factor_names(preparation)
        products, factors = [], []
        for parts in [*([name] for name in categories), *interactions]:
            if unusable := [name for name in parts if name not in numbers and name not in categories]:
                detail = f"An interaction takes number and category features, and {quoted(unusable[0])} is not one."
                raise InvalidRequest(detail, unusable[0])
            crossed = [categories[name] for name in parts if name in categories]
            sizes = [len(preparation.categories[index].levels) + 1 for index in crossed]
            choices = [numbers[name] for name in parts if name in numbers]
            if (count := math.prod(map(len, choices))) > MAX_PRODUCTS or count * math.prod(sizes) > MAX_CELLS:
                detail = f"The interaction of {listed(parts)} has over {MAX_CELLS:,} terms, or over {MAX_PRODUCTS:,}"
                raise TooLarge(f"{detail} products of splines; group some levels, or use fewer knots.")
            for times in product(*choices):  # Each term of a spline is crossed with the rest.
                if crossed:
                    terms = (names[row] for row in times)
                    shown = [name if name in categories else next(terms) for name in parts]
                    factors.append(Factor(shown, crossed, sizes, list(times)))
                else:
                    products.append(list(times))
        return cls(preparation.centres, products, [], factors, [encoder.width for encoder in preparation.texts])

    @classmethod
    def of_rules(cls, rules: list[Rule]) -> "Terms":
        return cls(np.empty(0), [], rules, [], [])

    @cached_property
    def starts(self) -> list[int]:
        """Where each factor starts, then each text, then the width."""
        dense = 1 + len(self.centres) + len(self.products) + len(self.rules)
        return list(accumulate([factor.width for factor in self.factors] + self.texts, initial=dense))

    @property
    def width(self) -> int:
        return self.starts[-1]

    @property
    def numbers(self) -> slice:
        return slice(1, 1 + len(self.centres))

    def derived(self, prepared: Prepared) -> Array:
        """(products + rules, rows)"""
        rows = [self._product(prepared, columns) for columns in self.products]
        return np.array(rows + [rule.values(prepared) for rule in self.rules]).reshape(-1, prepared.rows)

    def cells(self, factor: Factor, prepared: Prepared) -> tuple[Array, Array | None]:
        """Each row's cell, and its value there if that is not 1."""
        codes = prepared.codes[factor.categories[0]].astype(np.int64)
        for column, size in zip(factor.categories[1:], factor.sizes[1:], strict=True):
            codes = codes * size + prepared.codes[column]
        return codes, self._product(prepared, factor.numbers) if factor.numbers else None

    def columns(self, preparation: Preparation, *, intercept: bool, contrasts: bool) -> Array:
        """The columns to fit, in the order of R's formula. With contrasts, reference levels have none."""
        numbers = np.arange(1, 1 + len(self.centres))
        parts = {name: numbers[rows] for name, rows in preparation.number_rows.items() if len(numbers)}
        crossed = [np.arange(1 + len(self.centres), self.starts[0])]
        # With no intercept, the first category that is not shrunk takes its place and keeps every level.
        first = next((index for index, each in enumerate(preparation.categories) if not each.is_shrunk), None)
        for index, (factor, start) in enumerate(zip(self.factors, self.starts, strict=False)):
            drop = contrasts and (intercept or index != first) and not factor.is_shrunk(preparation)
            axes = [
                [code for code in range(size - 1) if not drop or code != preparation.categories[column].reference]
                for column, size in zip(factor.categories, factor.sizes, strict=True)
            ]
            cells = start + np.ravel_multi_index(np.meshgrid(*axes, indexing="ij"), factor.sizes).ravel(order="F")
            if len(factor.parts) == 1:
                parts[factor.parts[0]] = cells
            else:
                crossed.append(cells)
        for encoder, start, width in zip(preparation.texts, self.starts[len(self.factors) :], self.texts, strict=False):
            parts[encoder.name] = np.r_[start : start + width, parts.get(encoder.name, numbers[:0])]
        ordered = [parts[name] for name in preparation.columns if name in parts]
        return np.concatenate([np.arange(int(intercept)), *ordered, *crossed])

    def interactions(self, preparation: Preparation) -> dict[tuple[str, ...], list[int]]:
        """Gives the input columns that each interaction crosses, and its columns of the layout."""
        factors, found = preparation.factors, dict[tuple[str, ...], list[int]]()
        owners = [] if factors is None else factors.columns
        for column, rows in enumerate(self.products, self.numbers.stop):
            found.setdefault(tuple(owners[row] for row in rows), []).append(column)
        for factor, start in zip(self.factors, self.starts, strict=False):
            if len(factor.parts) > 1:
                numbers = (owners[row] for row in factor.numbers)
                parts = tuple(part if part in preparation.category_rows else next(numbers) for part in factor.parts)
                found.setdefault(parts, []).extend(range(start, start + factor.width))
        return found

    def droppable(self, preparation: Preparation) -> dict[str, Array]:
        """Names each column or interaction that is no part of a larger one, with its columns of the layout."""
        own = {name: [1 + row for row in rows] for name, rows in preparation.number_rows.items()}
        for name, index in preparation.category_rows.items():
            own[name] = list(range(self.starts[index], self.starts[index + 1]))
        crossed = self.interactions(preparation)
        found = {(name,): own[name] for name in preparation.columns if name in own} | crossed
        return {
            ":".join(parts): np.array(columns)
            for parts, columns in found.items()
            if not any(set(parts) < set(other) for other in crossed)
        }

    def shrunk(self, preparation: Preparation) -> dict[str, slice]:
        """Names each factor that has a shrunk column in it, with its place in the layout."""
        return {
            factor.name: slice(start, start + factor.width)
            for factor, start in zip(self.factors, self.starts, strict=False)
            if factor.is_shrunk(preparation)
        }

    def is_shrunk(self, preparation: Preparation) -> Array:
        """Marks the columns of the shrunk factors."""
        flags = np.zeros(self.width, bool)
        for place in self.shrunk(preparation).values():
            flags[place] = True
        return flags

    def has_units(self, preparation: Preparation) -> Array:
        """Which columns are in the units of some number column."""
        flags = np.zeros(self.width, bool)
        flags[1 : 1 + len(self.centres) + len(self.products)] = True
        flags[self.numbers][list(preparation.missing_terms.values()) if len(self.centres) else []] = False
        flags[self.numbers][preparation.is_embedded[: len(self.centres)]] = False
        for factor, start in zip(self.factors, self.starts, strict=False):
            flags[start : start + factor.width] = bool(factor.numbers)
        return flags

    def names(self, preparation: Preparation) -> list[str]:
        numbers = _factor_names(preparation)
        names = ["intercept", *preparation.number_terms[: len(self.centres)]]
        names += [":".join(numbers[column] for column in columns) for columns in self.products]
        names += [rule.name for rule in self.rules]
        for factor in self.factors:
            names += _cell_names(factor, preparation)
        for encoder in preparation.texts[: len(self.texts)]:
            names += [f"{encoder.name}={term}" for term in encoder.term_names]
        return names

    def _product(self, prepared: Prepared, columns: list[int]) -> Array:
        assert prepared.factors is not None
        return prepared.factors[columns].prod(0)


def _factor_names(preparation: Preparation) -> list[str]:
    return [] if preparation.factors is None else preparation.factors.names


def _cell_names(factor: Factor, preparation: Preparation) -> Iterator[str]:
    encoders = {preparation.categories[column].name: preparation.categories[column] for column in factor.categories}
    axes = [
        [f"{name}={level}" for level in (*encoders[name].levels, "")] if name in encoders else [name]
        for name in factor.parts
    ]
    return map(":".join, product(*axes))
