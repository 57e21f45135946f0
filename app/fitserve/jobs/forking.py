"""How job processes start. A fork server imports torch once, and then makes a warm process in milliseconds."""

import multiprocessing.forkserver
import sys

from fitserve.jobs.tuning import tune_environment

START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"  # On macOS a fork is not safe.


def start_fork_server() -> None:
    """Call this first, so that its imports overlap with the worker's own."""
    tune_environment()
    if START_METHOD == "forkserver":
        multiprocessing.set_forkserver_preload(["fitserve.jobs.job_process"])
        multiprocessing.forkserver.ensure_running()
