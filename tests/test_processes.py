import signal
import sqlite3
import subprocess
import sys

import psutil

from serving import LINE, Server, environment, eventually, gone, problem


def test_ctrl_c_stops_everything_and_a_restart_loses_nothing(tmp_path):
    with Server(tmp_path) as server:
        server.fit("kept")
        before, interrupted = server.predict("kept", rows=[{"x": 4}]), server.start("endless")
        eventually(lambda: server.job(interrupted)["progress"])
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


def test_a_dead_worker_is_replaced_and_none_outlives_the_api(tmp_path):
    with Server(tmp_path) as server:
        job = server.start("endless")
        eventually(lambda: server.job(job)["progress"])
        (first,) = server.workers()
        first.kill()
        left_at = server.job(job)["progress"]
        eventually(lambda: server.job(job)["progress"] not in (None, left_at))
        (second,) = server.workers()
        assert second.pid != first.pid
        server.process.kill()
        eventually(lambda: gone(second), seconds=10)


def test_keys_and_limits(tmp_path):
    limits = {"max_body_bytes": 1000, "max_rows": 5, "max_queued_jobs": 1}
    with Server(tmp_path, workers=0, api_key="all", predict_key="some", **limits) as server:
        full, limited = ({"Authorization": f"Bearer {key}"} for key in ("all", "some"))
        problem(server.http.get("/v1/models"), 401, "unauthorized")
        problem(server.http.get("/v1/models", headers={"Authorization": "Bearer al"}), 401, "unauthorized")
        problem(server.http.get("/v1/models", headers=limited), 403, "forbidden")
        problem(server.http.post("/v1/models/none/predict", json={"rows": []}, headers=limited), 404, "not_found")
        server.http.headers.update(full | {"Host": "example.com"})
        problem(server.http.post("/v1/datasets", content=b" " * 1001), 413, "too_large")
        problem(server.http.post("/v1/datasets", content=iter([b" " * 600] * 2)), 413, "too_large")
        problem(server.http.post("/v1/datasets", json={"columns": {"x": [1] * 6}}), 413, "too_large")
        server.start("one", LINE)
        refused = server.http.post("/v1/models/two/fit", json=LINE)
        problem(refused, 429, "queue_full")
        assert int(refused.headers["retry-after"]) > 0


def test_with_no_key_it_will_not_listen_beyond_loopback(tmp_path):
    command = [sys.executable, "-m", "fitserve", "serve", "--host", "0.0.0.0", "--workers", "0"]
    ended = subprocess.run(command, env=environment(models=tmp_path), capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1 and "FITSERVE_API_KEY" in ended.stderr
