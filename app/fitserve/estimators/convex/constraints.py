"""A user's constraints, from their units to the design's."""

import numpy as np
import torch

from fitserve.data.levels import spelling
from fitserve.errors import Infeasible, InvalidRequest, TooLarge
from fitserve.estimators.base import Training
from fitserve.estimators.convex.losses import SoftmaxLoss
from fitserve.estimators.convex.options import Constraint
from fitserve.estimators.convex.problem import Problem
from fitserve.solvers.constrained import Constraints
from fitserve.wording import listed, quoted, suggestion

_MOST_ENTRIES = 50_000_000


def constraints_on(problem: Problem, given: list[Constraint], data: Training) -> Constraints | None:
    if not given:
        return None
    f = problem.objective
    if len(given) * f.size > _MOST_ENTRIES:
        raise TooLarge(f"Constraints times coefficients may be at most {_MOST_ENTRIES:,}; use fewer of either.")
    layout = {
        name: column for column, name in reversed(list(enumerate(problem.structure.terms.names(data.preparation))))
    }
    rows = []
    for constraint in given:
        factors = np.zeros(problem.structure.terms.width)
        for term, factor in constraint.terms.items():
            if term not in layout:
                raise InvalidRequest(f"A constraint names {quoted(term)}, which is no term. {suggestion(term, layout)}")
            if layout[term] in problem.aliased:
                raise InvalidRequest(f"A constraint names {quoted(term)}, which is collinear with earlier terms.")
            factors[layout[term]] = factor  # A reference level has no column: its effect is 0.
        row = f.design.scales.new_tensor(factors[problem.columns]) / f.design.scales
        if problem.structure.intercept:
            row[0] = 0
            row += factors[0] * problem.intercept_row()
        matrix = row.new_zeros(f.design.width, f.loss.outputs)
        matrix[:, _output(constraint, problem, data)] = row
        rows.append(f.flat(matrix))
    signs = f.design.scales.new_tensor([-1.0 if constraint.op == ">=" else 1.0 for constraint in given])
    bounds = signs.new_tensor([constraint.value for constraint in given])
    equal = torch.tensor([constraint.op == "==" for constraint in given], device=signs.device)
    constraints = Constraints(torch.stack(rows) * signs[:, None], bounds * signs, equal)
    if not constraints.feasible():
        raise Infeasible("No coefficients meet all of the constraints; loosen or remove one of those that conflict.")
    return constraints


def _output(constraint: Constraint, problem: Problem, data: Training) -> int:
    loss = problem.objective.loss
    if not isinstance(loss, SoftmaxLoss):
        if constraint.label is not None:
            raise InvalidRequest("Only a constraint of softmax or maxent names a class.")
        return 0
    index = -1 if constraint.label is None else data.target.matcher.index(spelling(constraint.label))
    if not loss.reference <= index < loss.classes:
        labels = (data.target.classes or [])[loss.reference :]
        raise InvalidRequest(f'Each constraint needs a "class" that has coefficients: one of {listed(labels)}.')
    return index - loss.reference
