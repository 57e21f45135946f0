"""A value that is missing in training is information."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from fitserve.preparation.numbers import MostlyZeros
from fitting import fit, labelled, measured


def with_gaps(values, missing):
    return [None if gap else value for value, gap in zip(np.asarray(values).tolist(), missing, strict=True)]


def test_a_missing_level_and_a_missing_number_get_the_terms_that_lm_gives_them():
    columns, rows = measured(), np.arange(300)
    gaps = {"a": rows % 7 == 0, "group": rows % 5 == 0}
    columns["y"] = columns["y"] + 3 * gaps["a"] - 2 * gaps["group"]
    ours = fit(columns | {name: with_gaps(columns[name], gap) for name, gap in gaps.items()}, "linear")
    levels = [(columns["group"] == level) & ~gaps["group"] for level in ("south", "west")]
    filled = np.where(gaps["a"], columns["a"][~gaps["a"]].mean(), columns["a"])
    theirs = sm.OLS(
        columns["y"], np.column_stack([np.ones(300), filled, gaps["a"], columns["b"], *levels, gaps["group"]])
    ).fit()
    assert list(ours.terms()) == ["intercept", "a", "a=(missing)", "b", "group=south", "group=west", "group=(missing)"]
    assert_allclose(ours.values(), theirs.params)
    assert_allclose(ours.values("std_error"), theirs.bse)
    assert "values_filled" not in ours.warnings
    assert_allclose(ours.predict([{"b": columns["b"][0]}], notices := []), theirs.fittedvalues[0])
    assert notices == []


@pytest.mark.parametrize("column", ["category", "number", "date", "tick", "one"])
@pytest.mark.parametrize("kind", ["auto", "logistic", "maxent", "naive_bayes", "lda", "qda", "mlp"])
def test_every_kind_learns_from_a_blank(kind, column):
    rng = np.random.default_rng(0)
    blank = rng.random(600) < 0.4
    values = {
        "category": rng.choice(["shed", "garage", "pool"], 600, p=[0.8, 0.1, 0.1]),
        "number": rng.normal(size=600),
        "date": (np.datetime64("2024-01-01") + rng.integers(700, size=600)).astype(str),
        "tick": ["x"] * 600,
        "one": [1] * 600,
    }
    columns = {
        "x": with_gaps(values[column], blank),
        "other": rng.normal(size=600),
        "y": blank ^ (rng.random(600) < 0.1),
    }
    model = fit(columns, kind, **{"epochs": 20} if kind == "mlp" else {})
    assert np.mean(model.predict(columns).argmax(1) == blank) > 0.97


def test_too_few_missing_values_are_filled():
    columns = measured()
    model = fit(columns | {name: with_gaps(columns[name], np.arange(300) < 3) for name in ("a", "group")}, "linear")
    assert not [term for term in model.terms() if "missing" in term]
    assert [each.column for each in model.version.warnings if each.code == "values_filled"] == ["a", "group"]
    commonest = pd.Series(columns["group"][3:]).mode()[0]
    assert model.predict([{"b": 0}]) == pytest.approx(
        model.predict([{"a": columns["a"][3:].mean(), "b": 0, "group": commonest}])
    )


def test_a_few_blanks_that_share_an_outcome_by_chance_cost_no_standard_errors():
    columns = labelled()
    columns["y"] = columns["y"] * (np.arange(300) % 4 == 0)
    model = fit(columns | {"a": with_gaps(columns["a"], (np.arange(300) < 8) & (columns["y"] == 0))}, "logistic")
    assert "separation" not in model.warnings and np.isfinite(model.values("std_error")).all()


def test_naive_bayes_leaves_a_missing_number_out_of_its_normals():
    from scipy.stats import norm

    rng = np.random.default_rng(0)
    y = rng.integers(2, size=500)
    x, gaps = rng.normal(3 * y, 1 + y), rng.random(500) < 0.1 + 0.4 * y
    found = fit({"x": with_gaps(x, gaps), "y": y}, "naive_bayes", alpha=0).predict({"x": [1.0, None]})
    known = [x[~gaps & (y == label)] for label in (0, 1)]
    joint = np.array([[len(own) * norm.pdf(1, own.mean(), own.std()) for own in known], np.bincount(y[gaps])])
    assert_allclose(found, joint / joint.sum(1, keepdims=True), rtol=1e-6)


def test_missing_can_be_the_reference_and_is_the_same_when_written_out():
    columns = {"tick": ["x", None, "(missing)", "x", "", "x"], "y": [5, 1, 2, 6, 3, 7]}
    model = fit(columns, "linear", types={"tick": {"type": "category", "reference": "(missing)"}})
    assert model.terms() == pytest.approx({"intercept": 2, "tick=x": 4})
    assert model.predict({"tick": ["(missing)", None]}) == pytest.approx([2, 2])


@pytest.mark.parametrize("options", [{}, {"l2": 0.01}, {"intercept": False}])
def test_mostly_zero_columns_with_gaps_fit_the_same_sparse_or_dense(options, monkeypatch):
    rng = np.random.default_rng(0)
    columns = {f"x{index}": rng.poisson(0.04, 800) for index in range(40)} | measured(800)
    columns["x3"] = with_gaps(columns["x3"], np.arange(800) % 50 == 0)
    kept_sparse = fit(columns, "linear", interactions=[["x1", "a"]], **options)
    monkeypatch.setattr("fitserve.preparation.learning.MIN_SPARSE_COLUMNS", 1000)
    dense = fit(columns, "linear", interactions=[["x1", "a"]], **options)
    assert [
        any(isinstance(step, MostlyZeros) for step in each.model.lead.preparation.steps)
        for each in (kept_sparse, dense)
    ] == [True, False]
    assert list(kept_sparse.terms()) == list(dense.terms())
    assert_allclose(kept_sparse.values(), dense.values(), rtol=1e-6)
    assert_allclose(kept_sparse.predict(columns), dense.predict(columns))
