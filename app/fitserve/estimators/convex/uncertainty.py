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
    figures_of,
)
from fitserve.estimators.convex.losses import ScalarLoss
from fitserve.estimators.convex.sandwich import sandwich_root
from fitserve.estimators.convex.separation import runaway_terms
from fitserve.estimators.design.codes import Codes
from fitserve.estimators.design.linear_map import LinearMap
from fitserve.notices import Notice

LEAST_CLUSTERED_SHARE = 1e-5  # Of the model's own error. Less means that the fit has absorbed the residuals.
_FEW_CLUSTERS = 20
_MOST_SPREAD_ENTRIES = 10_000_000
_TOO_LARGE = f'The model is large. "standard_errors": true computes them, up to {MAX_ERRORS_ON_REQUEST:,} coefficients.'


@dataclass(frozen=True)
class Uncertainty:
    """The penalty of a shrunk column counts as its prior, as in a mixed model. Any other penalty rules errors out."""

    engine: Engine
    optimum: Optimum

    @property
    def is_estimable(self) -> bool:
        return not (self.optimum.l2 or self.engine.options.l1 or self.engine.structure.redundant)

    @cached_property
    def figures(self) -> Figures:
        engine = self.engine
        return figures_of(
            self.optimum.problem,
            self.optimum.solution.point,
            engine.run.tensor(engine.data.prior_weights),
            counted=self.free_coefficients,
            quasi=engine.is_quasi,
            estimated_theta=engine.estimates_theta,
        )

    @cached_property
    def free_coefficients(self) -> float | None:
        """Counts the coefficients. A shrunk one counts by the share of its precision that the rows give."""
        f = self.optimum.objective
        if not self.is_estimable or (f.ridge is not None and not self._is_affordable):
            return None
        from_prior = 0 if f.ridge is None else float(f.flat_ridge @ self._inverse_root.square().sum(1))
        return max(f.size - sum(self.optimum.active_constraints) - from_prior, 0)

    def errors_and_spread(self) -> tuple[Array | None, Array | None]:
        """Gives the standard errors and, if it is small enough to store, a root of the covariance for intervals."""
        engine, problem, runaway = self.engine, self.optimum.problem, self.optimum.runaway
        if reason := self.objection:
            if engine.options.standard_errors is not False and (self.is_estimable or engine.covariance):
                engine.run.notices.append(Notice("no_standard_errors", f"Standard errors are left out. {reason}"))
            return None, None
        root, terms = self.root(), problem.structure.terms
        errors, spread = errors_from(problem, root), None
        if self.clusters is not None:
            errors = errors.masked_fill(errors < LEAST_CLUSTERED_SHARE * errors_from(problem, self.own_root), torch.nan)
            if (count := self.clusters.width) < _FEW_CLUSTERS:
                detail = f"There are only {count} clusters, so the standard errors are likely to be too small."
                engine.run.notices.append(Notice("few_clusters", detail))
        if runaway is not None:
            errors = errors.masked_fill(runaway_terms(problem, runaway), torch.nan)
        if isinstance(problem.objective.loss, ScalarLoss) and terms.width * len(root) <= _MOST_SPREAD_ENTRIES:
            spread = LinearMap.of(terms, engine.data.preparation, problem.for_serving(root)).coefficients
        return problem.in_layout(errors, torch.nan), spread

    def root(self) -> Tensor:
        """Gives S, with S S' the covariance of the solver's coefficients."""
        if (name := self.engine.covariance) is None:
            return self.own_root
        variance, optimum = self._variance, self.optimum
        return sandwich_root(
            optimum.objective, optimum.solution.point, self._inverse_root, variance, name, self.clusters
        )

    @property
    def own_root(self) -> Tensor:
        """The root of the covariance that the model itself implies."""
        return self._inverse_root * self._variance**0.5

    @property
    def _variance(self) -> float:
        assert self.figures.dispersion is not None
        return self.figures.dispersion / self.engine.data.total_weight

    @cached_property
    def clusters(self) -> Codes | None:
        if (codes := self.engine.data.clusters) is None:
            return None
        numbers = (np.bincount(codes) > 0).cumsum() - 1  # These rows may lack some of the table's clusters.
        return Codes(self.engine.run.tensor(numbers[codes]), int(numbers[-1]) + 1)

    @property
    def objection(self) -> str | None:
        """Says why there are no standard errors, if there are none."""
        if not self.is_estimable:
            return "The fit needed a penalty."
        if any(self.optimum.active_constraints):
            return "Wald's standard errors do not hold for an estimate that a constraint binds."
        if not self._is_affordable:
            return _TOO_LARGE
        if self.figures.dispersion is None:
            return "There are as many terms as rows, so none is left to estimate the spread from."
        return None

    @property
    def _is_affordable(self) -> bool:
        """Whoever asks for robust errors, or shrinks one column to spare the others, wants errors."""
        asked, is_implied = self.engine.options.standard_errors, self.engine.covariance or self.optimum.problem.shrunk
        return errors_affordable(self.optimum.objective, True if asked is None and is_implied else asked)

    @cached_property
    def _inverse_root(self) -> Tensor:
        return covariance_root(self.optimum.objective, self.optimum.solution.point, self.optimum.runaway)
