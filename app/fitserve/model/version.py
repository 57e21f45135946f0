"""What users are told of a stored model."""

from typing import Any

from msgspec import Struct

from fitserve.data.target import Task
from fitserve.errors import Notice
from fitserve.estimators.base import FitReport


class Input(Struct):
    name: str
    type: str


class MetricSets(Struct):
    train: dict[str, Any]
    validation: dict[str, Any] | None


class Version(Struct, kw_only=True):
    name: str = ""
    version: int = 0
    created: str = ""
    task: Task
    target: str
    classes: list[Any] | None
    positive: Any
    inputs: list[Input]
    estimator: dict[str, Any]
    fit: FitReport
    metrics: MetricSets
    warnings: list[Notice]

    def differences(self, before: "Version") -> list[str]:
        """What a program that calls `before` could notice."""
        inputs = [{each.name: each.type for each in version.inputs} for version in (self, before)]
        pairs: dict[str, list[Any]] = {
            "inputs": inputs,
            "task": [self.task, before.task],
            "classes": [repr(self.classes), repr(before.classes)],
        }
        return [what for what, (new, old) in pairs.items() if new != old]
