"""A job, as it is queued and as it is reported. These names are stored in the queue: never change them."""

from typing import Any, Literal

from msgspec import Struct

from fitserve.errors import Failure

APPLICATION, APPLICATION_VERSION = "fitserve", "1"
QUEUE, SMALL_QUEUE, CUDA_QUEUE, WORKFLOW = "jobs", "small_jobs", "cuda_jobs", "run_job"
EVALUATION = "~evaluation"  # Stands where a model's name would.
CUDA = ".cuda"  # Ends the id of a worker that has a GPU.
RUNS = 3  # A job fails once this many workers have died with it in hand.
MEMORY_ADVICE = "use fewer rows or terms, or a smaller batch_size"

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Order(Struct):
    """What a worker is asked to do."""

    name: str
    spec: dict[str, Any]
    input: str
    fingerprint: str | None = None  # Of the request, if it had an idempotency key.
    is_small: bool = False  # It may run beside another job.

    @property
    def evaluates(self) -> bool:
        return self.name == EVALUATION

    @property
    def device(self) -> str:
        return self.spec.get("device", "auto")

    @property
    def queue(self) -> str:
        return CUDA_QUEUE if self.device == "cuda" else SMALL_QUEUE if self.is_small else QUEUE


class Outcome(Struct):
    result: Any = None
    error: Failure | None = None


class Moved(Exception):
    """The job is to wait again, in this queue."""

    def __init__(self, queue: str) -> None:
        super().__init__(queue)
        self.queue = queue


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
