"""Tables as other libraries write them, and large ones, which are read in parts."""

import base64
import datetime
import io
import json
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fitserve.client.payloads import JSON, payload_of
from fitserve.data.readers.body import Body
from fitserve.data.readers.json import read_json, read_json_lines
from fitserve.data.readers.json_cells import from_rows
from fitserve.data.readers.upload import Upload, read_file
from fitserve.errors import InvalidValue, TooLarge, UnreadableData
from fitting import LIMITS, fit, stripes, table_of

WORDS = ["a", None, "b"]


def parquet(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def arrow(cells):
    with pa.ipc.new_stream(file := io.BytesIO(), (table := pa.table({"x": cells})).schema) as writer:
        writer.write_table(table)
    return file.getvalue()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pl.Series(WORDS, dtype=pl.Categorical), WORDS),
        (pl.Series(WORDS, dtype=pl.Enum(["b", "a"])), WORDS),
        (pl.Series([["a"], None, WORDS]), [["a"], None, WORDS]),
        (pl.Series([{"k": word} for word in WORDS]), [{"k": word} for word in WORDS]),
        (pl.Series([b"a", None, b"b"]), WORDS),
        (
            pa.chunked_array(
                [
                    pa.DictionaryArray.from_arrays([1, 0], [None, "a"]),
                    pa.DictionaryArray.from_arrays([0], ["b"]).cast(pa.dictionary(pa.int64(), pa.string())),
                ]
            ),
            WORDS,
        ),
        (pa.RunEndEncodedArray.from_arrays([2, 3], ["a", "b"]), ["a", "a", "b"]),
        (pa.array([[datetime.date(2024, 1, 2)], [], None]), [["2024-01-02"], [], None]),
    ],
)
def test_every_arrow_type_can_lose_rows(cells, expected):
    table = table_of(arrow(pa.chunked_array(cells) if isinstance(cells, pl.Series) else cells), "arrow")
    assert table.take(np.array([2, 1, 0])).columns["x"].cells.to_pylist() == expected[::-1]


@pytest.mark.parametrize("encoding", [None, "PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_strings_in_any_encoding(encoding):
    cells = {"x": WORDS, "lists": [["a"], None, ["c", "b"]], "bytes": [b"a", None, b"b"]}
    content = parquet(pa.table(cells), row_group_size=2, use_dictionary=not encoding, column_encoding=encoding)
    found = {name: column.cells.to_pylist() for name, column in table_of(content, "parquet").columns.items()}
    assert found == cells | {"bytes": WORDS}


@pytest.mark.parametrize(
    "cells", [[[0] * 200_000], [b"x" * 100] * 20_000, [["x" * 100]] * 20_000, ["x" * 1000] * 2000], ids=range(4)
)
def test_a_small_parquet_file_cannot_swell_past_the_limits(cells):
    content = parquet(pa.table({"x": cells}))
    assert table_of(content, "parquet").rows == len(cells)
    with pytest.raises(TooLarge):
        read_file(Upload(Body(None, content), "parquet"), replace(LIMITS, bytes=10**6, cells=10**5))


CELLS = st.sampled_from([None, True, 1, 2**60 + 1, 2.5, "7", "word", [1], [1.5], {"k": 1}])


@settings(max_examples=40)
@given(st.lists(st.dictionaries(st.sampled_from("ab"), CELLS), min_size=2, max_size=3), st.booleans())
def test_many_json_rows_read_like_few(kinds, lines):
    """Each kind of row comes in a run longer than a part."""
    rows = [row | {"padding": "x" * 1000} for row in kinds for _ in range(400)]
    if lines:
        found = read_json_lines("\n".join(map(json.dumps, rows)).encode(), LIMITS)
    else:
        fields, found = read_json(json.dumps({"rows": rows, "target": "a"}).encode(), LIMITS)
        assert fields == {"target": "a"}
    assert found.columns == from_rows(rows, LIMITS).columns


def test_a_fault_among_many_json_rows_is_located():
    rows = [{"padding": "x" * 1000}] * 900 + [5]
    with pytest.raises(InvalidValue, match="Row 900"):
        read_json(json.dumps({"rows": rows}).encode(), LIMITS)
    with pytest.raises(UnreadableData, match="Line 901"):
        read_json_lines("\n".join(map(json.dumps, rows[:900])).encode() + b"\n{", LIMITS)


def test_a_csv_row_may_be_longer_than_a_block():
    text = "note,y\nshort,1\n" + "word " * 700_000 + ",2\nshort,3\n"
    assert table_of(text).columns["y"].cells.to_pylist() == ["1", "2", "3"]


def test_a_word_for_missing_counts_wherever_in_a_large_file_it_first_stands():
    text = "x,plan,y\n" + "1.5,basic,2\n2.5,pro,5\n" * 800_000 + "NULL,NULL,3\n"
    assert set(fit(text, "linear", l2=1).terms()) == {"intercept", "x", "plan=basic", "plan=pro"}


@pytest.mark.parametrize(
    "pair", [[datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 2, 12, 30)], [1.5, True], [datetime.date.min, 5]]
)
def test_the_client_does_not_let_arrow_merge_mixed_types(pair):
    assert payload_of({"x": pair * 1000}).media_type == JSON
    assert payload_of({0: [1, 2.5, None] * 1000, "s": ["a", float("nan"), None] * 1000}).media_type != JSON


def test_a_header_typed_as_words_names_the_same_columns():
    model = fit({"bill_length": [1, 2, None, 4], "y": [2, 4, 5, 8]}, "linear")
    assert model.predict("Bill Length,other\n9,0\n") == model.predict({"bill_length": [9]})


@pytest.mark.parametrize("kind", [pa.timestamp("s"), pa.timestamp("ns", "Asia/Tokyo"), pa.date32()], ids=str)
def test_typed_dates_give_the_model_that_their_text_does(kind):
    days = pa.array([*range(19_000, 19_060), None], pa.int32()).cast(pa.date32()).cast(pa.timestamp("s")).cast(kind)
    typed = pa.table({"day": days, "y": np.sin(np.arange(61))})
    spelt = {"day": days.cast(pa.string()).to_pylist(), "y": typed["y"].to_numpy()}
    table = table_of(parquet(typed), "parquet")
    assert pa.types.is_temporal(table.columns["day"].cells.type)
    assert fit(table, "linear").terms() == pytest.approx(fit(spelt, "linear").terms())


def test_pictures_as_bytes_give_the_model_that_base64_does():
    columns = stripes()
    table = table_of(parquet(pa.table(columns | {"image": list(map(base64.b64decode, columns["image"]))})), "parquet")
    assert table.columns["image"].cells.type == pa.large_binary()
    models = [fit(each, "cnn", architecture="lenet", epochs=1) for each in (table, columns)]
    assert_array_equal(models[0].predict(columns), models[1].predict(table))
