"""What can go wrong, and what a user is told when nothing did."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import ClassVar, Literal

from msgspec import Struct

NoticeCode = Literal[
    "collinear",
    "column_ignored",
    "column_renamed",
    "diverged",
    "few_rows_a_level",
    "no_known_words",
    "no_standard_errors",
    "not_converged",
    "penalty_chosen",
    "positive_assumed",
    "rows_dropped",
    "rows_skipped",
    "schema_changed",
    "separation",
    "target_leak",
    "task_inferred",
    "theta_unbounded",
    "type_inferred",
    "unseen_category",
    "unseen_class",
    "values_binned",
    "values_filled",
]


class Notice(Struct, frozen=True, omit_defaults=True):
    """A warning: something was dropped, filled or chosen for the user."""

    code: NoticeCode
    detail: str
    column: str | None = None


class Failure(Struct, frozen=True):
    """A DomainError as plain data, fit to be kept with a job."""

    code: str
    detail: str
    column: str | None = None
    row: int | None = None


class DomainError(Exception):
    """`detail` names the cause and the way out."""

    code: ClassVar[str] = "internal_error"

    def __init__(self, detail: str, column: str | None = None, row: int | None = None) -> None:
        super().__init__(detail)
        self.detail, self.column, self.row = detail, column, row

    def failure(self) -> Failure:
        return Failure(self.code, self.detail, self.column, self.row)


class InvalidRequest(DomainError):
    code = "invalid_request"


class UnreadableData(DomainError):
    code = "unreadable_data"


class MissingColumn(DomainError):
    code = "missing_column"


class InvalidValue(DomainError):
    code = "invalid_value"


class InvalidTarget(DomainError):
    code = "invalid_target"


class Infeasible(DomainError):
    code = "infeasible"


class Unauthorized(DomainError):
    code = "unauthorized"


class Forbidden(DomainError):
    code = "forbidden"


class NotFound(DomainError):
    code = "not_found"


class Conflict(DomainError):
    code = "conflict"


class TooLarge(DomainError):
    code = "too_large"


class UnsupportedMediaType(DomainError):
    code = "unsupported_media_type"


class QueueFull(DomainError):
    code = "queue_full"


class Unavailable(DomainError):
    code = "unavailable"


class CorruptStore(DomainError):
    code = "corrupt_store"


def quoted(value: object) -> str:
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def listed(values: Iterable[object], most: int = 8) -> str:
    items = list(values)
    shown = ", ".join(map(quoted, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, known: Iterable[str]) -> str:
    names = list(known)
    close = get_close_matches(name[:200], [other for other in names[:5000] if len(other) <= 200], n=1)
    return f"Did you mean {quoted(close[0])}?" if close else f"There is: {listed(names) or 'nothing'}."
