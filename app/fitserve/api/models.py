"""Models: fit, predict, score, and what is stored."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from msgspec import Struct

from fitserve.api.common import After, AfterNumber, ContextDep, IdempotencyKey, Limit, Name, Ref, Wait, reply
from fitserve.api.jobs import Job, outcome_within
from fitserve.api.openapi import EXAMPLE_COLUMNS, FILE, ExplainBody, FitBody, PredictBody, ScoreBody, replies, takes
from fitserve.api.predictions import Predictions
from fitserve.api.table_replies import content_type, table_format
from fitserve.api.uploads import upload_of
from fitserve.model.influence import Effect, Importance
from fitserve.model.version import Version
from fitserve.service import catalogue, inspecting, jobs
from fitserve.service.catalogue import Page

router = APIRouter(prefix="/v1/models", tags=["models"])
clean_up = APIRouter(prefix="/v1/models", tags=["clean up"])


class Term(Struct):
    term: str
    estimate: float | None
    std_error: float | None
    p_value: float | None
    ci_low: float | None
    ci_high: float | None


class Summary(Struct):
    """Each kind adds what else it has to show."""

    model: str
    version: int
    terms: list[Term]
    terms_total: int
    next: str | None
    deviance: float | None
    null_deviance: float | None
    aic: float | None
    dispersion: float | None
    importance: list[Importance]
    effects: list[Effect]
    relativities: list[dict[str, Any]]
    experience: dict[str, Any] | None


_ROW_EXAMPLE = {"rows": [{"tenure": 4, "plan": "pro"}]}
_FIT_EXAMPLE = {"target": "churned", "estimator": {"kind": "logistic"}, "columns": EXAMPLE_COLUMNS}


@router.post(
    "/{name}/fit", status_code=201, responses=replies(Job, 201, 202), openapi_extra=takes(FitBody, _FIT_EXAMPLE)
)
async def fit(
    context: ContextDep,
    request: Request,
    name: Name,
    wait: Wait = 30,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Trains a new version. 201 if the job succeeds within `wait` seconds, else 202 with its `Location`."""
    job_id = await jobs.start_fit(context, name, *await upload_of(request, "wait"), idempotency_key)
    return await outcome_within(context, job_id, wait)


@router.post(
    "/{ref}/predict",
    responses=replies(Predictions),
    openapi_extra=takes(PredictBody, _ROW_EXAMPLE),
)
def predict(ref: Ref) -> Any:
    """A prediction for each row and, from a classifier, the probability of each class."""
    raise AssertionError("Declared for the schema alone: Front answers predict before routing.")


@router.post(
    "/{ref}/score", responses=replies(inspecting.Scores), openapi_extra=takes(ScoreBody, {"columns": EXAMPLE_COLUMNS})
)
async def score(context: ContextDep, request: Request, ref: Ref) -> Response:
    """Metrics on rows that include the target. `score` is accuracy, R² or BLEU."""
    return reply(await inspecting.score(context, ref, *await upload_of(request)))


@router.post(
    "/{ref}/explain", responses=replies(inspecting.Explanations), openapi_extra=takes(ExplainBody, _ROW_EXAMPLE)
)
async def explain(context: ContextDep, request: Request, ref: Ref) -> Response:
    """What each column adds to the mean training row's output, on the link scale."""
    return reply(await inspecting.explain(context, ref, *await upload_of(request)))


@router.get("/{ref}/summary", responses=replies(Summary))
async def summary(
    context: ContextDep, ref: Ref, limit: Annotated[int, Query(ge=1, le=100_000)] = 10_000, after: AfterNumber = 0
) -> Response:
    """Each term's estimate in the user's units, with its standard error, p-value and 95% interval."""
    return reply(await catalogue.summary(context, ref, limit, after))


@router.get("/{ref}/relativities", response_class=Response, responses={200: {"content": {"text/csv": FILE}}})
async def relativities(context: ContextDep, request: Request, ref: Ref) -> Response:
    """Every level, band and curve of a linear model against its base row. It is CSV, or as Accept says."""
    form = table_format(request.headers.get("accept", "").encode("latin-1")) or "csv"
    return Response(await catalogue.relativities(context, ref, form), media_type=content_type(form))


@router.get("", responses=replies(Page[Version]))
def list_models(context: ContextDep, limit: Limit = 100, after: After = "") -> Response:
    """The version that each name serves."""
    return reply(catalogue.models(context, limit, after))


@router.get("/{name}/versions", responses=replies(Page[Version]))
def list_versions(context: ContextDep, name: Name, limit: Limit = 100, after: AfterNumber = 0) -> Response:
    """Oldest first."""
    return reply(catalogue.versions(context, name, limit, after))


@router.get("/{ref}", responses=replies(Version))
def get_model(context: ContextDep, ref: Ref) -> Response:
    return reply(catalogue.version(context, ref))


@router.post("/{name}/repair", responses=replies(Page[Version]))
def repair_model(context: ContextDep, name: Name) -> Response:
    """Rebuilds a damaged or lost index from the versions on disk, and lists them. Aliases must then be set again."""
    return reply(catalogue.repair(context, name))


@clean_up.delete("/{ref}", status_code=204)
async def delete_model(context: ContextDep, ref: Ref) -> None:
    """`name@3` deletes that version, and `name` all of them. No number is used again."""
    await catalogue.delete_model(context, ref)
