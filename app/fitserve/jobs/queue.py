"""Submits jobs and reports on them. It needs none of the code that runs them."""

from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from dbos import DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, WorkflowSerializationFormat, WorkflowStatus

from fitserve.errors import Failure, NotFound
from fitserve.jobs.database import Database, reachable
from fitserve.jobs.job import APPLICATION_VERSION, PROGRESS, RUNS, WORKFLOW, Job, Order, Outcome, Status
from fitserve.wording import quoted

_STATUSES: dict[str, Status] = {
    "ENQUEUED": "queued",
    "PENDING": "running",
    "SUCCESS": "succeeded",
    "CANCELLED": "cancelled",
}
_LIVE = ["ENQUEUED", "PENDING"]
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class JobQueue:
    def __init__(self, database: Database) -> None:
        self.revision = database.revision
        self._client = DBOSClient(
            system_database_url=database.url, serializer=DBOSPortableJSONSerializer(), retry_connection_errors=False
        )

    @reachable()
    def submit(self, job_id: str, order: Order) -> None:
        """An id that is already in the queue is left as it is."""
        options: EnqueueOptions = {
            "queue_name": order.queue,
            "workflow_name": WORKFLOW,
            "workflow_id": job_id,
            "app_version": APPLICATION_VERSION,
            "serialization_type": WorkflowSerializationFormat.PORTABLE,
        }
        self._client.enqueue(options, msgspec.to_builtins(order))

    @reachable()
    def get(self, ref: str) -> Job:
        """A model's name stands for its newest job."""
        where: dict[str, Any] = {"workflow_ids": [ref]} if "." in ref else {"workflow_id_prefix": f"{ref}."}
        if not ref.isprintable() or not (found := self._client.list_workflows(**where, sort_desc=True, limit=1)):
            raise NotFound(f"There is no job {quoted(ref)}; GET /v1/jobs lists them.")
        return self._jobs(found)[0]

    @reachable()
    def newest(self, limit: int, offset: int) -> list[Job]:
        return self._jobs(self._client.list_workflows(limit=limit, offset=offset, sort_desc=True))

    @reachable()
    def ended_since(self, start: datetime) -> list[Job]:
        return self._jobs(self._client.list_workflows(completed_after=start.isoformat()))

    def count(self, status: Status, most: int | None = None) -> int:
        return len(self._brief(status="ENQUEUED" if status == "queued" else "PENDING", limit=most))

    def is_running_on(self, job_id: str, worker: str) -> bool:
        return bool(self._brief(workflow_ids=[job_id], status="PENDING", executor_id=worker))

    @reachable()
    def live_orders(self) -> list[Order]:
        return [_order(each) for each in self._client.list_workflows(status=_LIVE, load_output=False)]

    def busy_workers(self) -> set[str]:
        return {each.executor_id for each in self._brief(status="PENDING") if each.executor_id}

    @reachable()
    def cancel(self, job_id: str) -> None:
        self._client.cancel_workflow(job_id)

    @reachable()
    def hand_back(self, worker: str) -> None:
        """Queues its jobs again, without counting a failed run against them."""
        for each in self._client.list_workflows(status="PENDING", executor_id=worker, load_output=False):
            self._client.resume_workflow(each.workflow_id, queue_name=_order(each).queue)

    @reachable()
    def forget_older_than(self, days: float) -> None:
        before = (datetime.now(UTC) - timedelta(days)).isoformat()
        while old := self._brief(status=_ENDED, end_time=before, limit=500):
            self._client.delete_workflows([each.workflow_id for each in old])

    def close(self) -> None:
        self._client.destroy()

    @reachable()
    def _brief(self, **where: Any) -> list[WorkflowStatus]:
        return self._client.list_workflows(**where, load_input=False, load_output=False)

    def _jobs(self, found: list[WorkflowStatus]) -> list[Job]:
        jobs = list(map(self._job, found))
        for queue in {job.order.queue for job in jobs if job.status == "queued"}:
            places = {
                each.workflow_id: place
                for place, each in enumerate(self._brief(status="ENQUEUED", queue_name=queue), 1)
            }
            for job in jobs:
                job.progress = {"place": places[job.id]} if job.id in places else job.progress
        return jobs

    def _job(self, stored: WorkflowStatus) -> Job:
        created = datetime.fromtimestamp((stored.created_at or 0) / 1000, UTC).isoformat(timespec="seconds")
        job = Job(stored.workflow_id, _STATUSES.get(stored.status, "failed"), _order(stored), created)
        if job.status == "running":
            job.progress = self._client.get_event(job.id, PROGRESS, timeout_seconds=0)
        elif job.status == "succeeded":
            outcome = msgspec.convert(stored.output, Outcome)
            job.result, job.error = outcome.result, outcome.error
            job.status = "failed" if outcome.error else "succeeded"
        elif stored.status == "MAX_RECOVERY_ATTEMPTS_EXCEEDED":
            detail = f"The worker died {RUNS} times on this job, most likely for lack of memory; send less or add more."
            job.error = Failure("worker_died", detail)
        elif job.status == "failed":
            job.error = Failure("internal_error", "The job failed in the queue; the worker's log has the cause.")
        return job


def _order(stored: WorkflowStatus) -> Order:
    assert stored.input is not None
    return msgspec.convert(stored.input["args"][0], Order)
