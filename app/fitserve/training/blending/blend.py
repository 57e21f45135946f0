"""Fits a blend from end to end."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from fitserve.data.arrays import Array
from fitserve.data.tally import Tally
from fitserve.errors import DomainError, InvalidRequest
from fitserve.estimators.auto import Auto
from fitserve.estimators.bagging import Folds
from fitserve.estimators.base import Estimator
from fitserve.estimators.boosting.kind import Boosting
from fitserve.estimators.boosting.pool import POOL
from fitserve.estimators.family_options import DefaultFamily
from fitserve.estimators.likelihood import Likelihood
from fitserve.estimators.run import Run
from fitserve.notices import Notice
from fitserve.training.blending import portfolio
from fitserve.training.blending.joining import Joining
from fitserve.training.blending.portfolio import Size
from fitserve.training.blending.trials import Trial, Trials
from fitserve.training.candidates import CLASSICAL, linear_for
from fitserve.training.fit import Fit
from fitserve.training.task import LearningTask

_DEFAULT_KINDS = "linear", "boosting", "mlp"
_SHARE_FOR_MEMBERS, _SHARE_FOR_CLASSICAL = 0.88, 0.4  # Of a budget. The rest is for the weights and the figures.
_SHARE_FOR_TEXT = 0.75  # The linear model alone reads all of a text.
_CELLS_A_BUDGET_SECOND, _MIN_SAMPLED_ROWS = 600_000, 5000
_LEAST_TURN_SHARE = 0.4  # Another turn of the portfolio needs this much of the last one's time.


def fit_blend(task: LearningTask, options: Estimator, run: Run) -> Fit:
    assert isinstance(options, Auto | Boosting)
    if objection := options.objection(task.demands(options)):
        raise objection
    budget = options.budget_seconds if isinstance(options, Auto) else None
    deadline = math.inf if budget is None else time.monotonic() + _SHARE_FOR_MEMBERS * budget
    task.columns.encoded(options.input_requirements())
    rows = None if budget is None else _affordable_rows(task, budget, run)
    blending = _Blending(task if rows is None else task.take(rows), options, run, deadline)
    with POOL.job(), task.locating():
        fit = blending.boosting(options) if isinstance(options, Boosting) else blending.auto(options)
    if rows is not None and fit.held_out is not None:
        fit = replace(fit, held_out=replace(fit.held_out, rows=rows[fit.held_out.rows]))
    unused = 0 if rows is None else task.rows - len(rows)
    return replace(fit, report=structs.replace(fit.report, held_out_rows=unused))


class _Blending:
    def __init__(self, task: LearningTask, options: DefaultFamily, run: Run, deadline: float) -> None:
        self._task, self._run, self._deadline, self._trials = task, run, deadline, Trials(task, run, deadline)
        self._features, spec = task.features(options.input_requirements()), task.spec
        response = options.response_for(task.target, task.y, task.weights, spec.exposure is not None)
        likelihood = Likelihood.of(response, task.y, task.weights, len(task.target.classes or ()))
        self._intercept = likelihood.intercept(offset := self._features.offset)
        start = np.broadcast_to(
            self._intercept + (0 if offset is None else offset[:, None]), (task.rows, likelihood.outputs)
        )
        self._plain = Folds(
            portfolio.splits_for(task.splitter, likelihood.outputs), likelihood, start, start, spec.time is not None
        )
        self._kinds: Sequence[str] = ()
        self._has_begun = False
        self._on_linear: Folds | None = None
        self._has_text, self._has_trend = bool(self._features.cells), spec.time in task.columns.names

    def boosting(self, options: Boosting) -> Fit:
        folds, linear = self._plain, None
        if self._has_text or self._has_trend:
            linear, folds = self._linear(math.inf, frozenset(name for name, sign in options.monotone.items() if sign))
            if linear.error is not None:
                raise linear.error
        folds = replace(folds, splits=[]) if options.trees else folds
        preparation, binning, rows = self._trials.binned(folds)
        if not rows.width and linear is None:
            raise InvalidRequest("boosting needs at least one feature that varies.")
        if rows.width:
            signs = tuple(options.monotone.get(name, 0) for name in binning.owners(preparation))
            recipe = replace(portfolio.forest_for(options, self._size(rows.width, folds)), monotone=signs * any(signs))
            trial = self._trials.start_forest(recipe, folds, linear is not None, math.inf, 1)
            self._trials.wait()
            if trial.error is not None:
                raise trial.error
            resolved = {"trees": trial.iterations, "leaves": recipe.leaves, "learning_rate": recipe.learning_rate}
            options = options.model_copy(update=resolved)
        if not self._task.target.classes:
            options = options.model_copy(update={"family": folds.likelihood.response.family})
        return Joining(self._task, self._trials.tried, folds, self._intercept, self._run).summed(options)

    def auto(self, options: Auto) -> Fit:
        self._kinds, task, folds = options.kinds or _DEFAULT_KINDS, self._task, self._plain
        if not folds.splits and "linear" not in self._kinds:
            raise InvalidRequest('There are too few rows to compare kinds on; add "linear" to kinds, or name one kind.')
        if not folds.splits or (task.rows < portfolio.MIN_ROWS and options.kinds is None):
            self._kinds = ["linear"]
        for turn in portfolio.TURNS * portfolio.REPEATS:
            began = time.monotonic()
            has_more_to_learn = self._turn(turn)
            if math.isinf(self._deadline) and not (turn is portfolio.TURNS[0] and has_more_to_learn):
                break
            if self._left() <= _LEAST_TURN_SHARE * (time.monotonic() - began):
                break
        joining = Joining(task, self._trials.tried, folds, self._intercept, self._run)
        return joining.weighed(options, on_linear=self._has_trend and self._on_linear is not None)

    def _turn(self, turn: portfolio.Turn) -> bool:
        """Tries some forests and a network, and tells whether that network had more to learn."""
        trials, plain, is_large = self._trials, self._plain, self._task.rows >= portfolio.LARGE_ROWS
        width = len(self._features.numbers) + len(self._features.codes)
        network = portfolio.network(self._size(width, plain), turn) if "mlp" in self._kinds else None
        forests = (
            portfolio.forests(self._size(trials.binned(plain)[2].width, plain), turn)
            if "boosting" in self._kinds
            else []
        )
        # Trees know few words and networks none, and neither carries a trend on. The linear model does both for them.
        needs_linear = self._has_text or self._has_trend
        waiting = [(self._has_trend or each.mends_linear, each) for each in forests]

        def start_next() -> None:
            from_linear, recipe = waiting.pop(0)
            folds = (from_linear and self._on_linear) or plain
            # A forest leaves a share of the time to each member that must wait for it.
            turns = len(waiting) + 1 + (network is not None) if is_large else len(waiting) // POOL.size + 1
            trials.start_forest(
                recipe, folds, folds is not plain, self._left() / turns, 1 if is_large else len(forests) + 1
            )

        while waiting and not waiting[0][0] and not is_large:  # These grow while the linear model is fitted.
            start_next()
        if not self._has_begun:
            self._has_begun = True
            self._classical(bool(forests or network), is_start=bool(forests or (network and needs_linear)))
        while waiting:
            start_next()
            if is_large:
                trials.wait()
        best_epoch = 0
        if network is not None and (self._left() or not trials.any_ready):
            folds = (needs_linear and self._on_linear) or plain
            best_epoch = trials.network(network, folds, folds is not plain, self._left()).iterations
        trials.wait()
        return network is not None and portfolio.has_more_to_learn(self._task.rows, best_epoch, network.epochs)

    def _classical(self, has_rivals: bool, is_start: bool) -> None:
        """These cannot stop early with a result. With no rival to fall back on, the linear model runs to its end."""
        if "linear" in self._kinds:
            share = _SHARE_FOR_TEXT if self._has_text else _SHARE_FOR_CLASSICAL
            linear, started = self._linear(self._left() * share if has_rivals else math.inf, is_start=is_start)
            if self._task.spec.interactions and isinstance(linear.error, DomainError):
                raise linear.error  # No other member would honour them.
            self._on_linear = started if linear.eta is not None and started is not self._plain else None
        for kind, estimator in CLASSICAL.items():
            if kind in self._kinds:
                self._trials.classical(estimator, self._plain, self._left() * _SHARE_FOR_CLASSICAL)

    def _linear(
        self, seconds: float, without: frozenset[str] = frozenset(), is_start: bool = True
    ) -> tuple[Trial, Folds]:
        """Also gives the folds for a member that starts from it, which learns from out-of-fold errors if it can."""
        task, plain, response = self._task, self._plain, self._plain.likelihood.response
        every_fold = plain
        is_start &= self._has_text or self._has_trend or task.rows < portfolio.LARGE_ROWS
        if is_start and plain.are_partial and not plain.in_time_order:
            # A model of words or many levels fits its own rows too well, so each row needs a fit without it.
            count = round(task.rows / len(plain.splits[0].test)) if plain.splits else portfolio.FOLDS
            every_fold = replace(plain, splits=task.splitter.usable_folds(count))
        trial = self._trials.classical(linear_for(task, response), every_fold, seconds, without)
        if trial.member is None or not is_start:
            return trial, plain
        start = trial.member.predictor.eta(trial.member.preparation.apply(self._features, Tally()), response)
        start = start if self._features.offset is None else start + self._features.offset[:, None]
        held_start = start.copy()
        if trial.eta is not None:
            held_start[every_fold.held_rows] = trial.eta
            trial.eta = held_start[plain.held_rows]
        return trial, replace(plain, start=start if plain.in_time_order else held_start, held_start=held_start)

    def _size(self, inputs: int, folds: Folds) -> Size:
        return Size(self._task.rows, inputs, folds.likelihood.outputs, len(folds.splits))

    def _left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)


def _affordable_rows(task: LearningTask, budget: float, run: Run) -> Array | None:
    """Samples a table that the budget could not so much as pass over. With time, it keeps the latest rows."""
    width = len(task.columns.names) + len(task.target.classes or ())
    if task.rows <= (most := max(int(budget * _CELLS_A_BUDGET_SECOND / max(width, 1)), _MIN_SAMPLED_ROWS)):
        return None
    splitter = task.splitter
    if splitter.times is not None and not task.target.classes:
        rows = splitter.hold_out(most / task.rows).test
    else:
        rows = replace(splitter, times=None).hold_out(1 - most / task.rows).train
    detail = f"The budget allows {len(rows):,} of the {task.rows:,} rows; raise budget_seconds to use them all."
    run.notices.append(Notice("rows_dropped", detail))
    return rows
