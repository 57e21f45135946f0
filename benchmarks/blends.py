"""The default model and boosting: fits of the smallest and a large table, budgets, and serving."""

import os
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from catboost import CatBoostClassifier

import tables
from accuracy import AUTOGLUON, autogluon
from formats import JSON, PARQUET, written
from harness import best_of, clocked, free_port, joint_peak, listening, service
from load import uvicorn
from predicts import PREDICT, json_rows, under_load
from results import Row
from same_trees import Trees

PENGUINS = Path(__file__).parents[1] / "examples/penguins.csv"
IDLE_SECONDS = 10  # A worker that has just started uses them to load what a blend needs.


@contextmanager
def idle_service():
    with service() as running:
        time.sleep(IDLE_SECONDS)
        yield running


def kinds(version):
    return ", ".join(each["kind"] for each in version["members"])


def readme_fit(name):
    with idle_service() as running:
        sent = {"content": PENGUINS.read_bytes(), "headers": {"Content-Type": "text/csv"}}
        seconds, job = clocked(lambda: running.post("/v1/models/penguins/fit?target=species", **sent))
        yield Row(name, notes=f"a worker's first; {kinds(job['result'])}").timed("CSV", seconds)


def large_fit(name):
    with idle_service() as running:
        dataset, _ = running.upload(table := tables.curved(500_000, 27))
        with joint_peak(running.process) as peak:
            seconds, version = clocked(lambda: running.fit("large", dataset=dataset, target="y"))
        yield Row(name, notes=f"the table has {table.nbytes / 1e6:.0f} MB; {kinds(version)}", memory=tuple(peak)).timed(
            "Stored", seconds
        )


def budgets(name):
    with idle_service() as running:
        for rows, budget in ((5000, 2), (50_000, 5), (50_000, 20), (500_000, 3), (500_000, 20)):
            fields = {"dataset": running.upload(tables.curved(rows, 27))[0], "estimator": {"budget_seconds": budget}}
            seconds, version = clocked(lambda fields=fields: running.fit("timed", target="y", **fields))
            notes = f"log loss {version['metrics']['validation']['log_loss']:.4f} from {version['fit']['rows']:,} rows"
            yield Row(f"{name} of {budget} s, {rows:,} rows", notes=notes).timed("Stored", seconds)


@contextmanager
def peer(name, model, table, python=None):
    port, columns = free_port(), ",".join(table.drop_columns("y").column_names)
    environment = os.environ | {"PEER": name, "MODEL": str(model), "COLUMNS": columns, "ORT_DISABLE_TELEMETRY": "1"}
    command = uvicorn("trees_app", port)
    with listening([python or command[0], *command[1:]], port, "/docs", environment) as side:
        yield side


def default_throughput(name):
    with service() as running:
        frame, folder = (table := tables.curved(20_000)).to_pandas(), running.folder
        version, body = running.fit("served", dataset=running.upload(table)[0], target="y"), json_rows(table, 1)
        model = CatBoostClassifier(verbose=0, allow_writing_files=False, cat_features=["c0", "c1", "c2"])
        model.fit(frame.drop(columns="y"), frame["y"]).save_model(folder / "catboost")
        for part in ("train", "test"):
            frame.to_csv(folder / f"served.{part}.csv.gz", index=False)
        autogluon(folder, "served", {"target": "y", "metric": "log_loss"}, folder / "autogluon")
        for library, python in (("CatBoost", None), ("AutoGluon", AUTOGLUON)):
            with peer(library.lower(), folder / library.lower(), table, python) as side:
                row = Row(name, f"FastAPI + {library}", kinds(version))
                yield under_load(row, running, side, (PREDICT, "/predict"), body)


def boosting_throughput(name):
    with service() as running:
        table = tables.curved(100_000).drop_columns(["c0", "c1", "c2"])
        running.fit(
            "served",
            dataset=running.upload(table)[0],
            target="y",
            estimator={"kind": "boosting", "trees": 500, "leaves": 31},
        )
        trees = Trees(next((running.folder / "models").rglob("served/*/model.json")).parent)
        for library, content in (("LightGBM", trees.for_lightgbm()), ("onnxruntime", trees.for_onnxruntime())):
            (path := running.folder / library).write_bytes(content)
            with peer(library.lower(), path, table) as side:
                yield from against_trees(name, f"FastAPI + {library}", running, side, table)


def against_trees(name, called, running, side, table):
    ends, some = ((running.http, PREDICT), (side[0], "/predict")), json_rows(table, 2000)
    ours, theirs = (np.array(http.post(path, content=some).json()["probabilities"]) for http, path in ends)
    assert np.mean(np.abs(ours - theirs) < 1e-5) > 0.99  # Single precision flips a few rows that lie at a split.
    notes = "the same 500 trees of 31 leaves"
    yield under_load(Row(f"{name}, 1 row", called, notes), running, side, (PREDICT, "/predict"), json_rows(table, 1))
    row = Row(f"{name}, {table.num_rows:,} rows", called, notes)
    for interface, form in (("JSON", JSON), ("Parquet", PARQUET)):
        sent = {"content": written(table.drop_columns("y"), form), "headers": {"Content-Type": form, "Accept": form}}
        row.timed(interface, *(best_of(partial(posted, http, path, sent), seconds=2)[0] for http, path in ends))
    yield row


def posted(http, path, sent):
    return http.post(path, **sent).raise_for_status()


ROWS = {
    "default: fit the README's table": readme_fit,
    "default: fit 500,000 × 30": large_fit,
    "default: a budget": budgets,
    "default: predict 1 row": default_throughput,
    "boosting: predict": boosting_throughput,
}
