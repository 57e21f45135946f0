"""A fitted convex model."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from fitserve.data.arrays import Array, in_pieces
from fitserve.data.target import Target
from fitserve.estimators.convex.families import Distribution, FamilyName
from fitserve.estimators.convex.figures import Figures
from fitserve.estimators.convex.intervals import around_mean, around_normal, family_quantiles
from fitserve.estimators.convex.links import LINKS, LinkName
from fitserve.estimators.design.linear_map import LinearMap, term_rows
from fitserve.estimators.predictor import Predictor, softmax_rows
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared


class Response(Struct, dict=True, frozen=True):
    """From linear predictors to answers. With no family it is the softmax."""

    family: FamilyName | None = None
    link: LinkName = "identity"
    shape: float | None = None
    event: int | None = None  # The class whose probability the mean is.
    reference: bool = False  # The softmax's first class has no output.

    def outputs(self, eta: Array) -> Array:
        """From (rows, outputs)."""
        if self.family is None:
            return softmax_rows(self.by_class(eta))
        link = LINKS[self.link]
        if self.event is not None and link.symmetric:
            return link.mu(
                self._signs * eta.T
            ).T  # Each class gets its own tail, so a tiny probability keeps its digits.
        mu = link.mu(eta)
        mu = mu.clip(0, 1) if self.family == "binomial" else mu
        return mu[:, 0] if self.event is None else (self._signs.T < 0) + mu * self._signs.T

    def by_class(self, eta: Array) -> Array:
        """A score for each class, whose differences are those of eta."""
        if self.event is not None:
            return eta * (self._signs.T / 2)
        return np.concatenate([np.zeros((len(eta), 1)), eta], 1) if self.reference else eta

    @cached_property
    def _signs(self) -> Array:
        return np.array([[-1.0], [1.0]] if self.event else [[1.0], [-1.0]])


class ConvexPredictor(Predictor, tag="convex", frozen=True):
    linear: LinearMap
    response: Response
    shown: Array  # The layout's columns that are terms, in order.
    aliased: Array
    figures: Figures
    history: list[float]
    errors: Array | None = None  # Like the coefficients; NaN where there is none.
    spread: Array | None = None  # (columns of the layout, parameters): times its transpose, the covariance.
    allowed: Array | None = None
    fields: dict[str, Array] = {}  # More to show for each term.
    extras: dict[str, Any] = {}  # More to show for the model.

    def outputs(self, prepared: Prepared) -> Array:
        return self.response.outputs(self._eta(prepared))

    def scores(self, prepared: Prepared) -> Array:
        return self.response.by_class(self._eta(prepared))

    def intervals(self, prepared: Prepared, kind: str, level: float) -> Array:
        family, link, dispersion = self.response.family, self.response.link, self.figures.dispersion
        if self.spread is None or family is None or dispersion is None:
            return super().intervals(prepared, kind, level)
        eta, quantile = self._eta(prepared)[:, 0], self._quantile((1 + level) / 2)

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

    def _eta(self, prepared: Prepared) -> Array:
        eta = self.linear.apply(prepared)
        if prepared.offset is not None:
            eta += prepared.offset[:, None]
        return eta

    def _quantile(self, share: float) -> float:
        return _quantile(share, self.figures.df_residual if self.figures.t_tests else None)

    @property
    def distribution(self) -> Distribution:
        return Distribution(self.response.family or "gaussian", self.response.shape)

    def summary(self, preparation: Preparation, target: Target, page: slice) -> dict[str, Any]:
        estimates = self.linear.in_user_units()
        estimates[self.aliased] = np.nan
        fields = {"estimate": estimates} | self._tests(estimates)
        if ratio := LINKS[self.response.link].ratio_name:
            bounds = {ratio: "estimate", f"{ratio}_low": "ci_low", f"{ratio}_high": "ci_high"}
            with np.errstate(over="ignore"):
                fields |= {name: np.exp(fields[source]) for name, source in bounds.items() if source in fields}
        softmax = self.response.family is None
        labels = (target.classes or [])[self.response.reference :] if softmax else None
        present = np.ones(estimates.shape, bool) if self.allowed is None else self.allowed
        terms = term_rows(self.linear.terms.names(preparation), self.shown, labels, page, fields | self.fields, present)
        summary = terms | asdict(self.figures) | self.extras | {"loss_history": self.history}
        summary["test"] = "t" if summary.pop("t_tests") else "z"
        if self.linear.terms.texts:
            summary["telling_words"] = self._telling_words(preparation, target)
        return summary

    def _tests(self, estimates: Array) -> dict[str, Array]:
        if self.errors is None:
            return {}
        df = self.figures.df_residual if self.figures.t_tests else None
        with np.errstate(all="ignore"):
            statistic = estimates / self.errors
        tail = ndtr(-np.abs(statistic)) if df is None else stdtr(df, -np.abs(statistic))
        reach = self._quantile(0.975) * self.errors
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
