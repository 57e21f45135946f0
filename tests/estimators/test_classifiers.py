import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn import naive_bayes

from fitserve.data.splits import Splitter
from fitserve.errors import InvalidRequest, InvalidValue
from fitting import fit, labelled, matrix

WEATHER = {
    "sky": ["sun"] * 4 + ["rain"] * 6,
    "y": ["walk", "walk", "walk", "bus", "bus", "bus", "car", "car", "walk", "bus"],
}


def test_maxent_matches_expectations_and_closes_the_gap():
    model = fit(labelled(3), "maxent")
    probabilities = model.predict(labelled(3))
    assert_allclose(model.values("model_expectation"), model.values("empirical_expectation"), rtol=1e-6)
    assert model.terms("empirical_expectation")["a"] == pytest.approx(
        np.mean(labelled(3)["a"] * (labelled(3)["y"] == 2))
    )
    assert model.summary["conditional_entropy"] == pytest.approx(-(probabilities * np.log(probabilities)).sum(1).mean())
    assert model.version.fit.duality_gap < 1e-7
    assert_allclose(probabilities, fit(labelled(3), "softmax").predict(labelled(3)), atol=1e-7)


@pytest.mark.parametrize("solver", ["auto", "iis", "bfgs"])
def test_maxent_is_uniform_wherever_its_functions_say_nothing(solver):
    model = fit(WEATHER, "maxent", solver=solver, feature_functions=[{"when": {"sky": "sun"}, "label": "walk"}])
    assert_allclose(model.predict({"sky": ["sun", "rain"]}), [[0.125, 0.125, 0.75], [1 / 3] * 3], atol=1e-4)
    assert [(term["term"], term["class"]) for term in model.summary["terms"]] == [("sky=sun", "walk")]
    with pytest.raises(InvalidRequest, match="no level 'fog'"):
        fit(WEATHER, "maxent", feature_functions=[{"when": {"sky": "fog"}, "label": "walk"}])


@pytest.mark.parametrize(
    ("variant", "oracle"),
    [
        ("multinomial", naive_bayes.MultinomialNB(alpha=0.5)),
        ("complement", naive_bayes.ComplementNB(alpha=0.5)),
        ("bernoulli", naive_bayes.BernoulliNB(alpha=0.5)),
        ("categorical", naive_bayes.CategoricalNB(alpha=0.5)),
        ("gaussian", naive_bayes.GaussianNB(var_smoothing=0)),
    ],
)
def test_each_bayes_variant_is_scikit_learns(variant, oracle):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=400)
    x = rng.binomial(3, 0.15 + 0.1 * ((y[:, None] + np.arange(5)) % 3))
    columns = {f"x{index}": values for index, values in enumerate(x.T)} | {"y": y}
    ours = fit(columns, "naive_bayes", variant=variant, alpha=0.5)
    assert_allclose(ours.predict(columns), oracle.fit(x, y).predict_proba(x), atol=1e-7)


def test_bayes_gives_each_column_its_own_likelihood():
    columns = labelled(3)
    numbers, group, y = (
        matrix(columns)[:, :2],
        np.unique(columns["group"], return_inverse=True)[1][:, None],
        columns["y"],
    )
    logs = naive_bayes.GaussianNB(var_smoothing=0).fit(numbers, y).predict_joint_log_proba(numbers)
    logs += naive_bayes.CategoricalNB(fit_prior=False).fit(group, y).predict_joint_log_proba(group)
    assert_allclose(fit(columns, "naive_bayes").predict(columns), softmax(logs, 1), atol=1e-7)
    with pytest.raises(InvalidValue, match="'b' is negative"):
        fit(columns, "naive_bayes", variant="multinomial")


@pytest.mark.parametrize("shrinkage", [0, 0.3])
@pytest.mark.parametrize("kind", ["lda", "qda"])
def test_discriminants_use_unbiased_covariances(kind, shrinkage):
    columns = labelled(3)
    x, y = matrix(columns) / matrix(columns).std(0), columns["y"]
    own = [np.cov(x[y == label].T) for label in range(3)]
    pooled = sum(covariance * ((y == label).sum() - 1) for label, covariance in enumerate(own)) / (len(y) - 3)
    logs = [
        np.log((y == label).mean())
        + multivariate_normal(
            x[y == label].mean(0), (1 - shrinkage) * covariance + shrinkage * np.diag(pooled.diagonal())
        ).logpdf(x)
        for label, covariance in enumerate(own if kind == "qda" else [pooled] * 3)
    ]
    assert_allclose(fit(columns, kind, shrinkage=shrinkage).predict(columns), softmax(logs, 0).T, atol=1e-9)


def test_a_singular_class_gets_shrinkage_unless_it_is_ruled_out():
    columns = labelled(2)
    columns["b"][columns["y"] == 0] = 0
    chosen = fit(columns, "qda")
    assert "penalty_chosen" in chosen.warnings and chosen.version.estimator["shrinkage"] > 0
    with pytest.raises(InvalidRequest, match="raise shrinkage"):
        fit(columns, "qda", shrinkage=0)


def test_lda_gives_the_same_without_forming_its_covariance(monkeypatch):
    expected = fit(labelled(3), "lda", shrinkage=0.2).predict(labelled(3))
    monkeypatch.setattr("fitserve.estimators.discriminant.training.MAX_COVARIANCE", 1)
    assert_allclose(fit(labelled(3), "lda", shrinkage=0.2).predict(labelled(3)), expected, atol=1e-8)


def test_training_metrics_of_very_many_classes_are_from_a_stated_sample():
    rng = np.random.default_rng(0)
    y = rng.integers(400, size=30_000)
    columns = {"x": y + rng.normal(size=len(y)), "y": y}
    found = fit(columns, "naive_bayes")
    train = found.version.metrics.train
    assert (found.version.fit.rows, found.version.fit.measured_rows) == (30_000, np.sum(train["confusion"]))
    assert found.version.fit.measured_rows == 12_500
    assert train["log_loss"] == pytest.approx(found.score(columns)["log_loss"], rel=0.02)


@pytest.mark.parametrize("kind", ["lda", "qda"])
@pytest.mark.parametrize("rare", [5.0, "odd"])
def test_a_column_may_vary_in_the_held_out_rows_alone(kind, rare):
    columns = labelled(2, 60)
    columns["split"] = columns["y"] * 1.0  # It makes every covariance singular, so shrinkage is searched for.
    for row in Splitter(60, 0, columns["y"]).hold_out(0.2).test[:3]:
        flagged = columns | {"flag": [rare if index == row else type(rare)(0) for index in range(60)]}
        model = fit(flagged, kind)
        assert model.version.estimator["shrinkage"] > 0 and model.score(flagged)["accuracy"] == 1
