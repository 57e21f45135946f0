"""Moves an alias to a new version, if that is good enough on the same rows and takes the same requests."""

from typing import Any

from fitserve.data.table import Table
from fitserve.errors import Conflict, DomainError, NotFound
from fitserve.model.metrics import HEADLINE, badness, require_metric
from fitserve.model.spec import Promote
from fitserve.model.version import Version
from fitserve.store.models import ModelStore


def promote(models: ModelStore, version: Version, rule: Promote, table: Table) -> dict[str, Any]:
    """The version is stored whatever this finds, so a failure here is a reason, not an error."""
    name, metric = version.name, rule.metric or HEADLINE[version.task]
    report: dict[str, Any] = {"alias": rule.alias, "promoted": False, "metric": metric}
    report |= dict.fromkeys(("score", "previous_version", "previous_score", "reason"))

    def score(number: int) -> float | None:
        return models.load(models.resolve(f"{name}@{number}"))[0].score(table, [])[1].get(metric)

    try:
        previous = models.resolve(f"{name}@{rule.alias}").version
    except NotFound:
        previous = None
    try:
        require_metric(metric, version.task)
        report |= {"previous_version": previous, "score": score(version.version)}
        report["previous_score"] = None if previous is None else score(previous)
        if report["score"] is None or (previous is not None and report["previous_score"] is None):
            raise Conflict(f"The dataset leaves {metric} undefined.")
        if (drop := badness(metric, report["score"]) - badness(metric, report["previous_score"])) > rule.max_drop:
            raise Conflict(
                f"Its {metric} is worse than version {previous}'s by {drop:.4g}, and max_drop is {rule.max_drop:g}."
            )
        models.set_alias(name, rule.alias, version.version, only_from=(previous,))
    except DomainError as error:
        return report | {"reason": error.detail}
    return report | {"promoted": True}
