"""Fitted coefficients, applied to encoded rows. Serving uses numpy, whose calls cost a third of torch's."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.estimators.design.terms import Terms
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared

_TELLING_WORDS = 15


class LinearMap(Struct, dict=True, frozen=True):
    terms: Terms
    coefficients: Array  # (columns of the layout, outputs); the intercept is for numbers less their centres.

    @classmethod
    def of(cls, terms: Terms, preparation: Preparation, coefficients: Array) -> "LinearMap":
        """Fills in the cells of unseen levels."""
        coefficients = np.ascontiguousarray(coefficients)
        for factor, start in zip(terms.factors, terms.starts, strict=False):
            cells = coefficients[start : start + factor.width].reshape(*factor.sizes, -1)
            for axis, column in enumerate(factor.categories):
                along = np.moveaxis(cells, axis, -1)
                along[..., -1] = preparation.categories[column].unseen_effect(along[..., :-1])
        return cls(terms, coefficients)

    def apply(self, prepared: Prepared) -> Array:
        """(rows, outputs)"""
        terms, table = self.terms, self.coefficients
        if terms.rules:
            return terms.derived(prepared).T @ table[1:] + table[0]
        levels, slopes, main_starts = self._main_effects
        result = (slopes @ prepared.numbers).T
        result += np.add.reduce(levels.take(prepared.codes + main_starts, 0)) if len(main_starts) else levels
        if terms.products:
            result += terms.derived(prepared).T @ table[terms.numbers.stop : terms.starts[0]]
        for index in range(len(main_starts), len(terms.factors)):
            cells, values = terms.cells(terms.factors[index], prepared)
            result += table[terms.starts[index] + cells] * (1 if values is None else values[:, None])
        for index, matrix in enumerate(prepared.texts, len(terms.factors)):
            result += matrix @ table[terms.starts[index] : terms.starts[index + 1]]
        return result

    def in_user_units(self) -> Array:
        coefficients = self.coefficients.copy()
        coefficients[0] -= self.terms.centres @ coefficients[self.terms.numbers]
        return coefficients

    def telling_words(self, preparation: Preparation, labels: list[Any], effects: Array) -> list[dict[str, Any]]:
        """For each label, the words whose `effects` (columns, labels) most exceed the mean over labels."""
        found = []
        for encoder, start in zip(preparation.texts, self.terms.starts[len(self.terms.factors) : -1], strict=False):
            names, own = encoder.term_names, effects[start : start + encoder.word_terms]
            for label, lead in zip(labels, (own - own.mean(1, keepdims=True)).T, strict=True):
                best = [index for index in np.argsort(-lead)[:_TELLING_WORDS] if lead[index] > 0]
                words = [{"word": names[index], "weight": float(lead[index])} for index in best]
                found.append({"column": encoder.name, "class": label, "words": words})
        return found

    @cached_property
    def _main_effects(self) -> tuple[Array, Array, Array]:
        """The levels' effects, with the intercept in the first category's; the slopes; where each category starts."""
        terms, table = self.terms, self.coefficients
        mains = sum(len(factor.parts) == 1 for factor in terms.factors)
        starts = np.array(terms.starts[: mains + 1], np.intp) - terms.starts[0]
        levels = table[terms.starts[0] : terms.starts[mains]].copy() if mains else np.zeros_like(table[:1])
        levels[: starts[1] if mains else 1] += table[0]
        return levels, np.ascontiguousarray(table[terms.numbers].T), starts[:-1, None]


def term_rows(
    names: list[str], columns: Array, labels: list[Any] | None, page: slice, fields: dict[str, Array], present: Array
) -> dict[str, Any]:
    """A page of a summary's terms. `fields` and `present` are (columns of the layout, outputs); NaN is null."""
    output, position = np.nonzero(present[columns].T)
    total, output, column = len(output), output[page], columns[position[page]]
    cells: dict[str, list[Any]] = {"term": [names[index] for index in column.tolist()]}
    if labels is not None:
        cells["class"] = [labels[index] for index in output.tolist()]
    for name in ("estimate", "std_error", "p_value", "ci_low", "ci_high", *fields):
        values = fields[name][column, output] if name in fields else np.full(len(column), np.nan)
        cells[name] = [value if math.isfinite(value) else None for value in values.tolist()]
    rows = [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]
    return {"terms": rows, "terms_total": total}
