"""What users are told of a stored model."""

from typing import Any

from msgspec import Struct

from fitserve.data.schema import Role
from fitserve.data.target import Task
from fitserve.estimators.base import FitReport
from fitserve.notices import Notice
from fitserve.wording import quoted


class Input(Struct):
    name: str
    type: str
    optional: bool  # A request may leave it out.
    role: Role


class MetricSets(Struct):
    train: dict[str, Any]
    validation: dict[str, Any] | None
    validation_source: str | None  # In plain words, which rows `validation` is from.


class DataOrigin(Struct):
    dataset: str | None  # It is None for data sent inline.
    sha256: str
    rows: int


class Promotion(Struct):
    alias: str
    promoted: bool
    metric: str
    score: float | None = None
    previous_version: int | None = None
    previous_score: float | None = None
    reason: str | None = None


class Version(Struct, kw_only=True):
    name: str = ""
    version: int = 0
    created: str = ""
    description: str | None = None
    tags: dict[str, str] = {}
    task: Task
    target: str
    classes: list[Any] | None
    positive: Any
    inputs: list[Input]
    estimator: dict[str, Any]
    fit: FitReport
    metrics: MetricSets
    warnings: list[Notice]
    leaderboard: list[dict[str, Any]] | None = None
    members: list[dict[str, Any]] | None = None  # Of auto: each kind, with its share of the weight.
    threshold: dict[str, Any] | None = None
    min_probability: float | None = None
    promotion: Promotion | None = None
    encoders: list[dict[str, str]] = []  # The pretrained encoder of each column that has one.
    # A version of format 1 has neither of these.
    request: dict[str, Any] | None = None
    data: DataOrigin | None = None

    def differences(self, before: "Version") -> list[str]:
        """What a program that calls `before` could notice."""
        inputs = [{each.name: each.type for each in version.inputs} for version in (self, before)]
        pairs: dict[str, list[Any]] = {
            "inputs": inputs,
            "task": [self.task, before.task],
            "classes": [repr(self.classes), repr(before.classes)],
        }
        return [what for what, (new, old) in pairs.items() if new != old]

    def refusals(self, before: "Version") -> list[str]:
        """Why a request that `before` answers could be refused by this version."""
        old = {each.name: each for each in before.inputs}
        reasons = [f"it does {self.task}, not {before.task}"] if self.task != before.task else []
        for new in self.inputs:
            if not new.optional and (new.name not in old or old[new.name].optional):
                reasons.append(f"it needs {quoted(new.name)}")
            elif new.name in old and new.type != old[new.name].type:
                reasons.append(f"it takes {quoted(new.name)} as {new.type}, not {old[new.name].type}")
        return reasons
