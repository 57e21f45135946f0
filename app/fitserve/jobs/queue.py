"""Submits jobs and reports on them. It needs none of the code that runs them."""

from datetime import UTC, datetime
from typing import Any

import msgspec
from dbos import DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, WorkflowSerializationFormat, WorkflowStatus

from fitserve.errors import Failure, NotFound, quoted
from fitserve.jobs.database import Database
from fitserve.jobs.job import APPLICATION_VERSION, PROGRESS, QUEUE, RUNS, WORKFLOW, Job, Order, Outcome, Status

_STATUSES: dict[str, Status] = {
    "ENQUEUED": "queued",
    "PENDING": "running",
    "SUCCESS": "succeeded",
    "CANCELLED": "cancelled",
}
_LIVE = ["ENQUEUED", "PENDING"]


class JobQueue:
    def __init__(self, database: Database) -> None:
        self.revision = database.revision
        self._client = DBOSClient(system_database_url=database.url, serializer=DBOSPortableJSONSerializer())

    def submit(self, job_id: str, order: Order) -> None:
        """An id that is already in the queue is left as it is."""
        options: EnqueueOptions = {
            "queue_name": QUEUE,
            "workflow_name": WORKFLOW,
            "workflow_id": job_id,
            "app_version": APPLICATION_VERSION,
            "serialization_type": WorkflowSerializationFormat.PORTABLE,
        }
        self._client.enqueue(options, msgspec.to_builtins(order))

    def get(self, ref: str) -> Job:
        """A model's name stands for its newest job."""
        where: dict[str, Any] = {"workflow_ids": [ref]} if "." in ref else {"workflow_id_prefix": f"{ref}."}
        if not ref.isprintable() or not (found := self._client.list_workflows(**where, sort_desc=True, limit=1)):
            raise NotFound(f"There is no job {quoted(ref)}; GET /v1/jobs lists them.")
        return self._job(found[0])

    def newest(self, limit: int, offset: int) -> list[Job]:
        return [self._job(each) for each in self._client.list_workflows(limit=limit, offset=offset, sort_desc=True)]

    def waiting(self, most: int) -> int:
        return len(self._client.list_workflows(status="ENQUEUED", limit=most, load_input=False, load_output=False))

    def live_orders(self) -> list[Order]:
        return [_order(each) for each in self._client.list_workflows(status=_LIVE, load_output=False)]

    def busy_workers(self) -> set[str]:
        running = self._client.list_workflows(status="PENDING", load_input=False, load_output=False)
        return {each.executor_id for each in running if each.executor_id}

    def cancel(self, job_id: str) -> None:
        self._client.cancel_workflow(job_id)

    def close(self) -> None:
        self._client.destroy()

    def _job(self, stored: WorkflowStatus) -> Job:
        created = datetime.fromtimestamp((stored.created_at or 0) / 1000, UTC).isoformat(timespec="seconds")
        job = Job(stored.workflow_id, _STATUSES.get(stored.status, "failed"), _order(stored), created)
        if job.status == "running":
            job.progress = self._client.get_event(job.id, PROGRESS, timeout_seconds=0)
        elif job.status == "succeeded":
            outcome = msgspec.convert(stored.output, Outcome)
            job.status, job.result, job.error = (
                "failed" if outcome.error else "succeeded",
                outcome.result,
                outcome.error,
            )
        elif stored.status == "MAX_RECOVERY_ATTEMPTS_EXCEEDED":
            detail = f"The worker died {RUNS} times on this job, most likely for lack of memory; send less or add more."
            job.error = Failure("worker_died", detail)
        elif job.status == "failed":
            job.error = Failure("internal_error", "The job failed in the queue; the worker's log has the cause.")
        return job


def _order(stored: WorkflowStatus) -> Order:
    assert stored.input is not None
    return msgspec.convert(stored.input["args"][0], Order)
