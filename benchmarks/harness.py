"""A real server to time, and the shape of a result."""

import io
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import pyarrow.parquet as pq

PARQUET = {"Content-Type": "application/vnd.apache.parquet"}


@dataclass
class Result:
    ours: str
    peer: str
    ratio: float | None
    notes: str = ""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def listening(command, port, path, env=None):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=env)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=1800, trust_env=False) as http:
            for _ in range(600):
                with suppress(httpx.TransportError):
                    if http.get(path).is_success:
                        break
                time.sleep(0.05)
            yield http, psutil.Process(process.pid)
    finally:
        process.terminate()
        process.wait()


class Service:
    def __init__(self, http, process, folder):
        self.http, self.process, self.folder = http, process, folder

    def post(self, path, **options):
        reply = self.http.post(path, **options)
        assert reply.status_code in (200, 201), reply.text[:500]
        return reply.json()

    def upload(self, table):
        """The dataset's id, and the same table as a Parquet file for the peers."""
        path = self.folder / "table.parquet"
        pq.write_table(table, path)
        return self.post("/v1/datasets", content=path.read_bytes(), headers=PARQUET)["id"], path

    def fit(self, name, **body):
        return self.post(f"/v1/models/{name}/fit?wait=1800", json=body)["result"]

    def predict(self, name, table):
        return self.post(f"/v1/models/{name}/predict", content=parquet_bytes(table), headers=PARQUET)

    def worker(self):
        return next(child for child in self.process.children() if "worker" in child.cmdline())


@contextmanager
def service(env=None, key=""):
    """Warmed by one small fit, as a server that has been up for a while is."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fitserve", "serve", f"--port={port}", f"--models={folder}/models"]
        with listening(command, port, "/health/ready", os.environ | {"FITSERVE_API_KEY": key} | (env or {})) as (
            http,
            process,
        ):
            http.headers.update({"Authorization": f"Bearer {key}"} if key else {})
            running = Service(http, process, Path(folder))
            running.fit("warm", X=[[index % 7, index % 3] for index in range(40)], y=[0, 1] * 20)
            yield running


def parquet_bytes(table):
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


def best_of(work, runs=3):
    """The shortest time, and the last result. Slow work runs once."""
    times = []
    while len(times) < runs and sum(times) < 8:
        time.sleep(0.3)  # Lets the last run's BLAS threads stop spinning.
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return min(times), result


def peak_growth(process, work):
    """How many bytes of resident memory the process gains at most, mapped files included."""
    idle = peak = process.memory_info().rss
    running = threading.Thread(target=work)
    running.start()
    while running.is_alive():
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.003)
    return peak - idle
