"""Finds and deletes what is stored, and lists it a page at a time. `after` is the `next` of the page before."""

import asyncio
import logging
import sys
from collections.abc import Callable, Iterable
from io import BytesIO
from typing import Any, Generic, TypeVar

from msgspec import Struct

from fitserve.data.writers import TableFormat, TableWriter
from fitserve.errors import CorruptStore, InvalidRequest, NotFound
from fitserve.model.relativities import MAX_INPUTS
from fitserve.model.version import Version
from fitserve.report import pages
from fitserve.service.cache import Loaded
from fitserve.service.context import Context
from fitserve.store.references import Key
from fitserve.store.tables import Dataset

log = logging.getLogger(__name__)

Item = TypeVar("Item")


class Page(Struct, Generic[Item]):
    items: list[Item]
    next: str | None


def models(context: Context, limit: int, after: str) -> Page[Version]:
    """The version that each name serves."""
    names = (name for name in context.models.names() if name > after)
    return _page(names, lambda name: context.models.version(context.models.resolve(name)), limit)


def versions(context: Context, name: str, limit: int, after: int) -> Page[Version]:
    keys = {str(key.version): key for key in context.models.keys(name) if key.version > after}
    return _page(keys, lambda number: context.models.version(keys[number]), limit)


def version(context: Context, ref: str) -> Version:
    return context.models.version(context.models.resolve(ref))


def version_keys(context: Context, name: str | None = None) -> list[Key]:
    """Lists the versions of one name, or of all."""
    return list(context.models.all_keys()) if name is None else context.models.keys(name)


async def delete_model(context: Context, ref: str) -> None:
    await asyncio.to_thread(context.models.delete, ref)
    context.cache.release_encoders(ref.partition("@")[0])


def repair(context: Context, name: str) -> Page[Version]:
    context.models.repair(name)
    return versions(context, name, sys.maxsize, 0)


async def loaded(context: Context, ref: str) -> Loaded:
    return await context.cache.get(ref)


def unload(context: Context, name: str) -> None:
    """Frees the memory of a name's versions. A request loads its version again."""
    context.cache.evict(context.models.keys(name))


def datasets(context: Context, limit: int, after: str) -> Page[Dataset]:
    return _page((each for each in context.tables.dataset_ids() if each > after), context.tables.dataset, limit)


async def summary(context: Context, ref: str, limit: int, after: int) -> dict[str, Any]:
    key, model, _ = await context.cache.get(ref)
    found = await context.admission.run(model.summary, slice(after, after + limit))
    paged = (table["levels_total"] for table in found["relativities"] if table["form"] != "curve")
    more = after + limit < max([found["terms_total"], *paged])
    return {"model": key.name, "version": key.version} | found | {"next": str(after + limit) if more else None}


async def relativities(context: Context, ref: str, form: TableFormat) -> bytes:
    key, model, _ = await context.cache.get(ref)

    def written() -> bytes:
        if not model.relativities:
            detail = f"{key.name}@{key.version} has no relativities. They need a linear, logistic or glm model"
            raise InvalidRequest(f"{detail} with no text and up to {MAX_INPUTS} inputs, fitted by a recent release.")
        writer = TableWriter(file := BytesIO(), form)
        for table in model.relativities:
            writer.write(table.as_arrow())
        writer.finish([])
        return file.getvalue()

    return await context.admission.run(written)


async def report(context: Context, ref: str) -> str:
    key, model, _ = await context.cache.get(ref)
    return await context.admission.run(lambda: pages.report_page(model, context.models.version(key)))


def front_page(context: Context) -> str:
    found = models(context, 200, "")
    return pages.front_page(found.items, found.next is not None, context.queue.newest(20, 0))


def _page(cursors: Iterable[str], read: Callable[[str], Item], limit: int) -> Page[Item]:
    """What was deleted meanwhile, or is damaged, does not hide the rest."""
    found: dict[str, Item] = {}
    for cursor in cursors:
        try:
            item = read(cursor)
        except NotFound:
            continue
        except CorruptStore as error:
            log.error("%s", error.detail)
            continue
        if len(found) == limit:
            return Page(list(found.values()), next(reversed(found)))
        found[cursor] = item
    return Page(list(found.values()), None)
