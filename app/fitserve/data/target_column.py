"""Decides a fit's task and classes from its target column."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs

from fitserve.data.arrays import Array
from fitserve.data.generated import learn_generated, references_of
from fitserve.data.inference import infer
from fitserve.data.learning import typed_as_given
from fitserve.data.levels import Label, Levels, distinct, spelling
from fitserve.data.numbers import require_in_range
from fitserve.data.placeholders import NUMBERS, without_placeholders
from fitserve.data.table import Column, folded
from fitserve.data.target import Target, Task
from fitserve.data.typed import NUMBER_TYPES, Typed
from fitserve.data.types import ColumnType, TypeName
from fitserve.data.words_for import are_answers, is_missing_word
from fitserve.data.written_numbers import PERCENT, is_currency, written
from fitserve.errors import InvalidRequest, InvalidTarget
from fitserve.notices import Notice
from fitserve.wording import counted, listed, quoted

MAX_CLASSES = 1000
_FEW_CLASSES = 10
_PLAIN_EVENTS = ({"no", "yes"}, {"false", "true"}, {"0", "1"}, {"-1", "1"}, {"n", "y"}, {"f", "t"})


@dataclass(frozen=True)
class TargetColumn:
    """A target whose task may still be open."""

    column: Column
    given: TypeName | None

    @cached_property
    def typed(self) -> Typed:
        if self.given in NUMBER_TYPES:
            return typed_as_given(self.column, ColumnType(type=self.given))
        return infer(self.column, is_feature=False)

    @cached_property
    def numeric(self) -> bool:
        return self.given in (None, *NUMBER_TYPES) and self.typed.is_number

    @cached_property
    def numbers(self) -> Array:
        values = self.typed.numbers()
        require_in_range(self.column.name, values)
        return values

    @property
    def is_sequence(self) -> bool:
        if self.given is not None:
            return self.given in ("text", "sequence")
        if pa.types.is_nested(self.column.cells.type) or self.typed.type == "sequence":
            return True
        return self.typed.type == "text" and len(self.typed.levels().values) * 2 > len(self.column.cells)

    def natural_task(self, notices: list[Notice]) -> Task:
        if not self.numeric:
            return "classification"
        if self.typed.clock is not None:
            return "regression"
        name, strings = self.column.name, self.column.holds_text and not self.column.untyped
        present = self.numbers[~np.isnan(self.numbers)]
        values = np.unique(present[:1000])
        values = values if len(values) > 2 * _FEW_CLASSES else np.unique(present)
        if len(values) == 2 or (strings and self.given is None and len(values) <= 2 * _FEW_CLASSES):
            return "classification"
        few = 2 < len(values) <= min(_FEW_CLASSES, len(present) / 2) and not (values % 1).any()
        task: Task = "classification" if few and self.given is None else "regression"
        if self.given is None and (few or strings):
            held = f"{len(values)} whole numbers" if few else "numbers written as strings"
            detail = f"The target {quoted(name)} holds {held}, so the task is {task}; set task to choose."
            notices.append(Notice("task_inferred", detail, name))
        return task

    def for_regression(self, notices: list[Notice]) -> tuple[Target, Array]:
        name = self.column.name
        labels = self.column.holds_text and not self.numeric and not written(self.typed.levels().values).is_number.any()
        if self.given not in (None, *NUMBER_TYPES) or labels:
            example = listed(self.typed.levels().spellings()[:1])
            detail = f"The target {quoted(name)} holds labels such as {example}; this kind predicts a number."
            raise InvalidTarget(f"{detail} Use a classifier, such as logistic or softmax.", name)
        values, found = self.numbers, list[float]()
        doubt = self.typed.notice if self.typed.clock else self.typed.reading.notice if self.typed.reading else None
        notices += [doubt] if doubt else []
        if (
            self.given is None
            and self.typed.clock is None
            and {np.fmin.reduce(values), np.fmax.reduce(values)} & NUMBERS
        ):
            values, found, doubts = without_placeholders(name, values)
            notices += doubts
        low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
        notation = structs.replace(self.typed.notation, range=(low, high) if low == low else None, placeholders=found)
        return Target(name, "regression", notation=notation), values

    def for_generation(self, notices: list[Notice]) -> tuple[Target, Array]:
        name, references = self.column.name, references_of(self.column)
        generated = learn_generated(name, references, self.given == "sequence", notices)
        return Target(name, "generation", generated=generated), references

    def for_classification(self, notices: list[Notice]) -> tuple[list[Label], Array]:
        """The sorted labels, and each row's index among them; NaN where it has none."""
        name, found = self.column.name, self._levels(notices)
        if len(found.values) > MAX_CLASSES:
            detail = f"The target {quoted(name)} has {len(found.values):,} distinct values; a classifier takes at most"
            raise InvalidTarget(f"{detail} {MAX_CLASSES:,}. For a number, use linear or glm.", name)
        labels = _labels(found, self.column, notices)
        classes = sorted({label for label in labels if label is not None})
        index = {label: position for position, label in enumerate(classes)}
        return classes, found.spread(np.array([index.get(label, np.nan) for label in labels], float), np.nan)

    def _levels(self, notices: list[Notice]) -> Levels:
        if self.column.untyped and self._are_bare_numbers():
            numbers = pa.chunked_array([self.numbers])
            whole = not np.nansum(self.numbers % 1) and not (np.abs(self.numbers) > 2**53).any()
            found = distinct(Column(self.column.name, numbers))
            return Levels(found.values.cast(pa.int64()), found.codes) if whole else found
        found = self.typed.levels()
        found = found.tidied(self.column, notices)
        if pa.types.is_floating(found.values.type):
            require_in_range(self.column.name, self.numbers)
        return found

    def _are_bare_numbers(self) -> bool:
        """Labels such as 36 months stay as they are written."""
        reading, unit = self.typed.reading, self.typed.notation.unit
        if self.typed.type != "number" or (unit and unit != PERCENT and not is_currency(unit)):
            return False
        return self.given is None or reading is None or not reading.stray.any()


def _labels(found: Levels, column: Column, notices: list[Notice]) -> list[Any]:
    """Each distinct value as a JSON label. A file has no types, so its TRUE and false are booleans."""
    if not pa.types.is_large_string(found.values.type):
        return found.values.to_pylist()
    labels = found.values.to_pylist()
    lowered = pc.utf8_lower(found.values).to_pylist()
    missing = is_missing_word(found.values)
    rest = {text for text, absent in zip(lowered, missing, strict=True) if not absent}
    if rest == {"true", "false"} and column.untyped:
        return [None if absent else text == "true" for text, absent in zip(lowered, missing, strict=True)]
    if rest in _PLAIN_EVENTS or are_answers(list(rest)):
        return [None if absent else label for label, absent in zip(labels, missing, strict=True)]
    if doubtful := [label for label, absent in zip(labels, missing, strict=True) if absent]:
        detail = (
            f"{listed(doubtful)} in {quoted(column.name)} counts as a class; empty those cells if it means missing."
        )
        notices.append(Notice("type_inferred", detail, column.name))
    return labels


def class_target(name: str, classes: list[Label], positive: Label | None, notices: list[Notice]) -> Target:
    if len(classes) < 2:
        detail = f"The target {quoted(name)} holds only {quoted(classes[0])}; a classifier needs two classes or more."
        raise InvalidTarget(detail, name)
    target = Target(name, "classification", classes)
    if len(classes) > 2:
        if positive is not None:
            raise InvalidRequest(
                f"positive is for two classes, and {quoted(name)} has {counted(len(classes), 'label')}."
            )
        return target
    spellings = [folded(spelling(label)) for label in classes]
    if positive is not None:
        event = target.index_of(positive)
    elif set(spellings) in _PLAIN_EVENTS:
        event = spellings.index(max(spellings))
    else:
        event = 1
        detail = f"{quoted(classes[1])} is taken as the event, being the last class; set positive to choose."
        notices.append(Notice("positive_assumed", detail, name))
    return Target(name, "classification", classes, event)
