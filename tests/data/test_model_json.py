"""A model's own JSON decoder and the general reader must give the same answers and warnings."""

from functools import cache

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fitserve.data.readers.model_json import reader_for
from fitserve.data.tally import Tally
from fitserve.service.cache import reader_arguments
from fitting import encoded, fit, labelled, table_of

CELLS = {
    "a": [5000, 5123.5, None, 1e4],
    "group": ["north", " West", "east", "", None, "(missing)"],
    "code": [1, 2.0, "2", 9, None],
    "flag": [True, False, None],
    "size": ["s", "L", None, "n/a"],
    "when": ["2024-03-01", "2024-03-01T10:30:00+02:00", "02/03/2024", "1 Mar 2024", None],
    "years": [0.5, 2],
}


@cache
def served():
    rows = np.arange(300)
    columns = labelled(6) | {
        "code": rows % 3,
        "flag": rows % 4 == 0,
        "size": np.array(list("sml"))[rows // 7 % 3],
        "years": 1 + rows / 300,
    }
    columns["when"] = (pd.Timestamp("2023-01-01") + pd.to_timedelta(rows * 41, "h")).strftime("%d/%m/%Y %H:%M").tolist()
    columns["a"] = [None if row % 9 == 0 else value for row, value in enumerate(columns["a"])]
    types = {"code": "category", "size": {"type": "ordinal", "levels": list("sml")}}
    model = fit(columns, "glm", family="poisson", exposure="years", features=list(CELLS)[:-1], types=types, l2=10).model
    return model, reader_for(*reader_arguments(model))


def decoded_answer(body):
    model, reader = served()
    if (decoded := reader.decode(encoded(body))) is None:
        return None
    return model.outputs(model.prepare(reader.features(decoded), tally := Tally())[1]), tally.notices()


@given(
    st.lists(
        st.fixed_dictionaries({name: st.sampled_from(cells) for name, cells in CELLS.items()}), min_size=1, max_size=4
    ),
    st.booleans(),
)
def test_nulls_unseen_levels_and_dates_are_decoded_as_a_table_is_read(rows, by_column):
    expected = served()[0].predict(table_of(rows), notices := [])
    body = {"columns": {name: [row[name] for row in rows] for name in CELLS}} if by_column else {"rows": rows}
    found, warnings = decoded_answer(body)
    assert_allclose(found, expected, rtol=1e-13)
    assert warnings == notices


def test_what_needs_a_closer_look_is_left_to_the_general_reader():
    row = {name: cells[0] for name, cells in CELLS.items()}
    without_a = {name: value for name, value in row.items() if name != "a"}
    assert decoded_answer({"rows": [without_a | {"y": 3}]})[0] == decoded_answer({"rows": [row | {"a": None}]})[0]
    for odd in (
        row | {"a": "1,250"},
        row | {"size": "xl"},
        row | {"when": "soon"},
        row | {"years": None},
        without_a | {"A": 5000},
    ):
        assert decoded_answer({"rows": [odd]}) is None
