"""From a request's body to its table and its other fields. All but a small body is read under `Admission`."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from hashlib import sha256
from typing import Any, TypeVar

from fitserve.data.readers.body import Body
from fitserve.data.readers.json import read_json, read_json_lines
from fitserve.data.readers.upload import Upload, file_parts
from fitserve.data.readers.workbook import is_small_workbook, read_workbook
from fitserve.data.table import ALL_COLUMNS, Table, Wanted
from fitserve.errors import Forbidden, InvalidRequest, UnreadableData
from fitserve.service.context import Context
from fitserve.wording import quoted
from fitserve.workload import claim

Result = TypeVar("Result")
Fields = dict[str, Any]

SMALL_BYTES = 4096  # Handing this to a thread would cost more than reading it.
_JSON_GROWTH = 12  # A byte of JSON becomes about this many of Python's objects.
_HASHER = ThreadPoolExecutor(2)


def is_small(upload: Upload) -> bool:
    """The other formats are compressed, so their bytes say nothing of their work."""
    return upload.body.size < SMALL_BYTES and upload.format in ("json", "jsonl", "csv")


def read_source(context: Context, upload: Upload, query: Fields) -> tuple[Fields, Table | str]:
    """Gives the fields of the body and the query, and the whole table with its checksum, or the dataset's id."""
    checksum = None  # A JSON body holds the options too, so its cells are hashed instead.
    if upload.format != "json":
        checksum = _HASHER.submit(lambda: sha256(upload.body.view()).hexdigest())
    fields, source = read_parts(context, upload, query, ALL_COLUMNS, in_parts=False)
    if isinstance(source, str):
        return fields, source
    (table,) = source
    return fields, replace(table, sha256=checksum.result()) if checksum else table


def read_table(context: Context, upload: Upload, query: Fields, wanted: Wanted) -> tuple[Fields, Table]:
    fields, source = read_parts(context, upload, query, wanted, in_parts=False)
    (table,) = tables_of(context, source)
    return fields, table


def tables_of(context: Context, source: Iterator[Table] | str) -> Iterator[Table]:
    return iter([context.tables.dataset_table(source)]) if isinstance(source, str) else source


def read_parts(
    context: Context, upload: Upload, query: Fields, wanted: Wanted, in_parts: bool
) -> tuple[Fields, Iterator[Table] | str]:
    """A file is read as its parts are asked for. There is always one or more."""
    if not upload.body.size and "dataset" not in query:
        raise UnreadableData("The body or its file is empty; send a table.")
    fields, tables = _read(context, upload, wanted.with_kept(query), in_parts) if upload.body.size else ({}, None)
    if both := fields.keys() & query.keys():
        raise InvalidRequest(f"{quoted(min(both))} is in both the body and the query string; give it once.")
    fields |= query
    dataset = fields.pop("dataset", None)
    if dataset is not None and not upload.may_name_dataset:  # keep, warnings and errors would show its cells.
        raise Forbidden("This key may not read stored datasets; send the rows, or use FITSERVE_API_KEY.")
    if (tables is None) == (dataset is None) or not isinstance(dataset, str | None):
        raise InvalidRequest(
            "Send exactly one of rows, columns, X (with y), the id of a dataset, or a file as the body."
        )
    return fields, tables if dataset is None else dataset  # type: ignore[return-value]


def parsed(context: Context, read: Callable[..., Result], body: Body, *arguments: Any) -> Result:
    """Runs a reader that makes a Python object of each cell."""
    context.limits.require_object_bytes(body.size)
    if body.path:
        return context.side_process.read(read, body, *arguments)
    claim("parsing", _JSON_GROWTH * body.size)
    return read(body.content(), *arguments)


def _read(context: Context, upload: Upload, wanted: Wanted, in_parts: bool) -> tuple[Fields, Iterator[Table] | None]:
    body, limits = upload.body, context.limits
    if upload.format == "json":
        fields, table = parsed(context, read_json, body, limits, wanted)
        return fields, None if table is None else iter([table])
    if upload.format == "jsonl":
        return {}, iter([parsed(context, read_json_lines, body, limits, wanted)])
    if upload.format == "xlsx":
        limits.require_object_bytes(body.size)
        if not body.path and is_small_workbook(body.content()):
            return {}, iter([read_workbook(body.content(), upload.sheet, limits)])
        return {}, iter([context.side_process.read(read_workbook, body, upload.sheet, limits)])
    return {}, file_parts(upload, limits, wanted, in_parts)
