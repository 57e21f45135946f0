"""Format 4: what a version's model.json holds. Users have such files, so nothing here may change.

It differs from format 3 in the records below, which hold shapes, the tables of a published model and encoders. To
store something else, add format 5 with an upgrade function from this one. Adding a record to a union is safe.
"""

from typing import Annotated

from msgspec import Meta

from fitserve.store import format_2, format_3
from fitserve.store.format_2 import (
    ArrayName,
    BaggedNetwork,
    Calendar,
    Cycles,
    Discriminant,
    Forest,
    Missing,
    MostlyZeros,
    NaiveBayes,
    Record,
    Seq2seq,
    Supervised,
    Values,
    WithGaps,
)
from fitserve.store.format_3 import Json


class Spline(Record):
    low: float
    span: float
    knots: ArrayName
    polynomials: ArrayName


class Shape(Record):
    column: str
    source: int
    clip: tuple[float | None, float | None]
    transform: str | None
    cuts: ArrayName | None
    place: int | None
    spline: Spline | None


class Embedded(format_2.NumberStep, tag="embedded"):
    weight: float


class Preparation(format_2.Preparation):
    steps: list[Values | MostlyZeros | Missing | Cycles | WithGaps | Calendar | Embedded]  # type: ignore[assignment]
    shapes: list[Shape]


class Convex(format_2.Convex, tag="convex"):
    volumes: ArrayName | None


AnyPredictor = Convex | NaiveBayes | Discriminant | Supervised | Seq2seq | Forest | BaggedNetwork


class Member(format_2.Member):
    preparation: Preparation
    predictor: AnyPredictor


class Pin(Record):
    column: str
    name: str
    checksum: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]  # It becomes the name of a file.


class Version(format_2.Version):
    encoders: list[dict[str, str]]
    min_probability: float | None


class Model(format_3.Model):
    members: list[Member]  # type: ignore[assignment]
    experience: Json | None
    encoders: list[Pin]
    min_probability: float | None


def upgrade_model(model: Json) -> Json:
    """Takes a model of format 3."""
    members = list(map(_upgraded_member, model["members"]))
    return model | {"members": members, "experience": None, "encoders": [], "min_probability": None}


def upgrade_version(version: Json) -> Json:
    return version | {"encoders": [], "min_probability": None}


def _upgraded_member(member: Json) -> Json:
    predictor = member["predictor"] | ({"volumes": None} if member["predictor"]["form"] == "convex" else {})
    return member | {"preparation": member["preparation"] | {"shapes": []}, "predictor": predictor}
