"""No accepted job is lost, on SQLite and on PostgreSQL."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from postgres import Postgres, needs_postgres
from serving import ENDLESS, LINE, ROOT, Server, environment, eventually, problem


class Cluster:
    """An API with no workers of its own, and workers that the test starts and kills."""

    def __init__(self, folder, database):
        self.folder, self.database, self.workers = folder, database, []
        self.settings = {"queue_url": database.url} if database else {}
        self.api = Server(folder / "models", workers=0, **self.settings).__enter__()

    def have_workers(self, count, *flags, **settings):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        env = environment(models=self.folder / "models", **self.settings | settings)
        self.workers += [
            subprocess.Popen([sys.executable, ROOT / "tests/faulty_worker.py", *flags], env=env)
            for _ in range(count - len(self.workers))
        ]

    def kill_workers(self):
        for worker in self.workers:
            worker.kill()
            worker.wait()

    def runs(self, seed):
        notes = self.folder / "faults"
        return notes.read_text().split().count(str(seed)) if notes.exists() else 0

    def ended(self, job, workers=1):
        def look():
            self.have_workers(workers)
            found = self.api.job(job, wait=0.5)
            return found["status"] not in ("queued", "running") and found

        return eventually(look, seconds=90)

    def versions(self, name):
        return [each["version"] for each in self.api.ok("GET", f"/v1/models/{name}/versions")["items"]]


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=needs_postgres)])
def cluster(request, tmp_path_factory):
    with ExitStack() as stack:
        database = stack.enter_context(Postgres()) if request.param == "postgres" else None
        running = Cluster(tmp_path_factory.mktemp("cluster"), database)
        stack.callback(lambda: running.api.__exit__())
        stack.callback(running.kill_workers)
        yield running


def test_killing_everything_loses_no_job(cluster):
    cluster.have_workers(1)
    long = cluster.api.start("long")
    eventually(lambda: "objective" in (cluster.api.job(long)["progress"] or {}))
    waiting = [cluster.api.start("waiting", LINE) for _ in range(2)]
    assert [cluster.api.job(job)["progress"] for job in waiting] == [{"place": 1}, {"place": 2}]
    cluster.api.process.kill()
    cluster.kill_workers()
    cluster.have_workers(2)
    cluster.api = Server(cluster.folder / "models", workers=0, **cluster.settings).__enter__()
    assert {cluster.ended(job, 2)["result"]["version"] for job in waiting} == {1, 2}
    eventually(lambda: cluster.runs(0) == 4)
    assert cluster.api.fit("short")["version"] == 1 and cluster.api.job(long)["status"] == "running"
    cluster.api.ok("POST", f"/v1/jobs/{long}/cancel")


def test_concurrent_fits_of_one_name_get_distinct_versions(cluster):
    cluster.have_workers(2)
    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(lambda _: cluster.api.fit("many")["version"], range(6))) == [1, 2, 3, 4, 5, 6]


def test_a_live_worker_takes_over_from_one_that_died_in_mid_write(cluster):
    cluster.have_workers(2)
    eventually(lambda: cluster.api.ok("GET", "/health/ready")["workers"] == 2)
    job = cluster.api.start("written", LINE | {"seed": 103})
    assert cluster.api.job(job, wait=15)["status"] == "succeeded"
    assert (cluster.runs(103), cluster.versions("written")) == (2, [1])


def test_a_job_that_kills_its_worker_fails_after_three_runs(cluster):
    assert cluster.ended(cluster.api.start("fatal", LINE | {"seed": 101}), 2)["error"]["code"] == "worker_died"
    assert cluster.runs(101) == 3


def test_cancel_and_the_time_limit_stop_a_hung_fit_and_sigterm_hands_one_back(cluster):
    cluster.kill_workers()
    cluster.have_workers(1, max_job_seconds=2)
    cancelled, late = (cluster.api.start("hung", LINE | {"seed": 102}) for _ in range(2))
    eventually(lambda: cluster.runs(102))
    cluster.api.ok("POST", f"/v1/jobs/{cancelled}/cancel")
    assert cluster.ended(late)["error"]["code"] == "timed_out"
    handed = cluster.api.start("hung", LINE | {"seed": 102})
    eventually(lambda: cluster.runs(102) == 3)
    cluster.workers[0].terminate()
    assert cluster.workers[0].wait(10) == 0 and cluster.api.job(handed)["status"] == "queued"
    cluster.api.ok("POST", f"/v1/jobs/{handed}/cancel")


def test_cuda_jobs_wait_for_the_gpu_worker_which_takes_others_when_idle(cluster):
    if cluster.database is not None:
        pytest.skip("once is enough")
    cluster.kill_workers()
    cluster.have_workers(1, "--device=cuda")
    assert cluster.api.fit("any")["version"] == 1
    long = cluster.api.start("long", ENDLESS | {"device": "cuda"})
    eventually(lambda: "objective" in (cluster.api.job(long)["progress"] or {}))
    waiting, other = cluster.api.start("gpu", LINE | {"device": "cuda"}), cluster.api.start("any", LINE)
    assert cluster.api.job(other, wait=1)["status"] == "queued"
    assert cluster.ended(other, 2)["status"] == "succeeded" and cluster.api.job(waiting, wait=1)["status"] == "queued"
    cluster.api.ok("POST", f"/v1/jobs/{long}/cancel")
    assert cluster.api.job(waiting, wait=10)["status"] == "succeeded"


def test_predict_answers_through_an_outage_and_jobs_go_on_after_it(cluster):
    if cluster.database is None:
        pytest.skip("SQLite has no server to lose")
    cluster.have_workers(1)
    cluster.api.fit("served")
    timed = LINE | {"estimator": {"kind": "mlp", "epochs": 100_000, "max_seconds": 2}}
    jobs = [cluster.api.start("during", body) for body in (timed, LINE)]
    eventually(lambda: "epoch" in (cluster.api.job(jobs[0])["progress"] or {}))
    cluster.database.stop()
    try:
        problem(cluster.api.http.post("/v1/models/refused/fit", json=LINE), 503, "unavailable")
        problem(cluster.api.http.get("/health/ready"), 503, "unavailable")
        time.sleep(2.5)
        assert cluster.api.predict("served", rows=[{"x": 1}])["predictions"] == pytest.approx([3])
        assert "fitserve_queue_up 0" in cluster.api.http.get("/metrics").text
    finally:
        cluster.database.start()
    assert {cluster.api.job(job, wait=60)["result"]["version"] for job in jobs} == {1, 2}
