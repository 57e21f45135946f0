"""Fits softmax regression and maximum entropy, which is the same model with its feature functions spelt out."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from fitserve.data.arrays import Array
from fitserve.data.levels import Label, spelling
from fitserve.data.numbers import LARGEST
from fitserve.data.words import words_of
from fitserve.errors import InvalidRequest
from fitserve.estimators.base import Fitted, Training
from fitserve.estimators.convex.engine import Engine, Optimum
from fitserve.estimators.convex.kinds import Maxent, Softmax
from fitserve.estimators.convex.losses import SoftmaxLoss
from fitserve.estimators.convex.problem import Structure
from fitserve.estimators.convex.results import results_of
from fitserve.estimators.design.terms import Rule, Terms
from fitserve.estimators.run import Run
from fitserve.wording import quoted, suggestion


def fit_softmax(options: Softmax, data: Training, run: Run) -> Fitted:
    return results_of(engine := softmax_engine(options, data, run), engine.optimum())


def softmax_engine(options: Softmax, data: Training, run: Run) -> Engine:
    structure = Structure(Terms.of(data.preparation, data.interactions), options.intercept is not False)
    return Engine(options, structure, SoftmaxLoss(run.tensor(data.y), data.classes, reference=False), data, run)


def fit_maxent(options: Maxent, data: Training, run: Run) -> Fitted:
    """Finds the least committed classifier whose feature expectations match the data's."""
    loss = SoftmaxLoss(run.tensor(data.y), data.classes, reference=False)
    engine = Engine(options, _structure(options, data), loss, data, run)
    optimum = engine.optimum()
    f = optimum.objective
    probabilities = f.loss.mean(f.eta(optimum.solution.point))
    fields = {
        "empirical_expectation": _expectations(optimum, f.loss.observed()),
        "model_expectation": _expectations(optimum, probabilities),
    }
    entropy = float(torch.special.entr(probabilities).sum(0) @ f.design.weights)
    return results_of(engine, optimum, fields=fields, extras={"conditional_entropy": entropy})


def _structure(options: Maxent, data: Training) -> Structure:
    if options.feature_functions is None:
        return Structure(Terms.of(data.preparation, data.interactions), options.intercept is not False, redundant=True)
    rules = [_rule(function.when, data) for function in options.feature_functions]
    by_name = {rule.name: rule for rule in rules}
    position = {name: index for index, name in enumerate(by_name, 1)}
    allowed = np.zeros((1 + len(by_name), data.classes), bool)
    allowed[0] = True
    for function, rule in zip(options.feature_functions, rules, strict=True):
        allowed[position[rule.name], data.target.index_of(function.label)] = True
    return Structure(Terms.of_rules(list(by_name.values())), bool(options.intercept), True, allowed)


def _rule(when: Mapping[str, Label], data: Training) -> Rule:
    preparation, levels, numbers, words = data.preparation, [], [], list[tuple[int, int]]()
    for name, value in when.items():
        if name not in preparation.columns:
            advice = suggestion(name, preparation.columns)
            raise InvalidRequest(f"A feature function names {quoted(name)}, which is no input. {advice}", name)
        if (held := data.schema.inputs[name]) == "category":
            category = preparation.categories[index := [each.name for each in preparation.categories].index(name)]
            holds = np.arange(len(category.levels)) == (code := category.level(value))
            levels.append((index, code, len(category.levels), float(category.unseen_effect(holds))))
        elif held == "number" and name in preparation.number_terms:
            if isinstance(value, str) or abs(value) > LARGEST:
                raise InvalidRequest(f"{quoted(name)} holds numbers, so it never equals {quoted(value)}.", name)
            numbers.append((index := preparation.number_terms.index(name), float(value - preparation.centres[index])))
        elif held == "text":
            text = preparation.texts[index := [each.name for each in preparation.texts].index(name)]
            wanted, known = words_of(spelling(value)), text.term_names
            if not wanted or any(word not in known for word in wanted):
                raise InvalidRequest(f"No training row of {quoted(name)} holds the word {quoted(value)}.", name)
            words += [(index, known.index(word)) for word in wanted]
        else:
            raise InvalidRequest(f"A feature function cannot test {quoted(name)}, of type {held}.", name)
    return Rule(
        ":".join(f"{name}={spelling(value)}" for name, value in when.items()) or "always", levels, numbers, words
    )


def _expectations(optimum: Optimum, per_row: Tensor) -> Array:
    """Gives the mean of each term times each class's indicator or probability, in the user's units."""
    design, terms = optimum.objective.design, optimum.problem.structure.terms
    expected = optimum.problem.in_layout(design.transposed_times(per_row * design.weights) * design.scales[:, None])
    expected[terms.numbers] += np.outer(terms.centres, expected[0])
    return expected
