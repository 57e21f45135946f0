"""Predict and score."""

import asyncio
from typing import Any, NamedTuple

from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.clean_json import decode_matrix
from fitserve.data.readers.body import on_content
from fitserve.data.readers.upload import JSON, Upload
from fitserve.data.types import Strict
from fitserve.errors import Notice
from fitserve.model.metrics import HEADLINE
from fitserve.model.model import Model
from fitserve.model.spec import validated
from fitserve.service.context import Context
from fitserve.service.intake import SMALL_BYTES, read_table, run
from fitserve.store.models import Key


class Answers(NamedTuple):
    key: Key
    model: Model
    outputs: Array
    warnings: list[Notice]


class Scores(Struct):
    model: str
    version: int
    rows: int
    score: float | None
    metrics: dict[str, Any]
    warnings: list[Notice]


async def predict(context: Context, ref: str, upload: Upload, query: dict[str, Any]) -> Answers:
    key = context.models.resolve(ref)
    model = await context.cache.get(key)
    body, clean = upload.body, model.clean_json
    if clean is not None and upload.media_type in JSON and not query:
        if small := body.path is None:
            matrix = clean.decoder.matrix(body.content())
        else:
            matrix = await context.side_process.run(on_content, decode_matrix, body.path, clean.layout)
        if matrix is not None:
            context.limits.require_shape(matrix.shape[1], len(matrix))
            features = clean.features(matrix)
            if model.predictor.slow:
                return Answers(key, model, await context.batcher.outputs(model, features), [])
            outputs = model.outputs(features) if small else await asyncio.to_thread(model.outputs, features)
            return Answers(key, model, outputs, [])
    fields, table = await read_table(context, upload, query)
    validated(Strict, fields)
    notices = list(table.warnings)
    small = body.size < SMALL_BYTES and table.rows < 100
    if not model.predictor.slow or not table.rows:
        return Answers(key, model, await run(model.predict, table, notices, inline=small), notices)
    with table.locating():
        features = await run(model.encode, table, notices, inline=small and not model.schema.images)
        outputs = await context.batcher.outputs(model, features)
    return Answers(key, model, outputs, notices)


async def score(context: Context, ref: str, upload: Upload, query: dict[str, Any]) -> Scores:
    key = context.models.resolve(ref)
    model = await context.cache.get(key)
    fields, table = await read_table(context, upload, query)
    validated(Strict, fields)
    notices = list(table.warnings)
    rows, metrics = await asyncio.to_thread(model.score, table, notices)
    return Scores(key.name, key.version, rows, metrics[HEADLINE[model.target.task]], metrics, notices)
