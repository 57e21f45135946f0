"""A fit's columns. Each is typed and read once, from all the rows, for every fold, candidate and member."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from fitserve.cores import in_threads
from fitserve.data.arrays import Array, first
from fitserve.data.duplicates import copy_groups
from fitserve.data.encoders.base import ignored
from fitserve.data.inference import is_identifier
from fitserve.data.learning import Encoded, learn_schema, typed_as_given
from fitserve.data.levels import distinct
from fitserve.data.schema import Schema, required_numbers
from fitserve.data.splits import Splitter
from fitserve.data.table import Column
from fitserve.data.typed import Typed
from fitserve.data.types import TypeName
from fitserve.errors import InvalidValue
from fitserve.estimators.run import Run
from fitserve.model.rows import LabelledRows
from fitserve.preparation.requirements import InputRequirements
from fitserve.training.embeddings import Embeddings
from fitserve.training.spec import FitSpec
from fitserve.wording import quoted

_IDENTIFIER = "looks like a row number or an identifier; name it in features or types to use it"


class TrainingColumns:
    def __init__(self, spec: FitSpec, names: list[str], rows: LabelledRows, has_classes: bool, run: Run) -> None:
        self.names, self.rows = names, rows
        self._spec, self._has_classes, self._max_levels = spec, has_classes, run.max_levels
        self.embeddings = Embeddings(spec, run)
        self._encoded: dict[tuple[TypeName, ...], Encoded] = {}
        self.has_copies = False  # The splitter found some.

    @cached_property
    def typed(self) -> list[Typed]:
        table = self.rows.table
        with table.locating():
            return in_threads(
                lambda name: typed_as_given(table.columns[name], self._spec.types.get(name)), self.names, table.rows
            )

    def types(self, requirements: InputRequirements) -> dict[str, TypeName]:
        """Gives each column's type for a kind, which may make something else of an inferred one."""
        instead, given = requirements.instead, self._spec.types
        return {
            name: each.type if name in given else instead.get(each.type, each.type)
            for name, each in zip(self.names, self.typed, strict=True)
        }

    def encoded(self, requirements: InputRequirements) -> Encoded:
        types = tuple(self.types(requirements).values())
        if types not in self._encoded:
            with self.rows.table.locating():
                self._encoded[types] = self._encode(types)
        return self._encoded[types]

    def is_chosen(self, name: str) -> bool:
        """Tells whether the user asked for this column by name."""
        return self._spec.features is not None or name in self._spec.types or name == self._spec.time

    @cached_property
    def splitter(self) -> Splitter:
        """Some kind must have had the columns encoded, since copies are told by the features."""
        spec, table, y = self._spec, self.rows.table, self.rows.y
        splitter = Splitter(table.rows, spec.seed, y if self._has_classes else None)
        with table.locating():
            if spec.time is not None:
                return replace(splitter, times=self._times(table.require(spec.time)), column=spec.time)
            groups = copy_groups(next(iter(self._encoded.values())).features, y, self._has_classes)
            self.has_copies = groups is not None
            if spec.group is not None:
                codes = distinct(table.require(spec.group)).codes
                _require_known(spec.group, codes < 0)
                groups = codes if groups is None else _joined(codes, groups)
        return replace(splitter, groups=groups, column=spec.group)

    @cached_property
    def clusters(self) -> Array | None:
        if (name := self._spec.cluster) is None:
            return None
        with self.rows.table.locating():
            codes = distinct(self.rows.table.require(name)).codes
            _require_known(name, codes < 0, "names each row's cluster")
        if codes.min() == codes.max():
            raise InvalidValue(f"Column {quoted(name)} has one value, and clustered errors need several.", name)
        return codes

    def _encode(self, types: tuple[TypeName, ...]) -> Encoded:
        spec, table = self._spec, self.rows.table
        typed = [
            each if each.type == held else replace(each, type=held, notice=None)
            for each, held in zip(self.typed, types, strict=True)
        ]
        aside = in_threads(lambda each: not self.is_chosen(each.column.name) and is_identifier(each), typed, table.rows)
        kept = [each for each, is_aside in zip(typed, aside, strict=True) if not is_aside]
        found = learn_schema(kept, table.rows, spec.types, self.rows.weights, self._max_levels)
        schema = Schema(found.schema.encoders, spec.offset, spec.exposure)
        features = replace(
            self.embeddings.added_to(found), offset=schema.offset_of(lambda name: required_numbers(table, name))
        )
        notices = [ignored(name, _IDENTIFIER) for name, is_aside in zip(self.names, aside, strict=True) if is_aside]
        return Encoded(schema, features, found.statistics, notices + found.notices)

    def _times(self, column: Column) -> Array:
        given = self._spec.types.get(column.name)
        typed = typed_as_given(column, given if given and given.type == "date" else None)
        times = typed.numbers() if typed.type == "number" else typed.days(given.order if given else None)
        _require_known(column.name, np.isnan(times))
        return times


def _joined(groups: Array, copies: Array) -> Array:
    """Makes one group of any groups that hold copies of the same row."""
    from scipy.sparse.csgraph import connected_components

    count = int(groups.max()) + 1
    links = sparse.coo_matrix((np.ones(len(groups), bool), (groups, groups[copies])), (count, count))
    return connected_components(links, directed=False)[1][groups]


def _require_known(name: str, missing: Array, role: str = "decides which rows are held out") -> None:
    if (row := first(missing)) is not None:
        raise InvalidValue(f"Column {quoted(name)} {role}, so every row needs a value.", name, row)
