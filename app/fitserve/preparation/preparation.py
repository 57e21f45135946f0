"""All the steps between the encoded rows and one predictor."""

from functools import cached_property
from itertools import accumulate, pairwise, starmap

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.data.tally import Tally
from fitserve.preparation.categories import CategoryTerms
from fitserve.preparation.image import Pixels
from fitserve.preparation.numbers import AnyNumberStep, Embedded, Missing, MostlyZeros, Values, WithGaps
from fitserve.preparation.prepared import Prepared
from fitserve.preparation.sequence import StepNumbers, TokenIds
from fitserve.preparation.shapes import Shape, shaped
from fitserve.preparation.text import TextTerms


class Preparation(Struct, dict=True, frozen=True):
    columns: list[str]  # The inputs that it uses, in the table's order.
    steps: list[AnyNumberStep]
    factors: Values | None  # The numbers that interactions multiply.
    categories: list[CategoryTerms]
    texts: list[TextTerms]
    sequences: list[TokenIds | StepNumbers]
    images: list[Pixels]
    shapes: list[Shape]  # They come first: the sources of the steps and categories are rows of the shaped features.

    @cached_property
    def number_terms(self) -> list[str]:
        """The name of each row of `Prepared.numbers`."""
        return [name for step in self.steps for name in step.names]

    @cached_property
    def number_rows(self) -> dict[str, list[int]]:
        """Which rows of `Prepared.numbers` each column gives, with its term for a missing value last."""
        rows: dict[str, list[int]] = {}
        for step, place in sorted(self._placed, key=lambda placed: isinstance(placed[0], Missing)):
            for row, column in enumerate(step.columns, place.start):
                rows.setdefault(column, []).append(row)
        return rows

    @cached_property
    def embedded(self) -> dict[str, slice]:
        """Which rows of `Prepared.numbers` each embedding gives."""
        return {step.columns[0]: place for step, place in self._placed if isinstance(step, Embedded)}

    @cached_property
    def is_embedded(self) -> Array:
        """Marks those rows."""
        return np.array([isinstance(step, Embedded) for step in self.steps for _ in step.names], bool)

    @property
    def reads_content(self) -> bool:
        """Words and embeddings give many terms, none of which means much by itself."""
        return bool(self.texts or self.embedded)

    @cached_property
    def category_rows(self) -> dict[str, int]:
        """Each category's row of `Prepared.codes`."""
        return {each.name: row for row, each in enumerate(self.categories)}

    @cached_property
    def factor_rows(self) -> dict[str, list[int]]:
        """Which rows of `Prepared.factors` each column gives. A spline gives several."""
        rows: dict[str, list[int]] = {}
        for row, column in enumerate(() if self.factors is None else self.factors.columns):
            rows.setdefault(column, []).append(row)
        return rows

    @cached_property
    def means(self) -> Array:
        return np.concatenate([np.empty(0), *(step.means for step in self.steps)])

    @cached_property
    def centres(self) -> Array:
        return np.concatenate([np.empty(0), *(step.centres for step in self.steps)])

    @cached_property
    def missing_terms(self) -> dict[str, int]:
        """The row of the term `column=(missing)`, for each number column that has one."""
        return {
            column: row
            for step, place in self._placed
            if isinstance(step, Missing)
            for row, column in enumerate(step.columns, place.start)
        }

    @cached_property
    def filled(self) -> set[str]:
        """The numbers and categories in which a missing value passes for an ordinary one."""
        kept = {column for step in self.steps if isinstance(step, Missing | WithGaps) for column in step.columns}
        numbers = self.number_rows.keys() - kept - self.embedded.keys()
        return numbers | {each.name for each in self.categories if each.fills_missing}

    def warm_up(self) -> None:
        for spline in filter(None, (shape.spline for shape in self.shapes)):
            spline.basis(np.zeros(1))

    def apply(self, features: Features, tally: Tally) -> Prepared:
        prepared = self.tabular(features)
        if features.cells:
            prepared.texts = tuple(each.apply(features.cells[each.name], tally) for each in self.texts)
            prepared.sequences = tuple(each.apply(features.cells[each.name], tally) for each in self.sequences)
            prepared.images = tuple(each.apply(features.cells[each.name]) for each in self.images)
        return prepared

    def tabular(self, features: Features) -> Prepared:
        """Prepares the numbers and the categories alone."""
        return self.of_shaped(shaped(features, self.shapes) if self.shapes else features)

    def copy_column(self, name: str, source: Prepared, into: Prepared) -> None:
        """Gives some rows the values that others have in one column's number terms or category."""
        if name in self.category_rows:
            into.codes[self.category_rows[name]] = source.codes[self.category_rows[name]]
        elif name in self.number_rows:
            into.numbers[self.number_rows[name]] = source.numbers[self.number_rows[name]]
        if name in self.factor_rows and into.factors is not None and source.factors is not None:
            into.factors[self.factor_rows[name]] = source.factors[self.factor_rows[name]]

    def of_shaped(self, features: Features, keep_sparse: bool = False) -> Prepared:
        placed, rows, factors, zeros = self._placed, features.rows, None, None
        if keep_sparse and placed and isinstance(last := placed[-1][0], MostlyZeros):
            placed, zeros = placed[:-1], last.sparse(features)
        numbers = np.empty((placed[-1][1].stop if placed else 0, rows))
        for step, place in placed:
            step.write(features, numbers[place])
        if self.factors is not None:
            self.factors.write(features, factors := np.empty((len(self.factors.sources), rows)))
        return Prepared(numbers, self._codes(features), features.offset, factors, (), (), (), zeros)

    def _codes(self, features: Features) -> Array:
        lookup, starts, sources, keeps_known = self._lookups
        codes = features.codes if len(sources) == len(features.codes) else features.codes.take(sources, 0)
        return codes if keeps_known and features.codes_known else lookup.take(codes + starts)

    @cached_property
    def _placed(self) -> list[tuple[AnyNumberStep, slice]]:
        ends = accumulate((len(step.sources) for step in self.steps), initial=0)
        return list(zip(self.steps, starmap(slice, pairwise(ends)), strict=True))

    @cached_property
    def _lookups(self) -> tuple[Array, Array, Array, bool]:
        """Every category's lookup in one table, where each starts, the sources, and whether known codes stay."""
        tables = [each.lookup for each in self.categories]
        starts = np.cumsum([0, *map(len, tables)], dtype=np.int32)[:-1, None]
        keeps_known = all(np.array_equal(table[:-2], np.arange(len(table) - 2)) for table in tables)
        sources = np.array([each.source for each in self.categories], int)
        return np.concatenate([np.empty(0, np.int32), *tables]), starts, sources, keeps_known
