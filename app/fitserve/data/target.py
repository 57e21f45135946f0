"""What a model predicts: decided at fit, then applied to the truth that score is sent."""

from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.generated import Generated, references_of
from fitserve.data.levels import Label, Matcher, distinct, spelling
from fitserve.data.numbers import UNLEARNED, Notation, read_numbers, require_in_range
from fitserve.data.table import Column
from fitserve.data.words_for import is_missing_word
from fitserve.errors import InvalidRequest
from fitserve.wording import listed, quoted

Task = Literal["classification", "regression", "generation"]


class Target(Struct, dict=True, frozen=True):
    name: str
    task: Task
    classes: list[Any] | None = None
    positive: int | None = None  # An index into two classes.
    notation: Notation = UNLEARNED
    generated: Generated | None = None
    constant: list[float] = []  # The training mean, or the shares of the classes.

    @cached_property
    def labels(self) -> Array:
        return np.array(self.classes, object)

    @cached_property
    def labels_or_none(self) -> Array:
        """The index -1 gives None."""
        return np.array([*self.labels, None], object)

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher([spelling(label) for label in self.classes or []])

    def index_of(self, label: Label) -> int:
        """Of a class that a request names."""
        if (index := self.matcher.index(spelling(label))) == len(self.classes or ()):
            raise InvalidRequest(
                f"{quoted(label)} is no class; the classes are {listed(self.classes or ())}.", self.name
            )
        return index

    def encode(self, column: Column) -> Array:
        """Numbers, or class indices with an unknown class after the last; NaN where missing. Or references."""
        if self.generated is not None:
            return references_of(column)
        if self.classes is None:
            values = read_numbers(column, self.notation)
            require_in_range(self.name, values)
            return values
        found = distinct(column)
        spellings = found.spellings()
        codes = self.matcher.indices(spellings).astype(float)
        codes[(codes == len(self.classes)) & is_missing_word(pa.array(spellings, pa.string()))] = np.nan
        return found.spread(codes, np.nan)
