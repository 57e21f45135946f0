"""Makes one model of the members that were tried."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from msgspec import structs

from fitserve.data.arrays import Array
from fitserve.data.held_out import HeldOut, out_of_fold
from fitserve.errors import InvalidRequest
from fitserve.estimators.bagging import Folds
from fitserve.estimators.base import Estimator, FitReport
from fitserve.estimators.boosting.forest import Forest
from fitserve.estimators.run import Run
from fitserve.model.members import Blend, Member
from fitserve.model.metrics import badness, default_loss, metrics_of, summarised
from fitserve.notices import Notice
from fitserve.training.blending.trials import Trial, reason_of
from fitserve.training.blending.weights import Stack
from fitserve.training.fit import Fit
from fitserve.training.task import LearningTask

_SHARED_STOP = "The folds shared one choice of the number of trees."
_WEIGHTS_APART = "The blend's weights for each part of them were chosen without that part."


class Joining:
    def __init__(self, task: LearningTask, tried: list[Trial], folds: Folds, intercept: Array, run: Run) -> None:
        self._task, self._tried, self._folds, self._run, self._ready = task, tried, folds, run, _ready(tried, run)
        self._linear = next((each for each in self._ready if each.is_linear), None)
        floor = 0.0 if not task.target.classes and task.y.min() >= 0 else None
        self._blend = Blend(folds.likelihood.response, intercept, floor)

    def summed(self, options: Estimator) -> Fit:
        """Adds the trees to any linear model that they started from."""
        last = self._ready[-1]
        held = None if last.eta is None or not self._folds.splits else self._held_out(last.eta, _SHARED_STOP)
        return self._fit(dict.fromkeys(self._ready, 1.0), options, "lightgbm", held)

    def weighed(self, options: Estimator, on_linear: bool) -> Fit:
        """With `on_linear`, the linear model is the start of all the others, and keeps a weight of 1."""
        linear = self._linear
        rivals = [each for each in self._ready if not each.repeats_linear]
        found = None if rivals == [linear] else self._weights(rivals, linear if on_linear else None)
        if found is None:
            return self._linear_alone()
        weights, eta = found
        board, held = self._leaderboard(weights), replace(self._held_out(eta, _WEIGHTS_APART), mixed=True)
        if linear is not None:  # It also carries each member that started from it.
            carried = sum(weight for each, weight in weights.items() if each.from_linear)
            weights[linear] = 1 if on_linear else weights[linear] + carried
        return replace(self._fit(weights, options, "blend", held), leaderboard=board)

    def _weights(self, rivals: list[Trial], base: Trial | None) -> tuple[dict[Trial, float], Array] | None:
        """Also gives the blend's held-out eta. It is None if the linear model does as well by itself."""
        folds, free = self._folds, [each for each in rivals if each is not base]
        start = folds.held_start[folds.held_rows] if base is None else cast(Array, base.eta)
        stack = Stack(folds.likelihood.take(folds.held_rows), start, np.array([each.eta for each in free]) - start)
        with np.errstate(all="ignore"):
            weights = stack.thinned(np.arange(len(start))).pruned_weights()
            eta = stack.eta_without_each_part(weights, self._held_out(start, "").parts)
            if self._linear and stack.is_no_better(eta, np.array([each.is_linear for each in free], float)):
                return None
        return dict(zip(free, weights.tolist(), strict=True)), eta

    def _linear_alone(self) -> Fit:
        linear, blend = self._linear, self._blend
        assert linear is not None and linear.fit is not None
        held = linear.fit.held_out and replace(linear.fit.held_out, outputs=blend.floored(linear.fit.held_out.outputs))
        fit = self._fit({linear: 1.0}, linear.fit.estimator, "", held)
        board = self._leaderboard({linear: 1.0})
        return replace(
            fit, blend=None if blend.floor is None else fit.blend, report=linear.fit.report, leaderboard=board
        )

    def _fit(self, weights: dict[Trial, float], options: Estimator, solver: str, held: HeldOut | None) -> Fit:
        kept = {each: weight for each, weight in weights.items() if weight > 0} or {self._ready[0]: 0.0}
        self._run.notices.extend(notice for each in kept for notice in each.notices)
        # A kind that could stand alone has an intercept of its own.
        intercept = self._blend.intercept * (1 - sum(weight for each, weight in kept.items() if each.fit))
        members = _merged([structs.replace(each.member, weight=weight) for each, weight in kept.items() if each.member])
        iterations, resumed = max(each.iterations for each in kept), any(each.resumed for each in self._ready)
        columns = {name for each in self._ready if each.member for name in each.member.preparation.columns}
        report = FitReport(solver=solver, iterations=iterations, resumed=resumed)
        return Fit(
            members, structs.replace(self._blend, intercept=intercept), options, report, held, None, None, columns
        )

    def _held_out(self, eta: Array, choice: str) -> HeldOut:
        found = out_of_fold(self._task.splitter, self._folds.splits, lambda _, split: split.test)
        return replace(found, outputs=self._blend.outputs(eta), choice=choice)

    def _leaderboard(self, weights: dict[Trial, float]) -> list[dict[str, Any]]:
        task, splits, distribution = self._task, self._folds.splits, self._blend.response.distribution
        metric, parts = (
            default_loss(task.target, distribution.family != "gaussian"),
            [task.take(each.test) for each in splits],
        )

        def row(trial: Trial) -> dict[str, Any]:
            etas = (
                []
                if trial.eta is None
                else np.split(trial.eta, np.cumsum([part.rows for part in parts[:-1]], dtype=int))
            )
            folds = [
                metrics_of(task.target, distribution, part.y, self._blend.outputs(eta), part.weights)
                for part, eta in zip(parts, etas, strict=False)
            ]
            return {
                "estimator": trial.options | ({"start": "linear"} if trial.from_linear else {}),
                "metric": metric,
                **(summarised(folds)[metric] if folds else {"mean": None, "std": None}),
                "folds": len(folds),
                "seconds": trial.seconds,
                "weight": weights.get(trial, 0.0),
            } | ({"error": reason_of(trial.error)} if trial.error else {})

        return sorted(map(row, self._tried), key=lambda found: badness(metric, found["mean"]))


def _ready(tried: list[Trial], run: Run) -> list[Trial]:
    if not (ready := [each for each in tried if each.member is not None]):
        errors = [each.error for each in tried if each.error is not None and not isinstance(each.error, TimeoutError)]
        advice = "raise budget_seconds" if tried else 'add "linear" to kinds'
        raise errors[0] if errors else InvalidRequest(f"None of the kinds could be fitted on this table; {advice}.")
    fitted = {each.options["kind"] for each in ready}
    for each in tried:
        if each.error is not None and not (isinstance(each.error, TimeoutError) and each.options["kind"] in fitted):
            run.notices.append(Notice("member_failed", f"{each.options['kind']} is left out. {reason_of(each.error)}"))
    return ready


def _merged(members: list[Member]) -> list[Member]:
    """Makes one member of all the forests, and puts the heaviest first."""
    forests = [each for each in members if isinstance(each.predictor, Forest)]
    members = [each for each in members if not isinstance(each.predictor, Forest)]
    if forests:
        merged = forests[0]
        for other in forests[1:]:
            weight = merged.weight + other.weight
            predictor = cast(Forest, merged.predictor).plus(cast(Forest, other.predictor), other.weight / weight)
            merged = structs.replace(merged, weight=weight, predictor=predictor)
        members.insert(0, merged)
    return sorted(members, key=lambda member: -member.weight)
