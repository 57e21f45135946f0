"""A name's index file, which says what versions and aliases exist, and what a reference means by it."""

import re
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import Struct

from fitserve.errors import CorruptStore, NotFound
from fitserve.names import NAME
from fitserve.store.files import FORMAT, require_known_format
from fitserve.wording import listed, quoted

_REF = re.compile(rf"({NAME})(?:@(?:([0-9]{{1,12}})|({NAME})))?")


class Index(Struct):
    format: int = FORMAT
    next: int = 1  # Outlives a delete, so that no number is used twice.
    versions: dict[int, str] = {}  # The job that published each.
    aliases: dict[str, int] = {}


class Key(NamedTuple):
    """Names one immutable model."""

    name: str
    version: int
    job: str


@lru_cache(maxsize=4096)
def parse_ref(ref: str) -> tuple[str, int | None, str | None]:
    if not (match := _REF.fullmatch(ref)):
        raise NotFound(f"There is no model {quoted(ref)}: a reference is a lower-case name, name@3 or name@alias.")
    return match[1], None if match[2] is None else int(match[2]), match[3]


@lru_cache(maxsize=4096)
def key_in(ref: str, index_text: bytes) -> Key:
    name, version, alias = parse_ref(ref)
    index = decode_index(name, index_text)
    if not index.versions:
        raise NotFound(f"There is no model {quoted(name)}; fit one with POST /v1/models/{name}/fit.")
    if version is None:
        version = index.aliases.get("default", max(index.versions)) if alias is None else index.aliases.get(alias)
    if version is None:
        raise NotFound(f"{name} has no alias {quoted(alias)}; it has {listed(index.aliases) or 'none'}.")
    if version not in index.versions:
        raise NotFound(f"There is no {ref}; {name} has the versions {listed(sorted(index.versions, reverse=True))}.")
    return Key(name, version, index.versions[version])


def decode_index(name: str, text: bytes) -> Index:
    try:
        index = msgspec.json.decode(text, type=Index)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise CorruptStore(f"The index of {name} is damaged ({error}); restore it from a backup.") from None
    require_known_format(index.format, f"The index of {name}")
    return index
