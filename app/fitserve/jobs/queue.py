"""Submits jobs and reports on them. It needs none of the code that runs them."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import msgspec
from dbos import DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, WorkflowSerializationFormat, WorkflowStatus

from fitserve.errors import Failure, NotFound
from fitserve.jobs.database import Database
from fitserve.jobs.deadline import Deadline
from fitserve.jobs.job import APPLICATION_VERSION, QUEUE, RUNS, WORKFLOW, Job, Order, Outcome, Status
from fitserve.store.files import StorePaths
from fitserve.store.runs import progress_of
from fitserve.wording import quoted

Result = TypeVar("Result")

LIVE = ["ENQUEUED", "PENDING"]
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
_STATUSES: dict[str, Status] = {
    "ENQUEUED": "queued",
    "PENDING": "running",
    "SUCCESS": "succeeded",
    "CANCELLED": "cancelled",
}
_FORGOTTEN_AT_ONCE = 200


class JobQueue:
    def __init__(self, database: Database, paths: StorePaths) -> None:
        self.revision, self._database, self._paths, self._deadline = database.revision, database, paths, Deadline()
        self._client = DBOSClient(
            system_database_url=database.url,
            serializer=DBOSPortableJSONSerializer(),
            retry_connection_errors=False,
            lazy=True,
        )
        self._places: tuple[int | None, dict[str, int]] = None, {}

    def submit(self, job_id: str, order: Order) -> None:
        """An id that is already in the queue is left as it is."""
        options: EnqueueOptions = {
            "queue_name": order.queue,
            "workflow_name": WORKFLOW,
            "workflow_id": job_id,
            "app_version": APPLICATION_VERSION,
            "serialization_type": WorkflowSerializationFormat.PORTABLE,
        }
        self._call(self._client.enqueue, options, msgspec.to_builtins(order))

    def get(self, ref: str) -> Job:
        """A model's name stands for its newest job."""
        where: dict[str, Any] = {"workflow_ids": [ref]} if "." in ref else {"workflow_id_prefix": f"{ref}."}
        if not ref.isprintable() or not (found := self._list(**where, sort_desc=True, limit=1)):
            raise NotFound(f"There is no job {quoted(ref)}; GET /v1/jobs lists them.")
        return self._job(found[0])

    def newest(self, limit: int, offset: int) -> list[Job]:
        return list(map(self._job, self._list(limit=limit, offset=offset, sort_desc=True)))

    def ended_since(self, start: datetime) -> list[Job]:
        return list(map(self._job, self._list(completed_after=start.isoformat())))

    def count(self, status: Status, most: int | None = None) -> int:
        return len(self._brief(status="ENQUEUED" if status == "queued" else "PENDING", limit=most))

    def ended_among(self, job_ids: list[str]) -> list[Job]:
        return list(map(self._job, self._list(workflow_ids=job_ids, status=_ENDED))) if job_ids else []

    def next_in(self, queues: list[str]) -> str | None:
        """Names the queue whose first job has waited longest."""
        return next((each.queue_name for each in self._brief(status="ENQUEUED", queue_name=queues, limit=1)), None)

    def running_on(self, worker: str) -> dict[str, str]:
        """Gives each of the worker's jobs, with the queue that it came from."""
        return {
            each.workflow_id: each.queue_name or QUEUE for each in self._brief(status="PENDING", executor_id=worker)
        }

    def orders(self, **where: Any) -> dict[str, Order]:
        return {each.workflow_id: _order(each) for each in self._list(**where, load_output=False)}

    def busy_workers(self) -> set[str]:
        return {each.executor_id for each in self._brief(status="PENDING") if each.executor_id}

    def cancel(self, job_id: str) -> None:
        self._call(self._client.cancel_workflow, job_id)

    def move(self, job_id: str, queue: str) -> None:
        """Queues a job again, in its old place by age, and without counting a failed run against it."""
        self._call(self._client.resume_workflow, job_id, queue_name=queue)
        # That also revives a job that was cancelled a moment ago. A cancel deletes the input first.
        for order in self.orders(workflow_ids=[job_id], status=LIVE).values():
            if not (self._paths.inputs / order.input).exists():
                self.cancel(job_id)

    def forget_some_older_than(self, days: float) -> bool:
        """Tells whether there were any."""
        before = (datetime.now(UTC) - timedelta(days)).isoformat()
        if old := self._brief(status=_ENDED, end_time=before, limit=_FORGOTTEN_AT_ONCE):
            self._call(self._client.delete_workflows, [each.workflow_id for each in old])
        return bool(old)

    def _call(self, work: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
        def once_set_up() -> Result:
            self._database.require_set_up()
            return work(*arguments, **options)

        return self._deadline.call(once_set_up)

    def _list(self, **where: Any) -> list[WorkflowStatus]:
        return self._call(self._client.list_workflows, **where)

    def _brief(self, **where: Any) -> list[WorkflowStatus]:
        return self._list(**where, load_input=False, load_output=False)

    def _place(self, job_id: str) -> dict[str, Any] | None:
        """All who ask share one listing until the queue changes."""
        revision, (listed_at, places) = self.revision(), self._places
        if revision != listed_at or job_id not in places:
            places = {each.workflow_id: place for place, each in enumerate(self._brief(status="ENQUEUED"), 1)}
            self._places = revision, places
        return {"place": places[job_id]} if job_id in places else None

    def _job(self, stored: WorkflowStatus) -> Job:
        created = datetime.fromtimestamp((stored.created_at or 0) / 1000, UTC).isoformat(timespec="seconds")
        job = Job(stored.workflow_id, _STATUSES.get(stored.status, "failed"), _order(stored), created)
        if job.status == "queued":
            job.progress = self._place(job.id)
        elif job.status == "running":
            job.progress = progress_of(self._paths, job.order.input)
        elif job.status == "succeeded":
            outcome = msgspec.convert(stored.output, Outcome)
            job.result, job.error = outcome.result, outcome.error
            job.status = "failed" if outcome.error else "succeeded"
        elif stored.status == "MAX_RECOVERY_ATTEMPTS_EXCEEDED":
            detail = f"{RUNS} workers died or froze while they had this job; their machines may lack memory."
            job.error = Failure("worker_died", detail)
        elif job.status == "failed":
            job.error = Failure("internal_error", "The job hit a fault in fitserve; the worker's log has it.")
        return job


def _order(stored: WorkflowStatus) -> Order:
    assert stored.input is not None
    return msgspec.convert(stored.input["args"][0], Order)
