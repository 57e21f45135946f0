"""A request's body, and which reader it goes to."""

import gzip
import zlib
from dataclasses import dataclass

from fitserve.data.readers.arrow import read_parquet
from fitserve.data.readers.body import Body
from fitserve.data.readers.delimited import read_delimited
from fitserve.data.readers.folders import read_folders
from fitserve.data.readers.limits import Limits
from fitserve.data.readers.vectors import read_vectors
from fitserve.data.table import Decimal, Table
from fitserve.errors import UnreadableData, UnsupportedMediaType, quoted

# What curl and others send when no type is given counts as JSON.
JSON = {"application/json", "application/x-www-form-urlencoded", ""}
DELIMITED = {"text/csv", "application/csv", "text/tab-separated-values", "text/plain"}
ZIP = {"application/zip", "application/x-zip-compressed"}
PARQUET = {"application/vnd.apache.parquet", "application/x-parquet", "application/parquet"}


@dataclass(slots=True)
class Upload:
    body: Body
    media_type: str = "application/json"
    charset: str | None = None
    decimal: Decimal | None = None


def read_file(upload: Upload, limits: Limits) -> Table:
    if upload.media_type in DELIMITED:
        text = upload.body.content()
        return read_vectors(text, limits) or read_delimited(text, upload.charset, upload.decimal, limits)
    if upload.media_type in ZIP:
        with upload.body.open() as file:
            return read_folders(file, limits)
    if upload.media_type in PARQUET:
        return read_parquet(upload.body.content(), limits)
    detail = f"The Content-Type {quoted(upload.media_type)} is not one that fitserve reads."
    raise UnsupportedMediaType(f"{detail} Send application/json, text/csv or application/vnd.apache.parquet.")


def gunzip(body: Body, plain: Body, limits: Limits) -> Body:
    try:
        with body.open() as packed, gzip.open(packed) as file:
            while part := file.read(2**20):
                plain.append(part)
                limits.require_bytes(plain.size)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UnreadableData(f"The body is not a whole gzip file: {error}.") from None
    return plain
