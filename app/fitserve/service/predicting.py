"""Predict."""

import asyncio
import json
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from fitserve.cores import BATCH_BYTES, pieces
from fitserve.data.arrays import Array
from fitserve.data.clean_json import CleanJson, save_matrix
from fitserve.data.readers.body import Body, on_content
from fitserve.data.readers.upload import Upload
from fitserve.data.table import Table
from fitserve.data.writers import TableFormat, write_table
from fitserve.errors import InvalidRequest
from fitserve.model.answers import Answers, PredictOptions, answers_of, as_columns
from fitserve.model.model import Model
from fitserve.notices import Notice
from fitserve.service.context import Context
from fitserve.service.intake import SMALL_BYTES, read_table, run
from fitserve.store.index import Key
from fitserve.validation import validated
from fitserve.wording import quoted

NO_OPTIONS = PredictOptions()


class Prediction(NamedTuple):
    key: Key
    model: Model
    answers: Answers
    warnings: list[Notice]
    options: PredictOptions = NO_OPTIONS
    kept: dict[str, pa.ChunkedArray] | None = None


async def predict(context: Context, ref: str, upload: Upload, query: dict[str, Any]) -> Prediction:
    key, model = await context.cache.get(ref)
    body, clean = upload.body, model.clean_json
    if clean is not None and upload.format == "json" and not query:
        if body.path is not None:
            outputs = await _large_clean_outputs(context, model, clean, body)
        elif (matrix := clean.decoder.matrix(body.content())) is not None:
            context.limits.require_shape(matrix.shape[1], len(matrix))
            features = clean.features(matrix)
            outputs = (
                await context.batcher.outputs(model, features) if model.predictor.slow else model.outputs(features)
            )
        else:
            outputs = None
        if outputs is not None:
            return Prediction(key, model, Answers(outputs), [])
    fields, table = await read_table(context, upload, query)
    options = validated(PredictOptions, fields) if fields else NO_OPTIONS
    return await _predict_table(context, key, model, table, options, _is_small(table, upload))


def _is_small(table: Table, upload: Upload) -> bool:
    return upload.body.size < SMALL_BYTES and table.rows < 100


async def _large_clean_outputs(context: Context, model: Model, clean: CleanJson, body: Body) -> Array | None:
    """The matrix comes back through a file, since taking it from a pipe would hold the GIL."""

    def outputs() -> Array:
        matrix = np.load(path)
        path.unlink()
        context.limits.require_shape(matrix.shape[1], len(matrix))
        return model.outputs(clean.features(matrix))

    context.limits.require_object_bytes(body.size)
    with context.paths.scratch() as path:
        saved = await context.side_process.run(on_content, save_matrix, body.path, clean.layout, path)
        return await asyncio.to_thread(outputs) if saved else None


async def _predict_table(
    context: Context, key: Key, model: Model, table: Table, options: PredictOptions, small: bool
) -> Prediction:
    notices = list(table.warnings)
    if not table.rows:
        return Prediction(key, model, Answers(model.predict(table, notices)), notices)
    kept = {name: table.require(name).cells for name in options.keep}
    with table.locating():
        features = await run(model.encode, table, notices, inline=small and not model.schema.images)
        outputs = await (
            context.batcher.outputs(model, features)
            if model.predictor.slow
            else run(model.outputs, features, inline=small)
        )
        answers = await run(answers_of, model, features, outputs, options, inline=small or options is NO_OPTIONS)
    return Prediction(key, model, answers, notices, options, kept)


async def predict_to_file(
    context: Context, ref: str, upload: Upload, query: dict[str, Any], form: TableFormat
) -> tuple[Key, IO[bytes], list[Notice]]:
    """All is written before any is sent, so that a bad last row still gets a proper error."""
    key, model = await context.cache.get(ref)
    fields, table = await read_table(context, upload, query)
    if not table.rows:
        raise InvalidRequest("There are no rows to predict.")
    notices, file = list(table.warnings), SpooledTemporaryFile(2**20, dir=str(context.paths.temporary))  # noqa: SIM115
    parts = _parts(model, table, validated(PredictOptions, fields), notices)
    await run(write_table, parts, file, form, inline=_is_small(table, upload) and not model.predictor.slow)
    return key, file, notices


def _parts(model: Model, table: Table, options: PredictOptions, notices: list[Notice]) -> Iterator[pa.Table]:
    width = len(model.schema.means) + len(table.columns) + len(model.target.classes or ())
    row_bytes = 2**14 if model.predictor.slow or model.schema.texts else 8 * width
    earlier: dict[tuple[str, str | None], int] = {}
    for rows in pieces(table.rows, row_bytes, BATCH_BYTES):
        part, found = table.slice(rows.start, rows.stop - rows.start), list[Notice]()
        with part.locating():
            features = model.encode(part, found)
            columns = as_columns(answers_of(model, features, model.outputs(features), options), model.target)
        if clash := [name for name in options.keep if name in columns]:
            raise InvalidRequest(f"The answer has a column {quoted(clash[0])} of its own; rename the one to keep.")
        for notice in found:
            index = earlier.setdefault((notice.code, notice.column), len(notices))
            notices[index : index + 1] = [
                notice if index == len(notices) else replace(notice, detail=f"{notice.detail} Earlier rows had more.")
            ]
        kept = {name: part.require(name).cells for name in options.keep}
        yield pa.table(kept | columns, metadata={"classes": json.dumps(model.target.classes)})
        table.release()
