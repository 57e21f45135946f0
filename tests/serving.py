"""A real fitserve process for tests to talk to."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

ROOT = Path(__file__).parent.parent
PENGUINS = (ROOT / "examples/penguins.csv").read_bytes()
CSV = {"Content-Type": "text/csv"}
LINE = {"target": "y", "estimator": {"kind": "linear"}, "columns": {"x": [1, 2, 3, 5], "y": [3, 5, 7, 11]}}
# Gradient descent cannot reach this tolerance on these nearly collinear columns, so the job runs until it is stopped.
ENDLESS = {
    "target": "y",
    "estimator": {"kind": "linear", "solver": "sgd", "tol": 1e-300, "max_iter": 1_000_000},
    "columns": {
        "a": [index % 17 for index in range(3000)],
        "b": [index % 17 + index % 5 * 1e-5 for index in range(3000)],
        "y": [index % 5 for index in range(3000)],
    },
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def environment(**settings):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("FITSERVE_")}
    return inherited | {f"FITSERVE_{key.upper()}": str(value) for key, value in settings.items()}


def answers(http):
    with suppress(httpx.TransportError):
        return http.get("/health/live").status_code == 200


def problem(reply, status, code):
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json"), reply.text
    body = reply.json()
    assert (body["status"], body["code"]) == (status, code), body
    return body


class Server:
    def __init__(self, store, prefix=(), **settings):
        """`prefix` is a command that is to run the server."""
        self.store, port = store, free_port()
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-m", "fitserve", "serve"], env=environment(models=store, port=port, **settings)
        )
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=90, trust_env=False)

    def __enter__(self):
        eventually(lambda: self.process.poll() is not None or answers(self.http))
        assert self.process.poll() is None
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        self.process.wait(20)

    def ok(self, method, path, **options):
        reply = self.http.request(method, path, **options)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def fit(self, name, body=LINE):
        job = self.ok("POST", f"/v1/models/{name}/fit?wait=80", json=body)
        assert job["status"] == "succeeded"
        return job["result"]

    def start(self, name, body=ENDLESS):
        return self.ok("POST", f"/v1/models/{name}/fit?wait=0", json=body)["id"]

    def job(self, job_id, wait=0):
        return self.ok("GET", f"/v1/jobs/{job_id}?wait={wait}")

    def predict(self, ref, **body):
        return self.ok("POST", f"/v1/models/{ref}/predict", json=body)

    def metric(self, name):
        return float(re.search(rf"^fitserve_{name} (\S+)", self.http.get("/metrics").text, re.MULTILINE)[1])

    def workers(self):
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if not gone(child) and "worker" in child.cmdline()]
