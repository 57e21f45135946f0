"""Predict under load: one serving process each, on a table of numbers and categories."""

import os
import threading
from functools import partial

import httpx
import numpy as np
import orjson
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import tables
from harness import Result, free_port, listening, service
from load import in_turns, uvicorn, wrk
from peers import one_hot

CENSUS = {"sizes": (40, 16, 14, 8, 7, 6, 5, 2), "numbers": 6}
PREDICT = "/v1/models/served/predict"


def served_table(running, rows=30_000, estimator=None):
    """Fits the model `served`, shaped like a census table: six numbers and eight categories."""
    table = tables.mixed(rows, "binomial", **CENSUS)
    running.fit(
        "served", dataset=running.upload(table)[0], target="y", estimator=estimator or {"kind": "logistic", "l2": 0}
    )
    return table


def json_rows(table, rows):
    return orjson.dumps({"rows": table.drop_columns("y").slice(0, rows).to_pylist()})


def onnx_environment(table, folder):
    """Two input tensors, which onnxruntime takes faster than one a column."""
    frame = table.to_pandas()
    y = frame.pop("y")
    pipeline = make_pipeline(
        one_hot(list(range(6, 14)), list(range(6))), LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8)
    ).fit(frame.to_numpy(object), y)
    inputs = [("numbers", FloatTensorType([None, 6])), ("categories", StringTensorType([None, 8]))]
    model = convert_sklearn(pipeline, initial_types=inputs, options={"zipmap": False})
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    columns = {"NUMBERS": ",".join(frame.columns[:6]), "CATEGORIES": ",".join(frame.columns[6:])}
    return os.environ | columns | {"MODEL": str(folder / "model.onnx"), "ORT_DISABLE_TELEMETRY": "1"}


def throughput(rows):
    port = free_port()
    with service() as running:
        table = served_table(running)
        body, environment = json_rows(table, rows), onnx_environment(table, running.folder)
        with listening(uvicorn("onnx_app", port), port, "/docs", environment) as (peer, _):
            theirs = peer.post("/predict", content=body).json()["probabilities"]
            np.testing.assert_allclose(running.post(PREDICT, content=body)["probabilities"], theirs, atol=1e-4)
            ours, theirs = in_turns(
                [running.http.base_url.join(PREDICT), peer.base_url.join("/predict")], body, running.folder
            )
    return Result(f"{ours:,.0f} /s", f"{theirs:,.0f} /s, FastAPI + onnxruntime", ours / theirs)


def network_throughput():
    port = free_port()
    with service() as running, listening(uvicorn("torch_app", port), port, "/docs") as (peer, _):
        body = json_rows(served_table(running, estimator={"kind": "mlp", "epochs": 2}), 1)
        ours, theirs = in_turns(
            [running.http.base_url.join(PREDICT), peer.base_url.join("/predict")], body, running.folder
        )
    return Result(
        f"{ours:,.0f} /s",
        f"{theirs:,.0f} /s, FastAPI + torch",
        ours / theirs,
        "an ensemble of four, against one network",
    )


def latency_beside(running, body, work):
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
    return Result(f"p99 {beside:.2f} ms", "", None, f"{alone:.2f} ms alone")


def beside_large_requests():
    with service() as running:
        table = served_table(running, 200_000)
        large = partial(httpx.post, running.http.base_url.join(PREDICT), content=json_rows(table, 200_000), timeout=60)
        return latency_beside(running, json_rows(table, 1), lambda: large().raise_for_status())


CASES = {
    "predict, 1 JSON row": partial(throughput, 1),
    "predict, 1,000 JSON rows": partial(throughput, 1000),
    "predict mlp, 1 JSON row": network_throughput,
    "predict, 1 row beside 200,000-row requests": beside_large_requests,
}
