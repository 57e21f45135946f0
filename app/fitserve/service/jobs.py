"""Starts fits, waits for jobs and cancels them."""

import asyncio
import time
from hashlib import sha256
from typing import Any

import msgspec

from fitserve.data.readers.upload import Upload
from fitserve.data.table import Table
from fitserve.errors import Conflict, InvalidRequest, NotFound, QueueFull, Unavailable
from fitserve.evaluation.spec import EvaluationSpec
from fitserve.jobs.job import CUDA, EVALUATION, Job, Order
from fitserve.names import require_name
from fitserve.service.context import Context
from fitserve.service.intake import read_source
from fitserve.store.tables import new_id
from fitserve.training.spec import FitSpec
from fitserve.validation import validated


async def start_fit(context: Context, name: str, upload: Upload, query: dict[str, Any], key: str | None) -> str:
    """Returns the job's id. The same idempotency key gives the same job."""
    require_name(name)
    return await _start(context, name, FitSpec, upload, query, key)


async def start_evaluation(context: Context, upload: Upload, query: dict[str, Any], key: str | None) -> str:
    return await _start(context, EVALUATION, EvaluationSpec, upload, query, key)


async def _start(
    context: Context, name: str, kind: type[FitSpec], upload: Upload, query: dict[str, Any], key: str | None
) -> str:
    fields, source = await read_source(context, upload, _nested(query, kind), with_checksum=True)
    if isinstance(source, Table) and source.positional:
        fields.setdefault("target", "y")
    return await asyncio.to_thread(_submit, context, name, validated(kind, fields), source, upload, key)


async def wait_for(context: Context, ref: str, seconds: float) -> Job:
    """The job once it has ended, or as it is when the time is up."""
    started = time.monotonic()
    while True:
        revision = context.queue.revision()
        try:
            job = await asyncio.to_thread(context.queue.get, ref)
        except Unavailable:  # The job is safe in the queue, so an outage need not end the wait.
            if time.monotonic() - started >= seconds:
                raise
            await asyncio.sleep(0.5)
            continue
        ref = job.id
        while not job.ended and context.queue.revision() == revision:
            if (waited := time.monotonic() - started) >= seconds:
                return job
            await asyncio.sleep(min(0.001 + waited / 200, 0.1))  # The delay stays a small share of the job's time.
        if job.ended or time.monotonic() - started >= seconds:
            return job


def newest(context: Context, limit: int, after: int) -> list[Job]:
    return context.queue.newest(limit, after)


def cancel(context: Context, ref: str) -> Job:
    """A job that has ended stays as it is."""
    job = context.queue.get(ref)
    if not job.ended:
        context.queue.cancel(job.id)
        job = context.queue.get(job.id)
        context.tables.delete_input(job.order.input)
    return job


def _nested(query: dict[str, Any], kind: type[FitSpec]) -> dict[str, Any]:
    """A query string is flat: what is no field of the fit is an option of the estimator."""
    options = {name: value for name, value in query.items() if name not in (*kind.model_fields, "dataset")}
    if options and "estimator" in query:
        raise InvalidRequest(f"Give {min(options)!r} inside estimator, or leave estimator out.")
    fields = {name: value for name, value in query.items() if name not in options}
    for given, name in ((fields, "features"), (options, "kinds")):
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
    order = Order(name, spec, held, fingerprint)
    context.queue.submit(job_id, order)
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
