"""Learns a preparation from the training rows, and prepares them on the way."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress
from typing import Any, TypeVar

import numpy as np
from msgspec import structs

from fitserve.cores import in_threads
from fitserve.data.arrays import Array
from fitserve.data.clock import SECONDS_A_DAY
from fitserve.data.encoders.base import CellsEncoder, Useless, ignored
from fitserve.data.encoders.category import MISSING_LEVEL
from fitserve.data.features import Features
from fitserve.data.schema import Schema
from fitserve.data.statistics import NumberStatistics, enough_missing, mean_of_known, number_statistics
from fitserve.data.types import ColumnType
from fitserve.notices import Notice
from fitserve.preparation.categories import NO_REFERENCE, CategoryTerms, Pooling, learn_levels
from fitserve.preparation.image import Pixels, learn_image
from fitserve.preparation.numbers import (
    PERIODS,
    WAVES,
    AnyNumberStep,
    Calendar,
    Cycles,
    Embedded,
    Missing,
    MostlyZeros,
    NumberStep,
    Values,
    WithGaps,
)
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared
from fitserve.preparation.requirements import InputRequirements
from fitserve.preparation.sequence import StepNumbers, TokenIds, learn_sequence
from fitserve.preparation.shape_learning import ShapedTerms, learn_shapes, shaped_schema
from fitserve.preparation.shapes import Shape, shaped
from fitserve.preparation.text import TextTerms, learn_text

Step = TypeVar("Step", bound=NumberStep)
Plain = TypeVar("Plain", Values, MostlyZeros, WithGaps)
MAX_CHANCE_OF_ONE_OUTCOME = 0.01
MIN_SPARSE_COLUMNS, MAX_SPARSE_SHARE = 32, 0.08
_PLAIN_CATEGORY = ColumnType(type="category")
_SPARSITY_SAMPLE_ROWS = 100
_ROWS_A_CYCLE = 10
_UNITS_A_DAY = {"date": 1, "time_of_day": SECONDS_A_DAY}
_PLACES_IN_CYCLE = {"year": ["day_of_year", "day_of_month"], "week": ["weekday"], "day": ["hour"]}
_MIN_CYCLE_COVERAGE, _CYCLE_SECTORS, _MIN_SECTORS_SEEN = 0.9, 24, 3


@dataclass(frozen=True)
class Learner:
    """Holds the rows that a preparation is learned from, and what was asked for."""

    schema: Schema
    features: Features
    statistics: NumberStatistics
    y: Array
    weights: Array | None
    types: Mapping[str, ColumnType]
    interactions: Sequence[Sequence[str]]
    requirements: InputRequirements
    notices: list[Notice]
    share: float = 1.0  # Of the table's rows. A fold pools about the levels that the whole fit does.
    shapes: dict[str, Shape] = field(default_factory=dict)  # Those that the schema and the features have been given.

    def learn(self) -> tuple[Preparation, Prepared]:
        return self._after_shaping()._learn()

    def _after_shaping(self) -> "Learner":
        shapes = learn_shapes(self.schema, self.features, self.types, self.requirements.for_trees, self.notices)
        if not shapes:
            return self
        return replace(
            self,
            schema=shaped_schema(self.schema, shapes),
            features=(features := shaped(self.features, shapes)),
            statistics=number_statistics(features, self.weights),
            shapes={shape.column: shape for shape in shapes},
        )

    def _learn(self) -> tuple[Preparation, Prepared]:
        steps, categories = self._number_steps(), self._categories()
        reads = {"text": self.requirements.reads_text}
        readable = [each for each in self.schema.cells if reads.get(each.holds, self.requirements.images_and_sequences)]
        cells = [found for encoder in readable if (found := self._of_cells(encoder))]

        def of_kind(kind: Any, part: int) -> list[Any]:
            return [each[part] for each in cells if isinstance(each[0], kind)]

        used = {*(column for step in steps for column in step.columns), *(each.name for each in categories)}
        reshaped = {name for name, given in self.types.items() if given.has_shape or given.min_count}
        self.notices.extend(
            ignored(each.name, "is constant" + " once its type's options are applied" * (each.name in reshaped))
            for each in (*self.schema.numerics, *self.schema.categories)
            if each.name not in used and each.name not in self.requirements.without
        )
        used |= {step.name for step, _ in cells}
        kinds = TextTerms, TokenIds | StepNumbers, Pixels
        texts, sequences, images = (of_kind(kind, 0) for kind in kinds)
        columns = [each.name for each in self.schema.encoders if each.name in used]
        factors, shapes = self._factors(steps), list(self.shapes.values())
        preparation = Preparation(columns, steps, factors, categories, texts, sequences, images, shapes)
        prepared = preparation.of_shaped(self.features, keep_sparse=True)
        prepared.texts, prepared.sequences, prepared.images = (tuple(of_kind(kind, 1)) for kind in kinds)
        return preparation, prepared

    def _is_informative(self, missing: Array) -> bool:
        """Tells whether the missing rows are enough for an effect of their own.

        A few that share one outcome by chance are not: their effect would be infinite, and would cost the other terms
        their standard errors.
        """
        y = self.y[missing]
        if not enough_missing(len(y), len(self.y)):
            return False
        return y.dtype == object or (y != y[0]).any() or np.mean(self.y == y[0]) ** len(y) < MAX_CHANCE_OF_ONE_OUTCOME

    def _categories(self) -> list[CategoryTerms]:
        def of_source(source: int) -> CategoryTerms | None:
            encoder, codes = self.schema.categories[source], self.features.codes[source]
            given = self.types.get(encoder.name, _PLAIN_CATEGORY)
            pooling = Pooling(given.min_count * self.share, given.reference) if given.min_count else None
            found = learn_levels(encoder, source, codes, self.weights, self._is_informative, pooling)
            return None if found is None else structs.replace(found, reference=self._reference(found, given))

        found = in_threads(of_source, range(len(self.schema.categories)), self.features.rows)
        return [each for each in found if each is not None]

    def _reference(self, category: CategoryTerms, given: ColumnType) -> int:
        if given.reference is None:
            return NO_REFERENCE if given.shrink else 0
        if (shape := self.shapes.get(category.name)) is None:
            return category.level(given.reference)
        return shape.bins(shape.transformed(np.array([given.reference]))).item()

    def _number_steps(self) -> list[AnyNumberStep]:
        statistics, owners = self.statistics, self.schema.number_owners
        varying = set(np.array(owners, object)[statistics.varies]) - self.requirements.without
        if self.requirements.for_trees:
            return self._steps_for_trees(varying)
        used = np.array([name in varying for name in owners], bool)
        zeros = used & self._mostly_zeros()
        steps: list[AnyNumberStep] = [
            self._values(Values, np.flatnonzero(used & ~zeros), self.requirements.centred),
            self._cycles(varying),
            self._missing(varying),
            *self._embedded(),
            self._values(MostlyZeros, np.flatnonzero(zeros), centred=False),
        ]
        return [step for step in steps if step.names]

    def _embedded(self) -> Iterator[Embedded]:
        for column, vectors in self.features.embeddings.items() if self.requirements.reads_embeddings else ():
            if (known := ~np.isnan(vectors[:, 0])).any():
                means = np.average(vectors[known], 0, None if self.weights is None else self.weights[known]).astype(
                    float
                )
                names, places = [f"{column}[{place}]" for place in range(len(means))], np.arange(len(means))
                yield Embedded(names, [column] * len(means), places, means, means * self.requirements.centred, 1.0)

    def _steps_for_trees(self, varying: Set[str]) -> list[AnyNumberStep]:
        owners, gappy = self.schema.number_owners, set(self._missing(varying).columns)
        whole, with_gaps = (np.flatnonzero([name in names for name in owners]) for names in (varying - gappy, gappy))
        steps: list[AnyNumberStep] = [
            self._values(Values, whole, centred=False),
            self._values(WithGaps, with_gaps, centred=False),
            self._calendar(varying),
        ]
        return [step for step in steps if step.names]

    def _calendar(self, varying: Set[str]) -> Calendar:
        """A place needs its period to be covered, as a wave does. Otherwise it would repeat the trend."""
        terms = [
            (f"{column}.{period}", column, source, period)
            for source, column in enumerate(self.schema.number_owners)
            if self.schema.inputs[column] == "date" and column in varying
            for cycle in _covered_cycles(self.features.numbers[source])
            for period in _PLACES_IN_CYCLE[cycle]
        ]
        names, columns, sources, periods = (list(each) for each in zip(*terms, strict=True)) if terms else [[]] * 4
        none = np.zeros(len(terms))
        return self._with_means(Calendar(names, columns, np.array(sources, int), none, none, periods))

    def _values(self, kind: type[Plain], sources: Array, centred: bool) -> Plain:
        statistics, owners, names = self.statistics, self.schema.number_owners, self._value_names
        # A term that never varies is centred exactly, so that rounding is not taken for variation.
        means = np.nan_to_num(np.where(statistics.varies, statistics.mean, statistics.maximum)[sources])
        listed = sources.tolist()
        return kind([names[at] for at in listed], [owners[at] for at in listed], sources, means, means * centred)

    @cached_property
    def _value_names(self) -> list[str]:
        return [name for each in self.schema.numerics for name in each.term_names]

    def _mostly_zeros(self) -> Array:
        sample = self.statistics.sample
        zeros = (sample[:, :: max(sample.shape[1] // _SPARSITY_SAMPLE_ROWS, 1)] != 0).mean(1) <= MAX_SPARSE_SHARE
        return zeros & (self.requirements.sparse_numbers and np.count_nonzero(zeros) >= MIN_SPARSE_COLUMNS)

    def _cycles(self, varying: Set[str]) -> Cycles:
        terms = [
            (f"{column}.{cycle}_{wave}", column, source, PERIODS[cycle] * day, phase)
            for source, column in enumerate(self.schema.number_owners)
            if (day := _UNITS_A_DAY.get(self.schema.inputs[column])) and column in varying
            for cycle in _covered_cycles(self.features.numbers[source] / day)
            for wave, phase in WAVES.items()
        ]
        names, columns, sources, periods, phases = (
            (list(each) for each in zip(*terms, strict=True)) if terms else [[]] * 5
        )
        none = np.zeros(len(terms))
        step = Cycles(names, columns, np.array(sources, int), none, none, np.array(periods), np.array(phases))
        return self._with_means(step)

    def _missing(self, varying: Set[str]) -> Missing:
        """A vector counts as missing where its first gappy element is."""
        first_gaps: dict[str, int] = {}
        for source in np.flatnonzero(self.statistics.missing).tolist():
            if (column := self.schema.number_owners[source]) not in self.requirements.without:
                first_gaps.setdefault(column, source)

        def has_term(column: str) -> bool:
            missing = np.isnan(self.features.numbers[first_gaps[column]])
            return not missing.all() and (column not in varying or self._is_informative(missing))

        columns = list(compress(first_gaps, in_threads(has_term, list(first_gaps), self.features.rows)))
        sources, none = np.array([first_gaps[column] for column in columns], int), np.zeros(len(columns))
        return self._with_means(
            Missing([f"{column}={MISSING_LEVEL}" for column in columns], columns, sources, none, none)
        )

    def _with_means(self, step: Step) -> Step:
        def of_block(values: Array, place: slice) -> Array:
            return mean_of_known(step.shaped(values, place), self.weights)[0]

        means = np.concatenate([np.empty(0), *self.features.by_blocks(of_block, step.sources)])
        return structs.replace(step, means=means, centres=means * self.requirements.centred)

    def _factors(self, steps: list[AnyNumberStep]) -> Values | None:
        named = {name for parts in self.interactions for name in parts}
        named &= {each.name for each in self.schema.numerics if each.width == 1 or isinstance(each, ShapedTerms)}
        plain = (step for step in steps if isinstance(step, Values | MostlyZeros))
        terms = (zip(step.columns, step.sources, strict=True) for step in plain)
        sources = [source for name, source in chain.from_iterable(terms) if name in named] if named else []
        if not sources:
            return None
        # A shrunk slope turns about the mean, or its penalty would depend on where the number's zero lies.
        shrunk = {name for name, given in self.types.items() if given.shrink}
        as_given = {name for parts in self.interactions if shrunk.isdisjoint(parts) for name in parts}
        step = self._values(Values, np.array(sources), centred=False)
        return structs.replace(step, centres=step.means * [column not in as_given for column in step.columns])

    def _of_cells(self, encoder: CellsEncoder) -> tuple[Any, Any] | None:
        cells, requirements = self.features.cells[encoder.name], self.requirements
        options = self.types.get(encoder.name) or ColumnType(type=encoder.holds)
        try:
            if encoder.holds == "image":
                return learn_image(cells.column, options)
            if encoder.holds == "sequence" or requirements.text_in_order:
                split = "spaces" if encoder.holds == "sequence" else requirements.split
                return learn_sequence(cells.column, split, requirements.longest, self.notices)
            return learn_text(cells, options.over(requirements.text), self.weights, self.notices)
        except Useless as reason:
            self.notices.append(ignored(encoder.name, reason))
            return None


def _covered_cycles(days: Array) -> list[str]:
    """A cycle needs to be covered at least once, at several points, and to have rows to spare."""
    days = days[~np.isnan(days)]
    covered = [
        cycle
        for cycle, period in PERIODS.items()
        if np.ptp(days) >= _MIN_CYCLE_COVERAGE * period
        and np.count_nonzero(np.bincount((days % period / period * _CYCLE_SECTORS).astype(int))) >= _MIN_SECTORS_SEEN
    ]
    return covered[: len(days) // _ROWS_A_CYCLE]
