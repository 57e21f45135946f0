"""Pooling rare levels, and shrinking one column."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fitserve.errors import InvalidRequest
from fitserve.estimators.convex import strategy
from fitting import fit, number, policies

SHRUNK = {"postcode": {"type": "category", "shrink": True}}
POISSON = {"family": "poisson", "exposure": "years"}


def pooled(min_count):
    return {"postcode": {"type": "category", "min_count": min_count}}


def test_pooling_is_the_same_as_renaming_the_rare_levels():
    columns, _ = policies(1500, 60)
    columns["postcode"][:40] = "(other)"  # The data's own level of that name is not doubled.
    counts = pd.Series(columns["postcode"]).map(pd.Series(columns["postcode"]).value_counts())
    renamed = columns | {"postcode": np.where(counts < 25, "(other)", columns["postcode"].astype(object))}
    found, by_hand = fit(columns, "glm", types=pooled(25), **POISSON), fit(renamed, "glm", **POISSON)
    assert_allclose(found.predict(columns), by_hand.predict(renamed), rtol=1e-5, atol=1e-6)
    assert list(found.terms())[-1] == "postcode=(other)" and len(found.terms()) == len(by_hand.terms())


@pytest.mark.parametrize("kind", ["softmax", "naive_bayes", "boosting"])
def test_an_unseen_level_joins_the_pool_and_the_warning_says_so(kind):
    codes = ["a", "b"] * 40 + [f"rare{index}" for index in range(30)]
    found = fit({"postcode": codes, "y": [0, 0, 1] * 20 + [0] * 22 + [1] * 28}, kind, types=pooled(2))
    new, rare, common = found.predict({"postcode": ["new", "rare3", "a"]}, notices := [])
    assert new[1] == rare[1] > common[1]
    assert "1 row counted as (other)" in notices[0].detail


def test_a_column_that_is_all_pooled_is_left_out_with_the_cause():
    found = fit(policies(300)[0], "glm", types=pooled(1000), **POISSON)
    assert any("'postcode' is left out: it is constant once" in each.detail for each in found.version.warnings)


def test_shrinking_cures_thin_levels_and_leaves_the_other_terms_their_errors():
    columns, truth = policies(5000, 400)
    plain, shrunk = (fit(columns, "glm", types=types | {"age": number(spline=3)}, **POISSON) for types in ({}, SHRUNK))
    assert "separation" in plain.warnings and not shrunk.warnings
    relativities = [value for name, value in shrunk.terms("relativity").items() if name.startswith("postcode")]
    assert len(relativities) == 400 and 0.4 < min(relativities) < max(relativities) < 2.5
    without = fit(columns, "glm", features=["age", "fuel"], types={"age": number(spline=3)}, **POISSON)
    errors = [np.mean((each.predict(columns) - truth) ** 2) for each in (shrunk, plain, without)]
    assert errors[0] < 0.85 * min(errors[1:])
    assert "fuel=diesel" not in shrunk.terms() and shrunk.terms("p_value")["fuel=petrol"] < 0.01
    assert shrunk.terms("p_value")["postcode=P1"] is None and shrunk.terms("std_error")["postcode=P1"] > 0
    assert 20 < shrunk.summary["effective_terms"] < 300 and shrunk.version.metrics.validation


@pytest.mark.parametrize("rows", [60, 2000])
def test_a_shrunk_linear_model_solves_the_mixed_model_equations(rows):
    """A region holds whole postcodes, and still gets an estimate."""
    rng = np.random.default_rng(0)
    code, x = np.arange(rows) % 20, rng.normal(size=rows)
    y = x + rng.normal(size=20)[code] + rng.normal(size=rows)
    columns = {
        "x": x,
        "region": np.where(code < 8, "east", "west"),
        "postcode": [f"P{each:02}" for each in code],
        "y": y,
    }
    found = fit(columns, "linear", types=SHRUNK)
    design = np.column_stack([np.ones(rows), x, code >= 8, np.eye(20)[code]])
    penalty = np.diag([0] * 3 + [rows * found.summary["shrinkage"]["postcode"]] * 20)
    inverse = np.linalg.inv(design.T @ design + penalty)
    estimates, effective = inverse @ design.T @ y, np.trace(inverse @ design.T @ design)
    variance = np.square(y - design @ estimates).sum() / (rows - effective)
    assert_allclose(found.values(), estimates, atol=1e-8)
    assert_allclose(found.values("std_error"), np.sqrt(variance * inverse.diagonal()))
    assert found.summary["effective_terms"] == pytest.approx(effective)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("logistic", {"interactions": [["postcode", "age"]]}),
        ("logistic", {"l2": "auto"}),
        ("logistic", {"l1": 1e-4, "intercept": False}),
        ("softmax", {}),
        ("maxent", {}),
    ],
)
def test_shrinking_goes_with_the_other_options(kind, options):
    columns, _ = policies(1500, 300)
    found = fit(columns | {"y": columns["y"] > 0}, kind, types=SHRUNK, **options)
    assert found.version.fit.converged and "separation" not in found.warnings
    assert "postcode" in found.summary["shrinkage"] and found.predict(columns).min() > 0.01


def test_kinds_that_cannot_shrink_say_so():
    with pytest.raises(InvalidRequest, match="For boosting, use min_count"):
        fit(policies(300)[0], "boosting", types=SHRUNK)


def subjects(rng):
    code = np.arange(480) // 8
    return code, {"postcode": [f"P{each}" for each in code], "y": rng.normal(size=60)[code] + rng.normal(size=480)}


@pytest.mark.parametrize("seed", range(3))
def test_grouping_by_the_shrunk_column_leaves_its_strength_alone(seed):
    code, columns = subjects(np.random.default_rng(seed))
    fields = {"features": ["dose", "postcode"], "types": SHRUNK, "group": "postcode"}
    found = fit(columns | {"dose": code % 2}, "linear", **fields)
    assert 0.2 < found.terms("std_error")["dose"] < 0.36  # The truth is 0.27.
    assert found.version.metrics.validation["r2"] < 0.1  # New subjects cannot be foretold.


def test_a_shrunk_interaction_depends_on_no_origin_and_no_reference():
    code, columns = subjects(rng := np.random.default_rng(0))
    year, arm = rng.integers(8, size=480), rng.choice(["a", "b"], 480)
    columns |= {"arm": arm, "y": columns["y"] + rng.normal(size=60)[code] * (year - 4)}
    crossed, answers = [["postcode", "year"], ["postcode", "arm"]], []
    for origin, reference in ((0, "a"), (2015, "b")):
        types = SHRUNK | {"arm": {"type": "category", "reference": reference}}
        found = fit(moved := columns | {"year": year + origin}, "linear", types=types, interactions=crossed)
        answers.append(found.predict(moved))
    assert_allclose(*answers, atol=1e-4)
    assert not found.warnings and found.version.metrics.validation["rmse"] < 1.6


def test_a_fold_pools_what_the_whole_fit_does():
    columns = {"postcode": ["a"] * 100 + ["b"] * 100 + ["c"] * 9, "y": [0.5] * 100 + [9.5] * 100 + [3.5] * 9}
    types = {"postcode": pooled(95)["postcode"] | {"reference": "c"}}
    assert fit(columns, "linear", types=types, validation=0.2).version.metrics.validation["r2"] > 0.999


def test_many_shrunk_levels_do_not_cost_the_other_terms_their_errors(monkeypatch):
    monkeypatch.setattr(strategy, "MAX_HESSIAN", 50)
    assert fit(policies(1500, 100)[0], "glm", types=SHRUNK, **POISSON).terms("std_error")["fuel=petrol"] > 0
