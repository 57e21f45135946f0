"""Aliases."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from pydantic import Field

from fitserve.api.common import ContextDep, Name, example, reply
from fitserve.api.openapi import replies, takes_json
from fitserve.api.uploads import upload_of
from fitserve.data.readers.json import decode
from fitserve.service import aliases
from fitserve.service.aliases import Alias
from fitserve.service.catalogue import Page
from fitserve.validation import Strict, validated

router = APIRouter(prefix="/v1/models/{name}/aliases", tags=["aliases"])
AliasName = Annotated[
    str, Path(description="The bare model name serves the alias `default`.", openapi_examples=example("live"))
]


class AliasBody(Strict):
    version: int = Field(ge=1, le=10**11)
    force: bool = Field(False, description="Move it even if requests that it answers today would be refused.")


@router.put("/{alias}", responses=replies(Alias), openapi_extra=takes_json(AliasBody, {"version": 1}))
async def set_alias(context: ContextDep, request: Request, name: Name, alias: AliasName) -> Response:
    """Every API process serves the new version as soon as this has answered."""
    upload, _ = await upload_of(request)
    body = validated(AliasBody, decode(upload.body.view()[:4096]))
    return reply(await aliases.set_alias(context, name, alias, body.version, body.force))


@router.get("", responses=replies(Page[Alias]))
def list_aliases(context: ContextDep, name: Name) -> Response:
    return reply(aliases.list_aliases(context, name))


@router.get("/{alias}", responses=replies(Alias))
def get_alias(context: ContextDep, name: Name, alias: AliasName) -> Response:
    return reply(aliases.get_alias(context, name, alias))


@router.delete("/{alias}", status_code=204)
def delete_alias(context: ContextDep, name: Name, alias: AliasName) -> None:
    aliases.delete_alias(context, name, alias)
