"""What workers do between them: take over from the dead and the frozen, and clear up what is left over."""

import logging
import time
from contextlib import suppress
from itertools import count

from dbos import DBOS

from fitserve.errors import Unavailable
from fitserve.jobs.job import CUDA_QUEUE, QUEUE
from fitserve.jobs.queue import LIVE, JobQueue
from fitserve.jobs.supervisor import Supervisor, has_idle_gpu
from fitserve.store.files import StorePaths
from fitserve.store.presence import PULSE_SECONDS, Presence
from fitserve.store.runs import withdraw_runs
from fitserve.store.tables import TableStore

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1.5 * PULSE_SECONDS  # What is amiss at two looks in a row is no passing state.
_LOOKS_A_SWEEP = 200
_GRACE_SECONDS = 600  # Between storing a job's input and queueing the job.


class Upkeep:
    def __init__(self, paths: StorePaths, queue: JobQueue, supervisor: Supervisor, worker: str) -> None:
        self._paths, self._queue, self._supervisor, self._worker = paths, queue, supervisor, worker
        self._presence, self._tables = Presence(paths), TableStore(paths)
        self._absent, self._dropped, self._stranded = set[str](), set[str](), set[str]()

    def run(self, keep_days: float) -> None:
        """Runs for as long as the process does."""
        for look in count():
            try:
                with suppress(Unavailable):
                    self._take_over()
                    self._pick_up_dropped()
                    self._recall_from_gpu()
                    if look % _LOOKS_A_SWEEP == 0:
                        self._sweep(keep_days)
            except Exception:
                log.exception("Upkeep failed, and will be tried again")
            time.sleep(_LOOK_SECONDS)

    def delete_ended_inputs(self) -> None:
        ended = self._supervisor.ended
        for job in self._queue.ended_among(list(ended)):
            self._tables.delete_input(ended.pop(job.id).input)

    def _take_over(self) -> None:
        absent = (self._queue.busy_workers() | self._presence.known()) - {*self._presence.alive(), self._worker}
        for worker in absent & self._absent:
            for job_id, order in self._queue.orders(status="PENDING", executor_id=worker).items():
                withdraw_runs(self._paths, order.input)
                if self._supervisor.published(job_id, order):  # That run did not fail, so it is not counted.
                    self._queue.move(job_id, order.queue)
            DBOS.recover_workflows([worker])
            self._presence.forget(worker)
        self._absent = absent

    def _pick_up_dropped(self) -> None:
        """DBOS drops a job whose outcome it cannot write, as on a full disk. The next run finds any version."""
        running = self._queue.running_on(self._worker)
        dropped = running.keys() - dict(self._supervisor.in_hand).keys()
        for job_id in dropped & self._dropped:
            self._queue.move(job_id, running[job_id])
        self._dropped = dropped - self._dropped

    def _recall_from_gpu(self) -> None:
        """A job that was moved to an idle GPU does not wait for one that has since died or taken other work."""
        waiting = self._queue.orders(status="ENQUEUED", queue_name=CUDA_QUEUE)
        moved = {job_id for job_id, order in waiting.items() if order.queue != CUDA_QUEUE}
        stranded = moved if moved and not has_idle_gpu(self._presence, self._queue) else set()
        for job_id in stranded & self._stranded:
            self._queue.move(job_id, QUEUE)
        self._stranded = stranded - self._stranded

    def _sweep(self, keep_days: float) -> None:
        old = self._tables.inputs_older_than(_GRACE_SECONDS)
        for name in set(old) - {order.input for order in self._queue.orders(status=LIVE).values()}:
            self._tables.delete_input(name)
        self._paths.sweep_temporary()
        while self._queue.forget_some_older_than(keep_days):
            pass
