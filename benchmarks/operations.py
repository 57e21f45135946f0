"""Starting, keys, and a long run."""

import os
import random
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import tables
from fitserve.api.metrics import Metrics
from harness import best_of, clocked, free_port, listening, service
from load import in_turns
from predicts import PREDICT, json_rows, served_table
from results import Row, duration


def start(name):
    port = free_port()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        command = [sys.executable, "-m", "fitserve", "serve", f"--port={port}", f"--models={folder}"]
        seconds, (_, process) = clocked(partial(stack.enter_context, listening(command, port, "/health/ready")))
        yield Row(name, notes=f"{duration(seconds)}; the API idles at {process.memory_info().rss / 1e6:.0f} MB")


def start_client(name):
    bare, imported, helped = (
        duration(best_of(partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True))[0])
        for arguments in (["-c", "pass"], ["-c", "from fitserve import Client"], ["-m", "fitserve", "--help"])
    )
    yield Row(name, notes=f"{imported}; {helped}; Python itself takes {bare} of each")


def keys_and_metrics(name):
    """Metrics cannot be turned off, so their part is timed by itself."""
    with service() as bare, service(key="secret") as keyed:
        body = json_rows(served_table(bare), 1)
        served_table(keyed)
        ours, without = in_turns(
            [each.http.base_url.join(PREDICT) for each in (keyed, bare)], body, bare.folder, key="secret"
        )
    record = partial(Metrics(None).record, ("POST", "route", 200), 0.001)
    share = min(timeit.repeat(record, number=10**5, repeat=3)) / 10**5 * ours
    yield Row(name, "fitserve with no key", f"metrics take {share:.1%} of a request").rated("JSON", ours, without)


def soak(name, models=1000):
    """Predicts, scores, summaries and refits, at random over more models than the cache holds."""
    seconds, columns = float(os.environ.get("SOAK_SECONDS", 600)), tables.mixed(60, "poisson", sizes=(3,)).to_pydict()
    with service(env={"FITSERVE_CACHE_BYTES": str(50 * 2**20)}) as running:
        fit = partial(running.fit, columns=columns, target="y", estimator={"kind": "linear"})
        for index in range(models):
            fit(f"m{index}")
        actions = [
            lambda model: running.post(f"/v1/models/{model}/predict", json={"columns": columns}),
            lambda model: running.post(f"/v1/models/{model}/score", json={"columns": columns}),
            lambda model: running.http.get(f"/v1/models/{model}/summary").raise_for_status(),
            fit,
        ]

        def load(seed, until):
            rng, count = random.Random(seed), 0
            while time.monotonic() < until:
                rng.choices(actions, (90, 5, 4, 1))[0](f"m{rng.randrange(models)}")
                count += 1
            return count

        requests, sizes = 0, []
        for part in range(5):
            with ThreadPoolExecutor(4) as pool:
                requests += sum(
                    pool.map(partial(load, until=time.monotonic() + seconds / 5), range(4 * part, 4 * part + 4))
                )
            sizes.append(f"{running.process.memory_info().rss / 1e6:.0f}")
    yield Row(
        name, notes=f"{seconds:.0f} s, {requests:,} requests, no error; the API after each fifth: {', '.join(sizes)} MB"
    )


ROWS = {
    "load: predict 1 row with a key": keys_and_metrics,
    "start to ready": start,
    "import the client; --help": start_client,
    "soak, 1,000 models": soak,
}
