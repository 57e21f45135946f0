"""What a user may say about a column's type."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from fitserve.data.levels import Label, spelling
from fitserve.validation import Strict

TypeName = Literal[
    "number", "category", "ordinal", "date", "duration", "time_of_day", "tags", "text", "vector", "sequence", "image"
]
Weighting = Literal["tfidf", "count", "binary"]
TransformName = Literal["log", "log1p", "sqrt"]
Kernel = Annotated[
    list[Annotated[list[Annotated[float, Field(ge=-1e3, le=1e3)]], Field(min_length=1, max_length=15)]],
    Field(min_length=1, max_length=15),
]

MAX_BINS, MAX_SPLINE_TERMS = 1000, 50

_SHAPES = "clip", "transform", "bins", "spline"
_OPTIONS: dict[TypeName, set[str]] = {
    "number": {*_SHAPES, "reference"},
    "category": {"reference", "min_count", "shrink"},
    "ordinal": {"levels"},
    "date": {"order"},
    "text": {"ngrams", "char_ngrams", "weighting", "max_terms", "encoder"},
    "image": {"size", "filters", "encoder"},
}


def _ascending(points: list[float]) -> list[float]:
    if any(low >= high for low, high in pairwise(points)):
        raise ValueError("each point must be greater than the one before")
    return points


Bounded = Annotated[float, Field(ge=-1e100, le=1e100)]
Count = Annotated[int, Field(strict=True)]
Cuts = Annotated[list[Bounded], Field(min_length=1, max_length=MAX_BINS - 1), AfterValidator(_ascending)]


class Knots(Strict):
    knots: Annotated[list[Bounded], Field(max_length=MAX_SPLINE_TERMS - 1), AfterValidator(_ascending)]


class ColumnType(Strict):
    type: TypeName
    clip: tuple[Bounded | None, Bounded | None] | None = Field(None, description="number: [low, high]; null is open.")
    transform: TransformName | None = Field(None, description="number: applied after clip.")
    bins: Annotated[Count, Field(ge=2, le=MAX_BINS)] | Cuts | None = Field(
        None, description="number: cut points, each bin closed on the left, or a count of equally filled bins."
    )
    spline: Annotated[Count, Field(ge=1, le=MAX_SPLINE_TERMS)] | Knots | None = Field(
        None, description="number: the degrees of freedom of a natural cubic spline, or its inner knots."
    )
    reference: Label | None = Field(
        None, description="category: the level that the others are compared with. bins: a number in that bin."
    )
    min_count: int | None = Field(None, ge=1, le=10**9, description="category: pool the levels with fewer rows.")
    shrink: bool | None = Field(None, description="category: penalise this column alone, as held-out rows bear out.")
    levels: list[Label] | None = Field(None, min_length=2, description="ordinal: every level, from the lowest.")
    order: Literal["dmy", "mdy", "ymd"] | None = Field(None, description="date: where the values cannot show it.")
    ngrams: int | None = Field(None, ge=1, le=4, description="text: the longest run of words.")
    char_ngrams: bool | None = Field(None, description="text: add runs of 2 to 5 characters within words.")
    weighting: Weighting | None = Field(None, description="text: what a term's count becomes.")
    max_terms: int | None = Field(None, ge=1, le=5_000_000, description="text: keep the commonest terms only.")
    encoder: str | None = Field(
        None, max_length=200, description="text, image: one of the pretrained encoders allowed."
    )
    size: int | None = Field(None, ge=8, le=256, description="image: the longer side, in pixels, to scale to.")
    filters: list[Literal["sharpen", "blur", "edges"] | Kernel] | None = Field(
        None, max_length=5, description="image: convolutions to apply in turn."
    )

    @field_validator("filters", mode="before")
    @classmethod
    def _one_filter_needs_no_list(cls, value: Any) -> Any:
        kernel = (
            isinstance(value, list)
            and value
            and isinstance(value[0], list)
            and not isinstance((value[0] or [0])[0], list)
        )
        return [value] if kernel or isinstance(value, str) else value

    @model_validator(mode="after")
    def _options_suit_the_type(self) -> Self:
        if foreign := self.model_dump(exclude_none=True).keys() - _OPTIONS.get(self.type, set()) - {"type"}:
            raise ValueError(f"the type {self.type} has no option {min(foreign)!r}")
        if self.type == "ordinal" and (not self.levels or len(set(map(spelling, self.levels))) < len(self.levels)):
            raise ValueError('an ordinal needs "levels": each level once, from the lowest')
        if self.shrink and self.reference is not None:
            raise ValueError("a shrunk column has no reference: each level is compared with a typical one")
        if any(len(set(map(len, each))) > 1 for each in self.filters or () if not isinstance(each, str)):
            raise ValueError("a kernel's rows must be of one length")
        return self

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        low, high = self.clip or (None, None)
        if low is not None and high is not None and low >= high:
            raise ValueError("clip is [low, high], with low below high")
        if self.bins is not None and self.spline is not None:
            raise ValueError("give bins or spline, not both")
        is_number = isinstance(self.reference, int | float) and abs(self.reference) <= 1e100
        if self.type == "number" and self.reference is not None and not (self.bins and is_number):
            raise ValueError("the reference of a number is a number in one of its bins")
        return self

    @property
    def has_shape(self) -> bool:
        return any(getattr(self, option) is not None for option in _SHAPES)

    def over(self, defaults: "ColumnType") -> "ColumnType":
        return defaults.model_copy(update=self.model_dump(exclude_none=True))


def _expand(value: Any) -> Any:
    return {"type": value} if isinstance(value, str) else value


GivenType = Annotated[ColumnType, BeforeValidator(_expand, json_schema_input_type=TypeName | ColumnType)]
