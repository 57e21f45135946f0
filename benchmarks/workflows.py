"""Files in and out, evaluations, reports, the client and the Open Inference Protocol."""

import io
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline

import tables
from fit_peers import one_hot
from fitserve import Client
from harness import PARQUET, Result, best_of, free_port, listening, parquet_bytes, peak_growth, service
from load import in_turns
from predicts import CENSUS, PREDICT, served_table

ARROW = "application/vnd.apache.arrow.stream"
MLSERVER = Path(sys.prefix) / "mlserver/bin/mlserver"


def pipeline(frame, solver="newton-cholesky", tol=1e-8):
    names = [[name for name in frame if name[0] == letter] for letter in "cx"]
    return make_pipeline(one_hot(*names), LogisticRegression(C=np.inf, solver=solver, tol=tol, max_iter=1000))


def upload_csv():
    def upload(path):
        command = [
            "curl",
            "-sSf",
            "-o",
            os.devnull,
            "-X",
            "POST",
            "-T",
            path,
            "-H",
            "Content-Type: text/csv",
            "-H",
            "Expect:",
        ]
        subprocess.run([*command, str(running.http.base_url.join("/v1/datasets"))], check=True)

    with service() as running:
        table, small, large = (
            tables.mixed(3_600_000, "binomial", **CENSUS),
            running.folder / "small.csv",
            running.folder / "large.csv",
        )
        for path, rows in ((small, 360_000), (large, None)):
            csv.write_csv(table.slice(0, rows), path, csv.WriteOptions(quoting_style="none"))
        size, growth = large.stat().st_size, peak_growth(running.process, partial(upload, large))
        tenth, ours, theirs = (
            best_of(work, 2)[0]
            for work in (partial(upload, small), partial(upload, large), partial(pd.read_csv, large))
        )
    notes = f"{size / 1e6:.0f} MB; memory {growth / size:.1f}x its size; {ours / tenth:.1f}x the time of a tenth of it"
    return Result(f"{ours:.1f} s", f"{theirs:.1f} s, pandas.read_csv alone", theirs / ours, notes)


def predict_parquet():
    def peer():
        probabilities = model.predict_proba(pq.read_table(io.BytesIO(body), read_dictionary=categories).to_pandas())
        parquet_bytes(
            pa.table({"prediction": probabilities.argmax(1), "p0": probabilities[:, 0], "p1": probabilities[:, 1]})
        )
        return probabilities[:, 1]

    with service() as running:
        frame = served_table(running).to_pandas()
        model, categories = pipeline(frame).fit(frame, frame.pop("y")), [name for name in frame if name[0] == "c"]
        body = parquet_bytes(tables.mixed(1_000_000, "binomial", **CENSUS).drop_columns("y"))
        ours, reply = best_of(
            partial(running.http.post, PREDICT, content=body, headers=PARQUET | {"Accept": PARQUET["Content-Type"]})
        )
        theirs, expected = best_of(peer)
        np.testing.assert_allclose(pq.read_table(io.BytesIO(reply.content))["probability_1"], expected, atol=1e-3)
    return Result(f"{ours:.2f} s", f"{theirs:.2f} s, scikit-learn in-process", theirs / ours)


def cross_validation():
    def peer(solver, tol):
        frame = pd.read_parquet(path)
        folds, y = StratifiedKFold(5, shuffle=True, random_state=0), frame.pop("y")
        return -cross_validate(pipeline(frame, solver, tol), frame, y, cv=folds, scoring="neg_log_loss", n_jobs=-1)[
            "test_score"
        ].mean()

    with service() as running:
        dataset, path = running.upload(tables.mixed(200_000, "binomial", **CENSUS))
        body = {"dataset": dataset, "target": "y", "method": "cross_validation", "estimator": "logistic"}
        ours, job = best_of(partial(running.post, "/v1/evaluations", json=body))
        theirs, loss = min(best_of(partial(peer, solver, 1e-4)) for solver in ("newton-cholesky", "lbfgs"))
    assert abs(loss - job["result"]["metrics"]["log_loss"]["mean"]) < 1e-3
    return Result(f"{ours:.2f} s", f"{theirs:.2f} s, cross_validate", theirs / ours)


def report():
    with service() as running:
        running.fit(
            "large",
            dataset=running.upload(tables.documents(100_000))[0],
            target="y",
            estimator={"kind": "logistic", "l2": 1e-5},
        )
        seconds, _ = best_of(lambda: running.http.get("/v1/models/large/report").raise_for_status(), runs=1)
        terms = running.http.get("/v1/models/large/summary?limit=1").json()["terms_total"]
    return Result(f"{seconds:.2f} s", "", None, f"{terms:,} terms, loading the model included")


def client_overhead():
    def raw():
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table)
        reply = running.http.post(
            PREDICT, content=sink.getvalue().to_pybytes(), headers={"Content-Type": ARROW, "Accept": ARROW}
        )
        return pa.ipc.open_stream(reply.content).read_all()

    with service() as running, Client(str(running.http.base_url)) as client:
        table = served_table(running, 100_000).drop_columns("y")
        theirs, ours = (best_of(work, 9)[0] for work in (raw, partial(client.predict, "served", table)))
    return Result(f"{ours * 1e3:.0f} ms", f"{theirs * 1e3:.0f} ms, raw HTTP with Arrow", theirs / ours)


def start_up():
    bare, imported, helped = (
        best_of(partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True), 5)[0]
        for arguments in (["-c", "pass"], ["-c", "from fitserve import Client"], ["-m", "fitserve", "--help"])
    )
    return Result(f"{imported:.2f} s; {helped:.2f} s", "", None, f"Python itself takes {bare:.2f} s of each")


def open_inference():
    with service() as running:
        frame, folder, port = served_table(running).to_pandas(), running.folder, free_port()
        joblib.dump(pipeline(frame).fit(frame, frame.pop("y")), folder / "model.joblib")
        ports = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
        (folder / "settings.json").write_text(json.dumps(ports | {"parallel_workers": 0, "debug": False}))
        settings = {
            "name": "served",
            "implementation": "mlserver_sklearn.SKLearnModel",
            "parameters": {"uri": "model.joblib"},
        }
        (folder / "model-settings.json").write_text(json.dumps(settings))
        kinds = {"c": {"datatype": "BYTES", "parameters": {"content_type": "str"}}, "x": {"datatype": "FP64"}}
        inputs = [{"name": name, "shape": [1], "data": frame[name][:1].tolist()} | kinds[name[0]] for name in frame]
        body, path = orjson.dumps({"inputs": inputs, "parameters": {"content_type": "pd"}}), "/v2/models/served/infer"
        with listening([MLSERVER, "start", folder], port, "/v2/models/served/ready") as (peer, _):
            answers = [
                http.post(path, content=body, headers={"Content-Type": "application/json"}).json()
                for http in (running.http, peer)
            ]
            assert answers[0]["outputs"][0]["data"] == answers[1]["outputs"][0]["data"]
            ours, theirs = in_turns([http.base_url.join(path) for http in (running.http, peer)], body, folder)
    return Result(f"{ours:,.0f} /s", f"{theirs:,.0f} /s, MLServer", ours / theirs)


CASES = {
    "upload a large CSV": upload_csv,
    "predict, 1,000,000 rows, Parquet in and out": predict_parquet,
    "cross-validate logistic, 200,000 rows": cross_validation,
    "report of a text model": report,
    "client predict, 100,000 rows": client_overhead,
    "import the client; --help": start_up,
    "V2 infer, 1 row": open_inference,
}
