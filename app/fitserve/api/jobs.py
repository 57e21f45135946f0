"""Jobs."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Path, Response
from msgspec import Struct

from fitserve.api.common import AfterNumber, ContextDep, Limit, Wait, example, reply
from fitserve.api.openapi import replies
from fitserve.api.problems import Problem, problem_of, problem_response
from fitserve.errors import Unavailable
from fitserve.jobs import job as stored
from fitserve.service import jobs
from fitserve.service.catalogue import Page
from fitserve.service.context import Context

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
JobRef = Annotated[
    str, Path(description="A job's id, or a model's name for its newest job.", openapi_examples=example("example"))
]


class Job(Struct):
    id: str
    status: stored.Status
    created: str
    progress: dict[str, Any] | None
    result: dict[str, Any] | None
    error: Problem | None


def shown(job: stored.Job) -> Job:
    return Job(job.id, job.status, job.created, job.progress, job.result, problem_of(job.error) if job.error else None)


async def _waited_for(context: Context, ref: str, seconds: float) -> stored.Job:
    try:
        return await jobs.wait_for(context, ref, seconds)
    except asyncio.CancelledError:
        raise Unavailable(f"The server is stopping. The job is safe; ask for /v1/jobs/{ref} again shortly.") from None


async def outcome_within(context: Context, job_id: str, seconds: float) -> Response:
    """The reply to a request that started a job."""
    job = await _waited_for(context, job_id, seconds)
    if job.error is not None:
        return problem_response(job.error)
    return reply(shown(job), 201 if job.status == "succeeded" else 202, {"Location": f"/v1/jobs/{job.id}"})


@router.get("", responses=replies(Page[Job]))
def list_jobs(context: ContextDep, limit: Limit = 100, after: AfterNumber = 0) -> Response:
    """Newest first."""
    found = jobs.newest(context, limit + 1, after)
    return reply(Page([shown(job) for job in found[:limit]], str(after + limit) if len(found) > limit else None))


@router.get("/{id}", responses=replies(Job))
async def get_job(context: ContextDep, id: JobRef, wait: Wait = 0) -> Response:
    return reply(shown(await _waited_for(context, id, wait)))


@router.post("/{id}/cancel", responses=replies(Job))
async def cancel_job(context: ContextDep, id: JobRef) -> Response:
    """A job that has already ended stays as it is. A cancelled one has changed nothing."""
    return reply(shown(await jobs.cancel(context, id)))
