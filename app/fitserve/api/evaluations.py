"""Evaluations."""

from fastapi import APIRouter, Request, Response

from fitserve.api.common import ContextDep, IdempotencyKey, Wait
from fitserve.api.jobs import Job, outcome_within
from fitserve.api.openapi import EXAMPLE_COLUMNS, EvaluationBody, replies, takes
from fitserve.api.uploads import upload_of
from fitserve.service import jobs

router = APIRouter(tags=["evaluations"])
_EXAMPLE = {"method": "cross_validation", "folds": 3, "target": "churned", "columns": EXAMPLE_COLUMNS}


@router.post(
    "/v1/evaluations", status_code=201, responses=replies(Job, 201, 202), openapi_extra=takes(EvaluationBody, _EXAMPLE)
)
async def evaluate(
    context: ContextDep, request: Request, wait: Wait = 30, idempotency_key: IdempotencyKey = None
) -> Response:
    """A fit request with a `method`. It is a job, as a fit is, but stores no model."""
    job_id = await jobs.start_evaluation(context, *await upload_of(request, "wait"), idempotency_key)
    return await outcome_within(context, job_id, wait)
