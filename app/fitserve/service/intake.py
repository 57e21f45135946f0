"""From a request's body to its table and its other fields, without holding up other requests."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import Any, TypeVar

from fitserve.data.readers.body import on_content
from fitserve.data.readers.json import read_json, read_json_lines
from fitserve.data.readers.upload import Upload, read_file
from fitserve.data.readers.workbook import read_workbook
from fitserve.data.table import Table
from fitserve.errors import Forbidden, InvalidRequest, UnreadableData
from fitserve.service.context import Context
from fitserve.wording import quoted

Result = TypeVar("Result")

SMALL_BYTES = 4096  # Handing this to a thread would cost more than reading it.


async def run(work: Callable[..., Result], *arguments: Any, inline: bool) -> Result:
    return work(*arguments) if inline else await asyncio.to_thread(work, *arguments)


async def read_source(
    context: Context, upload: Upload, query: dict[str, Any], with_checksum: bool = False
) -> tuple[dict[str, Any], Table | str]:
    """Gives the fields of the body and the query, and the table or the dataset's id."""
    body, checksum = upload.body, None
    if with_checksum and upload.format != "json":  # A JSON body holds the options too, so its cells are hashed instead.
        checksum = asyncio.create_task(run(lambda: sha256(body.view()).hexdigest(), inline=body.size < SMALL_BYTES))
    fields, table = await _read(context, upload) if body.size else ({}, None)
    if checksum is not None and table is not None:
        table = replace(table, sha256=await checksum)
    if not upload.body.size and "dataset" not in query:
        raise UnreadableData("The body or its file is empty; send a table.")
    if both := fields.keys() & query.keys():
        raise InvalidRequest(f"{quoted(min(both))} is in both the body and the query string; give it once.")
    fields |= query
    dataset = fields.pop("dataset", None)
    if dataset is not None and not upload.may_name_dataset:  # keep, warnings and errors would show its cells.
        raise Forbidden("This key may not read stored datasets; send the rows, or use FITSERVE_API_KEY.")
    if (table is None) == (dataset is None) or not isinstance(dataset, str | None):
        raise InvalidRequest(
            "Send exactly one of rows, columns, X (with y), the id of a dataset, or a file as the body."
        )
    return fields, table if dataset is None else dataset  # type: ignore[return-value]


async def read_table(context: Context, upload: Upload, query: dict[str, Any]) -> tuple[dict[str, Any], Table]:
    fields, source = await read_source(context, upload, query)
    return fields, source if isinstance(source, Table) else await asyncio.to_thread(
        context.tables.dataset_table, source
    )


async def _read(context: Context, upload: Upload) -> tuple[dict[str, Any], Table | None]:
    body, limits = upload.body, context.limits
    if upload.format not in ("json", "jsonl", "xlsx"):
        return {}, await run(read_file, upload, limits, inline=upload.format == "csv" and body.size < SMALL_BYTES)
    limits.require_object_bytes(body.size)
    readers: dict[str, Callable[[bytes], Table | tuple[dict[str, Any], Table | None]]] = {
        "json": partial(read_json, limits=limits),
        "jsonl": partial(read_json_lines, limits=limits),
        "xlsx": partial(read_workbook, sheet=upload.sheet, limits=limits),
    }
    read = readers[upload.format]
    if body.path:
        found = await context.side_process.run(on_content, read, body.path)
    else:
        found = await run(read, body.content(), inline=body.size < SMALL_BYTES and upload.format != "xlsx")
    return ({}, found) if isinstance(found, Table) else found
