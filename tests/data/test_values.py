"""Values as they come from the field. Each is read right, or else a warning names its column."""

import datetime
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitserve.data.inference import infer
from fitserve.data.pictures import read_picture
from fitserve.errors import InvalidValue
from fitting import fit, stripes, table_of

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=40).round(2)


def typed(cells, name="v"):
    return infer(table_of({name: cells}).columns[name])


def warned(model, code):
    return [each.column for each in model.version.warnings if each.code == code]


def days(*texts):
    return ((np.array(texts, "M8[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "D")).tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["35 kg", "4.5kg", "120 KG"], [35, 4.5, 120]),
        (["1450 kr", "1 200 kr", "kr 80"], [1450, 1200, 80]),
        (["12 °C", "−3 °C", "–7.5 °C", "—1 °C"], [12, -3, -7.5, -1]),
        (["$ (120.00)", "($7.50)", "-$3", "$-4", "USD 1,200.00"], [-120, -7.5, -3, -4, 1200]),
        (["1.2K", "950", "3.4M", "2B"], [1200, 950, 3.4e6, 2e9]),
        (["$1.5m", "$300k", "$2 million"], [1.5e6, 3e5, 2e6]),
        (["1 year", "2 years", "3 years"], [1, 2, 3]),
        (["1 inch", "2 inches", "3 inches"], [1, 2, 3]),
        (["1.5", "#DIV/0!", "4"], [1.5, math.nan, 4]),
        (["80 m2", "64,5 m2"], [80, 64.5]),
        (["2.480", "870", "1.305"], [2480, 870, 1305]),
        (["1.234.567", "1.100"], [1234567, 1100]),
        (["2.481", "870", "1.305"], [2.481, 870, 1.305]),
        (["1,234", "12,000"], [1234, 12000]),
    ],
)
def test_amounts(cells, expected):
    assert_allclose(typed(cells).numbers(), expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["1st", "2nd", "3rd"],
        ["12A", "12B", "14A", "14C"],
        ["1", "2", "3", "4 or more"],
        ["18-24", "25-34", "65+"],
        ["Room 1", "Room 2"],
        ["Q1", "Q2", "Q3"],
        ["1.2.10", "1.3.11"],
        ["2:1", "0:0", "3:2"],
        ["May", "June"],
        ["2009/10", "2010/11", "2011/12"],
        ["a;b", "c;d", "e;f"],
    ],
)
def test_labels_that_hold_digits_or_separators_stay_labels(cells):
    found = typed(cells * 3)
    assert (found.type, found.notice and found.notice.code) in (("category", None), ("category", "type_inferred"))


def test_a_unit_is_stored_and_another_is_refused():
    model = fit({"v": ["5 kg", "10 kg", "30 kg"], "y": [10, 20, 60]}, "linear")
    assert model.predict({"v": ["12 kg", "12KG", "12"]}) == pytest.approx([24] * 3)
    for other in ("12 lb", "$12", "12%"):
        with pytest.raises(InvalidValue, match="numbers in kg"):
            model.predict({"v": [other]})


@pytest.mark.parametrize("units", [("kg", "lb"), ("kg", "g"), ("mW", "MW"), ("Mb", "MB")])
def test_mixed_units_are_suspect(units):
    cells = [f"{row} {units[row % 3 > 0]}" for row in range(40)]
    assert warned(fit({"v": cells, "x": NOISE, "y": NOISE + 1}, "linear"), "suspect_values") == ["v"]


def test_the_separator_does_not_change_what_a_dot_means():
    for mark in ",;\t":
        table = table_of(f"v{mark}y\n" + "".join(f"{cell}{mark}1.5\n" for cell in ("300", "900", "1.200", "7.200")))
        assert infer(table.columns["v"]).numbers().tolist() == [300, 900, 1200, 7200]


@pytest.mark.parametrize("cells", [["€1.250", "€24.250", "€3.125"], ["Jan 10", "Jan 11", "Jan 29"]])
def test_what_can_be_read_in_two_ways_is_named(cells):
    assert warned(fit({"v": cells, "y": [1, 2, 4]}, "linear"), "type_inferred") == ["v"]


@pytest.mark.parametrize(
    ("name", "cells"),
    [("phone", ["555 101 201", "555 301 999"]), ("zip_code", [-999, 10027, 94110, 60601]), ("StoreNo", [3, 7, 9])],
)
def test_numbers_that_name_things_are_labels(name, cells):
    assert typed(cells * 2, name).type == "category"


def test_a_percent_without_its_sign_is_still_one():
    shares = np.arange(5, 85, 2)
    model = fit({"v": [f"{each}%" if each % 3 else str(each) for each in shares], "y": shares * 2.0}, "linear")
    assert warned(model, "suspect_values") == ["v"]
    assert [model.predict({"v": [cell]})[0] for cell in ("45%", "45", 45, 0.45)] == pytest.approx([90] * 4)


def test_a_decimal_mark_is_learned_once_and_a_true_clash_is_refused():
    model = fit("v;w;y\n647;4,2;647\n974;5,5;974\n888;1,5;888\n700;2;700\n", "linear")
    for others in ("", "900;4,2\n", "900;4.2\n"):
        assert model.predict(f"v;w\n1.100;5\n{others}")[0] == pytest.approx(1100)
    wide = fit({"v": [0.5, 40, 3000], "y": [0.5, 40, 3000]}, "linear")
    assert wide.predict("v;w\n1.100;4,2\n") == pytest.approx([1100]) and wide.predict(
        "v,w\n1.100,4\n"
    ) == pytest.approx([1.1])
    with pytest.raises(InvalidValue, match="decimal=comma"):
        wide.predict("v;w\n1.100;4\n")
    assert warned(fit("v;y\n2.481;1\n1.305;2\n3.112;4\n", "linear"), "type_inferred") == ["v"]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("v", ["Jan-22", "Dec-23"], ["2022-01-01", "2023-12-01"]),
        ("v", ["2021Q3", "Q1 2022", "2022-Q4"], ["2021-07-01", "2022-01-01", "2022-10-01"]),
        ("v", ["2024-W01", "2020-W53-7"], ["2024-01-01", "2021-01-03"]),
        ("v", ["01JAN2024", "15MAR2024:10:30:00"], ["2024-01-01", "2024-03-15T10:30"]),
        ("order_date", [20231128, 20240125], ["2023-11-28", "2024-01-25"]),
        ("month", [202201, 202312], ["2022-01-01", "2023-12-01"]),
        ("v", list(range(202201, 202213)), [f"2022-{month:02}-01" for month in range(1, 13)]),
        ("day", [45292, 2958465, 0], ["2024-01-01", "NaT", "NaT"]),
        ("v", ["2024M02", "3Q2024", "13. Jänner 2024"], ["2024-02-01", "2024-07-01", "2024-01-13"]),
        ("v", ["Fri Jan 05 2024 10:00:00 GMT+0100 (Central European Standard Time)"], ["2024-01-05T09:00"]),
        ("ShipDate", [45292, 45300.5], ["2024-01-01", "2024-01-09T12:00"]),
        ("v", ["2024-01-05 10:00 EST", "Fri Jul 5 10:00:00 CEST 2024"], ["2024-01-05T15:00", "2024-07-05T08:00"]),
        ("v", ["2024-07-05 10:00 Europe/Berlin", "2024-07-05T10:00:00+02:00"], ["2024-07-05T08:00"] * 2),
        (
            "v",
            ["3. März 2024", "1er août 2024", "5 de enero de 2024", "12 maggio 2024", "7 lutego 2024", "9 мая 2024 г."],
            ["2024-03-03", "2024-08-01", "2024-01-05", "2024-05-12", "2024-02-07", "2024-05-09"],
        ),
        ("date_of_birth", ["30/09/52", "07/09/49"], ["1952-09-30", "1949-09-07"]),
        ("v", ["30/09/52", "23/01/99"], ["1952-09-30", "1999-01-23"]),
        ("v", ["23-01-05", "23-02-26", "23-11-09"], ["2023-01-05", "2023-02-26", "2023-11-09"]),
        ("v", ["05-01-23", "26-02-23", "09-11-23"], ["2023-01-05", "2023-02-26", "2023-11-09"]),
    ],
)
def test_dates(name, cells, expected):
    found = typed(cells, name)
    assert found.type == "date" and found.days().tolist() == pytest.approx(days(*expected), nan_ok=True)


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("zip_code", [10027, 30301, 60614], "category"),
        ("storeId", [7, 8, 12] * 2, "category"),
        ("v", [1450000000000000001, 1450000000000000008], "category"),
        ("lines_of_code", [7, 8, 12] * 2, "number"),
        ("store_id", [7.5, 8, 12] * 2, "number"),
        ("income", [45292, 45300], "number"),
        ("sales_to_date", [45292, 45300], "number"),
        ("price", [199901, 200001, 200012], "number"),
        ("order_date", [20231128, 20231399], "number"),
    ],
)
def test_whole_numbers_are_told_by_name_and_values_together(name, cells, kind):
    assert typed(cells, name).type == typed(list(map(str, cells)), name).type == kind


def test_a_code_matches_with_or_without_its_zeros():
    model = fit("zip,y\n02134,1\n10027,5\n02134,1.5\n10027,5.5\n", "linear")
    assert model.predict({"zip": [2134, 10027]}) == pytest.approx([1.25, 5.25])


def test_a_century_is_stored_and_a_doubtful_one_is_named():
    years = np.arange(50, 90)
    model = fit({"dob": [f"25/03/{year}" for year in years], "y": years * 1.0}, "linear")
    assert model.predict({"dob": ["25/03/60", "1960-03-25"]}) == pytest.approx([60, 60], abs=0.1)
    assert warned(
        fit({"v": [f"25/03/{year}" for year in range(50, 60)], "y": NOISE[:10]}, "linear"), "type_inferred"
    ) == ["v"]


@pytest.mark.parametrize(
    ("name", "cells", "kind", "seconds"),
    [
        ("v", ["07:42", "7:05 pm", "12:00 AM", "23:59:30"], "time_of_day", [27720, 68700, 0, 86370]),
        ("v", ["9am", "5pm"], "time_of_day", [32400, 61200]),
        ("v", ["36:10:00", "1:02:03"], "duration", [130200, 3723]),
        ("lap", ["58:30", "1:02:10", "1:23.5"], "duration", [3510, 3730, 83.5]),
        ("v", ["0 days 01:30:00", "-1 days +23:00:00", "2 days, 0:00:01"], "duration", [5400, -3600, 172801]),
        ("v", ["PT1H30M", "P1DT5S"], "duration", [5400, 86405]),
        ("v", ["1h 30m", "45 min", "2 hours"], "duration", [5400, 2700, 7200]),
    ],
)
def test_times(name, cells, kind, seconds):
    assert (typed(cells, name).type, typed(cells, name).numbers().tolist()) == (kind, seconds)


def test_a_time_of_day_wraps_round_and_a_duration_can_be_the_target():
    hours = np.arange(0, 24, 0.5)
    seconds = np.round(600 + 300 * np.cos(hours / 24 * math.tau))
    columns = {"at": [f"{int(each)}:{int(each % 1 * 60):02}" for each in hours]}
    model = fit(columns := columns | {"y": [str(datetime.timedelta(seconds=each)) for each in seconds]})
    assert model.predict({"at": ["23:55", "0:05", 43_200]}) == pytest.approx([900, 900, 300], abs=10)
    assert model.score(columns)["r2"] > 0.99


@pytest.mark.parametrize("separator", [";", " | "])
def test_each_tag_counts_by_itself(separator):
    worth, held = {"gym": 5, "pool": 20, "wifi": 1}, RNG.random((60, 3)) < 0.5
    cells = [separator.join(RNG.permutation(np.array(list(worth))[row])) or None for row in held]
    model = fit({"v": cells, "y": held @ list(worth.values()) + 0.5}, "linear")
    assert model.terms() == pytest.approx({"intercept": 0.5} | {f"v={tag}": value for tag, value in worth.items()})
    found = model.predict({"v": ["Pool;wifi", "gym;spa", None]}, notices := [])
    assert found == pytest.approx([21.5, 5.5, 0.5]) and "'spa'" in notices[0].detail
    assert model.predict({"v": [["wifi", "gym"]]}) == pytest.approx([6.5])
    assert model.explain({"v": ["pool"]})[0].contributions.keys() == {"v"}


@pytest.mark.parametrize(
    ("cells", "placeholder"),
    [
        (np.arange(20.0, 60), -999),
        (np.arange(40) % 5 + 1, 99),
        ([str(np.datetime64(19_000 + day, "D")) for day in range(40)], "9999-12-31"),
    ],
)
def test_a_placeholder_is_missing_at_fit_and_at_predict(cells, placeholder):
    def with_some(value):
        return {"v": [value if row % 7 == 0 else cell for row, cell in enumerate(np.array(cells).tolist())], "y": NOISE}

    model, clean = fit(with_some(placeholder), "linear"), fit(with_some(None), "linear")
    assert warned(model, "suspect_values") == ["v"]
    assert_allclose(model.predict(with_some(placeholder)), clean.predict(with_some(None)))
    kept = fit(with_some(placeholder), "linear", types={"v": model.inputs["v"]})
    assert "v=(missing)" in model.terms() and "v=(missing)" not in kept.terms()


def test_a_placeholder_in_the_target_drops_its_row_and_a_price_is_none():
    model = fit({"x": NOISE, "y": np.where(np.arange(40) < 2, -9999, NOISE * 2)}, "linear")
    assert model.terms()["x"] == pytest.approx(2) and warned(model, "rows_dropped") == ["y"]
    assert not warned(fit({"v": [999, 999, *range(100, 860, 20)], "y": NOISE}, "linear"), "suspect_values")


def test_yes_and_no_are_one_pair_in_any_words():
    model = fit("v,y\n" + "TRUE,3\nFALSE,1\nNA,7\ntrue,3\nno,1\nNA,7.5\n" * 3, "linear")
    assert set(model.terms()) == {"intercept", "v=TRUE", "v=(missing)"}
    for cells in ([1, 0], [True, False], ["Yes", "n"], ["1.0", "0"]):
        assert model.predict({"v": cells}) == pytest.approx([3, 1])
    assert fit({"v": [0, 1, 0, 1], "y": [1, 3, 1, 3.0]}, "linear").predict("v\nTRUE\nno\n") == pytest.approx([3, 1])
    assert fit({"x": NOISE, "y": ["Yes", "No", "yes ", "NO", "Yes", "No", "Yes", "No"] * 5}).version.classes == [
        "No",
        "Yes",
    ]


def test_a_picture_as_lists_may_run_to_1_or_to_255():
    columns = stripes(16)
    model = fit(columns, "cnn", architecture="lenet", epochs=2)
    pixels = read_picture(columns["image"][0], 16)[..., 0]
    found = model.predict({"image": [pixels.astype(float).tolist(), (pixels / 255).tolist()]})
    assert_allclose(found, model.predict({"image": columns["image"][:1] * 2}), atol=1e-5)
