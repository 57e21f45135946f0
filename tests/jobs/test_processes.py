import json
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from fitserve.errors import InvalidRequest
from fitserve.jobs.database import open_database
from fitserve.settings import Settings
from fitserve.store.files import StorePaths
from serving import LINE, Server, environment, eventually, gone, problem


def test_ctrl_c_stops_everything_and_a_restart_loses_nothing(tmp_path):
    with Server(tmp_path) as server:
        server.fit("kept")
        before, interrupted = server.predict("kept", rows=[{"x": 4}]), server.start("endless")
        eventually(lambda: "objective" in (server.job(interrupted)["progress"] or {}))
        waiting, workers = server.start("waiting", LINE), server.workers()
        assert {each.laddr.ip for each in psutil.Process(server.process.pid).net_connections()} == {"127.0.0.1"}
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(15) == 0
        assert workers and all(map(gone, workers))
    with Server(tmp_path) as server:
        assert server.predict("kept", rows=[{"x": 4}]) == before
        server.ok("POST", f"/v1/jobs/{interrupted}/cancel")
        assert server.job(waiting, wait=40)["result"]["version"] == 1
    dump = "\n".join(sqlite3.connect(tmp_path / ".state/queue.sqlite").iterdump())
    assert "portable_json" in dump and "py_pickle" not in dump


def test_a_frozen_worker_is_replaced_and_nothing_outlives_the_api(tmp_path):
    with Server(tmp_path) as server:
        job = server.start("endless")
        eventually(lambda: "objective" in (server.job(job)["progress"] or {}))
        (first,) = server.workers()
        family = [first, *first.children(recursive=True)]
        for process in family:
            process.suspend()
        eventually(lambda: all(map(gone, family)), seconds=20)
        left_at = server.job(job)["progress"]
        eventually(lambda: server.job(job)["progress"] not in (None, left_at, {"place": 1}))
        (second,) = server.workers()
        family = [second, *second.children(recursive=True)]
        server.process.kill()
        eventually(lambda: all(map(gone, family)), seconds=10)


def test_keys_limits_and_logs(tmp_path, capfd):
    limits = {"max_body_bytes": 1000, "max_rows": 5, "max_queued_jobs": 1, "max_requests": 1}
    with Server(tmp_path, workers=0, api_key="key-all", predict_key="key-some", **limits) as server:
        full, limited = ({"Authorization": f"Bearer key-{key}"} for key in ("all", "some"))
        problem(server.http.get("/v1/models"), 401, "unauthorized")
        problem(server.http.get("/v1/models", headers={"Authorization": "Bearer key-al"}), 401, "unauthorized")
        problem(server.http.get("/v1/models", headers=limited), 403, "forbidden")
        problem(server.http.post("/v1/models/none/predict", json={"rows": []}, headers=limited), 404, "not_found")
        assert server.http.get("/").headers["www-authenticate"].startswith("Basic")
        assert server.http.get("/", auth=("", "key-all")).status_code == server.http.get("/docs").status_code == 200
        problem(server.http.post("/v1/datasets", json=LINE, auth=("", "key-all")), 401, "unauthorized")
        server.http.headers.update(full | {"Host": "example.com"})
        problem(server.http.post("/v1/datasets", content=b" " * 1001), 413, "too_large")
        problem(server.http.post("/v1/datasets", content=iter([b" " * 600] * 2)), 413, "too_large")
        problem(server.http.post("/v1/datasets", json={"columns": {"x": [1] * 6}}), 413, "too_large")
        server.start("one", LINE)
        refused = server.http.post("/v1/models/two/fit", json=LINE)
        problem(refused, 429, "queue_full")
        assert int(refused.headers["retry-after"]) > 0
        problem(
            server.http.post("/v1/datasets", json={"private": 1}, headers={"X-Request-Id": "r-7"}),
            422,
            "invalid_request",
        )
        eventually(lambda: server.http.get("/v1/models").is_success)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(server.http.get, "/v1/jobs/one?wait=1")
            eventually(lambda: server.http.get("/v1/models").status_code == 429, seconds=2)
    logged = capfd.readouterr().err
    assert any(line.get("request_id") == "r-7" for line in map(json.loads, logged.splitlines()))
    assert "key-" not in logged and "private" not in logged


def test_with_no_key_it_will_not_listen_beyond_loopback(tmp_path):
    command = [sys.executable, "-m", "fitserve", "serve", "--host", "0.0.0.0", "--workers", "0"]
    ended = subprocess.run(command, env=environment(models=tmp_path), capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1 and "FITSERVE_API_KEY" in ended.stderr


def test_an_old_sqlite_is_refused_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(InvalidRequest, match=r"3\.35"):
        open_database(Settings(), StorePaths(tmp_path))
