"""Learns a schema from a table's columns, and encodes them on the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fitserve.cores import in_threads
from fitserve.data.arrays import Array
from fitserve.data.dates import read_dates
from fitserve.data.encoders.base import Useless
from fitserve.data.encoders.category import learn_category
from fitserve.data.encoders.derived import learn_derived
from fitserve.data.encoders.image import learn_image
from fitserve.data.encoders.number import learn_number
from fitserve.data.encoders.sequence import MAX_STEPS, learn_sequence
from fitserve.data.encoders.text import learn_text
from fitserve.data.features import Features
from fitserve.data.inference import Typed, infer, is_identifier
from fitserve.data.schema import Schema
from fitserve.data.table import Column, Table
from fitserve.data.tokens import Tokenisation
from fitserve.data.types import ColumnType, TypeName
from fitserve.errors import InvalidRequest
from fitserve.notices import Notice
from fitserve.wording import quoted

_IDENTIFIER = "looks like a row number or an identifier; name it in features or types to use it"
_NETWORKS_FOR = {"image": "cnn", "sequence": "rnn"}


@dataclass(frozen=True)
class InputRequirements:
    """How an estimator wants its columns."""

    text: ColumnType = field(default_factory=lambda: ColumnType(type="text", ngrams=2, weighting="tfidf"))
    instead: Mapping[TypeName, TypeName] = field(default_factory=dict)  # What to make of an inferred type.
    raw: bool = False  # It takes images and sequences.
    text_in_order: bool = False  # Text is a sequence of tokens, not a bag of terms,
    split: Tokenisation | None = "words"  # cut like this, or as suits the cells,
    longest: int = MAX_STEPS  # and at most this long.


@dataclass(frozen=True)
class Plan:
    """Which columns to encode, and how."""

    columns: Sequence[str]
    chosen: bool  # The user named them, so none is set aside as an identifier.
    types: Mapping[str, ColumnType]
    requirements: InputRequirements
    max_levels: int


class _Learned(NamedTuple):
    encoder: Any
    encoded: Any
    notices: list[Notice]


def learn_schema(table: Table, plan: Plan, weights: Array | None, notices: list[Notice]) -> tuple[Schema, Features]:
    typed = in_threads(lambda name: typed_as_planned(table.columns[name], plan), plan.columns, table.rows)
    numbers = np.empty((sum(each.type == "number" for each in typed), table.rows))
    codes = np.empty((sum(each.type == "category" for each in typed), table.rows), np.int32)
    free = {"number": iter(numbers), "category": iter(codes)}
    slots = [(each, next(free[each.type]) if each.type in free else None) for each in typed]
    learned = in_threads(lambda slot: _learn(slot[0], slot[1], plan, weights), slots, table.rows)
    notices += [notice for each in learned for notice in each.notices]
    schema = Schema([each.encoder for each in learned if each.encoder is not None])
    encoded = {each.encoder.name: each.encoded for each in learned if each.encoder is not None}

    def used(matrix: Array, kind: TypeName) -> Array:
        """Closes the gaps that ignored columns left, in place."""
        names = [each.column.name for each in typed if each.type == kind]
        rows = [row for row, name in enumerate(names) if name in encoded]
        for to, row in enumerate(rows):
            if to != row:
                matrix[to] = matrix[row]
        return matrix[: len(rows)]

    def of(encoders: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(encoded[encoder.name] for encoder in encoders)

    numbers = (
        np.concatenate([used(numbers, "number"), *of(schema.derived)]) if schema.derived else used(numbers, "number")
    )
    return schema, Features(
        numbers, used(codes, "category"), of(schema.texts), None, of(schema.sequences), of(schema.images)
    )


def settled(table: Table, plan: Plan, notices: list[Notice]) -> Plan:
    """With each column's type decided from all the rows, for fits on a part of them."""
    types = {}
    for typed in in_threads(lambda name: typed_as_planned(table.columns[name], plan), plan.columns, table.rows):
        name = typed.column.name
        if _set_aside(typed, plan):
            notices.append(_ignored(name, _IDENTIFIER))
            continue
        types[name] = plan.types.get(name) or ColumnType(type=typed.type)
        if typed.type == "date" and types[name].order is None:
            types[name] = ColumnType(type="date", order=read_dates(typed.levels()).settle(name))
    return replace(plan, columns=list(types), types=types)


def typed_as_planned(column: Column, plan: Plan) -> Typed:
    given = plan.types.get(column.name)
    if given is not None:
        typed = (
            replace(infer(column), type="number", notice=None) if given.type == "number" else Typed(column, given.type)
        )
    else:
        typed = infer(column)
        if typed.type in plan.requirements.instead:
            typed = replace(typed, type=plan.requirements.instead[typed.type], notice=None)
    if typed.type in _NETWORKS_FOR and not plan.requirements.raw:
        detail = f"Column {quoted(column.name)} has the type {typed.type}, which needs a neural kind"
        raise InvalidRequest(f"{detail} such as {_NETWORKS_FOR[typed.type]}; or leave it out of features.", column.name)
    return typed


def _learn(typed: Typed, out: Any, plan: Plan, weights: Array | None) -> _Learned:
    column, name, requirements = typed.column, typed.column.name, plan.requirements
    given = plan.types.get(name)
    notices = [typed.notice] if typed.notice else []
    try:
        if _set_aside(typed, plan):
            raise Useless(_IDENTIFIER)
        if typed.type == "number":
            return _Learned(learn_number(typed, weights, out, notices), None, notices)
        if typed.type == "category":
            return _Learned(
                learn_category(typed, given.reference if given else None, plan.max_levels, weights, out, notices),
                None,
                notices,
            )
        options = given or ColumnType(type=typed.type)
        if typed.type == "image":
            return _Learned(*learn_image(column, options), notices)
        if typed.type == "sequence" or (typed.type == "text" and requirements.text_in_order):
            split = "spaces" if typed.type == "sequence" else requirements.split
            return _Learned(*learn_sequence(column, split, requirements.longest, notices), notices)
        if typed.type == "text":
            return _Learned(*learn_text(column, options.over(requirements.text), weights), notices)
        return _Learned(*learn_derived(column, options, weights, notices), notices)
    except Useless as reason:
        return _Learned(None, None, [_ignored(name, reason)])


def _set_aside(typed: Typed, plan: Plan) -> bool:
    return not plan.chosen and typed.column.name not in plan.types and is_identifier(typed)


def _ignored(name: str, reason: object) -> Notice:
    return Notice("column_ignored", f"Column {quoted(name)} is left out: it {reason}.", name)
