"""Format 3: what a version's model.json holds. Users have such files, so nothing here may change.

It differs from format 2 in the records below, which hold how each column writes its values.
Format 4 uses most of them as they are.
"""

from typing import Any

from fitserve.store import format_2
from fitserve.store.format_2 import CategoryEncoder, CellsEncoder, Encoder, OrdinalEncoder, Record, VectorEncoder

Json = dict[str, Any]


class Notation(Record):
    decimal: str | None
    unit: str | None
    range: tuple[float, float] | None
    placeholders: list[float]
    counts_microseconds: bool


class DateNotation(Record):
    order: str | None
    last_year: int
    placeholders: list[float]


class NumberEncoder(Encoder, tag="number"):
    notation: Notation


class DurationEncoder(NumberEncoder, tag="duration"):
    pass


class TimeOfDayEncoder(NumberEncoder, tag="time_of_day"):
    pass


class DateEncoder(Encoder, tag="date"):
    notation: DateNotation


class TagsEncoder(Encoder, tag="tags"):
    separators: str
    tags: list[str]


AnyNumeric = (
    NumberEncoder | DurationEncoder | TimeOfDayEncoder | OrdinalEncoder | DateEncoder | VectorEncoder | TagsEncoder
)


class Schema(Record):
    encoders: list[AnyNumeric | CategoryEncoder | CellsEncoder]
    offset: str | None
    exposure: str | None


class Target(Record):
    name: str
    task: str
    classes: list[Any] | None
    positive: int | None
    notation: Notation
    generated: format_2.Generated | None
    constant: list[float]


class Model(format_2.Model):
    schema: Schema  # type: ignore[assignment]
    target: Target  # type: ignore[assignment]


def upgrade_model(model: Json) -> Json:
    """Takes a model of format 2. It goes on reading its values as it did."""
    encoders = [_UPGRADES.get(each["type"], dict)(each) for each in model["schema"]["encoders"]]
    return model | {"schema": model["schema"] | {"encoders": encoders}, "target": _with_notation(model["target"])}


def _with_notation(old: Json) -> Json:
    new = dict(old)
    decimal = new.pop("decimal")
    new["notation"] = {"decimal": decimal, "unit": None, "range": None, "placeholders": [], "counts_microseconds": True}
    return new


def _with_date_notation(old: Json) -> Json:
    new = dict(old)
    new["notation"] = {"order": new.pop("order"), "last_year": 2068, "placeholders": []}
    return new


_UPGRADES: dict[str, Any] = {"number": _with_notation, "date": _with_date_notation}
