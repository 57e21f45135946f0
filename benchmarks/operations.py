"""Starting, idling, and serving beside other work."""

import os
import random
import sys
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import tables
from fitserve.api.metrics import Metrics
from harness import Result, free_port, listening, service
from load import wrk
from predicts import PREDICT, json_rows, latency_beside, served_table


def start():
    port, started = free_port(), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fitserve", "serve", f"--port={port}", f"--models={folder}"]
        with listening(command, port, "/health/ready") as (_, process):
            return Result(
                f"{time.perf_counter() - started:.1f} s",
                "",
                None,
                f"the API idles at {process.memory_info().rss / 1e6:.0f} MB",
            )


def beside_a_fit():
    with service() as running:
        body, (dataset, _) = json_rows(served_table(running), 1), running.upload(tables.dense(300_000, 100, 5))
        return latency_beside(
            running, body, partial(running.fit, "busy", dataset=dataset, target="y", estimator={"kind": "softmax"})
        )


def keys_and_metrics():
    """Metrics cannot be turned off, so their part is timed by itself."""
    with service() as bare, service(key="secret") as keyed:
        body = json_rows(served_table(bare), 1)
        served_table(keyed)
        rounds = [
            [wrk(each.http.base_url.join(PREDICT), body, each.folder, key="secret")[0] for each in (bare, keyed)]
            for _ in range(3)
        ]
    without, ours = map(max, zip(*rounds, strict=True))
    record = (
        min(timeit.repeat(partial(Metrics(None).record, ("POST", "route", 200), 0.001), number=10**5, repeat=3)) / 10**5
    )
    return Result(
        f"{ours:,.0f} /s",
        f"{without:,.0f} /s with no key",
        ours / without,
        f"metrics take {record * ours:.1%} of a request",
    )


def soak(models=1000):
    """Predicts, scores, summaries and refits, at random over more models than the cache holds."""
    seconds, columns = float(os.environ.get("SOAK_SECONDS", 600)), tables.mixed(60, "poisson", sizes=(3,)).to_pydict()
    with service(env={"FITSERVE_CACHE_BYTES": str(50 * 2**20)}) as running:
        fit = partial(running.fit, columns=columns, target="y", estimator={"kind": "linear"})
        for index in range(models):
            fit(f"m{index}")
        actions = [
            lambda name: running.post(f"/v1/models/{name}/predict", json={"columns": columns}),
            lambda name: running.post(f"/v1/models/{name}/score", json={"columns": columns}),
            lambda name: running.http.get(f"/v1/models/{name}/summary").raise_for_status(),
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
    return Result(
        f"{requests:,} requests, no error",
        "",
        None,
        f"{seconds:.0f} s; the API after each fifth: {', '.join(sizes)} MB",
    )


CASES = {
    "start to ready": start,
    "predict, 1 row beside a fit": beside_a_fit,
    "predict, 1 row with a key": keys_and_metrics,
    "soak, 1,000 models": soak,
}
