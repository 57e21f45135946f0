"""Validates the fields of a request, and words what is wrong with them."""

from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from fitserve.errors import InvalidRequest
from fitserve.wording import quoted

Spec = TypeVar("Spec", bound=BaseModel)


def validated(kind: type[Spec], fields: dict[str, Any]) -> Spec:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise InvalidRequest(described(error.errors())) from None


def described(errors: Any) -> str:
    """pydantic's errors as sentences, one for each field."""
    reasons: dict[str, list[str]] = {}
    for error in errors:
        # A union puts the name of each member that it tried into the path.
        path = [str(part)[:60] for part in error["loc"]]
        while path and (
            "[" in path[-1] or path[-1] in ("constrained-float", "constrained-int", "bool", "int", "float", "str")
        ):
            path.pop()
        reason = error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            reason = "there is no such option"
        elif error["type"] not in ("missing", "value_error", "union_tag_invalid"):
            reason = f"{reason}, not {quoted(error['input'])}"
        reasons.setdefault(".".join(path) or "The request", []).append(reason[:300])
    return " ".join(f"{path}: {'; or '.join(found[:3])}." for path, found in list(reasons.items())[:5])


class Strict(BaseModel):
    """An unknown option is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
