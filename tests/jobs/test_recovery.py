"""No accepted job is lost when workers die or freeze, on SQLite and on PostgreSQL."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import faulty_worker as faults
from cluster import cluster_on
from postgres import needs_postgres
from serving import LINE, eventually


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=needs_postgres)])
def cluster(request, tmp_path_factory):
    with cluster_on(request.param, tmp_path_factory.mktemp("cluster")) as running:
        yield running


def test_killing_everything_loses_no_job(cluster):
    cluster.have_workers(1)
    long = cluster.running("long")
    cluster.kill_workers()
    waiting = [cluster.api.start("waiting", LINE) for _ in range(2)]
    assert [cluster.api.job(job)["progress"] for job in waiting] == [{"place": 1}, {"place": 2}]
    cluster.api.process.kill()
    cluster.have_workers(2)
    cluster.start_api()
    assert {cluster.ended(job, 2)["result"]["version"] for job in waiting} == {1, 2}
    eventually(lambda: cluster.runs(0) == 4)
    assert cluster.api.fit("short")["version"] == 1 and cluster.api.job(long)["status"] == "running"
    cluster.cancel(long)


def test_concurrent_fits_of_one_name_get_distinct_versions(cluster):
    cluster.have_workers(2)
    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(lambda _: cluster.api.fit("many")["version"], range(6))) == [1, 2, 3, 4, 5, 6]


def test_a_frozen_workers_job_moves_on_and_it_publishes_nothing_when_it_wakes(cluster):
    cluster.have_workers(2)
    eventually(lambda: cluster.ready_workers() == 2)
    spare, first = (psutil.Process(worker.pid) for worker in cluster.workers)
    spare.suspend()
    job = cluster.api.start("frozen", LINE | {"seed": faults.PAUSES})
    eventually(lambda: cluster.runs(faults.PAUSES))
    frozen = [first, *first.children(recursive=True)]
    for process in frozen:
        process.suspend()
    spare.resume()
    try:
        assert cluster.api.job(job, wait=30)["status"] == "succeeded" and cluster.ready_workers() == 1
        cluster.api.ok("DELETE", "/v1/models/frozen")
        (cluster.folder / "go_on").touch()
        for process in frozen[1:]:  # The fit runs to its end before its worker can stop it.
            process.resume()
        time.sleep(0.5)
    finally:
        for process in frozen:
            process.send_signal(signal.SIGCONT)
    eventually(lambda: cluster.ready_workers() == 2)
    assert cluster.versions("frozen") == []


def test_a_live_worker_takes_over_from_one_that_died_in_mid_write(cluster):
    cluster.have_workers(2)
    eventually(lambda: cluster.ready_workers() == 2)
    job = cluster.api.start("written", LINE | {"seed": faults.DIES_IN_MID_WRITE})
    assert cluster.api.job(job, wait=15)["status"] == "succeeded"
    assert (cluster.runs(faults.DIES_IN_MID_WRITE), cluster.versions("written")) == (2, [1])


def test_sigterm_hands_a_job_back(cluster):
    cluster.workers = [worker for worker in cluster.workers if worker.poll() is None]
    cluster.have_workers(1)
    job = cluster.running("handed")
    for worker in cluster.workers:
        worker.terminate()
    assert {worker.wait(10) for worker in cluster.workers} == {0} and cluster.api.job(job)["status"] == "queued"
    cluster.cancel(job)


def test_a_job_fails_once_three_workers_have_died_with_it(cluster):
    if cluster.database is not None:
        pytest.skip("once is enough")
    job = cluster.api.start("fatal", LINE | {"seed": faults.KILLS_WORKER})
    assert cluster.ended(job, 2)["error"]["code"] == "worker_died" and cluster.runs(faults.KILLS_WORKER) == 3
