"""Learns a schema from a table's columns, and reads them on the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs

from fitserve.cores import in_threads
from fitserve.data.arrays import Array
from fitserve.data.encoders.base import CellsEncoder, Useless, ignored
from fitserve.data.encoders.category import learn_category
from fitserve.data.encoders.number import DateEncoder, NumberEncoder, NumericEncoder, learn_numeric
from fitserve.data.encoders.tags import learn_tags
from fitserve.data.features import Cells, Features
from fitserve.data.inference import as_time, infer
from fitserve.data.notations import learn_reading
from fitserve.data.numbers import LARGEST, require_in_range
from fitserve.data.placeholders import DAYS, NUMBERS, without_placeholders
from fitserve.data.schema import Schema
from fitserve.data.statistics import NumberStatistics, enough_missing, number_statistics
from fitserve.data.table import Column
from fitserve.data.typed import NUMBER_TYPES, Typed
from fitserve.data.types import ColumnType
from fitserve.errors import InvalidValue
from fitserve.notices import Notice
from fitserve.wording import quoted


@dataclass(frozen=True)
class Encoded:
    """All the training rows, read once for every fold, candidate and member."""

    schema: Schema
    features: Features
    statistics: NumberStatistics
    notices: list[Notice]


class _Learned(NamedTuple):
    encoder: Any
    values: Any
    notices: list[Notice]


def typed_as_given(column: Column, given: ColumnType | None) -> Typed:
    if given is None:
        return infer(column)
    if given.type != "number":
        return as_time(column, given.type) if given.type in NUMBER_TYPES else Typed(column, given.type)
    if (typed := infer(column, is_feature=False)).is_number:
        return replace(typed, type="number", notice=None if typed.reading is None else typed.reading.notice)
    return Typed(column, "number", reading=learn_reading(column, typed.levels()) if column.holds_text else None)


def learn_schema(
    columns: Sequence[Typed], rows: int, types: Mapping[str, ColumnType], weights: Array | None, max_levels: int
) -> Encoded:
    """Leaves out the columns that are empty or constant."""
    codes = np.empty((sum(each.type == "category" for each in columns), rows), np.int32)
    free = iter(codes)
    slots = [(each, next(free) if each.type == "category" else None) for each in columns]
    learned = in_threads(lambda slot: _learn(slot[0], slot[1], types.get(slot[0].column.name), max_levels), slots, rows)
    notices = [notice for each in learned for notice in each.notices]
    kept = [each.encoder is not None for each, (_, out) in zip(learned, slots, strict=True) if out is not None]
    found = [each for each in learned if each.encoder is not None]
    features = Features(
        [values for each in found if isinstance(each.encoder, NumericEncoder) for values in each.values],
        codes if all(kept) else codes[kept],
        cells={each.encoder.name: each.values for each in found if isinstance(each.encoder, CellsEncoder)},
    )
    schema = Schema([each.encoder for each in found], None, None)
    features.codes_known = not any(each.optional for each in schema.categories)
    encoded = _without_placeholders(
        Encoded(schema, features, number_statistics(features, weights), notices), types, weights
    )
    return _without_constant_numbers(encoded)


def _learn(typed: Typed, codes: Any, given: ColumnType | None, max_levels: int) -> _Learned:
    column, notices = typed.column, [typed.notice] if typed.notice else []
    if typed.type == "category":
        try:
            return _Learned(learn_category(typed, max_levels, codes, notices), None, notices)
        except Useless as reason:
            return _Learned(None, None, [ignored(column.name, reason)])
    if typed.type == "tags":
        return _Learned(*learn_tags(column, notices), notices)
    if typed.type == "text" or typed.type == "sequence" or typed.type == "image":
        return _Learned(CellsEncoder(column.name, _has_blanks(column), typed.type), Cells(column), notices)
    return _Learned(*learn_numeric(typed, given, notices), notices)


def _has_blanks(column: Column) -> bool:
    if column.cells.null_count or not column.holds_text:
        return bool(column.cells.null_count)
    return not pc.all(pc.match_substring_regex(column.cells.cast(pa.large_string()), r"[\pL\pN\p{Sc}\p{So}]")).as_py()


def _without_placeholders(encoded: Encoded, types: Mapping[str, ColumnType], weights: Array | None) -> Encoded:
    """Also gives each number's notation its range. A column whose type was given is taken as it is."""
    schema, features, statistics = encoded.schema, encoded.features, encoded.statistics
    numbers, notices, ends = (
        list(features.numbers),
        list(encoded.notices),
        np.c_[statistics.minimum, statistics.maximum],
    )
    encoders: dict[str, Any] = {each.name: each for each in schema.encoders}
    has_changed = False
    for source, (name, (low, high)) in enumerate(zip(schema.number_owners, ends.tolist(), strict=True)):
        encoder, found = encoders[name], list[float]()
        if not isinstance(encoder, NumberEncoder | DateEncoder) or low != low:
            continue
        are_days = isinstance(encoder, DateEncoder)
        is_suspect = (
            {low // 1, high // 1} & DAYS if are_days else encoder.type_name == "number" and {low, high} & NUMBERS
        )
        if is_suspect and name not in types:
            numbers[source], found, doubts = without_placeholders(name, numbers[source], are_days)
            low, high = float(np.nanmin(numbers[source])), float(np.nanmax(numbers[source]))
            notices, has_changed = notices + doubts, has_changed or bool(found)
        learned = {"placeholders": found} | ({} if are_days else {"range": (low, high)})
        encoders[name] = structs.replace(encoder, notation=structs.replace(encoder.notation, **learned))
    features = replace(features, numbers=numbers)
    statistics = number_statistics(features, weights) if has_changed else statistics
    return Encoded(Schema(list(encoders.values()), None, None), features, statistics, notices)


def _without_constant_numbers(encoded: Encoded) -> Encoded:
    """Also refuses numbers too large or too small to compute with, and marks the columns with gaps as optional."""
    schema, features, statistics = encoded.schema, encoded.features, encoded.statistics
    owners = np.array(schema.number_owners, object)
    for index in np.flatnonzero(np.maximum(-statistics.minimum, statistics.maximum) > LARGEST):
        require_in_range(owners[index], features.numbers[index])
    for name in owners[statistics.varies & (statistics.maximum - statistics.minimum < 1 / LARGEST)]:
        raise InvalidValue(f"Column {quoted(name)} varies by less than {1 / LARGEST:g}; rescale it.", name)
    varying, useless = set(owners[statistics.varies]), dict[str, str]()
    for name, missing in zip(owners, statistics.missing.tolist(), strict=True):
        if name not in varying and (missing == features.rows or not enough_missing(missing, features.rows)):
            useless[name] = "is empty" if missing == features.rows else "is constant"
    useless |= {each.name: "is empty" for each in schema.numerics if not each.width}
    gappy = set(owners[statistics.missing > 0])
    encoders = [
        structs.replace(each, optional=True) if each.name in gappy else each
        for each in schema.encoders
        if each.name not in useless
    ]
    kept = np.flatnonzero([name not in useless for name in owners])
    features = replace(
        features, numbers=[features.numbers[index] for index in kept.tolist()], numbers_complete=gappy <= useless.keys()
    )
    notices = encoded.notices + [ignored(name, reason) for name, reason in useless.items()]
    return Encoded(Schema(encoders, None, None), features, statistics.take(kept), notices)
