"""Carries out one order, in a job process."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import torch

from fitserve.data.table import Table
from fitserve.errors import DomainError, Failure, InvalidRequest, TooLarge
from fitserve.estimators.gpu import first_line, is_gpu_fault, is_gpu_full
from fitserve.estimators.run import Run
from fitserve.evaluation.evaluate import evaluate
from fitserve.evaluation.spec import EvaluationSpec
from fitserve.jobs.job import CUDA_QUEUE, MEMORY_ADVICE, Moved, Order, Outcome
from fitserve.jobs.promotion import judge, require_other_rows
from fitserve.jobs.succession import as_successor
from fitserve.model.version import Version
from fitserve.notices import Notice
from fitserve.pretrained.catalogue import Catalogue
from fitserve.settings import Settings
from fitserve.store.files import waiting_for_space
from fitserve.store.models import ModelStore
from fitserve.store.runs import RunFolder
from fitserve.store.tables import TableStore
from fitserve.training.placing import gains_from_gpu
from fitserve.training.spec import FitSpec
from fitserve.training.train import train
from fitserve.validation import validated

log = logging.getLogger(__name__)

Progress = Callable[[dict[str, Any]], None]
_CPU, _CUDA = torch.device("cpu"), torch.device("cuda")
_ON_CPU_INSTEAD = Notice("device_changed", "The GPU ran out of memory, so the work was done on the CPU.")


@dataclass(frozen=True)
class Runner:
    models: ModelStore
    tables: TableStore
    settings: Settings
    gpu_objection: str | None  # Why this process has no GPU.

    def outcome(self, job_id: str, order: Order, folder: RunFolder, progress: Progress, gpu_waits: bool) -> Outcome:
        """`gpu_waits` says that another worker has an idle GPU. A job that would gain from it is moved there."""
        try:
            return Outcome(msgspec.to_builtins(self._on_best_device(job_id, order, folder, progress, gpu_waits)))
        except DomainError as error:
            return Outcome(error=error.failure())
        except Moved:
            raise
        except Exception as error:
            if not folder.was_withdrawn:  # A cancelled job finds its files gone, which is no fault.
                log.exception("A job failed", extra={"job": job_id})
            return Outcome(error=_failure_of(error))

    def _on_best_device(self, job_id: str, order: Order, folder: RunFolder, progress: Progress, gpu_waits: bool) -> Any:
        spec, has_gpu = validated(EvaluationSpec if order.evaluates else FitSpec, order.spec), not self.gpu_objection
        if spec.device == "cuda" and not has_gpu:
            raise InvalidRequest(f'On this worker, {self.gpu_objection}; use "device": "auto".')
        table = self.tables.input_table(order.input, "table")
        side = None if spec.estimator.side_dataset is None else self.tables.input_table(order.input, "side")
        run = Run(_CPU, spec.seed, progress, [], self.tables.checkpoints(order.input), side, self.settings.max_levels)
        run = replace(run, encoders=Catalogue(self.settings.encoder_sources, self.models.scratch))

        def work(run: Run) -> Any:
            if isinstance(spec, EvaluationSpec):
                return evaluate(table, spec, run)
            return self._fit(job_id, order, folder, table, spec, run)

        may_choose = spec.device == "auto" and (has_gpu or gpu_waits) and _fits_models(spec)
        if spec.device != "cuda" and not (may_choose and gains_from_gpu(table, spec, run)):
            return work(run)
        if not has_gpu:
            raise Moved(CUDA_QUEUE)
        try:
            return work(replace(run, device=_CUDA))
        except RuntimeError as error:
            if spec.device == "cuda" or not is_gpu_full(error):
                raise
        torch.cuda.empty_cache()
        return work(replace(run, notices=[_ON_CPU_INSTEAD]))

    def _fit(self, job_id: str, order: Order, folder: RunFolder, table: Table, spec: FitSpec, run: Run) -> Version:
        if spec.promote is not None:
            require_other_rows(table, trial := self.tables.input_table(order.input, "trial"))
        new = as_successor(self.models, order.name, train(table, spec, run))
        if spec.promote is not None:
            run.progress({"stage": "promote"})
            new.version.promotion = judge(self.models, self.tables, order.name, new, spec.promote, trial)
        return waiting_for_space(
            lambda: self.models.publish(order.name, new.model, new.version, job_id, folder.path, new.rows)
        )


def _fits_models(spec: FitSpec) -> bool:
    return not isinstance(spec, EvaluationSpec) or spec.method not in ("information", "compare")


def _failure_of(error: Exception) -> Failure:
    if is_gpu_full(error):
        return TooLarge('The GPU ran out of memory; use a smaller batch_size, or "device": "auto".').failure()
    if is_gpu_fault(error):
        return Failure("worker_died", f'The GPU failed: {first_line(error)}. Try again, or use "device": "cpu".')
    if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
        return TooLarge(f"The job ran out of memory; {MEMORY_ADVICE}.").failure()
    if isinstance(error, OSError):
        return Failure("storage_error", f"The store cannot be used: {error.strerror}.")
    return Failure("internal_error", "The job hit a fault in fitserve; the worker's log has it.")
