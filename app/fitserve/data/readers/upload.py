"""A request's body, and which reader it goes to."""

import gzip
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Literal

from fitserve.data.readers.arrow import read_arrow, read_parquet
from fitserve.data.readers.body import Body
from fitserve.data.readers.delimited import read_delimited
from fitserve.data.readers.folders import is_picture_file, opened, read_folders
from fitserve.data.readers.limits import Limits
from fitserve.data.readers.text import as_utf8, charset_of
from fitserve.data.readers.vectors import read_vectors
from fitserve.data.table import ALL_COLUMNS, Decimal, Table, Wanted
from fitserve.errors import UnreadableData, UnsupportedMediaType
from fitserve.notices import Notice
from fitserve.wording import listed, quoted
from fitserve.workload import take_turn

Format = Literal["json", "jsonl", "csv", "parquet", "arrow", "xlsx", "zip"]

# The first of each is the one to document and to answer with.
MEDIA_TYPES: dict[Format, tuple[str, ...]] = {
    # What curl and others send when no type is given counts as JSON.
    "json": ("application/json", "application/x-www-form-urlencoded", ""),
    "jsonl": (
        "application/jsonl",
        "application/x-ndjson",
        "application/ndjson",
        "application/jsonlines",
        "application/x-jsonlines",
    ),
    "csv": ("text/csv", "application/csv", "text/tab-separated-values", "text/tsv", "text/plain"),
    "parquet": ("application/vnd.apache.parquet", "application/x-parquet", "application/parquet"),
    "arrow": ("application/vnd.apache.arrow.stream", "application/vnd.apache.arrow.file"),
    "xlsx": ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",),
    "zip": ("application/zip", "application/x-zip-compressed"),
}
FORMATS = {media_type: name for name, media_types in MEDIA_TYPES.items() for media_type in media_types}
_SUFFIXES: dict[str, Format] = {f".{name}": name for name in MEDIA_TYPES}
_SUFFIXES |= {
    ".tsv": "csv",
    ".txt": "csv",
    ".vec": "csv",
    ".ndjson": "jsonl",
    ".feather": "arrow",
    ".arrows": "arrow",
    ".pq": "parquet",
}
_UNTYPED = ("application/octet-stream", "application/gzip", "application/x-gzip")
_SIGNATURES: dict[bytes, Format] = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"PK\3\4": "zip",
    b"{": "json",
    b"[": "json",
}
GZIP, ZIP = b"\x1f\x8b", b"PK\3\4"


@dataclass(slots=True)
class Upload:
    body: Body
    format: Format = "json"
    charset: str | None = None
    decimal: Decimal | None = None
    sheet: str | None = None
    may_name_dataset: bool = True


def format_of(media_type: str, file_name: str, body: Body) -> Format:
    """A file's name says more than the type that a browser guessed for it."""
    if file_name and (named := _SUFFIXES.get(PurePosixPath(file_name.lower().removesuffix(".gz")).suffix)):
        return named
    if media_type in _UNTYPED:
        return next((name for start, name in _SIGNATURES.items() if body.starts_with(start)), "csv")
    if media_type not in FORMATS:
        known = ", ".join(media_types[0] for media_types in MEDIA_TYPES.values())
        raise UnsupportedMediaType(f"fitserve does not read the Content-Type {quoted(media_type)}. It reads {known}.")
    return FORMATS[media_type]


def read_file(upload: Upload, limits: Limits) -> Table:
    """For the formats whose readers release the GIL."""
    (table,) = file_parts(upload, limits, ALL_COLUMNS, in_parts=False)
    return table


def file_parts(upload: Upload, limits: Limits, wanted: Wanted, in_parts: bool) -> Iterator[Table]:
    """Parquet and Arrow can be far larger than their bytes, so they come in parts, with the wanted columns alone."""
    if upload.format == "csv":
        notices: list[Notice] = []
        text = as_utf8(upload.body, upload.charset or charset_of(upload.body, notices)).view()
        yield read_vectors(text, limits) or read_delimited(text, upload.decimal, limits, notices)
    elif upload.format == "zip":
        with upload.body.open() as file:
            yield read_folders(file, limits)
    else:
        yield from (read_parquet if upload.format == "parquet" else read_arrow)(
            upload.body.view(), limits, wanted, in_parts
        )


def gunzip(body: Body, limits: Limits) -> Body:
    try:
        with body.open() as packed, gzip.open(packed) as file:
            return _copied(file, body, limits)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UnreadableData(f"The body is not a whole gzip file: {error}.") from None


def unzipped(body: Body, limits: Limits) -> tuple[Body, Format]:
    """Tells what a zip file is: a workbook, pictures, or one table, which is then taken out of it."""
    with body.open() as file, opened(file) as (archive, entries):
        if any(path.parts[0] == "xl" for path in entries):
            return body, "xlsx"
        tables = [path for path in entries if _SUFFIXES.get(path.suffix.lower(), "zip") != "zip"]
        tables = [path for path in tables if path.suffix.lower() != ".txt"] or tables  # The others are notes on it.
        if not tables or any(map(is_picture_file, entries)):
            return body, "zip"
        if len(tables) > 1:
            raise UnreadableData(f"The zip file holds several tables, {listed(map(str, tables))}; send one.")
        with archive.open(entries[tables[0]]) as member:
            return _copied(member, body, limits), _SUFFIXES[tables[0].suffix.lower()]


def _copied(file: IO[bytes] | gzip.GzipFile, beside: Body, limits: Limits) -> Body:
    plain = beside.another()
    while part := file.read(2**20):
        plain.append(part)
        limits.require_bytes(plain.size)
        take_turn()
    return plain
