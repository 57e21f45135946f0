"""A real server to time, and ways to time it."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from formats import PARQUET, written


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
        path = self.folder / f"{table.num_rows}.parquet"
        path.write_bytes(content := written(table, PARQUET))
        return self.post("/v1/datasets", content=content, headers={"Content-Type": PARQUET})["id"], path

    def fit(self, name, **body):
        return self.post(f"/v1/models/{name}/fit?wait=1800", json=body)["result"]


@contextmanager
def service(env=None, key=""):
    """Warmed by one small fit, as a server that has been up for a while is."""
    port, env = free_port(), os.environ | {"FITSERVE_API_KEY": key} | (env or {})
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fitserve", "serve", f"--port={port}", f"--models={folder}/models"]
        with listening(command, port, "/health/ready", env) as (http, process):
            http.headers.update({"Authorization": f"Bearer {key}"} if key else {})
            running = Service(http, process, Path(folder))
            running.fit(
                "warm",
                X=[[index % 7, index % 3] for index in range(40)],
                y=[0, 1] * 20,
                estimator={"kinds": ["linear"]},
            )
            yield running


def clocked(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def best_of(work, clock=clocked, seconds=1):
    """The shortest time of the runs that start within `seconds`, at most 20, and the last result.

    A first run pays for fresh memory, so it is repeated unless it is very slow.
    """
    times, end = [], time.monotonic() + seconds
    while not times or (len(times) < 20 and time.monotonic() < end) or (len(times) == 1 and times[0] < seconds * 2):
        time.sleep(0.15 if not times or times[-1] > 0.03 else 0)  # Lets the last run's BLAS threads stop spinning.
        taken, result = clock(work)
        times.append(taken)
    return min(times), result


class Memory:
    """How far the resident memory of a process and its children has risen at most, mapped files included."""

    def __init__(self, process):
        self._process, self._before = process, {}
        for each in self._family():
            Path(f"/proc/{each.pid}/clear_refs").write_text("5")  # Resets the peak.
            self._before[each.pid] = each.memory_info().rss

    def rise(self):
        """In bytes."""
        statuses = {each.pid: Path(f"/proc/{each.pid}/status").read_text() for each in self._family()}
        peaks = {pid: int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 for pid, status in statuses.items()}
        return sum(max(peak - self._before.get(pid, 0), 0) for pid, peak in peaks.items())

    def _family(self):
        return [self._process, *self._process.children(recursive=True)]


@contextmanager
def joint_peak(process):
    """Samples how far the resident memory of a process and its children rises at one time. It yields a list of one."""
    family, peak, done = [process, *process.children(recursive=True)], [0], threading.Event()
    before = sum(each.memory_info().rss for each in family)

    def watch():
        while not done.wait(0.02):
            now = sum(each.memory_info().rss for each in family)
            peak[0] = max(peak[0], now - before)

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()
