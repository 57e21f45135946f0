"""A column with its type, and whatever was worked out on the way to it."""

from dataclasses import dataclass

from fitserve.data.arrays import Array
from fitserve.data.clock import Clock
from fitserve.data.dates import DateOrder, learn_days
from fitserve.data.levels import Levels, distinct
from fitserve.data.notations import Reading
from fitserve.data.numbers import UNLEARNED, Notation, read_numbers
from fitserve.data.table import Column
from fitserve.data.types import TypeName
from fitserve.notices import Notice

NUMBER_TYPES = "number", "duration", "time_of_day"


@dataclass(frozen=True)
class Typed:
    column: Column
    type: TypeName
    known_levels: Levels | None = None
    reading: Reading | None = None
    notice: Notice | None = None
    clock: Clock | None = None

    @property
    def is_number(self) -> bool:
        return self.type in NUMBER_TYPES

    @property
    def notation(self) -> Notation:
        if self.clock is not None:
            return Notation(unit=self.clock)
        return self.reading.notation if self.reading else Notation(",") if self.column.decimal == "," else UNLEARNED

    def levels(self) -> Levels:
        return self.known_levels or distinct(self.column)

    def numbers(self) -> Array:
        return self.reading.numbers(self.column) if self.reading else read_numbers(self.column, self.notation)

    def days(self, order: DateOrder | None = None) -> Array:
        """Counts from 1970. With no order, the column's own values settle it."""
        return learn_days(self.column, order, self.known_levels).days
