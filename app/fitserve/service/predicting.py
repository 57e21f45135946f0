"""Predict. Whatever the format of the request and of the reply, rows pass through `_answered`."""

import asyncio
import json
from collections.abc import Awaitable, Mapping
from functools import lru_cache
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from fitserve.cores import BATCH_BYTES, pieces
from fitserve.data.features import Features
from fitserve.data.readers.body import Body, on_content
from fitserve.data.readers.json import from_columns
from fitserve.data.readers.model_json import Decoded, decode_to_file, passed_through
from fitserve.data.readers.upload import Upload
from fitserve.data.table import Table, locate
from fitserve.data.tally import Tally
from fitserve.data.writers import TableFormat, TableWriter
from fitserve.errors import DomainError, InvalidRequest
from fitserve.model.answers import NO_OPTIONS, Answers, PredictOptions, answers_of, as_columns
from fitserve.model.model import Model
from fitserve.notices import Notice
from fitserve.preparation.prepared import Prepared
from fitserve.service.cache import Loaded, reader_arguments
from fitserve.service.context import Context
from fitserve.service.intake import SMALL_BYTES, read_table, run
from fitserve.store.index import Key
from fitserve.validation import validated
from fitserve.wording import quoted

_MAX_INLINE_ROWS = 100
_MAX_CONVERTED_CELLS = 20_000
_RICH_ROW_BYTES = 2**14  # About what a row takes in a network, or as text.


class Prediction(NamedTuple):
    key: Key
    model: Model
    answers: Answers
    warnings: list[Notice]
    options: PredictOptions = NO_OPTIONS
    kept: Mapping[str, Any] | None = None  # Lists, or Arrow's arrays.


async def predict(context: Context, ref: str, upload: Upload, query: dict[str, Any]) -> Prediction:
    loaded, body = await context.cache.get(ref), upload.body
    if loaded.reader is not None and upload.format == "json":
        content = None if body.path else body.content()
        decoded = (
            await _decoded_apart(context, loaded.model, body) if content is None else loaded.reader.decode(content)
        )
        if decoded is not None and not (query and (query.keys() & {"dataset", *decoded.options})):
            options = _options(decoded.options | query)
            kept = passed_through(content, options.keep, decoded.rows) if options.keep and content else None
            if kept or not options.keep:
                return await _predict_decoded(context, loaded, decoded, options, kept, content is not None)
    fields, table = await read_table(context, upload, query)
    return await _predict_table(context, loaded, table, _options(fields), _is_small(table, upload))


async def predict_columns(context: Context, ref: str, columns: Mapping[str, Any]) -> Prediction:
    """Takes columns that another protocol has decoded: lists, or Arrow's arrays."""
    loaded, few = await context.cache.get(ref), sum(map(len, columns.values())) <= _MAX_CONVERTED_CELLS
    if loaded.reader is not None and few:
        lists = {name: cells if isinstance(cells, list) else cells.to_pylist() for name, cells in columns.items()}
        if (decoded := loaded.reader.convert(lists)) is not None:
            return await _predict_decoded(context, loaded, decoded, NO_OPTIONS, None, inline=True)
    table = await asyncio.to_thread(from_columns, columns, context.limits)
    return await _predict_table(context, loaded, context.limits.require_shallow(table), NO_OPTIONS, inline=False)


async def predict_to_file(
    context: Context, ref: str, upload: Upload, query: dict[str, Any], form: TableFormat
) -> tuple[Key, IO[bytes], list[Notice]]:
    """Writes all before any is sent, so that a bad last row still gets a proper error."""
    key, model, _ = await context.cache.get(ref)
    fields, table = await read_table(context, upload, query)
    if not table.rows:
        raise InvalidRequest("There are no rows to predict.")
    options, inline, tally, writer = (
        _options(fields),
        _is_small(table, upload),
        Tally(),
        TableWriter(context.scratch.file(), form),
    )

    def write(part: Table, answers: Answers, notices: list[Notice] | None) -> None:
        columns = as_columns(answers, model.target)
        if clash := [name for name in options.keep if name in columns]:
            raise InvalidRequest(f"The answer has a column {quoted(clash[0])} of its own; rename the one to keep.")
        writer.write(
            pa.table(_kept(part, options) | columns, metadata={"classes": json.dumps(model.target.classes)}), notices
        )
        table.release()

    width = len(model.schema.number_owners) + len(table.columns) + len(model.target.classes or ())
    for rows in pieces(
        table.rows, _RICH_ROW_BYTES if model.has_network or model.schema.cells else 8 * width, BATCH_BYTES
    ):
        part = table.slice(rows.start, rows.stop - rows.start)
        answers = await _answered(context, model, part, options, tally, inline)
        await run(
            write,
            part,
            answers,
            [*table.warnings, *tally.notices()] if rows.stop == table.rows else None,
            inline=inline,
        )
    return key, writer.file, [*table.warnings, *tally.notices()]


async def _answered(
    context: Context, model: Model, rows: Table | Features, options: PredictOptions, tally: Tally, inline: bool
) -> Answers:
    """Runs on the event loop if `inline`, but a network or a picture never does."""
    try:
        if not model.has_network:
            return (
                _answer(model, rows, options, tally)
                if inline
                else await asyncio.to_thread(_answer, model, rows, options, tally)
            )
        features, prepared = await run(
            _prepare, model, rows, tally, inline=inline and not model.lead.preparation.images
        )
        outputs = await context.batcher.outputs(model, prepared)
        return await run(
            answers_of, model, features, prepared, outputs, options, inline=inline or options is NO_OPTIONS
        )
    except DomainError as error:
        locate(error, *((rows.origin, rows.first_line) if isinstance(rows, Table) else ()))
        raise


def _prepare(model: Model, rows: Table | Features, tally: Tally) -> tuple[Features, list[Prepared]]:
    return (features := model.encode(rows, tally)), model.prepared(features, tally)


def _answer(model: Model, rows: Table | Features, options: PredictOptions, tally: Tally) -> Answers:
    features, prepared = _prepare(model, rows, tally)
    return answers_of(model, features, prepared, model.outputs(prepared), options)


async def _predict_decoded(
    context: Context,
    loaded: Loaded,
    decoded: Decoded,
    options: PredictOptions,
    kept: Mapping[str, Any] | None,
    inline: bool,
) -> Prediction:
    key, model, reader = loaded
    assert reader is not None
    context.limits.require_shape(decoded.rows, reader.width)

    def work(decoded: Decoded, tally: Tally) -> Awaitable[Answers]:
        is_quick = inline and not (model.is_slow and decoded.rows > _MAX_INLINE_ROWS)
        return _answered(context, model, reader.features(decoded), options, tally, is_quick)

    if isinstance(decoded.cells, list):
        answers, tally = await context.gatherer.answer((key, id(options)), decoded, work)
    else:
        answers = await work(decoded, tally := Tally())
    return Prediction(key, model, answers, tally.notices() if tally else [], options, kept)


async def _predict_table(
    context: Context, loaded: Loaded, table: Table, options: PredictOptions, inline: bool
) -> Prediction:
    key, model, _ = loaded
    if not table.rows:
        return Prediction(key, model, Answers(model.predict(table, [])), table.warnings)
    kept = _kept(table, options)
    answers = await _answered(context, model, table, options, tally := Tally(), inline)
    return Prediction(key, model, answers, [*table.warnings, *tally.notices()], options, kept)


async def _decoded_apart(context: Context, model: Model, body: Body) -> Decoded | None:
    """Decodes a large body in the side process."""
    context.limits.require_object_bytes(body.size)
    with context.scratch.handover() as path:
        recipe = msgspec.json.encode(reader_arguments(model))
        decoded = await context.side_process.run(on_content, decode_to_file, body.path, recipe, path)
        return decoded and decoded._replace(cells=await asyncio.to_thread(np.load, path))


def _kept(table: Table, options: PredictOptions) -> dict[str, pa.ChunkedArray]:
    return {name: table.require(name).as_text().cells for name in options.keep}


def _is_small(table: Table, upload: Upload) -> bool:
    return upload.body.size < SMALL_BYTES and table.rows < _MAX_INLINE_ROWS


def _options(fields: dict[str, Any]) -> PredictOptions:
    if not fields:
        return NO_OPTIONS
    text = msgspec.json.encode(fields)
    return _remembered_options(text) if len(text) < SMALL_BYTES else validated(PredictOptions, fields)


@lru_cache(maxsize=256)  # A caller sends the same options again and again.
def _remembered_options(text: bytes) -> PredictOptions:
    return validated(PredictOptions, msgspec.json.decode(text))
