"""The inside of a job process. Importing this module imports all that a fit needs, so that no job waits for it."""

import gc
import threading
import time
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch._dynamo  # An optimiser's first step would import it.

from fitserve.cores import core_count
from fitserve.estimators.boosting.pool import POOL
from fitserve.estimators.boosting.walking import compile_all
from fitserve.estimators.gpu import gpu_objection
from fitserve.estimators.registry import load_training_code
from fitserve.jobs.job import Order, Outcome
from fitserve.jobs.runner import Runner
from fitserve.logs import set_up_logs
from fitserve.memory import keep_free_memory
from fitserve.preparation.splines import natural_spline
from fitserve.settings import Settings
from fitserve.store.files import StorePaths
from fitserve.store.models import ModelStore
from fitserve.store.runs import RunFolder
from fitserve.store.tables import TableStore

_KEPT_BYTES = 2**28
_SHOW_SECONDS = 0.2
_IDLE_SECONDS = 1.0

load_training_code()
pa.array([0])  # pyarrow would import pandas on its first use, if that is installed.
gc.freeze()  # Collections need not walk the libraries again, and so a forked process goes on sharing their pages.


class JobProcess:
    def __init__(self, settings: Settings, may_use_gpu: bool) -> None:
        set_up_logs()
        keep_free_memory(_KEPT_BYTES)
        torch.set_num_threads(min(torch.get_num_threads(), core_count()))  # torch knows nothing of a container's quota.
        pa.set_cpu_count(core_count())
        paths, self.gpu_objection = StorePaths(settings.models), gpu_objection() if may_use_gpu else "the GPU is off"
        self._runner = Runner(ModelStore(paths), TableStore(paths), settings, self.gpu_objection)
        self._idle_since: float | None = time.monotonic()
        threading.Thread(target=self._warm_up, daemon=True).start()

    def run(self, job_id: str, order: Order, folder: RunFolder, gpu_waits: bool) -> Outcome:
        latest, ended = dict[str, Any](), threading.Event()

        def progress(shown: dict[str, Any]) -> None:
            nonlocal latest
            latest = shown

        def keep_showing() -> None:
            shown = None
            while not ended.wait(_SHOW_SECONDS):
                if latest and latest is not shown:
                    folder.show(shown := latest)

        self._idle_since = None
        threading.Thread(target=keep_showing, daemon=True).start()
        try:
            return self._runner.outcome(job_id, order, folder, progress, gpu_waits)
        finally:
            ended.set()
            self._idle_since = time.monotonic()

    def _warm_up(self) -> None:
        """Does what a first blend or spline would wait for. numba keeps its code on disk, for the API too."""
        for step in (POOL.warm_up, _load_optimiser, compile_all, _load_splines):
            while (since := self._idle_since) is None or time.monotonic() < since + _IDLE_SECONDS:
                time.sleep(_SHOW_SECONDS)
            step()


def _load_splines() -> None:
    natural_spline(0, 1, np.empty(0)).basis(np.zeros(1))


def _load_optimiser() -> None:
    torch.optim.AdamW([torch.zeros(1, requires_grad=True)]).step()
