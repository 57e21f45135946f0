"""A fitted convex model."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from msgspec.structs import asdict
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from fitserve.data.arrays import Array, in_pieces
from fitserve.data.target import Target
from fitserve.estimators.convex.figures import Figures
from fitserve.estimators.convex.intervals import around_mean, around_normal, family_quantiles
from fitserve.estimators.convex.links import LINKS
from fitserve.estimators.design.linear_map import LinearMap, term_rows
from fitserve.estimators.predictor import LinkedPredictor
from fitserve.estimators.response import Response
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared


class ConvexPredictor(LinkedPredictor, tag="convex", frozen=True):
    linear: LinearMap
    shown: Array  # The layout's columns that are terms, in order.
    aliased: Array
    figures: Figures
    history: list[float]
    errors: Array | None = None  # Like the coefficients; NaN where there is none.
    spread: Array | None = None  # (columns of the layout, parameters): times its transpose, the covariance.
    allowed: Array | None = None
    fields: dict[str, Array] = {}  # More to show for each term.
    extras: dict[str, Any] = {}  # More to show for the model.
    volumes: Array | None = None  # The rows and exposure of each cell of categories. The intercept has those of all.

    def eta(self, prepared: Prepared, response: Response) -> Array:
        return self.linear.apply(prepared)

    @cached_property
    def is_unbounded(self) -> Array:
        """Marks the layout's columns whose estimates run off to infinity."""
        flags = np.zeros(self.linear.terms.width, bool)
        if self.errors is not None:
            flags[self.shown] = np.isnan(self.errors[self.shown, 0])
            flags[self.aliased] = False
        return flags

    @cached_property
    def _has_covariance(self) -> bool:
        return self.spread is not None and not self.is_unbounded.any()

    @property
    def has_intervals(self) -> bool:
        return self._has_covariance and self.response.family not in (None, "binomial", "tweedie")

    def intervals(self, prepared: Prepared, kind: str, level: float) -> Array:
        family, link, dispersion = self.response.family, self.response.link, self.figures.dispersion
        if self.spread is None or not self._has_covariance or family is None or dispersion is None:
            return super().intervals(prepared, kind, level)
        eta, quantile = self.with_offset(prepared)[:, 0], self.quantile((1 + level) / 2)

        def variance(rows: slice) -> Array:
            roots = self._root.apply(prepared if rows.stop - rows.start == len(eta) else prepared.take(rows))
            return np.vecdot(roots, roots)

        reach = quantile * np.sqrt(in_pieces(variance, len(eta), self.spread[0].nbytes))
        if kind == "confidence":
            return around_mean(link, eta, reach)
        if family == "gaussian":
            return around_normal(link, eta, reach, quantile * dispersion**0.5)
        return family_quantiles(
            family, self.outputs(prepared).reshape(len(eta), -1)[:, 0], dispersion, self.response.shape or 0, level
        )

    @cached_property
    def _root(self) -> LinearMap:
        """Kept, since a map lays its table out anew on first use."""
        assert self.spread is not None
        return LinearMap(self.linear.terms, self.spread)

    def quantile(self, share: float) -> float:
        return _quantile(share, self.figures.df_residual if self.figures.t_tests else None)

    def summary(self, preparation: Preparation, target: Target, page: slice) -> dict[str, Any]:
        estimates = self.linear.in_user_units()
        estimates[self.aliased] = np.nan
        fields = {"estimate": estimates} | self._tests(estimates)
        for test in fields.keys() & {"statistic", "p_value"}:  # A shrunk level is predicted, and not tested.
            fields[test][self.linear.terms.is_shrunk(preparation)] = np.nan
        fields |= self.ratios(fields)
        softmax = self.response.family is None
        labels = (target.classes or [])[self.response.reference :] if softmax else None
        present = np.ones(estimates.shape, bool) if self.allowed is None else self.allowed
        terms = term_rows(self.linear.terms.names(preparation), self.shown, labels, page, fields | self.fields, present)
        summary = terms | asdict(self.figures) | self.extras | {"loss_history": self.history}
        summary["test"] = "t" if summary.pop("t_tests") else "z"
        if self.linear.terms.texts:
            summary["telling_words"] = self._telling_words(preparation, target)
        return summary

    def ratios(self, fields: dict[str, Array]) -> dict[str, Array]:
        """Gives the exponentials of the estimates and their intervals, where the link makes those ratios."""
        if (ratio := LINKS[self.response.link].ratio_name) is None:
            return {}
        bounds = {ratio: "estimate", f"{ratio}_low": "ci_low", f"{ratio}_high": "ci_high"}
        with np.errstate(over="ignore"):
            return {name: np.exp(fields[source]) for name, source in bounds.items() if source in fields}

    def _tests(self, estimates: Array) -> dict[str, Array]:
        if self.errors is None:
            return {}
        df = self.figures.df_residual if self.figures.t_tests else None
        with np.errstate(all="ignore"):
            statistic = estimates / self.errors
        tail = ndtr(-np.abs(statistic)) if df is None else stdtr(df, -np.abs(statistic))
        reach = self.quantile(0.975) * self.errors
        interval = {"ci_low": estimates - reach, "ci_high": estimates + reach}
        return {"std_error": self.errors, "statistic": statistic, "p_value": 2 * tail} | interval

    def _telling_words(self, preparation: Preparation, target: Target) -> list[dict[str, Any]]:
        effects = self.response.by_class(self.linear.coefficients)
        effects = effects if target.classes else effects * np.array([-1, 1])
        return self.linear.telling_words(preparation, target.classes or ["lower", "higher"], effects)


@lru_cache(maxsize=256)
def _quantile(share: float, df: int | None) -> float:
    """Gives a quantile of Student's t or, with no degrees of freedom named, of the normal."""
    return float(ndtri(share) if df is None else stdtrit(df, share))
