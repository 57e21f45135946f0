"""Predict under load: one serving process each, on a table of numbers and categories."""

import os
import threading
from functools import partial

import httpx
import numpy as np
import orjson
import pyarrow as pa
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import FloatTensorType, StringTensorType

import tables
from formats import JSON, written
from harness import Memory, free_port, listening, service
from load import in_turns, uvicorn, wrk
from peers import pipeline
from results import Row

CENSUS = {"sizes": (40, 16, 14, 8, 7, 6, 5, 2), "numbers": 6}
PREDICT = "/v1/models/served/predict"


def served_table(running, rows=30_000, estimator=None):
    """Fits the model `served`, shaped like a census table: six numbers and eight categories."""
    table, estimator = tables.mixed(rows, "binomial", **CENSUS), estimator or {"kind": "logistic", "l2": 0}
    running.fit("served", dataset=running.upload(table)[0], target="y", estimator=estimator)
    return table


def json_rows(table, rows):
    return written(table.drop_columns("y").slice(0, rows), JSON)


def under_load(row, running, peer, paths, body):
    """`peer` is what `listening` gives."""
    sides = (running.http, running.process), peer
    memories = [Memory(process) for _, process in sides]
    urls = [http.base_url.join(path) for (http, _), path in zip(sides, paths, strict=True)]
    row.rated("JSON", *in_turns(urls, body, running.folder))
    row.memory = tuple(memory.rise() for memory in memories)
    return row


def onnx_environment(table, folder):
    """Two input tensors, which onnxruntime takes faster than one a column."""
    frame = table.to_pandas()
    y = frame.pop("y")
    fitted = pipeline(list(range(6, 14)), list(range(6))).fit(frame.to_numpy(object), y)
    inputs = [("numbers", FloatTensorType([None, 6])), ("categories", StringTensorType([None, 8]))]
    model = convert_sklearn(fitted, initial_types=inputs, options={"zipmap": False})
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    columns = {"NUMBERS": ",".join(frame.columns[:6]), "CATEGORIES": ",".join(frame.columns[6:])}
    return os.environ | columns | {"MODEL": str(folder / "model.onnx"), "ORT_DISABLE_TELEMETRY": "1"}


def throughput(name, rows):
    port = free_port()
    with service() as running:
        table = served_table(running)
        body, environment = json_rows(table, rows), onnx_environment(table, running.folder)
        with listening(uvicorn("onnx_app", port), port, "/docs", environment) as peer:
            theirs = peer[0].post("/predict", content=body).json()["probabilities"]
            np.testing.assert_allclose(running.post(PREDICT, content=body)["probabilities"], theirs, atol=1e-4)
            yield under_load(Row(name, "FastAPI + onnxruntime"), running, peer, (PREDICT, "/predict"), body)


def untidy_throughput(name):
    """Requests as real traffic has them, each beside a clean one to the same server."""
    with service() as running:
        table = served_table(running)
        days = np.datetime64("2023-01-01T00:00") + np.arange(table.num_rows) * 7919 % 20_000 * 60
        dated = table.append_column("when", pa.array(days.astype(str)))
        running.fit("dated", dataset=running.upload(dated)[0], target="y", estimator={"kind": "logistic", "l2": 0})
        rows = table.drop_columns("y").slice(0, 1000).to_pylist()
        number, category = table.column_names[0], table.column_names[6]
        odd = [row | {number: None, category: "new"} for row in rows]
        requests = {
            "a null and an unseen level": (PREDICT, {"rows": odd[:1]}),
            "the same in each of 1,000 rows": (PREDICT, {"rows": odd}),
            "a date": (PREDICT.replace("served", "dated"), {"rows": [rows[0] | {"when": "2024-03-01T10:30:00Z"}]}),
            "threshold": (PREDICT, {"rows": rows[:1], "threshold": 0.3}),
            "top_k in the query": (f"{PREDICT}?top_k=2", {"rows": rows[:1]}),
            "entropy": (PREDICT, {"rows": rows[:1], "entropy": True}),
            "keep": (PREDICT, {"rows": [rows[0] | {"id": 7}], "keep": ["id"]}),
            "interval": (PREDICT, {"rows": rows[:1], "interval": "confidence"}),
        }
        for what, (path, body) in requests.items():
            sides = (path, body), (PREDICT, {"rows": rows[: len(body["rows"])]})
            rounds = [
                [
                    wrk(running.http.base_url.join(at), orjson.dumps(sent), running.folder, seconds=1)[0]
                    for at, sent in sides
                ]
                for _ in range(3)
            ]
            yield Row(f"{name}, {what}", "fitserve, on clean rows").rated("JSON", *np.max(rounds, 0))


def network_throughput(name):
    port, row = free_port(), Row(name, "FastAPI + torch", "an ensemble of four, against one untrained network")
    with service() as running, listening(uvicorn("torch_app", port), port, "/docs") as peer:
        body = json_rows(served_table(running, estimator={"kind": "mlp", "epochs": 2}), 1)
        yield under_load(row, running, peer, (PREDICT, "/predict"), body)


def latency_beside(name, running, body, work):
    """The 99th percentile of one connection's requests, alone and while `work` repeats."""
    url, done = running.http.base_url.join(PREDICT), threading.Event()

    def repeat():
        while not done.is_set():
            work()

    work()
    alone = wrk(url, body, running.folder, connections=1)[1]
    background = threading.Thread(target=repeat)
    background.start()
    beside = wrk(url, body, running.folder, connections=1, seconds=6)[1]
    done.set()
    background.join()
    return Row(name, notes=f"p99; {alone:.2f} ms alone").timed("JSON", beside / 1e3)


def beside_large_requests(name):
    with service() as running:
        table = served_table(running, 200_000)
        large = partial(httpx.post, running.http.base_url.join(PREDICT), content=json_rows(table, 200_000), timeout=60)
        yield latency_beside(name, running, json_rows(table, 1), lambda: large().raise_for_status())


def beside_a_fit(name):
    with service() as running:
        body, (dataset, _) = json_rows(served_table(running), 1), running.upload(tables.dense(300_000, 100, 5))
        fit = partial(running.fit, "busy", dataset=dataset, target="y", estimator={"kind": "softmax"})
        yield latency_beside(name, running, body, fit)


ROWS = {
    "load: predict 1 row": partial(throughput, rows=1),
    "load: predict 1,000 rows": partial(throughput, rows=1000),
    "load: predict untidy rows": untidy_throughput,
    "load: predict 1 row, mlp": network_throughput,
    "load: predict 1 row beside 200,000-row requests": beside_large_requests,
    "load: predict 1 row beside a fit": beside_a_fit,
}
