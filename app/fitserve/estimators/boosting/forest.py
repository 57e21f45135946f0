"""Fitted trees. numba is imported when they are first run."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import structs

from fitserve.data.arrays import Array
from fitserve.data.target import Target
from fitserve.estimators.attribution import Attribution
from fitserve.estimators.boosting.bins import Binning
from fitserve.estimators.boosting.keywords import numbers_for_trees
from fitserve.estimators.boosting.nodes import Nodes, joined
from fitserve.estimators.predictor import LinkedPredictor
from fitserve.estimators.response import Response
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared

if TYPE_CHECKING:
    from fitserve.estimators.boosting.walking import Walk


class Forest(LinkedPredictor, tag="forest", frozen=True):
    binning: Binning
    nodes: Nodes
    outputs_count: int
    history: list[float]  # The held-out loss as it grew.
    is_slow = True

    def warm_up(self) -> None:
        self._walk[0].compile_all()

    def plus(self, other: "Forest", share: float) -> "Forest":
        """Gives the weighted mean of two forests on the same bins. `share` is the other's."""
        return structs.replace(self, nodes=joined([self.nodes.scaled(1 - share), other.nodes.scaled(share)]))

    def eta(self, prepared: Prepared, response: Response) -> Array:
        walking, walk = self._walk
        eta = np.zeros((prepared.rows, self.outputs_count))
        walking.add_trees(eta, walking.slots_of(self.binning, numbers_for_trees(prepared), prepared.codes), *walk)
        return eta

    @cached_property
    def _walk(self) -> tuple[Any, "Walk"]:
        from fitserve.estimators.boosting import walking

        return walking, walking.walk_of(self.nodes)

    def attribution(self, preparation: Preparation, prepared: Prepared, contrast: Array) -> Attribution:
        """Gives Shapley values. An absent column sends a row both ways, in the shares of the training rows."""
        from fitserve.estimators.boosting.shapley import shapley_values

        names = preparation.columns
        index = {name: at for at, name in enumerate(names)}
        players = np.array([index[name] for name in self.binning.owners(preparation)], np.int64)
        slots = self._walk[0].slots_of(self.binning, numbers_for_trees(prepared), prepared.codes)
        by_output = contrast @ self.response.by_class(np.eye(self.outputs_count)).T
        baseline, parts = shapley_values(self.nodes, slots, players, len(names), by_output)
        return Attribution(baseline, dict(zip(names, parts.T, strict=True)), {}, by_output[:, 0])

    def summary(self, preparation: Preparation, target: Target, page: slice) -> dict[str, Any]:
        return super().summary(preparation, target, page) | {
            "trees": len(self.nodes.sizes),
            "loss_history": self.history,
        }
