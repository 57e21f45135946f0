"""Runs the API on uvicorn."""

import gc
import resource
import signal
import sys
import time
from contextlib import suppress
from typing import cast

import numpy as np
import pyarrow as pa
import uvicorn

from fitserve.api.app import create_app
from fitserve.api.guard import is_loopback
from fitserve.api.protocol import Protocol
from fitserve.cores import core_count
from fitserve.errors import InvalidRequest
from fitserve.memory import keep_free_memory
from fitserve.service.context import Context
from fitserve.settings import Settings

_DESCRIPTORS = 10_240
_CROWDED_STALL_SECONDS = 2
_KEPT_BYTES = 2**26  # One piece of a large request.


def require_safe(settings: Settings) -> None:
    if not is_loopback(settings.host) and not any(settings.read_keys()):
        raise InvalidRequest(f"Listening on {settings.host} would let anyone in; set FITSERVE_API_KEY first.")


def serve(settings: Settings) -> None:
    require_safe(settings)
    keep_free_memory(_KEPT_BYTES)
    pa.set_cpu_count(core_count())
    np.seterr(all="ignore")  # Outputs are checked for overflow.
    # A small request gives up the GIL a hundred times, and each time waits this long for a busy thread.
    sys.setswitchinterval(0.00005)
    descriptors = _raise_descriptor_limit()

    async def close_stalled() -> None:
        """A server that is short of room has less patience."""
        state, now = server.server_state, time.monotonic()
        is_crowded = len(state.tasks) >= settings.max_requests or len(state.connections) >= descriptors / 2
        seconds = min(settings.stall_seconds, _CROWDED_STALL_SECONDS) if is_crowded else settings.stall_seconds
        for connection in list(state.connections):
            cast(Protocol, connection).close_if_stalled(now, seconds, is_crowded)

    config = uvicorn.Config(
        create_app(Context(settings)),
        host=settings.host,
        port=settings.port,
        http=Protocol,
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
        callback_notify=close_stalled,
        timeout_notify=0,
    )
    server = uvicorn.Server(config)
    gc.freeze()  # Collections need not walk the libraries again.
    gc.set_threshold(20_000)
    # uvicorn raises a signal again once it has stopped, and SIGTERM's default would skip the clean-up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        server.run()


def _raise_descriptor_limit() -> int:
    """The usual soft limit is lower than the requests that may be in flight."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], _DESCRIPTORS)
