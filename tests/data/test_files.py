import csv
import datetime
import gzip
import io
import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from openpyxl import Workbook
from pyarrow import feather

from fitserve.data.inference import infer
from fitserve.errors import InvalidValue, UnreadableData
from fitting import fit, table_of
from serving import CSV, PENGUINS, problem

FRAME = pd.read_csv(io.BytesIO(PENGUINS))


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


SAVED_AS = {
    "a.csv": PENGUINS,
    "semicolons.csv": FRAME.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n").encode("utf-8-sig"),
    "unicode.txt": FRAME.to_csv(sep="\t", index=False).encode("utf-16"),
    "mac.csv": FRAME.to_csv(index=False, lineterminator="\r", quoting=csv.QUOTE_ALL).encode(),
    "titled.csv": b"Penguins,,,,,,,\nPalmer Station\n\n"
    + PENGUINS.replace(b",", b" , ")
    + b",,,,,,,\n\nTotal,,%.1f,%.1f,%d,%d,,\n" % tuple(FRAME.iloc[:, 2:6].sum()),
    "indexed.csv.gz": gzip.compress(FRAME.to_csv().encode()),
    "a.json": FRAME.to_json(orient="records").encode("utf-16"),
    "a.jsonl": FRAME.to_json(orient="records", lines=True).encode(),
    "a.parquet": FRAME.astype({"species": "category"}).to_parquet(),
    "a.arrow": saved(lambda file: feather.write_feather(FRAME, file)),
    "a.xlsx": saved(lambda file: FRAME.to_excel(file, index=False, startrow=2, startcol=1)),
}


@pytest.mark.parametrize("file", SAVED_AS)
def test_the_example_saved_any_way_gives_the_same_model_and_answers(server, name, file):
    form = {"files": {"file": (file, SAVED_AS[file], "application/vnd.ms-excel")}}
    server.ok("POST", f"/v1/models/{name}/fit", data={"target": "body_mass_g", "kind": "linear"}, **form)
    expected = fit(FRAME.to_csv(index=False), "linear", target="body_mass_g").predict(FRAME.to_csv(index=False))
    assert_allclose(server.ok("POST", f"/v1/models/{name}/predict", **form)["predictions"], expected, rtol=1e-10)


CELL = st.text('ab1 ,;\t|"\n.é', max_size=6).map(lambda text: f"x{text}x")


@settings(max_examples=500)
@given(
    st.integers(2, 5).flatmap(
        lambda width: st.lists(st.lists(CELL, min_size=width, max_size=width), min_size=1, max_size=8)
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["", "A title", "Report 2024\n\n"]),
)
def test_writing_a_table_in_any_dialect_and_reading_it_back_changes_nothing(
    rows, separator, line_end, quoting, encoding, title
):
    names, text = [f"name {index}" for index in range(len(rows[0]))], io.StringIO()
    for row in [names, *rows]:  # With this terminator the writer quotes both kinds of line break.
        csv.writer(line := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator="\r\n").writerow(row)
        text.write(line.getvalue()[:-2] + line_end)
    note(repr(title + text.getvalue()))
    table = table_of(((title + line_end if title else "") + text.getvalue()).encode(encoding))
    assert list(table.columns) == names
    assert [
        list(row) for row in zip(*(column.cells.to_pylist() for column in table.columns.values()), strict=True)
    ] == rows


@given(
    st.lists(st.integers(-(10**10), 10**10), min_size=1, max_size=20),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(["{}", "${}", "{} €"]),
)
def test_amounts_in_any_style_are_the_numbers_they_were(cents, marks, style):
    cells = [style.format(f"{each / 100:,.2f}".translate(str.maketrans(",.", marks))) for each in cents]
    assert_allclose(
        infer(table_of("k;v\n" + "".join(f"a;{cell}\n" for cell in cells)).columns["v"]).numbers(),
        np.array(cents) / 100,
    )


@given(
    st.lists(st.dates(datetime.date(1970, 1, 1), datetime.date(2026, 1, 1)), max_size=10),
    st.sampled_from(
        [
            "%Y-%m-%d",
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%d.%m.%Y",
            "%m/%d/%y",
            "%d %b %Y",
            "%B %d, %Y",
            "%d-%b-%y",
            "%Y年%m月%d日",
            "%a, %d %b %Y 00:00:00 GMT",
        ]
    ),
)
def test_dates_in_any_spelling_are_the_days_they_were(dates, spelling):
    dates = [datetime.date(1995, 3, 25), *dates]
    column = table_of({"day": [date.strftime(spelling) for date in dates]}).columns["day"]
    assert infer(column).type == "date"
    assert infer(column).days().tolist() == [(date - datetime.date(1970, 1, 1)).days for date in dates]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["café", "Größe", "€5 São Paulo"]),
        ("cp1252", ["Köln", "Bonn", "Ulm"]),
        ("gbk", ["北京", "上海市", "价格"]),
        ("cp1251", ["Москва", "Самара", "Нижний Новгород"]),
        ("shift_jis", ["東京都", "大阪府", "さいたま市"]),
        ("utf-8", ["é", "ß", "ø"]),
        ("utf-8", ["±½", "Ã", "→§¤"]),
        ("utf-8", ["東京", "한국", "😀"]),
    ],
)
def test_encodings_are_told_apart(encoding, words):
    text = "place,n\n" + "".join(f"{word},2\n" for word in words)
    assert table_of(text.encode(encoding)).columns["place"].cells.to_pylist() == words


@pytest.mark.parametrize(("encoding", "copies"), [("utf-8", 20), ("utf-8", 100), ("cp1252", 20)])
def test_an_accent_may_come_late(encoding, copies):
    header, rows = PENGUINS.split(b"\n", 1)
    table = table_of(header + b"\n" + rows * copies + "Pingüino,Año Nuevo,1,2,3,4,male,2007\n".encode(encoding))
    assert table.columns["island"].cells[-1].as_py() == "Año Nuevo"
    assert [each.code for each in table.warnings] == ["charset_guessed"] * (encoding != "utf-8")


def test_a_stated_charset_wins():
    assert table_of("a,b\nŁódź,1\n".encode("cp1250"), charset="windows-1250").columns["a"].cells.to_pylist() == ["Łódź"]
    with pytest.raises(UnreadableData, match="charset"):
        table_of(b"a,b\n1,2\n", charset="zlib")


def test_repeated_and_empty_names_are_made_distinct():
    assert list(table_of("a,,a, a_2,\n1,2,3,4,\n").columns) == ["a", "unnamed_2", "a_3", "a_2"]


@pytest.mark.parametrize(
    ("text", "error", "mentions"),
    [
        ("x,y\n1,2\n3,4,5\n", UnreadableData, "Line 3 has 3 cells"),
        ('x,y\n1,2\n"3,4\n5,6\n', UnreadableData, "line 3 is never closed"),
        ("x,y1,23,4", UnreadableData, "--data-binary"),
        ("x,y\n1.5,1\n2.5,2\n3.5,3\n4.25,1\ntbd,4\n", InvalidValue, "Line 6.*'tbd'"),
        ("x;y\n1,234;1\n2,500;2\n3,125;4\n", InvalidValue, "decimal=comma"),
        ("x,y\n01/02/2024,1\n03/04/2024,2\n05/02/2024,4\n", InvalidValue, '"order": "dmy"'),
        (
            "x,y\n25/02/2024,1\n26/02/2024,1\n27/02/2024,1\n28/02/2024,1\n30/02/2024,2\n",
            InvalidValue,
            "Line 6.*not one",
        ),
    ],
)
def test_what_cannot_be_read_for_sure_is_named(text, error, mentions):
    with pytest.raises(error) as caught:
        fit(text, "linear")
    assert re.search(mentions, caught.value.detail)


def test_a_level_typed_in_another_case_or_form_is_the_same_level():
    model = fit("city,grade,y\nKöln,a,1\nKo\u0308ln,A,2\nKÖLN,a,3\nKöln,A,5\nBonn,a,７\nBonn,A,4-\n", "linear")
    assert list(model.terms()) == ["intercept", "city=Köln", "grade=a"] and "type_inferred" in model.warnings
    assert model.terms()["city=Köln"] == pytest.approx(2.75 - 1.5)


def test_values_as_typed():
    table = table_of("code,country,sex,share,flag\n007,NA,NA,5%,TRUE\n7,ZA,male,NA,true\n07,BW,female,(2.5%),False\n")
    model = fit(table, "linear", target="share", l2=1)
    assert infer(table.columns["share"]).numbers().tolist()[::2] == [0.05, -0.025]
    assert list(model.terms()) == [
        "intercept",
        "code=007",
        "code=07",
        "country=BW",
        "country=NA",
        "flag=False",
        "flag=TRUE",
    ]


def test_what_fit_settled_about_dates_and_decimals_holds_later():
    days = pd.date_range("2023-01-01", periods=400)
    y = 3 * np.sin(2 * np.pi * days.day_of_week / 7) + np.arange(400) / 100
    frame = pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "x": np.arange(400) % 9 / 2, "y": y + np.arange(400) % 9})
    model = fit(frame.to_csv(sep=";", decimal=",", index=False), "linear")
    assert model.version.metrics.train["r2"] == pytest.approx(1) and "day.week_sin" in model.terms()
    assert model.predict(" DAY ;X\n02/03/2023;1.000\n") == pytest.approx(
        model.predict({"day": ["2023-03-02"], "x": [1000]})
    )


def test_ordinals_and_vectors_are_number_terms():
    columns = {
        "size": ["S", "L", "M", "L", "S"],
        "v": [[1, 0], [2, 5], [0, 1], [3, 3], [4, 1]],
        "y": [11, 27, 19, 30, 13],
    }
    model = fit(columns, "linear", types={"size": {"type": "ordinal", "levels": ["S", "M", "L"]}})
    assert model.terms() == pytest.approx({"intercept": 0, "size": 10, "v[0]": 1, "v[1]": -1}, abs=1e-9)
    assert model.predict('size,v\nm,"[1, 1]"\n') == pytest.approx([20])
    for bad in ({"size": ["XL"], "v": [[1, 1]]}, {"size": ["S"], "v": [[1]]}):
        with pytest.raises(InvalidValue):
            model.predict(bad)


def test_a_dataset_shows_what_was_read(server):
    text = "day;price;note\n25.12.2024;1.250,50;a\n01.02.2024;;b\n"
    found = server.ok("POST", "/v1/datasets", content=text, headers=CSV)["columns"]
    assert found[:2] == [
        {"name": "day", "type": "date", "missing": 0, "examples": ["2024-12-25", "2024-02-01"]},
        {"name": "price", "type": "number", "missing": 1, "examples": [1250.5]},
    ]


def test_answers_come_as_tables_in_which_text_stays_text(server, name):
    server.fit(
        name,
        {"target": "y", "columns": {"x": [1, 2, 3, 4, 2, 3], "y": ["=cmd()", "=cmd()", "ok", "ok", "ok", "=cmd()"]}},
    )
    body, path = {"columns": {"@id": ["-5", "+SUM(A1)"], "x": [-9, None]}}, f"/v1/models/{name}/predict?keep=@id"
    expected = server.ok("POST", path, json=body)
    reply = server.http.post(path, json=body, headers={"Accept": "text/csv"})
    rows = list(csv.reader(io.StringIO(reply.text)))
    assert [row[0] for row in rows] == ["'@id", "-5", "'+SUM(A1)"] and rows[1][1] == "'=cmd()"
    assert json.loads(reply.headers["fitserve-warnings"]) == expected["warnings"] != []
    readers = {
        "application/vnd.apache.parquet": pd.read_parquet,
        "application/vnd.apache.arrow.stream": lambda file: pa.ipc.open_stream(file).read_pandas(),
    }
    for media_type, read in readers.items():
        frame = read(io.BytesIO(server.http.post(path, json=body, headers={"Accept": media_type}).content))
        assert frame["@id"].tolist() == expected["kept"]["@id"] == body["columns"]["@id"]
        assert frame.iloc[:, 2:].to_numpy().tolist() == expected["probabilities"]


def test_small_files_that_would_grow_huge_are_refused(server):
    (book := Workbook()).active["A1"], book.active["XFD1000000"] = "x", 1
    problem(server.http.post("/v1/datasets", files={"file": ("a.xlsx", saved(book.save))}), 413, "too_large")
    deep = '{"columns": {"x": ' + "[" * 50 + "1" + "]" * 50 + "}}"
    problem(server.http.post("/v1/datasets", content=deep), 413, "too_large")
    wide = ",".join(f"c{index}" for index in range(60_000))
    problem(server.http.post("/v1/datasets", content=f"{wide}\n{wide}\n", headers=CSV), 413, "too_large")
