"""Which worker, and which device, a job gets. The workers only pretend to have cards."""

import json

import psutil
import pytest

import faulty_worker as faults
from cluster import cluster_on
from fitting import encoded, reviews
from serving import ENDLESS, LINE, eventually, problem

HEAVY = {
    "target": "y",
    "columns": json.loads(encoded(reviews(600))),
    "estimator": {"kind": "rnn", "epochs": 1, "hidden": 4, "embedding": 4},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with cluster_on("sqlite", tmp_path_factory.mktemp("cluster")) as running:
        running.have_workers(1, gpu="broken")
        yield running


def test_a_card_that_runs_no_kernel_is_left_alone(cluster):
    assert cluster.api.fit("any", HEAVY)["fit"]["device"] == "cpu"
    problem(cluster.api.http.post("/v1/models/any/fit", json=LINE | {"device": "cuda"}), 422, "invalid_request")
    assert "the CUDA device cannot be used" in (cluster.folder / "log").read_text()
    children = psutil.Process(cluster.workers[0].pid).children(recursive=True)
    assert any(each.environ().get("TORCH_DISABLE_NATIVE_JIT") == "1" for each in children)


def test_auto_is_the_faster_place_among_idle_workers(cluster):
    cluster.have_workers(2, gpu="works")
    eventually(lambda: cluster.ready_workers() == 2)
    for _ in range(3):
        assert [cluster.api.fit("any", body)["fit"]["device"] for body in (HEAVY, LINE)] == ["cuda", "cpu"]


def test_only_a_cuda_job_waits_for_a_busy_gpu(cluster):
    long = cluster.running("long", ENDLESS | {"device": "cuda"})
    waiting = cluster.api.start("gpu", LINE | {"device": "cuda"})
    assert cluster.api.fit("any", HEAVY)["fit"]["device"] == "cpu" and cluster.api.job(waiting)["status"] == "queued"
    cluster.cancel(long)
    assert cluster.api.job(waiting, wait=10)["result"]["fit"]["device"] == "cuda"


def test_a_full_gpu_means_the_cpu_and_a_broken_one_ends_that_job_alone(cluster):
    version = cluster.api.fit("full", HEAVY | {"seed": faults.FILLS_GPU})
    assert version["fit"]["device"] == "cpu" and "device_changed" in {each["code"] for each in version["warnings"]}
    for seed, status, code, cause in [
        (faults.FILLS_GPU, 413, "too_large", "GPU ran out of memory"),
        (faults.BREAKS_GPU, 500, "worker_died", "illegal memory access"),
    ]:
        reply = cluster.api.http.post("/v1/models/full/fit", json=LINE | {"device": "cuda", "seed": seed})
        assert cause in problem(reply, status, code)["detail"]
    assert cluster.api.fit("after", LINE | {"device": "cuda"})["fit"]["device"] == "cuda"
