"""Why a model answers some rows as it does."""

from collections import defaultdict
from typing import Any

import numpy as np
from msgspec import Struct
from pydantic import Field

from fitserve.data.arrays import Array
from fitserve.data.levels import Label
from fitserve.data.schema import required_numbers
from fitserve.data.table import Table
from fitserve.data.tally import Tally
from fitserve.data.tokens import RESERVED
from fitserve.data.words import tokens_of
from fitserve.errors import InvalidRequest, TooLarge
from fitserve.estimators.attribution import Attribution
from fitserve.model.metrics import likeliest
from fitserve.model.model import Model
from fitserve.notices import Notice
from fitserve.preparation.prepared import Prepared
from fitserve.preparation.sequence import TokenIds
from fitserve.preparation.text import TextTerms, grams_of
from fitserve.validation import Strict

MAX_ROWS, MAX_CELLS = 1000, 500_000
_PIECE_ROWS = 50


class ExplainOptions(Strict):
    label: Label | None = Field(
        None, alias="class", description="Default: the positive class, or each row's likeliest."
    )


class Explanation(Struct, omit_defaults=True, rename={"label": "class"}):
    baseline: float
    contributions: dict[str, float]
    label: Any = None
    words: dict[str, dict[str, float]] | None = None


def explain_rows(model: Model, table: Table, options: ExplainOptions, notices: list[Notice]) -> list[Explanation]:
    if table.rows > MAX_ROWS or table.rows * len(model.schema.encoders) > MAX_CELLS:
        raise TooLarge(f"explain takes up to {MAX_ROWS:,} rows and {MAX_CELLS:,} cells at a time; send fewer rows.")
    tally, pieces = Tally(), model.pace(_PIECE_ROWS).pieces(table)
    found = [each for _, piece in pieces for each in _explained(model, piece, options, tally)]
    notices += tally.notices()
    return found


def _explained(model: Model, table: Table, options: ExplainOptions, tally: Tally) -> list[Explanation]:
    schema, target = model.schema, model.target
    with table.locating():
        _, prepared = model.prepare(table, tally)
        chosen, contrast = _contrast(model, model.outputs(prepared), options)
    found = _attribution(model, prepared, contrast)
    columns = dict(found.columns)
    for name, scaled in ((schema.offset, np.asarray), (schema.exposure, np.log)):
        if name is not None:
            columns[name] = columns.get(name, 0) + found.offset_slope * scaled(required_numbers(table, name))
    baseline = found.baseline
    if model.blend is not None and model.blend.floor is not None and model.blend.response.link == "identity":
        baseline, columns = _floored(baseline, columns, model.blend.floor)
    preparation = (model.text_reader or model.lead).preparation
    encoders = {each.name: each for each in (*preparation.texts, *preparation.sequences)}
    words = {name: _by_word(encoders[name], table, parts) for name, parts in found.terms.items()}
    return [
        Explanation(
            float(baseline[row]),
            {name: float(values[row]) for name, values in columns.items()},
            None if chosen is None else target.labels[chosen[row]],
            {name: each[row] for name, each in words.items()} or None,
        )
        for row in range(table.rows)
    ]


def _attribution(model: Model, prepared: list[Prepared], contrast: Array) -> Attribution:
    """A blend's score is a weighted sum, so its parts are the same sum of the members' parts."""
    if (blend := model.blend) is None:
        return model.lead.predictor.attribution(model.lead.preparation, prepared[0], contrast)

    def score(eta: Array) -> Array:
        return contrast @ blend.response.by_class(eta[None])[0]

    baseline, terms = score(blend.intercept), dict[str, list[list[tuple[int, float]]]]()
    columns = {each.name: np.zeros(len(contrast)) for each in model.schema.encoders}
    for member, own in zip(model.members, prepared, strict=True):
        found = member.predictor.attribution(member.preparation, own, member.weight * contrast)
        baseline, terms = baseline + found.baseline, found.terms | terms
        for name, part in found.columns.items():
            columns[name] += part
    return Attribution(baseline, columns, terms, score(np.ones_like(blend.intercept)))


def _floored(baseline: Array, columns: dict[str, Array], floor: float) -> tuple[Array, dict[str, Array]]:
    """Where a prediction was raised to the floor, the parts that pulled it down are shortened alike."""
    baseline_shortfall = (floor - baseline).clip(min=0)
    shortfall = (floor - baseline - sum(columns.values())).clip(min=0)
    down = -sum(part.clip(max=0) for part in columns.values()) + baseline_shortfall
    kept = 1 - shortfall / np.where(down > 0, down, 1)
    parts = {name: np.where(part < 0, part * kept, part) for name, part in columns.items()}
    return baseline + baseline_shortfall * (1 - kept), parts


def _contrast(model: Model, outputs: Array, options: ExplainOptions) -> tuple[Array | None, Array]:
    """A class's score is set against the other's, or against the mean of many."""
    target = model.target
    if target.classes is None:
        if options.label is not None:
            raise InvalidRequest("This model has no classes.")
        return None, np.ones((len(outputs), 1))
    index = target.positive if options.label is None else target.index_of(options.label)
    chosen, classes = likeliest(outputs) if index is None else np.full(len(outputs), index), len(target.classes)
    return chosen, ((chosen[:, None] == np.arange(classes)) - 1 / classes) * (2 if classes == 2 else 1)


def _by_word(encoder: Any, table: Table, parts: list[list[tuple[int, float]]]) -> list[dict[str, float]]:
    """A run of words, or of characters, is shared equally among the row's words that it is part of."""
    found: list[dict[str, float]] = [defaultdict(float) for _ in parts]
    if isinstance(encoder, TokenIds):
        for words, row in zip(found, parts, strict=True):
            for token, part in row:
                words[encoder.tokens[token - RESERVED] if token >= RESERVED else "(unknown)"] += part
    elif isinstance(encoder, TextTerms) and (column := table.find(encoder.name)) is not None:
        names, tokens = encoder.term_names, tokens_of(column)
        for words, row, start, end in zip(found, parts, tokens.starts, tokens.starts[1:], strict=False):
            spelt_with = defaultdict(list)
            for word in dict.fromkeys(tokens.words[index] for index in tokens.ids[start:end].tolist()):
                for gram in set(grams_of(word)):
                    spelt_with[gram].append(word)
            for term, part in row:
                name = names[term]
                owners = name.split(" ") if term < encoder.word_terms else spelt_with[name[1:-1]]
                for word in owners:
                    words[word] += part / len(owners)
    return [dict(sorted(words.items(), key=lambda item: -abs(item[1]))) for words in found]
