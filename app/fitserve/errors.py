"""The errors that a request can end in."""

from typing import ClassVar

from msgspec import Struct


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


class EncoderUnavailable(DomainError):
    code = "encoder_unavailable"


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


class TimedOut(DomainError):
    code = "timed_out"


class QueueFull(DomainError):
    code = "queue_full"


class Unavailable(DomainError):
    code = "unavailable"


class CorruptStore(DomainError):
    code = "corrupt_store"
