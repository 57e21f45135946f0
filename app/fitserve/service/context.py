"""What every route works with."""

from fitserve.data.readers.limits import Limits
from fitserve.jobs.database import open_database
from fitserve.jobs.queue import JobQueue
from fitserve.memory import memory_limit
from fitserve.service.admission import Admission
from fitserve.service.batching import Batcher
from fitserve.service.cache import ModelCache
from fitserve.service.gathering import Gatherer
from fitserve.service.side_process import SideProcess
from fitserve.service.waiting import Waiters
from fitserve.settings import Settings
from fitserve.store.files import StorePaths
from fitserve.store.models import ModelStore
from fitserve.store.presence import Presence
from fitserve.store.scratch import Scratch
from fitserve.store.tables import TableStore

_MEMORY_SHARE = 0.4  # Of the machine's or the container's, for all large requests together.


class Context:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.limits = settings, Limits.of(settings)
        paths = StorePaths(settings.models)
        self.models, self.tables, self.scratch = ModelStore(paths), TableStore(paths), Scratch(paths)
        self.cache = ModelCache(self.models, settings.cache_bytes)
        self.queue, self.presence = JobQueue(open_database(settings, paths), paths), Presence(paths)
        self.waiters = Waiters(self.queue)
        self.admission = Admission(settings.max_request_memory_bytes or int(_MEMORY_SHARE * memory_limit()))
        self.side_process, self.batcher, self.gatherer = SideProcess(self.scratch), Batcher(), Gatherer()
