"""Runs the API on uvicorn."""

import gc
import signal
import sys
from contextlib import closing, suppress

import numpy as np
import pyarrow as pa
import uvicorn

from fitserve.api.app import create_app
from fitserve.api.guard import is_loopback
from fitserve.api.protocol import Protocol
from fitserve.cores import core_count
from fitserve.errors import InvalidRequest
from fitserve.service.context import Context
from fitserve.settings import Settings


def require_safe(settings: Settings) -> None:
    if not is_loopback(settings.host) and not any(settings.read_keys()):
        raise InvalidRequest(f"Listening on {settings.host} would let anyone in; set FITSERVE_API_KEY first.")


def serve(settings: Settings) -> None:
    require_safe(settings)
    pa.set_cpu_count(core_count())
    np.seterr(all="ignore")  # Outputs are checked for overflow.
    sys.setswitchinterval(0.0005)  # A busy thread then keeps the event loop waiting half a millisecond, not five.
    with closing(Context(settings)) as context:
        config = uvicorn.Config(
            create_app(context),
            host=settings.host,
            port=settings.port,
            http=Protocol,
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=5,
        )
        gc.freeze()  # Collections need not walk the libraries again.
        gc.set_threshold(20_000)
        # uvicorn raises a signal again once it has stopped, and SIGTERM's default would skip the clean-up.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run()
