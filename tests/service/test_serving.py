"""The API process: its cache of models, its side process, and what it imports."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from fitting import encoded, labelled, subset
from serving import LINE, Server, eventually, problem


def scraped(server, metric):
    return float(re.search(rf"^fitserve_{metric} (\S+)", server.http.get("/metrics").text, re.MULTILINE)[1])


def test_the_least_recently_used_model_is_evicted_and_loads_again(server, name):
    for slope in (1, 2, 3):
        server.fit(name, LINE | {"columns": {"x": [1, 2, 3], "y": [slope, 2 * slope, 3 * slope]}})
    with Server(server.store, workers=0, cache_bytes=250_000) as small:  # It has room for two.
        misses = []
        for version in (1, 2, 1, 3, 1, 2):
            assert small.predict(f"{name}@{version}", rows=[{"x": 1}])["predictions"] == pytest.approx([version])
            misses.append(scraped(small, "cache_misses_total"))
        assert misses == [1, 2, 2, 3, 3, 4] and scraped(small, "cache_bytes") <= 250_000


def test_the_api_imports_torch_for_a_network_alone(server, name):
    kinds = ["linear", "glm", "softmax", "naive_bayes", "lda", "qda", "mlp"]
    columns = json.loads(encoded(labelled(3)))
    for kind in kinds:
        server.fit(
            name,
            {
                "target": "y",
                "columns": columns,
                "estimator": {"kind": kind} | {"mlp": {"epochs": 1}, "glm": {"family": "poisson"}}.get(kind, {}),
            },
        )
    with Server(server.store, workers=0) as api:
        for version, kind in enumerate(kinds, 1):
            for route in ("predict", "score", "explain"):
                api.ok("POST", f"/v1/models/{name}@{version}/{route}", json={"columns": subset(columns, range(9))})
            assert api.http.get(f"/v1/models/{name}@{version}/report").is_success
            assert any("libtorch" in each.path for each in psutil.Process(api.process.pid).memory_maps()) == (
                kind == "mlp"
            )


def test_the_death_of_the_parsing_process_fails_one_request_alone(server, name):
    server.fit(name)
    path, body = f"/v1/models/{name}/predict", {"rows": [{"x": 1.5}] * 150_000}
    with Server(server.store, workers=0) as api, ThreadPoolExecutor(1) as pool:
        assert len(api.predict(name, **body)["predictions"]) == 150_000
        parsers = [
            each for each in psutil.Process(api.process.pid).children() if "spawn_main" in " ".join(each.cmdline())
        ]
        for each in parsers:
            each.suspend()
        reply = pool.submit(api.http.post, path, json=body)
        eventually(lambda: scraped(api, "requests_in_flight") == 2)
        assert api.predict(name, rows=[{"x": 1}])["predictions"] == pytest.approx([3])
        for each in parsers:
            each.kill()
        problem(reply.result(), 413, "too_large")
        assert api.predict(name, **body)["predictions"][-1] == pytest.approx(4)
