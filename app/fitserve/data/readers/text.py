"""From a file's bytes to UTF-8."""

import codecs
import re
from mmap import mmap

import chardet
import numpy as np

from fitserve.data.readers.body import Body
from fitserve.errors import UnreadableData
from fitserve.notices import Notice
from fitserve.wording import quoted
from fitserve.workload import take_turn

Bytes = bytes | mmap

_STEP = 2**22
_EXAMINED_BYTES = 2**20
_IN_USE = chardet.EncodingEra.MODERN_WEB  # On little evidence, chardet would also pick code pages of mainframes.
_SURE = 0.1
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|$)")


def charset_of(body: Body, notices: list[Notice]) -> str:
    found = chardet.detect(body.view()[:_EXAMINED_BYTES], encoding_era=_IN_USE, max_bytes=_EXAMINED_BYTES)
    if found["encoding"] is None:
        raise UnreadableData("The body is not text. Check its Content-Type and its charset=.")
    if found["confidence"] < _SURE:
        detail = (
            f"The file is read as {found['encoding']}. If its letters come out wrong, add its charset= to the query."
        )
        notices.append(Notice("charset_guessed", detail))
    return found["encoding"]


def as_utf8(body: Body, charset: str) -> Body:
    try:
        if codecs.lookup(charset).name in ("utf-8", "utf-8-sig", "ascii"):
            return body
        b"".decode(charset), "x".encode(charset)  # Refuses codecs that are not for text.
        decoder, converted = codecs.getincrementaldecoder(charset)(), body.another()
        with body.open() as file:
            while part := file.read(_STEP):
                converted.append(decoder.decode(part).encode())
                take_turn()
        converted.append(decoder.decode(b"", final=True).encode())
    except (LookupError, ValueError) as error:
        raise not_in_charset(charset, error) from None
    return converted


def not_in_charset(charset: str, error: Exception) -> UnreadableData:
    detail = f"The file is not all text in the charset {quoted(charset)} ({str(error)[:200]})."
    return UnreadableData(f"{detail} Save it as UTF-8, or add its charset= to the Content-Type.")


def line_end(text: Bytes, start: int) -> int:
    line = _LINE.match(text, min(start, len(text)))
    return line.end() if line else len(text)


def count_of(text: Bytes, byte: bytes) -> int:
    """In pieces, and without the GIL."""
    values = np.frombuffer(text, np.uint8)
    return sum(int(np.count_nonzero(values[at : at + _STEP] == byte[0])) for at in range(0, len(values), _STEP))
