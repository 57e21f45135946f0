"""Score and explain: how good a model is on some rows, and why it answers them as it does."""

from typing import Any

from msgspec import Struct
from pydantic import Field

from fitserve.data.readers.upload import Upload
from fitserve.model.deciding import GivenThreshold, MinProbability
from fitserve.model.explaining import ExplainOptions, Explanation, explain_rows
from fitserve.model.metrics import HEADLINE
from fitserve.model.scoring import score_rows
from fitserve.notices import Notice
from fitserve.service.context import Context
from fitserve.service.intake import read_table
from fitserve.validation import Strict, validated


class ScoreOptions(Strict):
    threshold: GivenThreshold = Field(None, description="As for predict. Default: the version's own, if it has one.")
    min_probability: MinProbability = Field(None, description="As for predict, with the same default.")


class Scores(Struct):
    model: str
    version: int
    rows: int
    score: float | None
    metrics: dict[str, Any]
    warnings: list[Notice]


class Explanations(Struct):
    model: str
    version: int
    explanations: list[Explanation]
    warnings: list[Notice]


async def score(context: Context, ref: str, upload: Upload, query: dict[str, Any]) -> Scores:
    key, model, _ = await context.cache.get(ref)

    def work() -> Scores:
        fields, table = read_table(context, upload, query, model.wanted)
        notices = list(table.warnings)
        options = validated(ScoreOptions, fields)
        rows, metrics = score_rows(model, table, notices, options.threshold, options.min_probability)
        return Scores(key.name, key.version, rows, metrics[HEADLINE[model.target.task]], metrics, notices)

    return await context.admission.run(work)


async def explain(context: Context, ref: str, upload: Upload, query: dict[str, Any]) -> Explanations:
    key, model, _ = await context.cache.get(ref)

    def work() -> Explanations:
        fields, table = read_table(context, upload, query, model.wanted)
        notices = list(table.warnings)
        found = explain_rows(model, table, validated(ExplainOptions, fields), notices)
        return Explanations(key.name, key.version, found, notices)

    return await context.admission.run(work)
