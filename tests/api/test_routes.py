import base64
import gzip
import io
import re
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

from fitting import stripes
from serving import CSV, ENDLESS, LINE, PENGUINS, Server, eventually, problem

PARQUET = {"Content-Type": "application/vnd.apache.parquet"}


def test_a_csv_is_fitted_then_served_and_scored(server, name):
    reply = server.http.post(f"/v1/models/{name}/fit?target=species", content=PENGUINS, headers=CSV)
    version = reply.json()["result"]
    assert reply.status_code == 201
    assert version["classes"] == ["Adelie", "Chinstrap", "Gentoo"]
    assert sum(each["weight"] for each in version["members"]) == pytest.approx(1)
    assert version["metrics"]["validation"]["accuracy"] > 0.97
    scores = server.ok("POST", f"/v1/models/{name}/score", content=PENGUINS, headers=CSV)
    assert scores["rows"] == 344
    assert scores["metrics"]["log_loss"] == pytest.approx(version["metrics"]["train"]["log_loss"])


def test_every_form_of_data_gives_the_same_model_and_answers(server, name):
    frame = pd.read_csv(io.BytesIO(PENGUINS)).dropna()
    dataset = server.ok("POST", "/v1/datasets", content=frame.to_csv(index=False), headers=CSV)
    forms = [
        {"json": {"rows": frame.to_dict("records")}},
        {"json": {"columns": frame.to_dict("list")}},
        {"json": {"dataset": dataset["id"]}},
        {"content": frame.to_csv(index=False), "headers": CSV},
        {"content": gzip.compress(frame.to_csv(index=False).encode()), "headers": CSV | {"Content-Encoding": "gzip"}},
        {"content": frame.to_parquet(index=False), "headers": PARQUET},
    ]
    found = []
    for form in forms:
        server.ok("POST", f"/v1/models/{name}/fit?target=body_mass_g&kind=linear", **form)
        found.append(server.ok("POST", f"/v1/models/{name}/predict", **form)["predictions"])
    np.testing.assert_allclose(found, [found[0]] * len(forms), rtol=1e-12)


def test_x_and_y(server, name):
    server.fit(name, {"X": [[1, 7], [2, 7], [4, 7]], "y": [2, 4, 8], "estimator": {"kind": "linear"}})
    assert server.predict(name, X=[[3, 7]])["predictions"] == pytest.approx([6])
    problem(server.http.post(f"/v1/models/{name}/predict", json={"X": [[3, 7, 1]]}), 422, "invalid_request")


@pytest.mark.parametrize("missing", [False, True])
def test_a_large_request_gives_what_small_ones_do(server, name, missing):
    server.ok("POST", f"/v1/models/{name}/fit?target=species", content=PENGUINS, headers=CSV)
    rows = pd.read_csv(io.BytesIO(PENGUINS)).dropna().to_dict("records")
    rows[5]["year"] = None if missing else 2008
    small, large = server.predict(name, rows=rows), server.predict(name, rows=rows * 60)
    assert large["predictions"] == small["predictions"] * 60
    np.testing.assert_allclose(large["probabilities"], small["probabilities"] * 60, rtol=1e-10)
    assert len(large["warnings"]) == missing


def test_versions_count_up_and_are_never_used_twice(server, name):
    doubled = LINE | {"columns": {"x": [1, 2, 3, 5], "y": [2, 4, 6, 10]}}
    assert [server.fit(name)["version"], server.fit(name, doubled)["version"]] == [1, 2]
    assert server.predict(name, rows=[{"x": 10}])["predictions"] == pytest.approx([20])
    assert server.predict(f"{name}@1", rows=[{"x": 10}])["predictions"] == pytest.approx([21])
    first = server.ok("GET", f"/v1/models/{name}/versions?limit=1")
    second = server.ok("GET", f"/v1/models/{name}/versions?limit=1&after={first['next']}")
    assert [first["items"][0]["version"], second["items"][0]["version"], second["next"]] == [1, 2, None]

    server.ok("DELETE", f"/v1/models/{name}@2")
    assert server.predict(name, rows=[{"x": 10}])["version"] == 1
    server.ok("DELETE", f"/v1/models/{name}")
    problem(server.http.post(f"/v1/models/{name}/predict", json={"rows": [{"x": 1}]}), 404, "not_found")
    assert name not in [item["name"] for item in server.ok("GET", "/v1/models")["items"]]
    assert server.fit(name)["version"] == 3


def test_other_inputs_than_the_last_version_are_pointed_out(server, name):
    server.fit(name)
    renamed = server.fit(name, LINE | {"columns": {"z": [1, 2, 3, 5], "y": [3, 5, 8, 11]}})
    assert [warning["code"] for warning in renamed["warnings"]] == ["schema_changed"]


def test_a_dataset_keeps_its_text_and_can_be_deleted(server, name):
    dataset = server.ok("POST", "/v1/datasets", content="grade,y\n1.50,1\n2,2\n1.50,1.2\n2,2.4\n", headers=CSV)
    assert [(each["name"], each["type"]) for each in dataset["columns"]] == [("grade", "number"), ("y", "number")]
    server.fit(name, {"dataset": dataset["id"], "target": "y", "types": {"grade": "category"}})
    assert "grade=1.50" in [term["term"] for term in server.ok("GET", f"/v1/models/{name}/summary")["terms"]]
    assert dataset in server.ok("GET", "/v1/datasets")["items"]
    server.ok("DELETE", f"/v1/datasets/{dataset['id']}")
    problem(server.http.get(f"/v1/datasets/{dataset['id']}"), 404, "not_found")


def test_jobs_queue_show_progress_and_cancel(server, name):
    running = server.start(name)
    eventually(lambda: "objective" in (server.job(running)["progress"] or {}))
    dataset = server.ok("POST", "/v1/datasets", json={"columns": ENDLESS["columns"]})["id"]
    body = {"dataset": dataset, "target": "y", "estimator": "linear"}
    reply = server.http.post(f"/v1/models/{name}/fit?wait=0.1", json=body)
    assert (reply.status_code, reply.json()["status"]) == (202, "queued")
    server.ok("DELETE", f"/v1/datasets/{dataset}")
    assert server.ok("POST", f"/v1/jobs/{running}/cancel")["status"] == "cancelled"
    assert server.ok("GET", f"{reply.headers['location']}?wait=30")["result"]["version"] == 1
    assert [job["status"] for job in server.ok("GET", "/v1/jobs?limit=2")["items"]] == ["succeeded", "cancelled"]
    eventually(lambda: not list((server.store / ".state/inputs").iterdir()))
    scraped = server.http.get("/metrics").text
    assert (
        re.search(r'fitserve_jobs_total\{status="cancelled"\} [1-9]', scraped) and "fitserve_queue_depth 0" in scraped
    )
    assert re.search(
        r'fitserve_requests_total\{method="POST",route="/v1/jobs/\{id\}/cancel",status="200"\} [1-9]', scraped
    )


def test_the_predict_key_cannot_read_a_dataset(server, name):
    server.fit(name)
    body = {"dataset": server.ok("POST", "/v1/datasets", json={"columns": LINE["columns"]})["id"], "keep": ["y"]}
    with Server(server.store, workers=0, predict_key="some") as guarded:
        guarded.http.headers["Authorization"] = "Bearer some"
        assert guarded.predict(name, rows=[{"x": 1}])["predictions"] == pytest.approx([3])
        for accept in ("application/json", "text/csv"):
            problem(
                guarded.http.post(f"/v1/models/{name}/predict", json=body, headers={"Accept": accept}), 403, "forbidden"
            )


def test_an_idempotency_key_gives_the_same_job(server, name):
    path, key = f"/v1/models/{name}/fit", {"Idempotency-Key": "night-1"}
    assert server.ok("POST", path, json=LINE, headers=key) == server.ok("POST", path, json=LINE, headers=key)
    problem(server.http.post(path, json=LINE | {"seed": 1}, headers=key), 409, "conflict")
    assert server.ok("GET", f"/v1/models/{name}")["version"] == 1


@pytest.mark.parametrize(
    ("request_", "status", "code", "mentions"),
    [
        ({"json": LINE | {"estimator": {"kind": "linear", "lambda": 1}}}, 422, "invalid_request", "lambda"),
        ({"json": LINE | {"estimator": {"kind": "forest"}}}, 422, "invalid_request", "logistic"),
        ({"json": LINE | {"device": "tpu"}}, 422, "invalid_request", "cuda"),
        ({"json": LINE | {"target": "yy"}}, 422, "missing_column", "Did you mean 'y'"),
        ({"json": LINE | {"rows": [{"x": 1}]}}, 422, "invalid_request", "exactly one"),
        ({"json": LINE | {"columns": {"x": [1], "y": [1, 2]}}}, 422, "unreadable_data", "one value a row"),
        ({"json": LINE | {"columns": {"x": [1e200, 1], "y": [1, 2]}}}, 422, "invalid_value", "Row 0"),
        ({"json": {"target": "y", "dataset": "../../etc"}}, 404, "not_found", "dataset"),
        ({"json": {"target": "y", "rows": [1]}}, 422, "invalid_value", "object"),
        ({"content": b'{"rows": [{"y": NaN}]}'}, 422, "invalid_request", "null"),
        ({"content": b"[" * 100_000}, 422, "invalid_request", "cannot be read"),
        ({"content": b"x,y\n1,2\ninf,3\n", "headers": CSV, "params": {"target": "y"}}, 422, "invalid_value", "Line 3"),
        ({"content": b"PAR1", "headers": PARQUET}, 422, "unreadable_data", "Parquet"),
        ({"content": b"<a/>", "headers": {"Content-Type": "text/xml"}}, 415, "unsupported_media_type", "text/csv"),
        ({"json": LINE, "params": {"wait": "soon"}}, 422, "invalid_request", "wait"),
        ({"json": LINE, "headers": {"Host": "example.com"}}, 403, "forbidden", "FITSERVE_API_KEY"),
        ({"json": LINE, "headers": {"Origin": "https://example.com"}}, 403, "forbidden", "FITSERVE_API_KEY"),
    ],
)
def test_a_bad_fit_is_explained_and_stores_nothing(server, request_, status, code, mentions):
    assert mentions in problem(server.http.post("/v1/models/refused/fit", **request_), status, code)["detail"]
    problem(server.http.get("/v1/models/refused"), 404, "not_found")


def test_what_is_not_there_is_a_problem_too(server):
    for path in ("/v1/nothing", "/v1/models/%2e%2e", "/v1/models/a@b@c/summary", "/v1/jobs/a.b", "/v1/jobs/%00"):
        problem(server.http.get(path), 404, "not_found")
    problem(server.http.put("/v1/jobs"), 405, "method_not_allowed")
    problem(server.http.post("/v1/models/Upper/fit", json=LINE), 422, "invalid_request")
    assert server.http.head("/docs/static/swagger-ui.css").status_code == 200


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_job_that_asks_for_a_gpu_is_told_that_there_is_none(server):
    refused = server.http.post("/v1/models/refused/fit", json=LINE | {"device": "cuda"})
    assert "No worker has a CUDA device" in problem(refused, 422, "invalid_request")["detail"]


def test_concurrent_requests_to_a_network_each_get_their_own_answer(server, name):
    server.fit(name, LINE | {"estimator": {"kind": "mlp", "epochs": 30}})
    values = [None if index % 7 == 0 else index / 10 for index in range(40)]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda x: server.predict(name, rows=[{"x": x}] * 2)["predictions"][1], values))
    np.testing.assert_allclose(found, server.predict(name, columns={"x": values})["predictions"], rtol=1e-5)


def test_a_zip_of_loose_pictures_is_answered_with_their_names(server, name):
    columns, archive = stripes(16), io.BytesIO()
    server.fit(name, {"columns": columns, "target": "y", "estimator": {"kind": "mlp", "hidden": [4], "epochs": 1}})
    with zipfile.ZipFile(archive, "w") as writing:
        for file, picture in zip(("b.png", "a.png"), columns["image"], strict=False):
            writing.writestr(file, base64.b64decode(picture))
    path = f"/v1/models/{name}/predict"
    found = server.ok("POST", path, files={"file": ("pictures.zip", archive.getvalue())})
    alone = server.ok("POST", path, json={"columns": {"image": columns["image"][1::-1]}})
    assert found["kept"] == {"file": ["a.png", "b.png"]}
    assert found["probabilities"][0] == pytest.approx(alone["probabilities"][0], rel=1e-4)
