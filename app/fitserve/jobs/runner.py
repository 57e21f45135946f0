"""Carries out one order: reads its table, fits, and publishes."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import torch

from fitserve.errors import DomainError, Failure, InvalidRequest, TooLarge
from fitserve.estimators.base import Run
from fitserve.jobs.job import Order, Outcome
from fitserve.model.spec import FitSpec, validated
from fitserve.model.training import train
from fitserve.model.version import Version
from fitserve.settings import Device
from fitserve.store.models import ModelStore
from fitserve.store.tables import TableStore

log = logging.getLogger(__name__)

# Takes what to show, and whether to show it at once. It raises when the job has been cancelled.
Progress = Callable[[dict[str, Any], bool], None]


@dataclass(frozen=True)
class Runner:
    models: ModelStore
    tables: TableStore
    device: Device

    def run(self, job_id: str, order: Order, progress: Progress) -> Outcome:
        try:
            version = self.models.published_by(order.name, job_id) or self._fit(job_id, order, progress)
            return Outcome(msgspec.to_builtins(version))
        except DomainError as error:
            return Outcome(error=error.failure())
        except OSError as error:
            log.exception("Job %s could not use the store", job_id)
            return Outcome(error=Failure("storage_error", f"The store cannot be used: {error.strerror}."))
        except Exception as error:
            if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
                return Outcome(
                    error=TooLarge(
                        "The worker ran out of memory; use fewer rows or terms, or a smaller batch_size."
                    ).failure()
                )
            log.exception("Job %s failed", job_id)
            return Outcome(error=Failure("internal_error", "The fit hit a fault in fitserve; the worker's log has it."))

    def _fit(self, job_id: str, order: Order, progress: Progress) -> Version:
        spec = validated(FitSpec, order.spec)
        (table, side_table), checkpoints = self.tables.input_tables(order.input), self.tables.checkpoints(order.input)
        run = Run(
            self._device(spec.device), spec.seed, lambda shown: progress(shown, False), [], checkpoints, side_table
        )
        model, version = train(table, spec, run)
        progress({"stage": "saving"}, True)
        return self.models.publish(order.name, model, version, job_id)

    def _device(self, asked: Device) -> torch.device:
        has_gpu = self.device != "cpu" and torch.cuda.is_available()
        if asked == "cuda" and not has_gpu:
            raise InvalidRequest('The worker has no CUDA device; use "device": "auto", or start a worker on a GPU.')
        return torch.device("cuda" if has_gpu and asked != "cpu" else "cpu")
