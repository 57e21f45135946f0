"""Where the table is, among titles, units, totals and notes."""

import base64
import io
from zipfile import ZipFile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook
from PIL import Image

from fitserve.data.inference import infer
from fitserve.data.readers.body import Body
from fitserve.data.readers.upload import unzipped
from fitserve.data.readers.workbook import read_workbook
from fitserve.errors import UnreadableData
from fitting import LIMITS, fit, table_of

HEADER = ["region", "units", "cost"]
RNG = np.random.default_rng(1)
ROWS = [[region, int(RNG.integers(5, 90)), round(RNG.uniform(10, 400), 1)] for region in ["east"] * 6 + ["west"] * 7]


def total(label, rows, how=np.sum):
    return [label, *(round(float(how([row[index] for row in rows])), 1) for index in (1, 2))]


def as_csv(rows):
    return table_of("".join(",".join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows))


def as_xlsx(rows, change=lambda book: None):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    change(book)
    book.save(file := io.BytesIO())
    return read_workbook(file.getvalue(), None, LIMITS)


def rows_of(table):
    labels, *numbers = table.columns.values()
    return [
        list(row) for row in zip(labels.cells.to_pylist(), *(infer(each).numbers() for each in numbers), strict=True)
    ]


STATISTICS = np.sum, np.mean, np.min, np.max
LAYOUTS = {
    "total": [HEADER, *ROWS, total("Yhteensä", ROWS)],
    "unlabelled total": [HEADER, *ROWS, total(None, ROWS)],
    "total and average": [HEADER, *ROWS, [], total("Σ", ROWS), total("Ø", ROWS, np.mean)],
    "average": [HEADER, *ROWS, total("Moyenne", ROWS, np.mean)],
    "total first": [HEADER, total("All", ROWS), *ROWS],
    "subtotals": [
        HEADER,
        *ROWS[:6],
        total("east total", ROWS[:6]),
        *ROWS[6:],
        total(None, ROWS[6:]),
        total("all", ROWS),
    ],
    "subtotals alone": [HEADER, *ROWS[:6], total("sum", ROWS[:6]), *ROWS[6:], total("sum", ROWS[6:])],
    "units": [HEADER, [None, "pcs", "EUR"], *ROWS],
    "one unit": [HEADER, [None, None, "$"], *ROWS],
    "rates": [HEADER, ["-", "1/s", "10^9/L"], *ROWS],
    "statistics": [
        HEADER,
        *ROWS,
        *(total(label, ROWS, how) for label, how in zip(("Total", "Mean", "Min", "Max"), STATISTICS, strict=True)),
    ],
    "a group of one row": [HEADER, *ROWS[:12], total("A Total", ROWS[:12]), ROWS[12], total("B Total", ROWS[12:])],
    "repeated headings": [["Place", "Sales", "Sales"], HEADER, *ROWS],
    "wide preamble": [["Station", "Bonn", "DE"], ["Exported", "2024-01-01", "noon"], [], HEADER, *ROWS],
    "note in two cells": [HEADER, *ROWS, ["Source:", "the ledger", None]],
    "count": [HEADER, *ROWS, [], ["13 rows selected."]],
    "rule": [HEADER, ["---", "---", "---"], *ROWS],
    "group headings": [[None, "This year", None], HEADER, *ROWS],
    "preamble": [["Station", "Bonn"], ["Samples", 13], HEADER, *ROWS],
    "footer": [HEADER, *ROWS, ["(13 rows)"]],
    "padded note": [HEADER, *ROWS, ["Source: the ledger", None, None]],
    "notes apart": [HEADER, *ROWS, total("All", ROWS), [], ["Source", "the ledger"], ["Figures are rounded."]],
    "empty row": [HEADER, *ROWS[:3], [None] * 3, *ROWS[3:]],
}


@pytest.mark.parametrize("saved", [as_csv, as_xlsx])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_what_is_no_data_is_skipped_and_reported(saved, layout):
    table = saved(LAYOUTS[layout])
    assert (list(table.columns), rows_of(table)) == (HEADER, ROWS)
    assert {notice.code for notice in table.warnings} == {"rows_skipped"}


def test_each_skipped_line_is_named_and_later_errors_keep_their_lines():
    table = as_csv([["Report"], HEADER, [None, "pcs", "EUR"], *ROWS, total("All", ROWS), ["Source: us", None, None]])
    assert [notice.detail.split(" ")[2] for notice in table.warnings] == [
        "1",
        "3",
        "17",
        "18",
    ] and table.first_line == 4


@pytest.mark.parametrize(
    "rows",
    [
        [["x", "y"], [1, 2], [2, 4], [3, 6]],
        [["a", "b"], [-1, -1], [1, -1], [-1, 1], [1, 1], [0, 0]],
        [["firm", "staff"], ["Shell", 80], ["Eni", 30], ["BP", 65], ["Total", 100]],
        [HEADER, *ROWS, total("west", ROWS, np.mean)],
        [HEADER, *ROWS, ["north", None, None]],
        [["x", "city"], [10, "Paris"], [20, "Rome"], [30, "New York"]],
        [["x", "city"], [300, "New York"], [200, "Rome"], [100, "Oslo"]],
        [["a", "b", "y"], [10, 1, 59], [10, 3, 2], [20, 1, None]],
        [["city", "age"], ["Paris", 30], ["New York", None]],
        [["name", "age", "score"], ["Ann", "unknown", "absent"], ["Bob", 30, 5], ["Cy", 40, 7]],
        [["site", "lead", "zinc"], ["A", "ND", "ND"], ["B", 30, 5], ["C", 40, 7]],
        [["name", None, "city"], ["Ann", "x", "Rome"], ["Bob", 3, "Oslo"], ["Cy", 4, "Rome"]],
        [["grade", "rooms"], ["good", 4], ["poor", 2], ["average", 3]],
        [["name", "age"], ["Ann", 20], ["Bob", 50], ["Max", 35]],
        [["grade", "x"], ["average", 2], ["good", 1], ["poor", 3], ["average", 2]],
        [HEADER, ["east", "NA", "NA"], *ROWS],
        [["note", "stars"], *[["we liked the room a lot", 5]] * 4, ["Source: a friend told us", None]],
    ],
)
def test_rows_of_data_that_look_like_something_else_are_kept(rows):
    assert as_csv(rows).rows == as_xlsx(rows).rows == len(rows) - 1


@pytest.mark.parametrize(
    "last", [["Average", 1793.4], ["Total", 8968], ["Keskiarvo", 1793.4]], ids=["mean", "rounded", "any word"]
)
def test_a_summary_under_labels_that_all_differ(last):
    rows = [["Ann", 1301], ["Bob", 2502], ["Cy", 3773], ["Di", 414], ["Ed", 977]]
    assert as_csv([["name", "x"], *rows, last]).rows == len(rows)


def test_a_title_over_years_is_skipped_and_a_name_over_tags_is_not():
    for title in ("GDP by country\n\n", "GDP by country,,\n"):
        assert list(table_of(f"{title}country,2019,2020\nFR,1,2\nDE,5,3\n").columns) == ["country", "2019", "2020"]
    for cells in (["a;b"], ["a|b", "b|c"]):
        assert table_of("\n".join(["x", *cells])).columns["x"].cells.to_pylist() == cells


def test_a_sheet_of_notes_is_not_the_table():
    def change(book):
        notes = book.create_sheet("About", 0)
        for line in ("Sales export", "Figures are rounded."):
            notes.append([line])

    assert rows_of(as_xlsx([HEADER, *ROWS], change)) == ROWS


@given(st.integers(0, 10**6), st.integers(3, 40), st.integers(1, 4), st.sampled_from([3, 10, 1000]))
def test_random_rows_are_all_data(seed, count, width, most):
    rng = np.random.default_rng(seed)
    rows = [[f"k{rng.integers(4)}", *rng.integers(most, size=width)] for _ in range(count)]
    assert as_csv([[f"c{index}" for index in range(width + 1)], *rows]).rows == count


@pytest.mark.parametrize(
    "text",
    [
        "x\ty\n1\t5\t2\n2\t7\t3\n",
        '"x" "y"\n"Bonn" 5 2\n"Ulm" 7 3\n',
        '"x","y"\n"Bonn",5,2\n"Ulm",7,3\n',
        "x,y\n5,2,\n7,3,\n",
        "x;y;\n5;2\n7;3\n",
        "```csv\nx,y\n5,2\n7,3\n```\n",
        "| x | y |\n|---|---|\n| 5 | 2 |\n| 7 | 3 |\n",
        " x | y\n---+---\n 5 | 2\n 7 | 3\n(2 rows)\n",
    ],
)
def test_rows_need_not_be_as_wide_as_the_header(text):
    assert [infer(table_of(text).columns[name]).numbers().tolist() for name in "xy"] == [[5, 7], [2, 3]]


@pytest.mark.parametrize(
    "text", ["x,y,z\n1,2,3\n4,5,6\n7,8", "x,y\n1,2\nnote\n3,4\n", "x,y\n1,234,5\n", "x,y\n1,2\n3,4\n5"]
)
def test_a_broken_row_is_neither_a_footer_nor_a_row_name(text):
    with pytest.raises(UnreadableData, match="but the header has"):
        table_of(text)


def test_group_headings_tell_repeated_names_apart():
    rows = [
        ["site", "Summer", None, "Winter", None],
        [None, "low", "high", "low", "high"],
        ["a", 1, 9, -4, 3],
        ["b", 2, 7, -6, 1],
    ]
    assert list(as_csv(rows).columns) == ["site", "Summer low", "Summer high", "Winter low", "Winter high"]


def test_a_merged_cell_counts_on_each_row_and_a_hidden_sheet_is_passed_over():
    def change(book):
        for cells in ("A2:A7", "A8:A14"):
            book.active.merge_cells(cells)
        (hidden := book.create_sheet("lookups", 0)).sheet_state = "hidden"
        for row in (["key"], [1]):
            hidden.append(row)
        book.active = 1

    assert rows_of(as_xlsx([HEADER, *ROWS], change)) == ROWS


def zipped(files):
    with ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def picture(form):
    Image.fromarray(np.arange(192, dtype=np.uint8).reshape(8, 8, 3)).save(file := io.BytesIO(), form, lossless=True)
    return file.getvalue()


@pytest.mark.parametrize(
    "paths",
    [
        ["cat/monday/1.png", "dog/monday/1.png"],
        ["pets/cat/1.png", "pets/dog/old/1.png"],
        ["test/cat/1.png", "train/dog/1.png"],
    ],
)
def test_the_top_folders_are_the_classes(paths):
    assert table_of(zipped(dict.fromkeys(paths, b"")), "zip").columns["label"].cells.to_pylist() == ["cat", "dog"]


@pytest.mark.parametrize("form", ["bmp", "webp", "tiff"])
def test_other_picture_formats_open(form):
    files = {f"a/1.{form}": picture(form), "b/1.png": picture("png")}
    model = fit(
        table_of(zipped(files), "zip"), "cnn", target="label", features=["image"], architecture="lenet", epochs=1
    )
    assert np.allclose(
        *model.predict({"image": [base64.b64encode(each).decode() for each in files.values()]}), atol=1e-6
    )


def test_a_zipped_table_is_that_table(server):
    content = zipped({"export/data.csv": "x,y\n1,2\n", "README.txt": "Notes", "__MACOSX/._data.csv": ""})
    for media_type in ("application/zip", "application/octet-stream"):
        assert server.ok("POST", "/v1/datasets", content=content, headers={"Content-Type": media_type})["rows"] == 1
    with pytest.raises(UnreadableData, match="several tables"):
        unzipped(Body(None, zipped({"a.csv": "", "b.csv": ""})), LIMITS)
