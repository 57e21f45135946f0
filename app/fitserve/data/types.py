"""What a user may say about a column's type."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from fitserve.data.levels import Label

TypeName = Literal["number", "category", "text"]
Weighting = Literal["tfidf", "count", "binary"]

_OPTIONS: dict[TypeName, set[str]] = {
    "number": set(),
    "category": {"reference"},
    "text": {"ngrams", "char_ngrams", "weighting", "max_terms"},
}


class Strict(BaseModel):
    """An unknown option is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ColumnType(Strict):
    type: TypeName
    reference: Label | None = Field(None, description="category: the level that the others are compared with.")
    ngrams: int | None = Field(None, ge=1, le=4, description="text: the longest run of words.")
    char_ngrams: bool | None = Field(None, description="text: add runs of 2 to 5 characters within words.")
    weighting: Weighting | None = Field(None, description="text: what a term's count becomes.")
    max_terms: int | None = Field(None, ge=1, le=5_000_000, description="text: keep the commonest terms only.")

    @model_validator(mode="after")
    def _options_suit_the_type(self) -> Self:
        if foreign := self.model_dump(exclude_none=True).keys() - _OPTIONS[self.type] - {"type"}:
            raise ValueError(f"a {self.type} column has no option {min(foreign)!r}")
        return self

    def over(self, defaults: "ColumnType") -> "ColumnType":
        return defaults.model_copy(update=self.model_dump(exclude_none=True))


def _expand(value: Any) -> Any:
    return {"type": value} if isinstance(value, str) else value


GivenType = Annotated[ColumnType, BeforeValidator(_expand, json_schema_input_type=TypeName | ColumnType)]
