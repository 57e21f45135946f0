"""The API process: its cache of models, its side process, and what it imports."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from fitserve.jobs.database import open_database
from fitserve.jobs.job import Order
from fitserve.jobs.queue import JobQueue
from fitserve.service.waiting import Waiters
from fitserve.settings import Settings
from fitserve.store.files import StorePaths
from fitting import encoded, labelled, subset
from serving import LINE, Server, eventually, problem


def test_the_least_recently_used_model_is_evicted_and_loads_again(server, name):
    for slope in (1, 2, 3):
        server.fit(name, LINE | {"columns": {"x": [1, 2, 3], "y": [slope, 2 * slope, 3 * slope]}})
    with Server(server.store, workers=0, cache_bytes=250_000) as small:  # It has room for two.
        misses = []
        for version in (1, 2, 1, 3, 1, 2):
            assert small.predict(f"{name}@{version}", rows=[{"x": 1}])["predictions"] == pytest.approx([version])
            misses.append(small.metric("cache_misses_total"))
        assert misses == [1, 2, 2, 3, 3, 4] and small.metric("cache_bytes") <= 250_000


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
        eventually(lambda: api.metric("requests_in_flight") == 2)
        assert api.predict(name, rows=[{"x": 1}])["predictions"] == pytest.approx([3])
        for each in parsers:
            each.kill()
        problem(reply.result(), 413, "too_large")
        assert api.predict(name, **body)["predictions"][-1] == pytest.approx(4)


def test_many_callers_share_one_watch_on_the_queue(tmp_path):
    class Counted(JobQueue):
        calls = 0

        def _call(self, *arguments, **options):
            self.calls += 1
            return super()._call(*arguments, **options)

    async def wait(queue):
        waiters = Waiters(queue)
        calls = [asyncio.create_task(waiters.wait_for("m.0", 30)) for _ in range(100)]
        await asyncio.sleep(0.2)
        for number in range(1, 6):
            queue.submit(f"m.{number}", Order("m", {}, "input"))
            await asyncio.sleep(0.05)
        queue.cancel("m.0")
        return {job.status for job in await asyncio.gather(*calls)}, queue.calls

    queue = Counted(open_database(Settings(), paths := StorePaths(tmp_path)), paths)
    queue.submit("m.0", Order("m", {}, "input"))
    statuses, calls = asyncio.run(wait(queue))
    assert statuses == {"cancelled"} and calls < 50


def test_warnings_show_a_caller_nothing_of_the_training_data(server, name):
    columns = {"x": [7001.5 + row % 7 for row in range(40)], "c": ["secret"] * 30 + ["hidden"] * 10, "y": [1, 2.5] * 20}
    server.fit(name, LINE | {"columns": columns})
    found = server.predict(name, rows=[{"x": None, "c": None}, {"x": 1e9, "c": "new"}])["warnings"]
    assert {each["code"] for each in found} == {"values_filled", "out_of_range", "unseen_category"}
    assert not re.search("secret|hidden|7,?00", json.dumps(found))
