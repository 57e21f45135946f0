"""Carries out one order."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import torch

from fitserve.errors import DomainError, Failure, InvalidRequest, TooLarge
from fitserve.estimators.run import Run
from fitserve.evaluation.evaluate import evaluate
from fitserve.evaluation.spec import EvaluationSpec
from fitserve.jobs.job import Order, Outcome
from fitserve.jobs.promotion import judge
from fitserve.settings import Settings
from fitserve.store.models import ModelStore
from fitserve.store.tables import TableStore
from fitserve.training.spec import FitSpec
from fitserve.training.train import train
from fitserve.validation import validated

log = logging.getLogger(__name__)

# Stores what the work made, and gives the job's result.
Finish = Callable[[], Any]


@dataclass(frozen=True)
class Runner:
    models: ModelStore
    tables: TableStore
    settings: Settings
    has_gpu: bool

    def work(self, job_id: str, order: Order, progress: Callable[[dict[str, Any]], None]) -> Finish:
        """Changes nothing that users see, so it may be abandoned at any point."""
        spec = validated(EvaluationSpec if order.evaluates else FitSpec, order.spec)
        if not order.evaluates and (published := self.models.published_by(order.name, job_id)):
            return partial(msgspec.to_builtins, published)
        if spec.device == "cuda" and not self.has_gpu:
            raise InvalidRequest('The worker has no CUDA device; use "device": "auto", or start a worker on a GPU.')
        device = torch.device("cuda" if self.has_gpu and spec.device != "cpu" else "cpu")
        side = None if spec.estimator.side_dataset is None else self.tables.input_table(order.input, "side")
        run = Run(device, spec.seed, progress, [], self.tables.checkpoints(order.input), side, self.settings.max_levels)
        table = self.tables.input_table(order.input, "table")
        if isinstance(spec, EvaluationSpec):
            return partial(msgspec.to_builtins, evaluate(table, spec, run))
        model, version = train(table, spec, run)
        if spec.promote is not None:
            trial = self.tables.input_table(order.input, "trial")
            version.promotion = judge(self.models, order.name, model, spec.promote, trial)
        return lambda: msgspec.to_builtins(self.models.publish(order.name, model, version, job_id))


def outcome_of(job_id: str, work: Callable[[], Finish]) -> Outcome:
    try:
        return Outcome(work()())
    except DomainError as error:
        return Outcome(error=error.failure())
    except Exception as error:
        log.exception("A job failed", extra={"job": job_id})
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            detail = "The worker ran out of memory; use fewer rows or terms, or a smaller batch_size."
            return Outcome(error=TooLarge(detail).failure())
        if isinstance(error, OSError):
            return Outcome(error=Failure("storage_error", f"The store cannot be used: {error.strerror}."))
        return Outcome(error=Failure("internal_error", "The job hit a fault in fitserve; the worker's log has it."))
