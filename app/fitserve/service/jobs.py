"""Starts fits, waits for jobs and cancels them."""

import asyncio
from contextlib import suppress
from hashlib import sha256
from typing import Any

import msgspec

from fitserve.data.readers.upload import Upload
from fitserve.data.table import Table
from fitserve.errors import Conflict, CorruptStore, InvalidRequest, NotFound, QueueFull, Unavailable
from fitserve.evaluation.spec import EvaluationSpec
from fitserve.jobs.job import CUDA, EVALUATION, Job, Order
from fitserve.names import require_name
from fitserve.service.context import Context
from fitserve.service.intake import read_source
from fitserve.store.tables import new_id
from fitserve.training.spec import FitSpec
from fitserve.validation import validated
from fitserve.workload import take_turn

_SMALL_JOB_ROWS, _SMALL_JOB_BYTES = 2000, 2**22
_RECORDING_SECONDS = 2  # For a worker to record a job that published just before its cancel.


async def start_fit(context: Context, name: str, upload: Upload, query: dict[str, Any], key: str | None) -> str:
    """Returns the job's id. The same idempotency key gives the same job."""
    require_name(name)
    return await context.admission.run(_start, context, name, FitSpec, upload, query, key)


async def start_evaluation(context: Context, upload: Upload, query: dict[str, Any], key: str | None) -> str:
    return await context.admission.run(_start, context, EVALUATION, EvaluationSpec, upload, query, key)


def _start(
    context: Context, name: str, kind: type[FitSpec], upload: Upload, query: dict[str, Any], key: str | None
) -> str:
    fields, source = read_source(context, upload, _nested(query, kind))
    if isinstance(source, Table) and source.positional:
        fields.setdefault("target", "y")
    take_turn()
    return _submit(context, name, validated(kind, fields), source, upload, key)


async def wait_for(context: Context, ref: str, seconds: float) -> Job:
    return await context.waiters.wait_for(ref, seconds)


def newest(context: Context, limit: int, after: int) -> list[Job]:
    return context.queue.newest(limit, after)


async def cancel(context: Context, ref: str) -> Job:
    """A job that has ended stays as it is, and one that has published succeeds."""
    job_id = await asyncio.to_thread(_cancel, context, ref)
    return await wait_for(context, job_id, _RECORDING_SECONDS)


def _cancel(context: Context, ref: str) -> str:
    if not (job := context.queue.get(ref)).ended:
        context.tables.delete_input(job.order.input)  # From here on it cannot publish.
        with suppress(CorruptStore):
            if not job.order.evaluates and context.models.published_by(job.order.name, job.id):
                return job.id
        context.queue.cancel(job.id)
    return job.id


def _nested(query: dict[str, Any], kind: type[FitSpec]) -> dict[str, Any]:
    """A query string is flat: what is no field of the fit is an option of the estimator."""
    options = {name: value for name, value in query.items() if name not in (*kind.model_fields, "dataset")}
    if options and "estimator" in query:
        raise InvalidRequest(f"Give {min(options)!r} inside estimator, or leave estimator out.")
    fields = {name: value for name, value in query.items() if name not in options}
    for given, name in ((fields, "features"), (fields, "exclude"), (options, "kinds")):
        if isinstance(names := given.get(name), str):
            given[name] = names.split(",") if names else []
    return fields | ({"estimator": options} if options else {})


def _submit(context: Context, name: str, fit: FitSpec, source: Table | str, upload: Upload, key: str | None) -> str:
    job_id, fingerprint, spec = new_id(name), None, fit.model_dump(mode="json", exclude_unset=True)
    if key is not None:
        job_id = f"{name}.{sha256(key.encode()).hexdigest()[:32]}"
        data = (
            source.encode()
            if isinstance(source, str)
            else bytes.fromhex(source.sha256)
            if source.sha256
            else sha256(upload.body.view()).digest()
        )
        fingerprint = sha256(
            msgspec.json.encode([spec, data, upload.charset, upload.decimal, upload.sheet], order="sorted")
        ).hexdigest()
        try:
            return _same_request(context.queue.get(job_id), fingerprint)
        except NotFound:
            pass
    most = context.settings.max_queued_jobs
    if context.queue.count("queued", most) >= most:
        raise QueueFull(f"{most:,} jobs are waiting already; try again shortly, or add workers.")
    if fit.device == "cuda" and not any(worker.endswith(CUDA) for worker in context.presence.alive()):
        raise InvalidRequest('No worker has a CUDA device; use "device": "auto", or start a worker on a GPU.')
    trial = fit.promote.dataset if fit.promote else None
    held = context.tables.add_input({"table": source, "side": fit.estimator.side_dataset, "trial": trial})
    rows, size = context.tables.input_size(held)
    is_small = rows <= _SMALL_JOB_ROWS and size <= _SMALL_JOB_BYTES and not fit.tune and not fit.budget_seconds
    order = Order(name, spec, held, fingerprint, is_small)
    try:
        context.queue.submit(job_id, order)
    except Unavailable:
        if key is None:  # The order may yet arrive, and must then not run. With a key, the caller's retry finds it.
            context.tables.delete_input(held)
        raise
    if key is None:
        return job_id
    job = context.queue.get(job_id)
    if job.order.input != order.input:  # Another request with this key got there first.
        context.tables.delete_input(order.input)
    return _same_request(job, fingerprint)


def _same_request(job: Job, fingerprint: str | None) -> str:
    if job.order.fingerprint != fingerprint:
        raise Conflict("This Idempotency-Key was used for a different request; use a new key.")
    return job.id
