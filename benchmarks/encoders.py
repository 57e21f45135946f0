"""Pretrained encoders beside their makers' libraries. TEXTS may name a real CSV file of `text` and `label`."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

import tables
from fitserve.data.table import Column
from fitserve.pretrained.catalogue import Catalogue
from fitserve.settings import Settings
from harness import best_of, clocked, service
from results import Row, duration
from sides import our_side, prepared

PEERS = Path(sys.prefix) / "transformers/bin/python"
PICTURES = 48


def short_texts():
    if path := os.environ.get("TEXTS"):
        return csv.read_csv(path, parse_options=csv.ParseOptions(newlines_in_values=True)).select(["text", "label"])
    texts = tables.documents(770, vocabulary=1500, mean_words=5)["text"]
    return pa.table({"text": texts, "label": [f"topic {row % 77}" for row in range(len(texts))]})


def by_peers(folder, texts, pictures):
    given = {"texts": texts["text"].to_pylist(), "labels": texts["label"].to_pylist(), "pictures": pictures.to_pylist()}
    (folder / "inputs.json").write_text(json.dumps(given))
    subprocess.run([PEERS, Path(__file__).with_name("encoder_peers.py"), folder], check=True, capture_output=True)
    return json.loads((folder / "seconds.json").read_text()), np.load(folder / "vectors.npz")


def encoders(name):
    texts, pictures = short_texts(), tables.digits(PICTURES)["image"]
    with service() as running, our_side(running) as side:
        seconds, vectors = by_peers(running.folder, texts, pictures)
        for encoder, cells, peer in (
            ("english", texts["text"], "sentence-transformers"),
            ("image", pictures, "transformers"),
        ):
            embed = Catalogue(Settings().encoder_sources).open(encoder).embed
            ours, found = best_of(partial(embed, Column("cells", cells.cast(pa.large_string()))), seconds=4)
            cosines = np.vecdot(found, vectors[encoder]) / np.linalg.norm(vectors[encoder], axis=1)
            notes = f"in process; cosine {cosines.mean():.4f}, and {cosines.min():.4f} at least"
            yield Row(f"{name}: embed {len(cells)} with {encoder}", peer, notes).timed("Stored", ours, seconds[encoder])
        fit = partial(side.call, "fit", "CSV", prepared(texts, "CSV"), {"target": "label", "pretrained": True})
        first, again = (clocked(fit)[0] for _ in range(2))
        row = Row(
            f"{name}: fit {len(texts)} texts",
            "sentence-transformers + LogisticRegressionCV",
            f"a worker's first: {duration(first)}",
        )
        yield row.timed("CSV", again, seconds["english"] + seconds["head"])
        row = Row(f"{name}: predict 1 text", "sentence-transformers alone, in process", "medians")
        for interface in ("JSON", "CSV", "Parquet", "Client"):
            bodies = [prepared(texts.select(["text"])[at : at + 1], interface) for at in range(200)]
            times = [clocked(partial(side.call, "predict", interface, body))[0] for body in bodies]
            row.timed(interface, float(np.median(times)), seconds["one"])
        yield row


ROWS = {"pretrained": encoders}
