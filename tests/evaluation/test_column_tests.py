"""The tests of columns. The figures marked as R's are from drop1 and lmtest::waldtest in R 4.5."""

import numpy as np
import pytest

from fitserve.errors import InvalidRequest
from fitting import evaluated, fit, labelled, measured, number, penguin_models, policies, reviews

CROSSED = {
    "features": ["bill", "species", "sex", "island"],
    "types": {"bill": number(spline=3)},
    "interactions": [["species", "sex"]],
}


def results(columns, **fields):
    return evaluated(columns, "column_tests", **fields)


@pytest.mark.parametrize(
    ("model", "test", "of_r"),
    [
        ("lm", "f", [8.30593, 2.4532e-05, 0.00101, 0.99899, 11.03393, 2.3179e-05]),
        ("gamma", "f", [7.03860, 0.00013473, 0.00303, 0.99697901, 6.51724, 0.00168029]),
        ("poisson", "likelihood_ratio", [12.711918, 0.00530289, 0.01795574, 0.99106231, 17.020184, 0.00020143]),
    ],
)
def test_the_tests_are_those_of_drop1(model, test, of_r):
    columns, estimator = penguin_models(model)
    found = results(columns, estimator=estimator, **CROSSED)
    assert {name: each["df"] for name, each in found["columns"].items()} == {"bill": 3, "island": 2, "species:sex": 2}
    assert [each["statistic"] for each in found["columns"].values()] == pytest.approx(of_r[::2], abs=1e-5)
    assert [each["p_value"] for each in found["columns"].values()] == pytest.approx(of_r[1::2], rel=1e-4)
    assert found["test"] == test


def test_theta_stays_that_of_the_whole_model_as_in_r():
    columns, estimator = penguin_models("nb")
    found = results(columns, estimator=estimator, features=["bill", "sex", "island"])["columns"]
    assert [each["statistic"] for each in found.values()] == pytest.approx([151.966169, 80.832769, 361.235012])


def test_clustered_errors_give_walds_test_of_r():
    columns, estimator = penguin_models("lm")
    found = results(columns, estimator=estimator, features=["bill", "sex"], types=CROSSED["types"], cluster="site")
    assert found["test"] == "wald_f"
    assert found["columns"]["bill"] == pytest.approx({"df": 3, "statistic": 6.37034, "p_value": 0.00033023}, rel=1e-4)


def test_too_few_clusters_give_no_statistic():
    columns, estimator = penguin_models("lm")
    found = results(columns, estimator=estimator, features=["bill", "sex"], types=CROSSED["types"], cluster="year")
    assert found["columns"]["bill"] == {"df": 3, "statistic": None, "p_value": None}


def test_with_no_kind_many_classes_get_softmax():
    found = results(columns := labelled(3))["columns"]["group"]
    deviances = [fit(columns, "softmax", features=each).summary["deviance"] for each in (["a", "b"], None)]
    assert (found["df"], found["statistic"]) == (4, pytest.approx(deviances[0] - deviances[1]))


def test_a_column_that_others_determine_has_nothing_to_test():
    columns = measured()
    found = results(columns | {"twice": 2 * columns["a"]})["columns"]
    assert found["a"] == found["twice"] == {"df": 0, "statistic": None, "p_value": None}


def test_the_only_term_is_tested_against_nothing():
    estimator = {"kind": "linear", "intercept": False}
    found = results(columns := measured(), estimator=estimator, features=["b"])["columns"]["b"]
    assert found["p_value"] == pytest.approx(fit(columns, features=["b"], **estimator).terms("p_value")["b"])


def test_a_shrunk_column_is_not_tested_and_a_spline_is_crossed_whole():
    types = {"postcode": {"type": "category", "shrink": True}, "age": number(spline=3)}
    found = results(policies(2000, 50)[0], exposure="years", types=types, interactions=[["fuel", "age"]])
    assert found["test"] == "wald" and {name: each["df"] for name, each in found["columns"].items()} == {"fuel:age": 6}


@pytest.mark.parametrize(
    ("columns", "estimator", "says"),
    [
        (measured(), {"kind": "linear", "l2": 1}, "no l2"),
        (measured(), {"kind": "mlp"}, "not mlp"),
        (reviews(), {"kind": "logistic"}, "takes no text"),
        ({"x": np.array([1.5, 2.5]), "y": np.array([1.5, 7.1])}, {"kind": "linear"}, "as many terms as rows"),
    ],
)
def test_what_cannot_be_tested_is_refused(columns, estimator, says):
    with pytest.raises(InvalidRequest, match=says):
        results(columns, estimator=estimator, task=None if "text" in columns else "regression")


def test_walds_test_gives_nothing_for_columns_that_others_determine_or_clusters_absorb():
    columns = measured()
    found = results(columns | {"twice": 2 * columns["a"]}, estimator="linear", features=["a", "twice"], cluster="b")
    assert list(found["columns"].values()) == [{"df": 0, "statistic": None, "p_value": None}] * 2
    columns |= {"side": columns["group"] == "west"}
    assert results(columns, estimator="linear", features=["side"], cluster="side")["columns"]["side"]["p_value"] is None
    absorbed = fit(columns, "linear", features=["side"], cluster="side")
    assert set(absorbed.terms("std_error").values()) == {None} and "few_clusters" in absorbed.warnings
