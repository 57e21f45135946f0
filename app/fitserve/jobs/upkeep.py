"""What workers do between them: take over from the dead, and clear up what they left."""

import time

from dbos import DBOS
from filelock import FileLock, Timeout

from fitserve.jobs.queue import JobQueue
from fitserve.store.files import Layout, remove
from fitserve.store.tables import TableStore

_GRACE_SECONDS = 600  # Between storing a job's input and queueing the job.
_TEMPORARY_SECONDS = 86_400


def sign_of_life(layout: Layout, worker: str) -> FileLock:
    """A worker holds this lock for as long as it lives. The system frees it however the process ends."""
    return FileLock(layout.workers / worker, timeout=0, thread_local=False)


def requeue_orphans(layout: Layout, queue: JobQueue, me: str) -> None:
    for worker in (queue.busy_workers() | {path.name for path in layout.workers.iterdir()}) - {me}:
        try:
            with sign_of_life(layout, worker):
                DBOS.recover_workflows([worker])
                remove(layout.workers / worker)
        except Timeout:
            continue


def sweep(layout: Layout, queue: JobQueue, tables: TableStore) -> None:
    old = tables.inputs_older_than(_GRACE_SECONDS)
    for name in set(old) - {order.input for order in queue.live_orders()}:
        tables.delete_input(name)
    for path in layout.temporary.iterdir():
        if path.stat().st_mtime < time.time() - _TEMPORARY_SECONDS:
            remove(path)
