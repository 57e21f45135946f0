"""One job's end is no other's, and a job that does not succeed changes nothing. On SQLite and on PostgreSQL."""

import json

import pytest

import faulty_worker as faults
from cluster import cluster_on
from postgres import needs_postgres
from serving import ENDLESS, LINE, Server, eventually, problem

SMALL_AND_ENDLESS = ENDLESS | {"columns": {name: cells[:300] for name, cells in ENDLESS["columns"].items()}}
LIMITS = {"max_job_seconds": 5, "small_job_seconds": 1, "max_job_bytes": 700 * 2**20}


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=needs_postgres)])
def cluster(request, tmp_path_factory):
    with cluster_on(request.param, tmp_path_factory.mktemp("cluster")) as running:
        running.have_workers(1, **LIMITS)
        running.api.fit("served")
        yield running
        assert running.workers[0].poll() is None


def logged(cluster):
    return [json.loads(line) for line in (cluster.folder / "log").read_text().splitlines()]


def test_a_cancel_at_any_moment_leaves_a_whole_success_or_nothing(cluster):
    errors = sum(line["level"] == "error" for line in logged(cluster))
    ends = {}
    for step in range(24):
        job = cluster.api.start(f"race-{step}", LINE)
        cluster.api.job(job, wait=0.002 * 1.35**step)
        ends[f"race-{step}"] = cluster.cancel(job)["status"]
    cluster.api.fit("after")
    assert set(ends.values()) == {"cancelled", "succeeded"}
    for name, status in ends.items():
        assert (cluster.api.job(name)["status"], cluster.versions(name)) == (status, [1] * (status == "succeeded"))
    eventually(lambda: not list((cluster.folder / "models/.state/inputs").iterdir()))
    assert sum(line["level"] == "error" for line in logged(cluster)) == errors


def test_a_cancel_or_the_time_limit_during_promotion_moves_no_alias(cluster):
    dataset = cluster.api.ok("POST", "/v1/datasets", json={"columns": {"x": [7, 9], "y": [15, 19]}})["id"]
    body = LINE | {"seed": faults.PAUSES_IN_PROMOTION, "promote": {"alias": "live", "dataset": dataset}}
    assert cluster.api.job(cluster.api.start("promoted", body), wait=10)["error"]["code"] == "timed_out"
    assert cluster.cancel(cluster.running("promoted", body))["status"] == "cancelled"
    (cluster.folder / "go_on").touch()
    cluster.api.fit("after")
    assert cluster.versions("promoted") == []


def test_a_cancel_stops_a_fit_that_holds_the_gil(cluster):
    job = cluster.api.start("hung", ENDLESS | {"seed": faults.HANGS})
    eventually(lambda: cluster.runs(faults.HANGS))
    cluster.cancel(job)
    assert cluster.api.job(cluster.api.start("next", ENDLESS | {"estimator": "linear"}), wait=4)["result"]


@pytest.mark.parametrize(
    ("fault", "code", "cause"),
    [
        (faults.IS_KILLED, "too_large", "memory runs out"),
        (faults.SWELLS, "too_large", "FITSERVE_MAX_JOB_BYTES"),
        (faults.CRASHES, "worker_died", "Segmentation fault"),
        (faults.HAS_A_BUG, "internal_error", "log has it"),
    ],
)
def test_a_fault_ends_its_job_at_once_and_names_the_cause(cluster, fault, code, cause):
    error = cluster.api.job(cluster.api.start("faulty", LINE | {"seed": fault}), wait=10)["error"]
    assert (error["code"], cluster.runs(fault)) == (code, 1) and cause in error["detail"]
    assert cluster.api.fit("after") and cluster.versions("faulty") == []
    if fault == faults.HAS_A_BUG:
        assert any(line.get("detail") == "the very cause" for line in logged(cluster))


def test_a_small_job_runs_beside_a_long_one_unless_it_proves_long_too(cluster):
    long = cluster.running("long", SMALL_AND_ENDLESS)
    second = cluster.api.start("second", SMALL_AND_ENDLESS)
    assert cluster.api.fit("small") and cluster.api.job(long)["status"] == "running"
    eventually(lambda: cluster.api.job(second)["status"] == "queued", seconds=2)
    assert [cluster.cancel(job)["status"] for job in (second, long)] == ["cancelled"] * 2


def test_small_fits_of_one_name_keep_their_order(cluster):
    cluster.api.fit("large", ENDLESS | {"estimator": "linear"})  # The main slot is then warm and free.
    slow = cluster.running("ordered", LINE | {"estimator": {"kind": "mlp", "epochs": 100_000, "max_seconds": 2}})
    quick = cluster.api.start("ordered", LINE)
    assert [cluster.api.job(job, wait=20)["result"]["version"] for job in (slow, quick)] == [1, 2]


@pytest.mark.parametrize("outage", ["paused", "stopped"])
def test_predict_answers_through_an_outage_and_jobs_go_on_after_it(cluster, outage):
    if cluster.database is None:
        pytest.skip("SQLite has no server to lose")
    timed = LINE | {"estimator": {"kind": "mlp", "epochs": 100_000, "max_seconds": 1.5}}
    job = cluster.running(outage, timed)
    with getattr(cluster.database, outage)():
        problem(cluster.api.http.post("/v1/models/refused/fit", json=LINE, timeout=8), 503, "unavailable")
        problem(cluster.api.http.get("/health/ready", timeout=8), 503, "unavailable")
        assert "fitserve_queue_up 0" in cluster.api.http.get("/metrics", timeout=8).text
        late = Server(cluster.api.store, workers=0, **cluster.settings).__enter__()
        for api in (cluster.api, late):
            assert api.predict("served", rows=[{"x": 1}])["predictions"] == pytest.approx([3])
            assert api.http.get("/health/ready?queue=false").is_success
    with late:
        assert late.job(job, wait=60)["result"]["version"] == 1 and late.fit("after")
    assert cluster.versions("refused") == []
