"""How long a small request waits beside other work."""

import json
import subprocess
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from formats import PARQUET, written
from harness import Memory, clocked, service
from results import Row, duration

SECONDS, JSON = 6, "application/json"
PENGUINS = b"\n".join((Path(__file__).parent.parent / "examples/penguins.csv").read_bytes().splitlines()[:301])


def numbers(rows, width=8):
    return {f"x{index}": cells for index, cells in enumerate(np.random.default_rng(0).normal(size=(width, rows)))}


def listed(columns):
    return {name: cells.tolist() for name, cells in columns.items()}


def as_json(**body):
    return json.dumps(body, separators=(",", ":")).encode(), JSON


def as_parquet(columns):
    return written(pa.table(columns), PARQUET), PARQUET


def words(count):
    letters = np.random.default_rng(0).choice(list("abcdefghijklmnop"), (count, 7))
    return list(map("".join, letters))


def fit_models(running):
    columns = numbers(2000)
    y = (columns["x0"] + columns["x1"] ** 2).tolist()
    running.fit("mlp", columns=listed(columns) | {"y": y}, target="y", estimator={"kind": "mlp", "epochs": 2})
    running.post("/v1/models/mlp/predict", json={"columns": listed(numbers(1))})  # The API imports torch for this.
    running.fit("line", columns={"x": y, "y": y[::-1]}, target="y", estimator="linear")
    classes = {"x": (np.arange(4000) / 4).tolist(), "y": [f"c{row // 4}" for row in range(4000)]}
    running.fit("classes", columns=classes, target="y", estimator="lda")
    texts = [" ".join(np.random.default_rng(row).choice(words(5000), 30)) for row in range(200)]
    running.fit("texts", columns={"text": texts, "y": [0, 1] * 100}, target="y", estimator={"kinds": ["linear"]})


# Each is a route, the number of callers, and what makes the body.
LOADS = {
    "nothing else": ("", 0, lambda: (b"", JSON)),
    "6 callers, 1,000,000 rows to an mlp": ("mlp/predict", 6, lambda: as_parquet(numbers(1_000_000))),
    "6 callers, 100,000 JSON rows to an mlp": ("mlp/predict", 6, lambda: as_json(columns=listed(numbers(100_000)))),
    "6 callers, 130,000 JSON rows in 1 MB": ("line/predict", 6, lambda: as_json(rows=[{"x": 1}] * 130_000)),
    "6 callers, 1,000 classes with top_k": ("classes/predict?top_k=1", 6, lambda: as_json(rows=[{"x": 1}] * 90_000)),
    "6 callers, a key of its own in each row": (
        "line/predict",
        6,
        lambda: as_json(rows=[{"x": row or None, f"k{row}": 1} for row in range(10_000)] + [{"x": "1"}]),
    ),
    "6 callers, 45 unused Parquet columns": (
        "line/predict",
        6,
        lambda: as_parquet(dict.fromkeys(["x", *map(str, range(45))], np.ones(10_000_000))),
    ),
    "6 callers, explaining 5,000 words": ("texts/explain", 6, lambda: as_json(rows=[{"text": " ".join(words(5000))}])),
}


@contextmanager
def calling(running, route, callers, body, media_type):
    """The callers are curl, at a low priority, since real ones would not share these cores."""
    (path := running.folder / "load").write_bytes(body)
    url = str(running.http.base_url.join(f"/v1/models/{route}"))
    command = [
        "nice",
        "-19",
        "curl",
        "-sf",
        "--fail-early",
        "--data-binary",
        f"@{path}",
        "-H",
        f"Content-Type: {media_type}",
    ]
    repeated = f"{url}{'&' if '?' in url else '?'}level=0.[90000-99999]" if "predict" in route else f"{url}#[1-9999]"
    processes = [subprocess.Popen([*command, repeated], stdout=subprocess.DEVNULL) for _ in range(callers)]
    try:
        yield
        assert all(process.poll() is None for process in processes), "a large request failed"
    finally:
        for process in processes:
            process.kill()
            process.wait()


def small_predicts(running):
    row, waits, end = {"rows": [dict.fromkeys(numbers(1), 0.5)]}, [], time.monotonic() + SECONDS
    while time.monotonic() < end:
        waits.append(clocked(partial(running.post, "/v1/models/mlp/predict", json=row))[0])
        time.sleep(0.01)
    return "median {}, 99th percentile {}, worst {}".format(*map(duration, np.percentile(waits, [50, 99, 100])))


def beside_requests(name):
    with service() as running:
        fit_models(running)
        for load, (route, callers, make) in LOADS.items():
            body, media_type = make()
            memory = Memory(running.process)
            with calling(running, route, callers, body, media_type):
                found = small_predicts(running)
            yield Row(f"{name}: {load}", notes=f"{found}; memory rose {memory.rise() / 1e6:.0f} MB")
            time.sleep(1)


def beside_a_job(name):
    endless = {"kind": "mlp", "epochs": 100_000, "max_seconds": 600, "hidden": [512, 512]}
    with service() as running:
        fit_models(running)
        columns = listed(numbers(20_000))
        body = {"columns": columns, "target": "x0", "estimator": endless, "validation": 0}
        job = running.http.post("/v1/models/long/fit?wait=1", json=body).json()["id"]
        fit = partial(running.post, "/v1/models/small/fit?target=species", content=PENGUINS)
        seconds = [duration(clocked(partial(fit, headers={"Content-Type": "text/csv"}))[0]) for _ in range(3)]
        yield Row(f"{name}: a 300-row default fit", notes=f"three in a row took {', '.join(seconds)}")
        url = f"{running.http.base_url.join(f'/v1/jobs/{job}')}?wait=60#[1-300]"
        command = [
            "curl",
            "-s",
            "--parallel",
            "--parallel-immediate",
            "--parallel-max",
            "300",
            "--no-progress-meter",
            url,
        ]
        waiting = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        found = small_predicts(running)
        before = sum(running.process.cpu_times()[:2])
        time.sleep(SECONDS)
        share = (sum(running.process.cpu_times()[:2]) - before) / SECONDS
        assert "fitserve_requests_in_flight 301" in running.http.get("/metrics").text
        waiting.kill()
        yield Row(f"{name}: one mlp row, while 300 callers wait", notes=f"{found}; waiting takes {share:.1%} of a core")


ROWS = {"one mlp row beside": beside_requests, "beside a ten-minute job": beside_a_job}
