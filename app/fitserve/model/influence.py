"""Which columns move a model's predictions, and how. It is measured at fit and kept, since the rows are not."""

from typing import Any

from msgspec import Struct


class Importance(Struct, frozen=True):
    column: str
    importance: float  # Its share of the change in the predictions when each column in turn is shuffled.


class Effect(Struct, frozen=True):
    """A partial dependence curve: the mean prediction if every row had each of these values."""

    column: str
    values: list[Any]
    predictions: list[Any]  # Each a number, or a probability for each class.


class Influence(Struct, frozen=True):
    importance: list[Importance]  # From the greatest.
    effects: list[Effect]
