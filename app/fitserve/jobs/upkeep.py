"""What workers do between them: take over from the dead, and clear up what is left over."""

import logging
import time
from contextlib import suppress
from itertools import count

from dbos import DBOS

from fitserve.errors import Unavailable
from fitserve.jobs.queue import JobQueue
from fitserve.store.files import StorePaths
from fitserve.store.presence import Presence
from fitserve.store.tables import TableStore

log = logging.getLogger(__name__)

_LOOK_SECONDS = 2
_LOOKS_A_SWEEP = 150
_GRACE_SECONDS = 600  # Between storing a job's input and queueing the job.


def keep_up(paths: StorePaths, queue: JobQueue, keep_days: float) -> None:
    """Runs for as long as the process does."""
    presence, tables = Presence(paths), TableStore(paths)
    for look in count():
        try:
            with suppress(Unavailable):
                for worker in presence.dead(queue.busy_workers()):
                    DBOS.recover_workflows([worker])
                if look % _LOOKS_A_SWEEP == 0:
                    old = tables.inputs_older_than(_GRACE_SECONDS)
                    for name in set(old) - {order.input for order in queue.live_orders()}:
                        tables.delete_input(name)
                    paths.sweep_temporary()
                    queue.forget_older_than(keep_days)
        except Exception:
            log.exception("Upkeep failed, and will be tried again")
        time.sleep(_LOOK_SECONDS)
