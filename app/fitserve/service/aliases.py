"""Sets, finds and deletes aliases."""

import asyncio

from msgspec import Struct

from fitserve.service.catalogue import Page
from fitserve.service.context import Context


class Alias(Struct):
    model: str
    alias: str
    version: int


async def set_alias(context: Context, name: str, alias: str, version: int, force: bool) -> Alias:
    await asyncio.to_thread(context.models.set_alias, name, alias, version, force)
    return Alias(name, alias, version)


def list_aliases(context: Context, name: str) -> Page[Alias]:
    return Page([Alias(name, *each) for each in sorted(context.models.aliases(name).items())], None)


def get_alias(context: Context, name: str, alias: str) -> Alias:
    return Alias(name, alias, context.models.aliased(name, alias))


def delete_alias(context: Context, name: str, alias: str) -> None:
    context.models.delete_alias(name, alias)
