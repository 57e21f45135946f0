"""What every encoder shares."""

from typing import Literal

from msgspec import Struct

from fitserve.notices import Notice
from fitserve.wording import quoted


class Encoder(Struct, tag_field="type", dict=True, frozen=True):
    name: str
    optional: bool  # Training had missing values here, so a request may leave the column out.

    @property
    def type_name(self) -> str:
        return str(self.__struct_config__.tag)


class CellsEncoder(Encoder, tag="cells", frozen=True):
    """Passes a column of texts, sequences or pictures on as it is."""

    holds: Literal["text", "sequence", "image"]

    @property
    def type_name(self) -> str:
        return self.holds


class Useless(Exception):
    """A column that nothing can be learned from. The message says why."""


def ignored(name: str, reason: object) -> Notice:
    return Notice("column_ignored", f"Column {quoted(name)} is left out: it {reason}.", name)
