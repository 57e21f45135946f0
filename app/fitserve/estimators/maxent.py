"""Maximum entropy: the least committed classifier whose feature expectations match the data's."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import torch
from pydantic import Field

from fitserve.data.encoders.category import CategoryEncoder
from fitserve.data.encoders.number import NumberEncoder
from fitserve.data.encoders.text import TextEncoder
from fitserve.data.levels import Label, spelling
from fitserve.data.schema import Schema
from fitserve.data.words import words_of
from fitserve.errors import InvalidRequest
from fitserve.estimators.base import WORDS_COUNTED, Fitted, Run, Training
from fitserve.estimators.convex.engine import Engine, Optimum
from fitserve.estimators.convex.losses import SoftmaxLoss
from fitserve.estimators.convex.options import ConvexOptions
from fitserve.estimators.convex.predictor import ConvexPredictor
from fitserve.estimators.convex.problem import Structure
from fitserve.estimators.convex.results import results_of
from fitserve.estimators.design.terms import Rule, Terms
from fitserve.validation import Strict
from fitserve.wording import quoted, suggestion


class FeatureFunction(Strict):
    """1 when the row meets every condition and the class is `label`, else 0."""

    when: dict[str, Label] = Field(description="A level, a number, or a word that a text column holds.")
    label: Label


class Maxent(ConvexOptions):
    """Maximum entropy, with a feature function for each pair of value (or word) and label unless others are given."""

    kind: Literal["maxent"] = "maxent"
    feature_functions: list[FeatureFunction] | None = Field(None, min_length=1, max_length=2000)
    predictor = ConvexPredictor
    requirements = WORDS_COUNTED

    def fit(self, data: Training, run: Run) -> Fitted:
        loss = SoftmaxLoss(run.tensor(data.y), data.classes, reference=False)
        engine = Engine(self, self._structure(data), loss, data, run)
        optimum = engine.optimum()
        fitted = results_of(engine, optimum)
        assert isinstance(fitted.predictor, ConvexPredictor)
        _add_expectations(fitted.predictor, optimum)
        return fitted

    def _structure(self, data: Training) -> Structure:
        if self.feature_functions is None:
            return Structure(Terms.of(data.schema, data.interactions), self.intercept is not False, redundant=True)
        if data.interactions:
            raise InvalidRequest("With feature_functions, write an interaction as a function with several conditions.")
        rules = [_rule(function.when, data.schema) for function in self.feature_functions]
        distinct = {rule.name: rule for rule in rules}
        position = {name: index for index, name in enumerate(distinct, 1)}
        allowed = np.zeros((1 + len(distinct), data.classes), bool)
        allowed[0] = True
        for function, rule in zip(self.feature_functions, rules, strict=True):
            allowed[position[rule.name], data.target.index_of(function.label)] = True
        return Structure(Terms.of_rules(list(distinct.values())), bool(self.intercept), True, allowed)


def _rule(when: Mapping[str, Label], schema: Schema) -> Rule:
    rule = Rule(":".join(f"{name}={spelling(value)}" for name, value in when.items()) or "always", [], [], [])
    encoders = {encoder.name: encoder for encoder in schema.encoders}
    for name, value in when.items():
        encoder = encoders.get(name)
        if encoder is None:
            raise InvalidRequest(
                f"A feature function names {quoted(name)}, which is no input. {suggestion(name, encoders)}", name
            )
        index = [other.name for other in schema.encoders if type(other) is type(encoder)].index(name)
        if isinstance(encoder, CategoryEncoder):
            code = encoder.level(value)
            rule.levels.append((index, code, len(encoder.levels), float(encoder.shares[code])))
        elif isinstance(encoder, NumberEncoder):
            if isinstance(value, str) or abs(value) > 1e100:
                raise InvalidRequest(f"{quoted(name)} holds numbers, so it never equals {quoted(value)}.", name)
            rule.numbers.append((index, value - encoder.mean))
        elif not isinstance(encoder, TextEncoder):
            raise InvalidRequest(f"A feature function cannot test {quoted(name)}, of type {encoder.type_name}.", name)
        else:
            words, known = words_of(spelling(value)), encoder.term_names()
            if not words or any(word not in known for word in words):
                raise InvalidRequest(f"No training row of {quoted(name)} holds the word {quoted(value)}.", name)
            rule.words += [(index, known.index(word)) for word in words]
    return rule


def _add_expectations(predictor: ConvexPredictor, optimum: Optimum) -> None:
    f, terms = optimum.objective, optimum.problem.structure.terms
    probabilities = f.loss.mean(optimum.solution.point.state)
    for name, per_row in (("empirical_expectation", f.loss.observed()), ("model_expectation", probabilities)):
        weighted = per_row * f.design.weights
        expected = optimum.problem.in_layout(f.design.transposed_times(weighted) * f.design.scales[:, None])
        expected[terms.numbers] += np.outer(optimum.problem.centres, expected[0])
        predictor.fields[name] = expected
    predictor.extras["conditional_entropy"] = float(torch.special.entr(probabilities).sum(0) @ f.design.weights)
