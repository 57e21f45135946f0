"""Predict replies that are too large for one piece, or for one header."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from fitserve import Client, FitserveWarning
from fitting import reviews
from serving import CSV, PENGUINS


def test_a_json_reply_in_several_chunks_is_the_small_replies_joined(server, name):
    server.ok(
        "POST", f"/v1/models/{name}/fit?target=species&features=bill_depth_mm,island", content=PENGUINS, headers=CSV
    )
    rows = [{"bill_depth_mm": 13 + index / 50, "island": "Dream", "id": index} for index in range(400)]
    options = {"top_k": 2, "entropy": True, "keep": ["id"], "threshold": {"class": "Gentoo", "value": 0.1}}
    small, reply = (
        server.predict(name, rows=rows, **options),
        server.http.post(f"/v1/models/{name}/predict", json={"rows": rows * 40} | options),
    )
    large = reply.json()
    assert large.keys() == small.keys()
    assert (large["predictions"], large["kept"]["id"]) == (small["predictions"] * 40, list(range(400)) * 40)
    assert [[each["class"] for each in row] for row in large["top_k"]] == [
        [each["class"] for each in row] for row in small["top_k"]
    ] * 40
    for field in ("probabilities", "entropy"):
        assert_allclose(large[field], small[field] * 40)


@pytest.mark.parametrize("form", ["csv", "parquet", "arrow"])
def test_a_table_reply_in_several_pieces_is_whole_and_counts_its_warnings_over_all(server, name, form):
    server.fit(
        name,
        {
            "target": "y",
            "columns": {key: list(values) for key, values in reviews().items()}
            | {"x": np.linspace(0, 1, 120).tolist()},
        },
    )
    texts = ["lovely clean room", "rude staff", "zzz", "awful view"]
    frame = pd.DataFrame({"text": texts * 5000, "x": [0.5, None, 0.5, 0.5] * 5000, "id": range(20_000)})
    with Client(server.url) as client, pytest.warns(FitserveWarning) as caught:
        content = io.BytesIO(client.predict_file(name, frame, form, keep=["id"]))
    found = pa.ipc.open_stream(content).read_pandas() if form == "arrow" else getattr(pd, f"read_{form}")(content)
    assert found["id"].tolist() == list(range(20_000))
    assert found["prediction"].tolist() == found["prediction"][:4].tolist() * 5000
    assert sorted((each.message.code, each.message.detail[:5]) for each in caught) == [
        ("no_known_words", "5,000"),
        ("values_filled", "5,000"),
    ]


def test_no_warning_is_dropped_without_a_sign(server, name):
    rng = np.random.default_rng(0)
    columns = {f"measurement_{index}": rng.normal(size=120).tolist() for index in range(100)}
    server.fit(name, {"target": "y", "columns": columns | {"y": rng.normal(size=120).tolist()}})
    row = dict.fromkeys(columns) | {"measurement_99": 1e6}
    reply = server.http.post(f"/v1/models/{name}/predict", json={"rows": [row]}, headers={"Accept": "text/csv"})
    *shown, cut = json.loads(reply.headers["fitserve-warnings"])
    assert cut["code"] == "warnings_cut" and cut["detail"].startswith(f"{100 - len(shown)} more warnings")
    assert {each["code"] for each in shown} == {"values_filled", "out_of_range"}
    with Client(server.url) as client:
        for form in ("parquet", "arrow", "json"):
            with pytest.warns(FitserveWarning) as caught:
                client.predict_file(name, [row], form)
            assert len(caught) == 100
        with pytest.warns(FitserveWarning):
            assert len(client.predict(name, [row], keep=["measurement_99"]).warnings) == 100
