"""What a request is told of its own rows."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitting import fit


def out_of_range(model, columns):
    return [each.column for each in model.notices_for(columns) if each.code == "out_of_range"]


def test_another_unit_is_pointed_out_without_showing_training_values():
    rng = np.random.default_rng(0)
    columns = {
        "tenure": rng.integers(73, size=500),
        "income": rng.uniform(20_000, 200_000, 500),
        "joined": (np.datetime64("2023-01-01") + rng.integers(60, size=500)).astype(str),
    }
    model, row = (
        fit(columns | {"y": rng.normal(size=500)}, "linear"),
        {"tenure": 80, "income": 15_000, "joined": "2023-09-01"},
    )
    assert out_of_range(model, [row]) == []
    for name, value in {"tenure": 24 * 30, "income": 45, "joined": "1970-01-01"}.items():
        assert out_of_range(model, [row, row | {name: value}]) == [name]
    assert not re.search(
        r"\d\d", " ".join(each.detail for each in model.notices_for([{"tenure": 720, "income": None, "joined": None}]))
    )


@pytest.mark.parametrize("rows", [50, 1000])
@pytest.mark.parametrize("draw", ["normal", "uniform", "exponential", "lognormal", "poisson"])
def test_ordinary_rows_are_seldom_out_of_range(draw, rows):
    rng = np.random.default_rng(0)
    train, fresh = ({f"x{index}": getattr(rng, draw)(size=size) for index in range(20)} for size in (rows, 2000))
    notices = fit(train | {"y": rng.normal(size=rows)}, "linear", l2=1).notices_for(fresh)
    flagged = sum(int(re.search(r"has (\d+)", each.detail)[1]) for each in notices)
    assert flagged / (20 * 2000) < 0.3 / rows


def test_the_profile_holds_each_columns_range_quantiles_and_shares():
    profile = fit(
        {"x": [*range(101), *[None] * 19], "c": ["a"] * 60 + ["b"] * 30 + [None] * 30, "y": np.arange(120) % 11},
        "linear",
    ).model.profile
    assert (profile.rows, profile.minimum[0], profile.maximum[0]) == (120, 0, 100)
    assert_allclose(profile.quantiles[0], np.arange(5, 100, 5))
    assert_allclose(profile.level_shares[0], [0.5, 0.25, 0.25])
    assert_allclose(profile.missing_shares, [19 / 120, 0.25])
