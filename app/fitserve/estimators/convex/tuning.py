"""Decides which penalties of a problem are searched for, in what order, and on which folds."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import Tensor

from fitserve.estimators.base import Training
from fitserve.estimators.convex.objective import LinearObjective
from fitserve.estimators.convex.options import ConvexOptions
from fitserve.estimators.convex.penalty_search import Choice, Ridge, choose_strength
from fitserve.estimators.convex.problem import Problem
from fitserve.estimators.convex.row_space import RowSpace
from fitserve.estimators.convex.solver_choice import method_for
from fitserve.estimators.convex.strategy import searches_in_row_space
from fitserve.estimators.run import Run
from fitserve.solvers.constrained import Constraints, minimise_subject_to
from fitserve.solvers.minimise import Method, Solution, minimise
from fitserve.solvers.objective import Point

_MIN_KNOWN_SHARE = 0.2
_ROW_SPACE_MARGIN = 10  # The whole problem measures convergence a little differently.
_ROOM_FOR_SHRINKAGE = 100  # The common penalty is this much weaker while a factor chooses its own.
_SEARCH_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Tuning:
    options: ConvexOptions
    constraints: Constraints | None
    data: Training
    run: Run

    def with_common_penalty(self, problem: Problem) -> tuple[Problem, Choice]:
        """Chooses l2, and the strength of any shrunk factor."""
        is_plain = not (self.options.l1 or self.constraints or problem.shrunk) and math.isfinite(problem.null_value)
        if is_plain and searches_in_row_space(problem.objective.shape):
            return problem, self._chosen_in_row_space(problem)
        choice = self._chosen(problem, Ridge.of_all(problem, self.options))
        if problem.shrunk:  # Once those have their own penalties, the other terms need less.
            problem = self.with_shrinkage(problem, choice.l2 / _ROOM_FOR_SHRINKAGE)[0]
            choice = self._chosen(problem, Ridge.of_all(problem, self.options))
        return problem, choice

    def with_shrinkage(self, problem: Problem, l2: float) -> tuple[Problem, Choice | None]:
        """Chooses each shrunk factor's strength in turn. Also gives the last choice."""
        choice = None
        for name in problem.shrunk:
            tuning = self if self._holds_out_known_levels(problem, name) else self._on_random_folds()
            choice = tuning._chosen(problem, Ridge.of_factor(problem, name, l2, self.options))
            problem = problem.with_strength(name, choice.l2)
            choice = choice if tuning is self else replace(choice, held_out=None)  # Its figure would flatter.
        return problem, choice

    def _chosen_in_row_space(self, problem: Problem) -> Choice:
        """The start that it gives is the optimum already, so the whole problem only has to confirm it."""
        space, ridge = RowSpace.of(problem, self.options.standardize), Ridge.of_all(problem, self.options)
        ridge = ridge._replace(objective=partial(space.reduced.penalised, l1=0.0, standardize=True))
        choice = self._chosen(space.reduced, ridge)
        f = ridge.objective(choice.l2)
        method = method_for(f, self.options.model_copy(update={"solver": "auto"}), self.run)
        optimum = minimise(f, choice.start, replace(method, tol=method.tol / _ROW_SPACE_MARGIN)).point
        return replace(choice, start=space.in_terms(optimum.beta))

    def _holds_out_known_levels(self, problem: Problem, name: str) -> bool:
        """Rows of levels that the fit has not seen say nothing of how far to shrink. A `group` can make all so."""
        splitter, terms = self.data.splitter(), problem.structure.terms
        if splitter.column is None or not (splits := self.data.folds or splitter.usable_folds(2)):
            return True
        cells = terms.cells(next(each for each in terms.factors if each.name == name), self.data.prepared)[0]
        return bool(np.isin(cells[splits[0].test], cells[splits[0].in_training]).mean() >= _MIN_KNOWN_SHARE)

    def _on_random_folds(self) -> "Tuning":
        splitter = replace(self.data.splitter(), groups=None, times=None, column=None)
        return replace(self, data=replace(self.data, splitter=lambda: splitter, folds=None))

    def _chosen(self, problem: Problem, ridge: Ridge) -> Choice:
        method_for(ridge.objective(1.0), self.options, self.run)  # A solver that cannot do it is refused early.
        rough = self.options.model_copy(update={"solver": "auto", "tol": _SEARCH_TOLERANCE, "max_iter": None})

        def solve(f: LinearObjective, start: Tensor) -> Point:
            return minimise_within(f, self.constraints, start, method_for(f, rough, self.run)).point

        return choose_strength(problem, ridge, self.data, solve, self.run)


def minimise_within(f: LinearObjective, constraints: Constraints | None, start: Tensor, method: Method) -> Solution:
    return minimise(f, start, method) if constraints is None else minimise_subject_to(f, constraints, start, method)
