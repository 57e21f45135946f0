"""The pattern that the names of models, aliases and datasets follow."""

import re

from fitserve.errors import InvalidRequest
from fitserve.wording import quoted

NAME = "[a-z][a-z0-9_-]{0,63}"


def require_name(name: str) -> None:
    if not re.fullmatch(NAME, name):
        detail = "has at most 64 lower-case letters, digits, - and _, and starts with a letter"
        raise InvalidRequest(f"{quoted(name)} cannot be a name: one {detail}.")
