"""What a reference such as churn, churn@3 or churn@live means."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from fitserve.errors import NotFound
from fitserve.names import NAME
from fitserve.store.index import Index
from fitserve.wording import listed, quoted

_REF = re.compile(rf"({NAME})(?:@(?:([0-9]{{1,12}})|({NAME})))?")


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


def keys_in(name: str, index: Index) -> list[Key]:
    """Oldest first."""
    if not index.versions:
        raise NotFound(f"There is no model {quoted(name)}; fit one with POST /v1/models/{name}/fit.")
    return [Key(name, version, job) for version, job in sorted(index.versions.items())]


def key_in(ref: str, index: Index, was_refused: Callable[[Key], bool]) -> Key:
    """A bare name passes over a version whose promotion was refused, unless it has been given an alias since."""
    name, version, alias = parse_ref(ref)
    keys = keys_in(name, index)
    if version is None and (version := index.aliases.get(alias or "default")) is None:
        if alias is not None:
            raise NotFound(f"{name} has no alias {quoted(alias)}; it has {listed(index.aliases) or 'none'}.")
        for key in reversed(keys):
            if key.version in index.aliases.values() or not was_refused(key):
                return key
        raise NotFound(f"Every version of {name} failed its promote rule; ask for one by number, or give it an alias.")
    if version not in index.versions:
        raise NotFound(f"There is no {ref}; {name} has the versions {listed(sorted(index.versions, reverse=True))}.")
    return Key(name, version, index.versions[version])
