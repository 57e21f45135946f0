"""A large upload, cross-validation, a report and the Open Inference Protocol."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import joblib
import orjson
import pandas as pd
from pyarrow import csv
from sklearn.model_selection import StratifiedKFold, cross_validate

import tables
from harness import Memory, best_of, free_port, listening, service
from peers import named, pipeline
from predicts import CENSUS, served_table, under_load
from results import Row, duration

MLSERVER = Path(sys.prefix) / "mlserver/bin/mlserver"


def upload_csv(name):
    def upload(path):
        options = "-sSf", "-o", os.devnull, "-X", "POST", "-H", "Content-Type: text/csv", "-H", "Expect:"
        subprocess.run(["curl", *options, "-T", path, str(running.http.base_url.join("/v1/datasets"))], check=True)

    with service() as running:
        table = tables.mixed(3_600_000, "binomial", **CENSUS)
        small, large = running.folder / "small.csv", running.folder / "large.csv"
        for path, rows in ((small, 360_000), (large, None)):
            csv.write_csv(table.slice(0, rows), path, csv.WriteOptions(quoting_style="none"))
        memory, works = Memory(running.process), (partial(upload, small), partial(upload, large))
        tenth, ours, theirs = (best_of(work, seconds=5)[0] for work in (*works, partial(pd.read_csv, large)))
        notes = f"{large.stat().st_size / 1e6:.0f} MB; a tenth of the rows: {duration(tenth)}"
        yield Row(name, "pandas.read_csv alone", notes, (memory.rise(),)).timed("CSV", ours, theirs)


def cross_validation(name):
    def peer(solver):
        frame = pd.read_parquet(path)
        model, y = pipeline(named(table, "c"), named(table, "x"), solver, 1e-4), frame.pop("y")
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        return -cross_validate(model, frame, y, cv=folds, scoring="neg_log_loss", n_jobs=-1)["test_score"].mean()

    with service() as running:
        dataset, path = running.upload(table := tables.mixed(200_000, "binomial", **CENSUS))
        body = {"dataset": dataset, "target": "y", "method": "cross_validation", "estimator": "logistic"}
        ours, job = best_of(partial(running.post, "/v1/evaluations", json=body))
        theirs, loss = min(best_of(partial(peer, solver), seconds=5) for solver in ("newton-cholesky", "lbfgs"))
    assert abs(loss - job["result"]["metrics"]["log_loss"]["mean"]) < 1e-3
    yield Row(name, "cross_validate").timed("Stored", ours, theirs)


def report(name):
    with service() as running:
        dataset, _ = running.upload(tables.documents(100_000))
        running.fit("large", dataset=dataset, target="y", estimator={"kind": "logistic", "l2": 1e-5})
        seconds, _ = best_of(lambda: running.http.get("/v1/models/large/report").raise_for_status(), seconds=0)
        terms = running.http.get("/v1/models/large/summary?limit=1").json()["terms_total"]
    yield Row(name, notes=f"{terms:,} terms, loading the model included").timed("Stored", seconds)


def open_inference(name):
    with service() as running:
        table, folder, port = served_table(running), running.folder, free_port()
        frame = table.to_pandas()
        joblib.dump(pipeline(named(table, "c"), named(table, "x")).fit(frame, frame.pop("y")), folder / "model.joblib")
        ports = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
        (folder / "settings.json").write_text(json.dumps(ports | {"parallel_workers": 0, "debug": False}))
        model = {"implementation": "mlserver_sklearn.SKLearnModel", "parameters": {"uri": "model.joblib"}}
        (folder / "model-settings.json").write_text(json.dumps({"name": "served"} | model))
        kinds = {"c": {"datatype": "BYTES", "parameters": {"content_type": "str"}}, "x": {"datatype": "FP64"}}
        inputs = [{"name": each, "shape": [1], "data": frame[each][:1].tolist()} | kinds[each[0]] for each in frame]
        body, path = orjson.dumps({"inputs": inputs, "parameters": {"content_type": "pd"}}), "/v2/models/served/infer"
        with listening([MLSERVER, "start", folder], port, "/v2/models/served/ready") as peer:
            ours, theirs = (
                http.post(path, content=body, headers={"Content-Type": "application/json"}).json()["outputs"][0]
                for http in (running.http, peer[0])
            )
            assert ours["data"] == theirs["data"]
            yield under_load(Row(name, "MLServer"), running, peer, (path, path), body)


ROWS = {
    "load: V2 infer 1 row": open_inference,
    "upload a dataset of 3,600,000 rows": upload_csv,
    "cross-validate logistic, 200,000 rows": cross_validation,
    "report of a text model": report,
}
