"""How to run an encoder's weights. It is stored in the encoder's file, so a field may be added only with a default."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

MAX_TOKENS, MAX_SIDE = 512, 518
RECIPE, TOKENIZER = "recipe", "tokenizer"  # These entries of the file hold JSON as bytes.

Side = Annotated[int, Meta(ge=1, le=MAX_SIDE)]


class TextInput(Struct, tag="text", frozen=True):
    max_tokens: Annotated[int, Meta(ge=3, le=MAX_TOKENS)]


class ImageInput(Struct, tag="image", frozen=True):
    side: Side
    patch: Annotated[int, Meta(ge=4, le=MAX_SIDE)]
    crop: Annotated[float, Meta(gt=0, le=1)] | None  # The share of the shorter side that is kept. None squeezes all in.
    resample: int  # One of Pillow's filters.
    means: tuple[float, float, float]
    spreads: tuple[float, float, float]


class Recipe(Struct, frozen=True, forbid_unknown_fields=True):
    """A transformer. One for text normalises after each block, as BERT does; one for pictures before, as ViT does."""

    reads: TextInput | ImageInput
    width: Annotated[int, Meta(ge=1, le=4096)]
    layers: Annotated[int, Meta(ge=1, le=48)]
    heads: Annotated[int, Meta(ge=1, le=64)]
    epsilon: float
    pooling: Literal["mean", "first"]

    @property
    def type_name(self) -> Literal["text", "image"]:
        return "text" if isinstance(self.reads, TextInput) else "image"
