"""What every encoder shares."""

from msgspec import Struct

from fitserve.notices import Notice
from fitserve.wording import counted, quoted


class Encoder(Struct, tag_field="type", dict=True):
    name: str
    optional: bool  # Training had missing values here, so a request may leave the column out.

    @property
    def type_name(self) -> str:
        return str(self.__struct_config__.tag)

    def filled(self, count: int, filling: str) -> Notice:
        detail = f"{counted(count, 'missing value')} in {quoted(self.name)} took {filling}."
        return Notice("values_filled", detail, self.name)


class Useless(Exception):
    """A column that nothing can be learned from. The message says why."""
