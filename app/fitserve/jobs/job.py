"""A job, as it is queued and as it is reported. These names are stored in the queue: never change them."""

from typing import Any, Literal

from msgspec import Struct

from fitserve.errors import Failure

APPLICATION, APPLICATION_VERSION = "fitserve", "1"
QUEUE, CUDA_QUEUE, WORKFLOW, PROGRESS = "jobs", "cuda_jobs", "run_job", "progress"
EVALUATION = "~evaluation"  # Stands where a model's name would.
CUDA = ".cuda"  # Ends the id of a worker that has a GPU.
RUNS = 3  # A job that kills its worker this often fails.

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Order(Struct):
    """What a worker is asked to do."""

    name: str
    spec: dict[str, Any]
    input: str
    fingerprint: str | None = None  # Of the request, if it had an idempotency key.

    @property
    def evaluates(self) -> bool:
        return self.name == EVALUATION

    @property
    def queue(self) -> str:
        return CUDA_QUEUE if self.spec.get("device") == "cuda" else QUEUE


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
