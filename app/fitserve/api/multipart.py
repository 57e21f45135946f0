"""A form upload: the file in the field `file`, and any other fields."""

from dataclasses import dataclass, field
from email.message import Message

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError

from fitserve.data.readers.body import Body
from fitserve.errors import InvalidRequest, UnreadableData

_MOST_PARTS, _MOST_HEADER_BYTES = 100, 8192


@dataclass
class Part:
    body: Body
    headers: Message = field(default_factory=Message)

    @property
    def name(self) -> str:
        return str(self.headers.get_param("name", "", "content-disposition"))


def read_form(body: Body, boundary: str) -> tuple[Part | None, list[tuple[str, str]]]:
    parts: list[Part] = []
    line, ended = bytearray(), []

    def begin() -> None:
        if len(parts) == _MOST_PARTS:
            raise InvalidRequest(f"A form may have {_MOST_PARTS} fields.")
        parts.append(Part(body.another()))

    def header_value(data: bytes, start: int, end: int) -> None:
        line.extend(b"" if b":" in line else b":")
        line.extend(data[start:end][:_MOST_HEADER_BYTES])

    def end_header() -> None:
        name, _, value = line.decode(errors="replace").partition(":")
        parts[-1].headers[name] = value
        line.clear()

    try:
        parser = MultipartParser(
            boundary,
            {
                "on_part_begin": begin,
                "on_header_field": lambda data, start, end: line.extend(data[start:end]),
                "on_header_value": header_value,
                "on_header_end": end_header,
                "on_part_data": lambda data, start, end: parts[-1].body.append(data[start:end]),
                "on_end": lambda: ended.append(True),
            },
        )
        with body.open() as file:
            while piece := file.read(2**20):
                parser.write(piece)
    except (FormParserError, ValueError) as error:
        raise UnreadableData(f"The form cannot be read: {error}.") from None
    files = [part for part in parts if part.name == "file"]
    if not ended or len(files) > 1:
        raise UnreadableData("The form must be whole, with one file in the field named file.")
    if stray := [part.name for part in parts if part.name != "file" and part.body.path]:
        raise InvalidRequest(f"Send the file in the field named file, not {stray[0][:60]!r}.")
    fields = [(part.name, part.body.content().decode(errors="replace")) for part in parts if part.name != "file"]
    return files[0] if files else None, [(name, value) for name, value in fields if value]
