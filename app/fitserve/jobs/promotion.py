"""Judges whether a new model is good enough to take an alias over. The store moves the alias as it publishes."""

from fitserve.data.table import Table
from fitserve.errors import Conflict, DomainError, NotFound
from fitserve.model.metrics import HEADLINE, badness, require_metric
from fitserve.model.model import Model
from fitserve.model.version import Promotion
from fitserve.store.models import ModelStore
from fitserve.training.spec import Promote


def judge(models: ModelStore, name: str, model: Model, rule: Promote, table: Table) -> Promotion:
    """The version is stored whatever this finds, so a failure here is a reason, not an error."""
    task = model.target.task
    verdict = Promotion(rule.alias, False, metric := rule.metric or HEADLINE[task])
    try:
        previous = models.resolve(f"{name}@{rule.alias}")
    except NotFound:
        previous = None
    try:
        require_metric(metric, task)
        verdict.previous_version = previous.version if previous else None
        verdict.score = model.score(table, [])[1].get(metric)
        verdict.previous_score = models.load(previous)[0].score(table, [])[1].get(metric) if previous else None
        if verdict.score is None or (previous and verdict.previous_score is None):
            raise Conflict(f"The dataset leaves {metric} undefined.")
        if (drop := badness(metric, verdict.score) - badness(metric, verdict.previous_score)) > rule.max_drop:
            worse = f"Its {metric} is worse than version {verdict.previous_version}'s by {drop:.4g}"
            raise Conflict(f"{worse}, and max_drop is {rule.max_drop:g}.")
        verdict.promoted = True
    except DomainError as error:
        verdict.reason = error.detail
    return verdict
