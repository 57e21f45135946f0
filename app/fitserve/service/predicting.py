"""Predict, for every format of request and reply. A few rows are answered on the event loop, and more in pieces."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from fitserve.data.features import Features
from fitserve.data.readers.folders import FILE_COLUMN
from fitserve.data.readers.json import table_of_columns
from fitserve.data.readers.model_json import Decoded, decode_apart, passed_through
from fitserve.data.readers.text import count_of
from fitserve.data.readers.upload import Upload
from fitserve.data.table import Table
from fitserve.data.tally import Tally
from fitserve.errors import DomainError
from fitserve.model.answers import NO_OPTIONS, Answers, PredictOptions, answers_of
from fitserve.model.model import Model
from fitserve.notices import Notice
from fitserve.service.batching import MAX_BATCHED_ROWS
from fitserve.service.cache import Loaded, reader_arguments
from fitserve.service.context import Context
from fitserve.service.intake import SMALL_BYTES, Fields, is_small, read_parts, tables_of
from fitserve.store.references import Key
from fitserve.validation import validated

Reply = TypeVar("Reply")
Kept = Mapping[str, Any]  # Lists, or Arrow's arrays.

# The event loop takes on no more than a few milliseconds of work.
_MAX_INLINE_CELLS, MAX_INLINE_OUTPUTS = 40_000, 20_000
_MAX_INLINE_ROWS, _MAX_INLINE_SLOW_ROWS = 5000, 100


class Request(NamedTuple):
    key: Key
    model: Model
    options: PredictOptions


class Writer(Generic[Reply]):
    """Makes a reply of the answers as they come. Nothing is sent until all are in, so a bad last row gets its error."""

    def write(self, request: Request, answers: Answers, kept: Kept | None) -> None:
        raise NotImplementedError

    def finish(self, request: Request, warnings: list[Notice]) -> Reply:
        raise NotImplementedError


async def predict(context: Context, ref: str, upload: Upload, query: Fields, writer: Writer[Reply]) -> Reply:
    loaded, body = await context.cache.get(ref), upload.body
    is_typed = loaded.reader is not None and upload.format == "json"
    if is_typed and not body.path and _has_few_cells(content := body.content()):
        assert loaded.reader is not None
        decoded, is_typed = loaded.reader.decode(content), False
        if decoded is not None and (options := _options_beside(decoded, query)) is not None:
            kept = passed_through(content, options.keep, decoded.rows) if options.keep else None
            if not options.keep or (kept and _is_quick(loaded.model, decoded.rows)):
                return await _of_decoded(context, loaded, decoded, options, kept, writer)
    if not is_small(upload):
        return await context.admission.run(_of_upload, context, loaded, upload, query, is_typed, writer)
    fields, source = read_parts(context, upload, query, loaded.model.wanted, in_parts=True)
    request = Request(loaded.key, loaded.model, _options(fields))
    if isinstance(source, str):
        return await context.admission.run(lambda: _in_pieces(context, request, tables_of(context, source), writer))
    return await _of_table(context, request, next(source), writer)


async def predict_columns(context: Context, loaded: Loaded, columns: Mapping[str, Any], writer: Writer[Reply]) -> Reply:
    """Takes a few columns that another protocol has decoded: lists, or Arrow's arrays."""
    if loaded.reader is not None and sum(map(len, columns.values())) <= _MAX_INLINE_CELLS:
        lists = {name: cells if isinstance(cells, list) else cells.to_pylist() for name, cells in columns.items()}
        if (decoded := loaded.reader.convert(lists)) is not None:
            return await _of_decoded(context, loaded, decoded, NO_OPTIONS, None, writer)
    read = partial(table_of_columns, columns, context.limits, loaded.model.wanted)
    return await predict_table(context, loaded, read, writer)


async def predict_table(context: Context, loaded: Loaded, read: Callable[[], Table], writer: Writer[Reply]) -> Reply:
    request = Request(loaded.key, loaded.model, NO_OPTIONS)
    return await context.admission.run(lambda: _in_pieces(context, request, [read()], writer))


async def _of_decoded(
    context: Context,
    loaded: Loaded,
    decoded: Decoded,
    options: PredictOptions,
    kept: Kept | None,
    writer: Writer[Reply],
) -> Reply:
    key, model, reader = loaded
    assert reader is not None
    request = Request(key, model, options)
    context.limits.require_shape(decoded.rows, reader.width)
    if not _is_quick(model, decoded.rows):
        return await context.admission.run(_in_pieces, context, request, map(reader.features, [decoded]), writer)

    def work(decoded: Decoded, tally: Tally) -> Awaitable[Answers]:
        return _answered_now(context, request, reader.features(decoded), tally)

    if isinstance(decoded.cells, list):
        answers, tally = await context.gatherer.answer((key, id(options)), decoded, work)
    else:
        answers = await work(decoded, tally := Tally())
    writer.write(request, answers, kept)
    return writer.finish(request, tally.notices() if tally else [])


async def _of_table(context: Context, request: Request, table: Table, writer: Writer[Reply]) -> Reply:
    model = request.model
    if not 0 < table.rows <= _MAX_INLINE_SLOW_ROWS or not _is_quick(model, table.rows) or model.lead.preparation.images:
        return await context.admission.run(_in_pieces, context, request, [table], writer)
    kept = _kept(table, request.options)
    writer.write(request, await _answered_now(context, request, table, tally := Tally()), kept)
    return writer.finish(request, [*table.warnings, *tally.notices()])


def _of_upload(
    context: Context, loaded: Loaded, upload: Upload, query: Fields, is_typed: bool, writer: Writer[Reply]
) -> Reply:
    key, model, reader = loaded
    if is_typed and reader is not None and "keep" not in query:
        context.limits.require_object_bytes(upload.body.size)
        decoded = context.side_process.read(decode_apart, upload.body, msgspec.json.encode(reader_arguments(model)))
        if decoded is not None and (options := _options_beside(decoded, query)) is not None and not options.keep:
            context.limits.make_room(decoded.rows, reader.width)
            return _in_pieces(context, Request(key, model, options), [reader.features(decoded)], writer)
    if upload.format == "zip":  # Its rows have no order that the caller chose, so each answer names its file.
        query = {"keep": [FILE_COLUMN]} | query
    fields, source = read_parts(context, upload, query, model.wanted, in_parts=True)
    return _in_pieces(context, Request(key, model, _options(fields)), tables_of(context, source), writer)


def _in_pieces(context: Context, request: Request, parts: Iterable[Table | Features], writer: Writer[Reply]) -> Reply:
    model, tally, warnings, total = request.model, Tally(), list[Notice](), 0
    pace = model.pace()
    for part in parts:
        context.limits.require_outputs((total := total + part.rows) * model.output_width)
        for start, piece in pace.pieces(part):  # type: ignore[type-var]
            kept = _kept(piece, request.options) if isinstance(piece, Table) else None
            with _locating(piece, start):
                features, prepared = model.prepare(piece, tally)
                answers = answers_of(model, features, prepared, model.outputs(prepared), request.options)
            writer.write(request, answers, kept)
            if isinstance(part, Table):
                part.release()
        warnings = part.warnings if isinstance(part, Table) else []
    return writer.finish(request, [*warnings, *tally.notices()])


async def _answered_now(context: Context, request: Request, rows: Table | Features, tally: Tally) -> Answers:
    """Runs on the event loop, but for a network's arithmetic."""
    model = request.model
    try:
        features, prepared = model.prepare(rows, tally)
        outputs = await context.batcher.outputs(model, prepared) if model.has_network else model.outputs(prepared)
        return answers_of(model, features, prepared, outputs, request.options)
    except DomainError:
        with _locating(rows, 0):
            raise


def _locating(rows: Table | Features, start: int) -> AbstractContextManager[None]:
    """Makes an error point at the row that the user sent."""
    return (rows if isinstance(rows, Table) else Table({}, rows.rows, origin=start + np.arange(rows.rows))).locating()


def _has_few_cells(content: bytes) -> bool:
    return len(content) < 2 * _MAX_INLINE_CELLS or count_of(content, b",") <= _MAX_INLINE_CELLS


def _is_quick(model: Model, rows: int) -> bool:
    most = MAX_BATCHED_ROWS if model.has_network else _MAX_INLINE_SLOW_ROWS if model.is_slow else _MAX_INLINE_ROWS
    return not model.encoders and rows <= most and rows * model.output_width <= MAX_INLINE_OUTPUTS


def _kept(table: Table, options: PredictOptions) -> Kept:
    return {name: table.require(name).as_text().cells for name in options.keep}


def _options_beside(decoded: Decoded, query: Fields) -> PredictOptions | None:
    """It is None if the query and the body clash, which the reader of tables then puts into words."""
    return None if query and query.keys() & {"dataset", *decoded.options} else _options(decoded.options | query)


def _options(fields: Fields) -> PredictOptions:
    if not fields:
        return NO_OPTIONS
    text = msgspec.json.encode(fields)
    return _remembered_options(text) if len(text) < SMALL_BYTES else validated(PredictOptions, fields)


@lru_cache(maxsize=256)  # A caller sends the same options again and again.
def _remembered_options(text: bytes) -> PredictOptions:
    return validated(PredictOptions, msgspec.json.decode(text))
