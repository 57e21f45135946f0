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
from fitserve.estimators.convex.predictor import ConvexPredictor
from fitserve.estimators.run import Run
from fitserve.model.members import Blend, Member
from fitserve.model.metrics import badness, default_loss, metrics_of
from fitserve.notices import Notice
from fitserve.training.blending.trials import Trial, reason_of
from fitserve.training.blending.weights import Stack
from fitserve.training.fit import Fit
from fitserve.training.task import LearningTask

_MAX_STACKED_CELLS = 1_000_000  # Of the held-out rows and their classes, for fitting the weights.


def joined_fit(
    task: LearningTask,
    options: Estimator,
    tried: list[Trial],
    folds: Folds,
    intercept: Array,
    run: Run,
    *,
    on_linear: bool,
    weighs: bool,
) -> Fit:
    """With `on_linear`, the linear model is the start of all the others, and keeps a weight of 1."""
    ready = _ready(tried, run)
    # A member that found nothing to add to the linear model would only repeat it.
    ready = [
        each
        for each in ready
        if not (weighs and each.from_linear and each.iterations <= 1 and each.options["kind"] == "boosting")
    ]
    linear = next((each for each in ready if each.member and isinstance(each.member.predictor, ConvexPredictor)), None)
    floor = 0.0 if not task.target.classes and task.y.min() >= 0 else None
    blend, weights, held = Blend(folds.likelihood.response, intercept, floor), np.ones(len(ready)), None
    if folds.splits:
        weights, held = _weighed(task, ready, linear, folds, blend, on_linear, weighs)
    board = (
        _leaderboard(task, tried, dict(zip(map(id, ready), weights.tolist(), strict=True)), folds, blend)
        if weighs
        else None
    )
    if linear is not None:  # It also carries each member that started from it.
        carried = sum(weight for each, weight in zip(ready, weights, strict=True) if each.from_linear)
        weights[ready.index(linear)] = 1 if on_linear else weights[ready.index(linear)] + carried
    kept = [(each, float(weight)) for each, weight in zip(ready, weights, strict=True) if weight > 0] or [
        (ready[0], 0.0)
    ]
    run.notices.extend(notice for each, _ in kept for notice in each.notices)
    columns = {name for each in ready if each.member for name in each.member.preparation.columns}

    # A kind that could stand alone has an intercept of its own.
    blend = structs.replace(blend, intercept=intercept * (1 - sum(weight for each, weight in kept if each.fit)))
    members = _merged([structs.replace(each.member, weight=weight) for each, weight in kept if each.member])
    if weighs and kept == [(linear, 1.0)] and linear is not None and linear.fit is not None:
        alone = linear.fit
        return Fit(members, None if floor is None else blend, alone.estimator, alone.report, held, None, board)
    report = FitReport(
        solver="blend" if weighs else "lightgbm",
        iterations=max(each.iterations for each, _ in kept),
        resumed=any(each.resumed for each in ready),
    )
    return Fit(members, blend, options, report, held, None, board, columns)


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


def _weighed(
    task: LearningTask,
    ready: list[Trial],
    linear: Trial | None,
    folds: Folds,
    blend: Blend,
    on_linear: bool,
    weighs: bool,
) -> tuple[Array, HeldOut]:
    """Gives each trial's weight, and the blend's outputs for the held-out rows."""
    rows, free = folds.held_rows, np.array([not (on_linear and each is linear) for each in ready])
    start = linear.eta if on_linear and linear is not None else folds.held_start[rows]
    assert start is not None
    found = out_of_fold(task.splitter, folds.splits, lambda _, split: split.test)
    stack = Stack(folds.likelihood.take(rows), start, np.array([each.eta - start for each in ready])[free])
    weights, eta, choice = (
        np.ones(len(ready)),
        stack.eta(np.ones(np.count_nonzero(free))),
        "The folds shared one choice of the number of trees.",
    )
    if weighs and ready != [linear]:
        with np.errstate(all="ignore"):
            some = (
                stack
                if start.size <= _MAX_STACKED_CELLS
                else stack.take(np.arange(0, len(rows), -(-start.size // _MAX_STACKED_CELLS)))
            )
            weights[free] = some.pruned_weights()
            eta = stack.eta_without_each_part(weights[free], found.parts)
            choice = "The blend's weights for each part of them were chosen without that part."
            alone = np.array([each is linear for each in ready], float)
            if linear is not None and stack.is_no_better(eta, alone[free]):
                weights, eta = alone, stack.eta(alone[free])
    if linear is not None and linear.fit and linear.fit.held_out and weights.sum() == weights[ready.index(linear)] == 1:
        return weights, replace(linear.fit.held_out, outputs=blend.floored(linear.fit.held_out.outputs))
    return weights, replace(found, outputs=blend.outputs(eta), choice=choice, mixed=weighs)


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


def _leaderboard(
    task: LearningTask, tried: list[Trial], weights: dict[int, float], folds: Folds, blend: Blend
) -> list[dict[str, Any]]:
    distribution = blend.response.distribution
    metric = default_loss(task.target, distribution.family != "gaussian")
    ends = np.cumsum([len(split.test) for split in folds.splits])[:-1]

    def row(trial: Trial) -> dict[str, Any]:
        losses = []
        for split, eta in zip(folds.splits, np.split(trial.eta, ends), strict=False) if trial.eta is not None else ():
            part = task.take(split.test)
            losses.append(metrics_of(task.target, distribution, part.y, blend.outputs(eta), part.weights)[metric])
        losses = [loss for loss in losses if loss is not None]
        options = trial.options | ({"start": "linear"} if trial.from_linear else {})
        figures = {
            "mean": float(np.mean(losses)) if losses else None,
            "std": float(np.std(losses, ddof=1)) if len(losses) > 1 else None,
        }
        found = {"estimator": options, "metric": metric, **figures, "folds": len(losses), "seconds": trial.seconds}
        return (
            found | {"weight": weights.get(id(trial), 0.0)} | ({"error": reason_of(trial.error)} if trial.error else {})
        )

    return sorted(map(row, tried), key=lambda found: badness(metric, found["mean"]))
