"""From a request's body to its table and its other fields, without holding up other requests."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from fitserve.data.readers.body import on_content
from fitserve.data.readers.json import read_json
from fitserve.data.readers.upload import JSON, Upload, read_file
from fitserve.data.table import Table
from fitserve.errors import InvalidRequest, quoted
from fitserve.service.context import Context

Result = TypeVar("Result")

SMALL_BYTES = 4096  # Handing this to a thread would cost more than reading it.


async def run(work: Callable[..., Result], *arguments: Any, inline: bool) -> Result:
    return work(*arguments) if inline else await asyncio.to_thread(work, *arguments)


async def read_source(context: Context, upload: Upload, query: dict[str, Any]) -> tuple[dict[str, Any], Table | str]:
    """The fields of the body and the query, and the table or the dataset's id."""
    size, table = upload.body.size, None
    if not size:
        fields: dict[str, Any] = {}
    elif upload.media_type not in JSON:
        fields, table = {}, await asyncio.to_thread(read_file, upload, context.limits)
    elif upload.body.path:
        fields, table = await context.side_process.run(on_content, read_json, upload.body.path, context.limits)
    else:
        fields, table = await run(read_json, upload.body.content(), context.limits, inline=size < SMALL_BYTES)
    if both := fields.keys() & query.keys():
        raise InvalidRequest(f"{quoted(min(both))} is in both the body and the query string; give it once.")
    fields |= query
    dataset = fields.pop("dataset", None)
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
