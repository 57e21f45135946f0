"""Stores a table for later requests to name."""

from dataclasses import replace
from typing import Any

from fitserve.data.describing import describe
from fitserve.data.readers.upload import Upload
from fitserve.data.table import Table
from fitserve.errors import InvalidRequest
from fitserve.names import require_name
from fitserve.service.context import Context
from fitserve.service.intake import read_source
from fitserve.store.tables import Dataset, new_id
from fitserve.validation import Strict, validated
from fitserve.workload import take_turn


async def add_dataset(context: Context, name: str, upload: Upload, query: dict[str, Any]) -> Dataset:
    require_name(name)
    return await context.admission.run(_store, context, name, upload, query)


def dataset(context: Context, ref: str) -> Dataset:
    return context.tables.dataset(ref)


def delete_dataset(context: Context, ref: str) -> None:
    context.tables.delete_dataset(ref)


def _store(context: Context, name: str, upload: Upload, query: dict[str, Any]) -> Dataset:
    fields, table = read_source(context, upload, query)
    validated(Strict, fields)
    if not isinstance(table, Table) or not table.rows or not table.columns:
        raise InvalidRequest("A dataset needs rows: send a file, or JSON rows or columns.")
    table = replace(table, sha256=table.checksum())
    columns, notices = describe(table)
    described = Dataset(new_id(name), table.rows, columns, notices, table.sha256)
    take_turn()
    context.tables.add_dataset(table, described)
    return described
