"""Tries the members of a blend. One that fails, or runs out of time, is recorded and left out."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fitserve.cores import core_count
from fitserve.data.arrays import Array
from fitserve.data.types import ColumnType
from fitserve.errors import DomainError, InvalidRequest
from fitserve.estimators.bagging import Folds
from fitserve.estimators.base import Estimator
from fitserve.estimators.boosting.bins import BinnedRows, Binning, learn_bins
from fitserve.estimators.boosting.forest import Forest
from fitserve.estimators.boosting.growing import Grown, TreeRecipe
from fitserve.estimators.boosting.keywords import with_keywords
from fitserve.estimators.boosting.pool import POOL
from fitserve.estimators.convex.predictor import ConvexPredictor
from fitserve.estimators.gpu import is_gpu_fault
from fitserve.estimators.neural.bagged_training import NetworkRecipe, fit_bagged
from fitserve.estimators.neural.inputs import Inputs, spreads_of
from fitserve.estimators.run import Run
from fitserve.memory import return_free_memory
from fitserve.model.members import Member
from fitserve.notices import Notice
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.requirements import InputRequirements
from fitserve.training.fit import Fit, fit_member, prepare
from fitserve.training.part_fit import PartFit
from fitserve.training.task import LearningTask

log = logging.getLogger(__name__)

_FOR_TREES = InputRequirements(
    ColumnType(type="text", ngrams=2, char_ngrams=False, weighting="binary"), for_trees=True, centred=False
)
_FOR_NETWORKS = InputRequirements(reads_text=False, reads_embeddings=False)
_LOOK_SECONDS = 0.1
_WORTH_SAVING_SECONDS = 3.0


@dataclass(eq=False)
class Trial:
    options: dict[str, Any]  # With the kind, as the leaderboard shows them.
    member: Member | None = None
    eta: Array | None = None  # For the held-out rows, with the start that it was given.
    from_linear: bool = False  # The member gives what to add to the linear model.
    fit: Fit | None = None  # Of a kind that could stand alone.
    notices: list[Notice] = field(default_factory=list)
    iterations: int = 1
    resumed: bool = False
    seconds: float = 0.0
    error: Exception | None = None

    @property
    def is_linear(self) -> bool:
        return self.member is not None and isinstance(self.member.predictor, ConvexPredictor)

    @property
    def repeats_linear(self) -> bool:
        """These are trees that found nothing to add to the linear model."""
        return self.from_linear and self.options.get("trees") == 1


class Trials:
    """Trees grow in other processes, while this one fits the other members."""

    def __init__(self, task: LearningTask, run: Run, deadline: float) -> None:
        self.tried: list[Trial] = []
        self._task, self._run, self._deadline = task, run, deadline
        self._binned: tuple[Preparation, Binning, BinnedRows] | None = None
        self._growing: dict[Future[tuple[Grown, float]], Callable[[], None]] = {}

    def classical(
        self, estimator: Estimator, folds: Folds, seconds: float, without: frozenset[str] = frozenset()
    ) -> Trial:
        """Fits a kind that has no bag. A search for a penalty answers the folds on its way."""
        task, response = self._task, folds.likelihood.response
        requirements = replace(estimator.input_requirements(), without=without)

        def work(trial: Trial, run: Run) -> None:
            fit = fit_member(task, estimator, run, requirements=requirements, folds=folds.splits)
            trial.fit = replace(fit, prepared=None, seen=None)  # They are as large as the table.
            trial.member = fit.members[0]
            trial.options |= fit.estimator.model_dump(mode="json", include={"family", "l2", "shrinkage"})
            if not folds.splits:
                return
            if getattr(estimator, "l2", None) == "auto" and trial.fit.held_out is not None:
                outputs = trial.fit.held_out.outputs
            else:
                parts = (
                    PartFit(task, split.train, estimator, run, fit_member).outputs(split.test) for split in folds.splits
                )
                outputs = np.concatenate(list(parts))
            trial.eta = response.eta_of_outputs(outputs)

        return self._attempt(Trial({"kind": estimator.kind}), work, seconds)

    def network(self, recipe: NetworkRecipe, folds: Folds, from_linear: bool, seconds: float) -> Trial:
        def work(trial: Trial, run: Run) -> None:
            began = time.monotonic()
            preparation, prepared = prepare(self._task, _FOR_NETWORKS, run.notices)
            inputs = Inputs(prepared, spreads_of(prepared), run.device)
            del prepared
            left = None if math.isinf(seconds) else seconds - (time.monotonic() - began)
            bag = fit_bagged(preparation, inputs, folds, recipe, run, left)
            trial.member, trial.eta = (
                Member("mlp", 1, preparation, bag.predictor),
                folds.held_start[folds.held_rows] + bag.held,
            )
            trial.iterations, trial.resumed = bag.iterations, bag.resumed

        options = {"kind": "mlp", "hidden": list(recipe.hidden), "epochs": recipe.epochs}
        return self._attempt(Trial(options, from_linear=from_linear), work, math.inf)

    def start_forest(
        self, recipe: TreeRecipe, folds: Folds, from_linear: bool, seconds: float, alongside: int
    ) -> Trial:
        """`alongside` is how many members share the cores. The trial is filled in by `wait`."""
        options = {"kind": "boosting", "leaves": recipe.leaves, "learning_rate": round(recipe.learning_rate, 4)}
        self.tried.append(trial := Trial(options, from_linear=from_linear))
        return_free_memory()
        checkpoint, (preparation, binning, rows) = self._run.checkpoints.of(str(len(self.tried))), self.binned(folds)

        def take(grown: Grown) -> None:
            forest = Forest(folds.likelihood.response, binning, grown.nodes, folds.likelihood.outputs, grown.history)
            trial.member, trial.eta = (
                Member("boosting", 1, preparation, forest),
                folds.held_start[folds.held_rows] + grown.held,
            )
            trial.iterations = trial.options["trees"] = grown.rounds

        def finish() -> None:
            try:
                grown, trial.seconds = future.result()
            except Exception as error:
                return self._failed(trial, error)
            if trial.seconds > _WORTH_SAVING_SECONDS:
                checkpoint.save(grown.as_arrays())
            return take(grown)

        if (saved := checkpoint.load()) and len(saved.get("held", ())) == len(folds.held_rows):
            trial.resumed = True
            take(Grown.from_arrays(saved))
        else:
            seed, threads = self._run.seed + 100 * len(self.tried), max(core_count() // alongside, 1)
            # The first member is grown however late it is, if only by one tree, so that there is a model.
            future = POOL.grow(
                rows, folds, recipe, seed, threads, seconds, self._deadline if self.any_ready else math.inf
            )
            self._growing[future] = finish
        return trial

    @property
    def any_ready(self) -> bool:
        return bool(self._growing) or any(each.member is not None for each in self.tried)

    def wait(self) -> None:
        while self._growing:
            wait(self._growing, _LOOK_SECONDS, FIRST_COMPLETED)
            self._report({"member": "boosting"})

    def binned(self, folds: Folds) -> tuple[Preparation, Binning, BinnedRows]:
        """Every forest splits on the same bins, so they can be served as one."""
        if self._binned is None:
            preparation, prepared = with_keywords(*prepare(self._task, _FOR_TREES, self._run.notices), folds.likelihood)
            self._binned = preparation, *learn_bins(preparation, prepared, folds.likelihood)
        return self._binned

    def _attempt(self, trial: Trial, work: Callable[[Trial, Run], None], seconds: float) -> Trial:
        self.tried.append(trial)
        began, place = time.monotonic(), len(self.tried)

        def progress(shown: dict[str, Any]) -> None:
            self._report({"member": trial.options["kind"]} | shown)
            if time.monotonic() > began + seconds:
                raise TimeoutError

        checkpoints, seed = self._run.checkpoints.of(str(place)), self._run.seed + place - 1
        try:
            work(
                trial, replace(self._run, progress=progress, notices=trial.notices, checkpoints=checkpoints, seed=seed)
            )
            if trial.eta is not None and not np.isfinite(trial.eta).all():
                raise InvalidRequest("Its predictions were not finite.")
        except Exception as error:
            self._failed(trial, error)
        trial.seconds = time.monotonic() - began
        return trial

    def _failed(self, trial: Trial, error: Exception) -> None:
        if is_gpu_fault(error):  # The whole job then moves to the CPU, or ends.
            raise error
        if not isinstance(error, DomainError | TimeoutError):
            log.error("A member of a blend failed", exc_info=error)
        trial.member, trial.eta, trial.error = None, None, error

    def _report(self, shown: dict[str, Any]) -> None:
        """Also takes in any forest that has grown, so that it is saved at once."""
        for future in [each for each in self._growing if each.done()]:
            self._growing.pop(future)()
        ended = sum(each.member is not None or each.error is not None for each in self.tried)
        self._run.progress({"members_done": ended} | shown)


def reason_of(error: Exception) -> str:
    if isinstance(error, DomainError):
        return error.detail
    if isinstance(error, TimeoutError):
        return "The budget had no time for it."
    return "It ran out of memory." if isinstance(error, MemoryError) else "The worker's log has the fault."
