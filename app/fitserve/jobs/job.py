"""A job, as it is queued and as it is reported. These names are stored in the queue: never change them."""

from typing import Any, Literal

from msgspec import Struct

from fitserve.errors import Failure

APPLICATION, APPLICATION_VERSION = "fitserve", "1"
QUEUE, WORKFLOW, PROGRESS = "jobs", "run_job", "progress"
RUNS = 3  # A job that kills its worker this often fails.

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Order(Struct):
    """What a worker is asked to do."""

    name: str
    spec: dict[str, Any]
    input: str
    fingerprint: str | None = None  # Of the request, if it had an idempotency key.


class Outcome(Struct):
    result: Any = None
    error: Failure | None = None


class Job(Struct):
    id: str
    status: Status
    order: Order
    created: str
    progress: dict[str, Any] | None = None
    result: Any = None
    error: Failure | None = None

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running")
