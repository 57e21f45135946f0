"""Robust and clustered errors. The figures marked as R's are from R 4.5 and its sandwich package."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from fitserve.data.tally import Tally
from fitserve.errors import InvalidRequest, InvalidValue
from fitserve.estimators.design import strategy
from fitserve.model.answers import PredictOptions, answers_of
from fitting import fit, labelled, matrix, measured, penguin_models, policies, table_of

# The standard errors of the intercept and of bill, under HC0, HC1, HC3 and vcovCL.
OF_R = {
    "lm": [268.25834, 6.6662437, 269.47493, 6.6964763, 272.21856, 6.7657235, 1030.3343, 27.951423],
    "gamma": [0.059866385, 0.0014827677, 0.060137889, 0.0014894923, 0.060726668, 0.001504286, 0.2196579, 0.0060666624],
    "probit": [0.78962258, 0.019235724, 0.79320366, 0.019322962, 0.79837411, 0.019450701, 2.2486358, 0.060944405],
    "nb": [0.16090326, 0.0038367494, 0.16163299, 0.0038541497, 0.16321897, 0.0038943351, 0.4535681, 0.013122546],
}
CHOICES = [{"covariance": "HC0"}, {"covariance": "HC1"}, {"covariance": "HC3"}, {"cluster": "site"}]


@pytest.mark.parametrize("model", OF_R)
def test_the_errors_are_those_of_r(model):
    columns, options = penguin_models(model)
    weight = {"weight": "w"} if model in ("lm", "gamma") else {}
    found = [fit(columns, features=["bill", "sex"], **options, **weight, **choice) for choice in CHOICES]
    assert_allclose(np.ravel([each.values("std_error")[:2] for each in found]), OF_R[model], rtol=2e-6)
    assert {each.summary["test"] for each in found} == {"t" if weight else "z"}
    assert found[3].summary["clusters"] == 9


def test_intervals_follow_the_covariance():
    columns, options = penguin_models("lm")
    model = fit(columns, features=["bill", "sex"], weight="w", covariance="HC3", **options).model
    features, prepared = model.prepare(table_of([{"bill": 50, "sex": "male"}]), Tally())
    answers = answers_of(model, features, prepared, model.outputs(prepared), PredictOptions(interval="confidence"))
    assert_allclose(answers.intervals[0], [4637.481, 4922.598])


@pytest.mark.parametrize("choice", [{"covariance": "HC3"}, {"cluster": "household"}])
def test_categories_as_codes_and_sparse_sums_give_the_errors_of_a_dense_design(choice, monkeypatch):
    columns = policies(3000, 12)[0] | {"household": np.arange(3000) // 3}
    fields = {"family": "poisson", "exposure": "years", "interactions": [["age", "fuel"]]} | choice
    dense = fit(columns, "glm", **fields).values("std_error")
    monkeypatch.setattr(strategy, "MAX_CELLS_PACKED_DENSELY", 0)
    monkeypatch.setattr(strategy, "MAX_DENSE_SUMS", 0)
    assert_allclose(fit(columns, "glm", **fields).values("std_error"), dense, rtol=1e-6)


def test_softmax_has_the_sandwich_of_its_scores():
    columns, firms = labelled(3), np.arange(300) % 30
    peer = sm.MNLogit(columns["y"], sm.add_constant(matrix(columns) * [1e-3, 1e3, 1, 1]))
    estimates = peer.fit(disp=0).params.ravel("F")
    bread, scores = np.linalg.inv(peer.hessian(estimates)), peer.score_obs(estimates)
    sums = np.eye(30)[firms].T @ scores
    for fields, meat in (({"covariance": "HC0"}, scores.T @ scores), ({"cluster": "firm"}, sums.T @ sums * 30 / 29)):
        found = fit(columns | {"firm": firms}, "softmax", features=["a", "b", "group"], **fields)
        expected = np.sqrt((bread @ meat @ bread).diagonal()) * np.tile([1, 1e-3, 1e3, 1, 1], 2)
        assert_allclose(found.values("std_error"), expected, rtol=1e-5)


def test_a_level_of_one_row_is_not_taken_for_certain():
    columns = measured()
    columns["group"][0] = "zzz"
    errors = [fit(columns, "linear", **each).terms("std_error")["group=zzz"] for each in ({}, {"covariance": "HC3"})]
    assert errors[1] == pytest.approx(errors[0], rel=0.05)


def test_robust_errors_go_with_shrink_and_with_few_clusters():
    columns = policies(3000, 100)[0] | {"branch": np.arange(3000) % 40}
    fields = {"family": "poisson", "exposure": "years", "types": {"postcode": {"type": "category", "shrink": True}}}
    fields |= {"features": ["age", "fuel", "postcode"]}
    plain, clustered = (fit(columns, "glm", **fields, **each) for each in ({}, {"cluster": "branch"}))
    ratios = clustered.values("std_error") / plain.values("std_error")  # These clusters mean nothing.
    assert ratios.mean() == pytest.approx(1, abs=0.05) and ratios.min() > 0.6


def test_the_cluster_is_no_feature_and_needs_a_value_in_each_row():
    columns = measured() | {"firm": [f"f{row % 9}" for row in range(300)]}
    assert "firm" not in fit(columns, "linear", cluster="firm").inputs
    columns["firm"][5] = None
    with pytest.raises(InvalidValue, match=r"each row's cluster.*\nRow 5"):
        fit(columns, "linear", cluster="firm")
    with pytest.raises(InvalidValue, match="need several"):
        fit(columns | {"firm": ["f"] * 300}, "linear", cluster="firm")


@pytest.mark.parametrize(
    ("kind", "fields", "says"),
    [
        ("logistic", {"covariance": "HC1", "l2": 0.1}, "no l2 or l1"),
        ("logistic", {"covariance": "HC3", "cluster": "group"}, "not HC3"),
        ("softmax", {"covariance": "HC3"}, "HC0 or HC1"),
        ("maxent", {"cluster": "group"}, "softmax is the same model"),
        ("boosting", {"cluster": "group"}, "which boosting lacks"),
    ],
)
def test_errors_that_cannot_be_had_are_refused(kind, fields, says):
    with pytest.raises(InvalidRequest, match=says):
        fit(labelled(), kind, **fields)


def test_a_forced_penalty_says_that_the_robust_errors_are_lost():
    found = fit({"x": np.arange(40), "y": np.arange(40) > 20}, "logistic", covariance="HC0")
    assert {"separation", "no_standard_errors"} <= found.warnings and found.version.estimator["covariance"] is None
