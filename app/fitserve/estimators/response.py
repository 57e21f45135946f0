"""From a model's linear predictor, eta, to its answers."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.target import Target
from fitserve.estimators.convex.families import Distribution, FamilyName
from fitserve.estimators.convex.links import LINKS, LinkName

DEFAULT_LINKS: dict[FamilyName, LinkName] = {"gaussian": "identity", "binomial": "logit"}
DEFAULT_POWER = 1.5
_LEAST_PROBABILITY = 1e-15


class Response(Struct, dict=True, frozen=True):
    """With no family it is the softmax."""

    family: FamilyName | None = None
    link: LinkName = "identity"
    shape: float | None = None
    event: int | None = None  # The class whose probability the mean is.
    reference: bool = False  # The softmax's first class has no output.

    @classmethod
    def of_family(cls, family: FamilyName, shape: float | None = None, link: LinkName | None = None) -> "Response":
        shape = DEFAULT_POWER if shape is None and family == "tweedie" else shape
        return cls(family, link or DEFAULT_LINKS.get(family, "log"), shape)

    @classmethod
    def of_classes(cls, target: Target) -> "Response":
        return cls() if target.positive is None else cls("binomial", "logit", None, target.positive)

    @property
    def distribution(self) -> Distribution:
        return Distribution(self.family or "gaussian", self.shape)

    def outputs(self, eta: Array) -> Array:
        """From (rows, outputs)."""
        if self.family is None:
            return softmax_rows(self.by_class(eta))
        link = LINKS[self.link]
        if self.event is not None and link.symmetric:
            # Each class gets its own tail, so a tiny probability keeps its digits.
            return link.mu(self._signs * eta.T).T
        mu = link.mu(eta)
        mu = mu.clip(0, 1) if self.family == "binomial" else mu
        return mu[:, 0] if self.event is None else (self._signs.T < 0) + mu * self._signs.T

    def eta_of_outputs(self, outputs: Array) -> Array:
        """Undoes `outputs`, for the default links."""
        if outputs.ndim == 1:
            return LINKS[self.link].eta(outputs)[:, None]
        return self.eta_of_scores(np.log(outputs.clip(min=_LEAST_PROBABILITY)))

    def by_class(self, eta: Array) -> Array:
        """A score for each class, whose differences are those of eta."""
        if self.event is not None:
            return eta * (self._signs.T / 2)
        return np.concatenate([np.zeros((len(eta), 1)), eta], 1) if self.reference else eta

    def eta_of_scores(self, scores: Array) -> Array:
        """Undoes `by_class`."""
        return scores if self.event is None else scores @ self._signs

    @cached_property
    def _signs(self) -> Array:
        return np.array([[-1.0], [1.0]] if self.event else [[1.0], [-1.0]])


def softmax_rows(scores: Array) -> Array:
    by_class = np.array(scores.T, order="C")  # Reductions along a short last axis are slow.
    by_class -= np.maximum.reduce(by_class)
    np.exp(by_class, out=by_class)
    by_class /= np.add.reduce(by_class)
    return by_class.T
