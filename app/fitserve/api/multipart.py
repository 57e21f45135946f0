"""A form upload: the file in the field `file`, and any other fields."""

import io
from typing import NamedTuple, cast

from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field as FormField
from python_multipart.multipart import File

from fitserve.data.readers.body import Body
from fitserve.errors import InvalidRequest, UnreadableData
from fitserve.workload import take_turn

_MAX_PARTS = 100
_PIECE_BYTES = 2**20


class FormFile(NamedTuple):
    body: Body
    name: str
    content_type: bytes


def read_form(body: Body, boundary: str) -> tuple[FormFile | None, list[tuple[str, str]]]:
    parts: list[FormField | File] = []
    ended: list[bool] = []

    def add(part: FormField | File) -> None:
        if len(parts) == _MAX_PARTS:
            raise InvalidRequest(f"A form may have {_MAX_PARTS} fields.")
        parts.append(part)

    try:
        parser = FormParser(
            "multipart/form-data", add, add, lambda: ended.append(True), boundary, config={"UPLOAD_DIR": body.folder}
        )
        with body.open() as file:
            while piece := file.read(_PIECE_BYTES):
                parser.write(piece)
                take_turn()
    except (FormParserError, ValueError) as error:
        raise UnreadableData(f"The form cannot be read: {error}.") from None
    named = [((part.field_name or b"").decode(errors="replace"), part, _content(part, body)) for part in parts]
    files = [(part, content) for name, part, content in named if name == "file"]
    if not ended or len(files) > 1:
        raise UnreadableData("The form must be whole, with one file in the field named file.")
    if stray := [name for name, _, content in named if name != "file" and content.path]:
        raise InvalidRequest(f"Send the file in the field named file, not {stray[0][:60]!r}.")
    fields = [
        (name, content.content().decode(errors="replace"))
        for name, _, content in named
        if name != "file" and content.size
    ]
    for part, content in files:
        name = (part.file_name or b"").decode(errors="replace") if isinstance(part, File) else ""
        return FormFile(content, name, (part.content_type or "text/plain").encode("latin-1")), fields
    return None, fields


def _content(part: FormField | File, beside: Body) -> Body:
    content = beside.another()
    if not isinstance(part, File):
        content.append(part.value or b"")
    elif part.in_memory:
        content.append(cast(io.BytesIO, part.file_object).getvalue())
    else:
        content.adopt(part.file_object, part.size)
    return content
