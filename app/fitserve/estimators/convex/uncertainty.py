"""Decides which standard errors a fit gets, and works them out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fitserve.data.arrays import Array
from fitserve.estimators.convex.engine import Engine, Optimum
from fitserve.estimators.convex.figures import Figures
from fitserve.estimators.convex.inference import (
    MAX_ERRORS_ON_REQUEST,
    covariance_root,
    errors_affordable,
    errors_from,
)
from fitserve.estimators.convex.losses import ScalarLoss
from fitserve.estimators.convex.sandwich import sandwich_root
from fitserve.estimators.convex.separation import runaway_terms
from fitserve.estimators.design.codes import Codes
from fitserve.estimators.design.linear_map import LinearMap
from fitserve.notices import Notice

_MOST_SPREAD_ENTRIES = 10_000_000
_TOO_LARGE = f'The model is large. "standard_errors": true computes them, up to {MAX_ERRORS_ON_REQUEST:,} coefficients.'


@dataclass(frozen=True)
class Uncertainty:
    """Is of a fit with no penalty but that of its shrunk columns, which counts as their prior, as in a mixed model."""

    engine: Engine
    optimum: Optimum
    binding: int  # How many constraints hold with equality.

    @cached_property
    def free_coefficients(self) -> float | None:
        """Counts the coefficients. A shrunk one counts by the share of its precision that the rows give."""
        f = self.optimum.objective
        if f.ridge is None:
            return max(f.size - self.binding, 0)
        if not self._is_affordable:
            return None
        return max(f.size - self.binding - float(f.flat_ridge @ self._inverse_root.square().sum(1)), 0)

    def errors_and_spread(self, figures: Figures) -> tuple[Array | None, Array | None]:
        """Gives the standard errors and, if it is small enough to store, a root of the covariance for intervals."""
        engine, problem, runaway = self.engine, self.optimum.problem, self.optimum.runaway
        if reason := self._objection(figures):
            if engine.options.standard_errors is not False:
                engine.run.notices.append(Notice("no_standard_errors", f"Standard errors are left out. {reason}"))
            return None, None
        root, terms = self.root(figures), problem.structure.terms
        errors, spread = errors_from(problem, root), None
        if runaway is not None:
            errors = errors.masked_fill(runaway_terms(problem, runaway), torch.nan)
        elif isinstance(problem.objective.loss, ScalarLoss) and terms.width * len(root) <= _MOST_SPREAD_ENTRIES:
            spread = LinearMap.of(terms, engine.data.preparation, problem.for_serving(root)).coefficients
        return problem.in_layout(errors, torch.nan), spread

    def root(self, figures: Figures) -> Tensor:
        """Gives S, with S S' the covariance of the solver's coefficients."""
        assert figures.dispersion is not None
        variance, optimum = figures.dispersion / self.engine.data.total_weight, self.optimum
        if (name := self.engine.covariance) is None:
            return self._inverse_root * variance**0.5
        return sandwich_root(
            optimum.objective, optimum.solution.point, self._inverse_root, variance, name, self.clusters
        )

    @cached_property
    def clusters(self) -> Codes | None:
        if (codes := self.engine.data.clusters) is None:
            return None
        numbers = (np.bincount(codes) > 0).cumsum() - 1  # These rows may lack some of the table's clusters.
        return Codes(self.engine.run.tensor(numbers[codes]), int(numbers[-1]) + 1)

    def _objection(self, figures: Figures) -> str | None:
        if self.binding:
            return "Wald's standard errors do not hold for an estimate that a constraint binds."
        if not self._is_affordable:
            return _TOO_LARGE
        if figures.dispersion is None:
            return "There are as many terms as rows, so none is left to estimate the spread from."
        return None

    @property
    def _is_affordable(self) -> bool:
        asked = self.engine.options.standard_errors
        return errors_affordable(self.optimum.objective, True if asked is None and self.engine.covariance else asked)

    @cached_property
    def _inverse_root(self) -> Tensor:
        return covariance_root(self.optimum.objective, self.optimum.solution.point, self.optimum.runaway)
