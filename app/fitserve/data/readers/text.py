"""From a file's bytes to UTF-8."""

import codecs
import re
from mmap import mmap

import numpy as np
from charset_normalizer import from_bytes

from fitserve.data.readers.body import Body
from fitserve.errors import UnreadableData
from fitserve.wording import quoted
from fitserve.workload import take_turn

Bytes = bytes | mmap

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030"]
_STEP = 2**22
_SAMPLE = 2**18
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|$)")


def as_utf8(body: Body, charset: str | None) -> Body:
    charset = charset or _detected(body.view())
    try:
        if codecs.lookup(charset).name in ("utf-8", "ascii"):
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


def _detected(text: Bytes) -> str:
    matches = from_bytes(_telling_part(text), cp_isolation=_ENCODINGS, threshold=1e9, preemptive_behaviour=False)
    # Other text is almost never valid UTF-8, while odd UTF-8 can look more natural as something else.
    match = max(
        (each for each in matches if "\0" not in str(each)),
        key=lambda each: "utf_8" in each.could_be_from_charset,
        default=None,
    )
    if match is None or b"\0\0\0" in text[:_SAMPLE]:
        raise UnreadableData("The body holds NUL characters, or is not text. Check its Content-Type and its charset=.")
    return match.encoding


def _telling_part(text: Bytes) -> bytes:
    """All of a small file; of a large one, the lines from its first byte beyond ASCII."""
    if len(text) <= _SAMPLE or b"\0" in text[:4]:
        return text[:_SAMPLE]
    values = np.frombuffer(text, np.uint8)
    at = next((at for at in range(0, len(values), _STEP) if values[at : at + _STEP].max() > 127), 0)
    start = text.rfind(b"\n", 0, at + int((values[at : at + _STEP] > 127).argmax())) + 1
    return text[start : line_end(text, start + _SAMPLE)]
