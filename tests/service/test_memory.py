"""Small bodies that stand for large tables, sent to an API whose memory is capped."""

import io
import json
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from serving import Server, eventually, problem

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
PARQUET, ARROW = "application/vnd.apache.parquet", "application/vnd.apache.arrow.stream"
BUDGET, MAX_RISE = 400 * 2**20, 600 * 2**20


@pytest.fixture(scope="module")
def capped(server):
    server.fit("capped-line")
    columns = {"x": [row // 2 + row % 2 / 4 for row in range(2000)], "y": [f"c{row // 2}" for row in range(2000)]}
    server.fit("capped-classes", {"target": "y", "columns": columns, "estimator": "lda"})
    with Server(server.store, workers=0, max_request_memory_bytes=BUDGET) as api:
        api.predict("capped-classes", rows=[{"x": 1}])
        psutil.Process(api.process.pid).rlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)
        before = peak(api)
        yield api
        assert peak(api) - before < MAX_RISE


def peak(api):
    return 1024 * int(Path(f"/proc/{api.process.pid}/status").read_text().split("VmHWM:")[1].split()[0])


def as_parquet(table):
    pq.write_table(table, file := io.BytesIO(), compression="zstd")
    return file.getvalue()


def as_arrow(table, opened=pa.ipc.new_stream):
    with opened(file := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return file.getvalue()


def post(api, ref, content, media_type, accept=ARROW, route="predict", **options):
    headers = {"Content-Type": media_type, "Accept": accept}
    return api.http.post(f"/v1/models/{ref}/{route}", content=content, headers=headers, **options)


def claimed(api):
    return api.metric("request_memory_bytes")


def test_many_classes_are_answered_in_pieces_and_scored_only_if_they_fit(capped):
    rows = 30_000  # Their probabilities alone take 240 MB.
    body = json.dumps({"columns": {"x": [7] * rows, "y": ["c7"] * rows}})
    answers = pa.ipc.open_stream(post(capped, "capped-classes", body, "application/json", params={"top_k": 1}).content)
    assert answers.read_all()["top_1"].to_pylist() == ["c7"] * rows
    refusal = problem(post(capped, "capped-classes", body, "application/json", route="score"), 413, "too_large")
    assert "FITSERVE_MAX_REQUEST_MEMORY_BYTES" in refusal["detail"]


def test_parquet_is_read_in_parts_and_without_its_unused_columns(capped):
    rows = 9_000_000
    ones = pa.array(np.ones(rows, np.int8))
    body = as_parquet(pa.table({f"unused{index}": ones for index in range(12)} | {"X": ones}))
    answers = pa.ipc.open_stream(post(capped, "capped-line", body, PARQUET).content).read_all()["prediction"]
    assert len(answers) == rows and np.allclose(answers.to_numpy(), 3)
    problem(post(capped, "capped-line", body, PARQUET, route="fit", params={"target": "X"}), 413, "too_large")
    cells = pa.chunked_array([ones.cast(pa.float64()), [np.inf]])
    assert (
        problem(post(capped, "capped-line", as_parquet(pa.table({"x": cells})), PARQUET), 422, "invalid_value")["row"]
        == rows
    )


def test_json_keys_that_the_model_does_not_take_are_not_read(capped):
    rows = [{"x": "1" if row else None, f"extra{row}": 1} for row in range(10_000)]
    found = capped.predict("capped-line", rows=rows, keep=["extra7"])
    assert len(found["predictions"]) == 10_000 and found["kept"]["extra7"][6:8] == [None, 1]
    reply = capped.http.post("/v1/models/capped-line/predict", json={"rows": [{"xx": 1}]})
    assert "xx" in problem(reply, 422, "missing_column")["detail"]
    problem(capped.http.post("/v1/datasets", json={"rows": rows}), 413, "too_large")


@pytest.mark.parametrize("opened", [pa.ipc.new_stream, pa.ipc.new_file])
def test_an_arrow_batch_is_measured_before_it_is_unpacked(capped, opened):
    _, view, data = pa.array([text := "x" * 2**20], pa.string_view()).buffers()
    for cells in (
        pa.array(np.zeros(40_000_000)),
        pa.RunEndEncodedArray.from_arrays(pa.array([1500], pa.int32()), [text]),
        pa.Array.from_buffers(pa.string_view(), 1500, [None, pa.py_buffer(view.to_pybytes() * 1500), data]),
    ):
        problem(post(capped, "capped-line", as_arrow(pa.table({"x": cells}), opened), ARROW), 413, "too_large")


def test_arrow_columns_that_are_not_read_are_not_counted(capped):
    ones = pa.array(np.ones(500_000))
    table = pa.table({f"unused{index}": ones for index in range(100)} | {"note": ones.cast(pa.string()), "x": ones})
    answers = pa.ipc.open_stream(post(capped, "capped-line", as_arrow(table), ARROW).content).read_all()
    assert answers.num_rows == len(ones)


def test_parquet_strings_that_share_their_starts_are_measured_as_they_are_read(capped):
    def packed(cells):
        options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY", "data_page_size": 2**30}
        pq.write_table(pa.table({"x": cells}), file := io.BytesIO(), compression="zstd", **options)
        return file.getvalue()

    answers = pa.ipc.open_stream(post(capped, "capped-line", packed(["1", "2"] * 500), PARQUET).content).read_all()
    assert answers["prediction"].to_pylist() == pytest.approx([3, 5] * 500)
    body = packed(pa.chunked_array([["x" * 20_000] * 1000] * 40))  # It stands for 800 MB.
    problem(capped.http.post("/v1/datasets", content=body, headers={"Content-Type": PARQUET}), 413, "too_large")


def test_large_requests_wait_their_turn_hold_up_no_small_one_and_stop_when_their_clients_go(capped):
    body = as_parquet(pa.table({"x": np.ones(400_000)}))  # Each would take about a minute.
    with ThreadPoolExecutor(12) as pool:
        calls = [pool.submit(post, capped, "capped-classes", body, PARQUET, "*/*", timeout=8) for _ in range(12)]
        eventually(lambda: claimed(capped) > BUDGET / 2)
        assert capped.predict("capped-line", rows=[{"x": 1}] * 6000)["predictions"][0] == pytest.approx(3)
        assert post(capped, "capped-line", as_parquet(pa.table({"x": [1]})), PARQUET).is_success
        assert claimed(capped) <= BUDGET and sum(not call.done() for call in calls) > 1
    assert all(isinstance(call.exception(), httpx.ReadTimeout) or call.result().status_code == 429 for call in calls)
    eventually(lambda: claimed(capped) == 0, seconds=10)
