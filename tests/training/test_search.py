"""What a request becomes: one kind, a grid, or a comparison of kinds."""

import numpy as np
import pytest

from fitserve.errors import InvalidRequest
from fitting import fit, labelled, measured, reviews


def test_tune_stores_the_best_of_its_grid():
    model = fit(measured(), "linear", tune={"grid": {"l2": [100, 0.01, 5], "standardize": [True]}, "folds": 3})
    assert [entry["estimator"]["l2"] for entry in model.version.leaderboard] == [0.01, 5, 100]
    assert model.version.estimator["l2"] == 0.01
    assert model.version.metrics.validation["rmse"] == pytest.approx(model.version.leaderboard[0]["mean"], rel=0.01)
    with pytest.raises(InvalidRequest, match="colour"):
        fit(measured(), "linear", tune={"grid": {"colour": [1]}})


def test_auto_compares_a_named_network_that_cannot_be_blended():
    model = fit(reviews(), kinds=["linear", "rnn"], budget_seconds=3)
    assert {entry["estimator"]["kind"] for entry in model.version.leaderboard} == {"auto", "rnn"}


def test_auto_fits_small_counts_with_an_exposure_as_a_rate():
    rng = np.random.default_rng(0)
    x, years = rng.normal(size=2000), rng.uniform(0.1, 1, 2000)
    for most in (1, 2):
        y = rng.poisson(years * np.exp(0.5 * x - 2.5)).clip(max=most)
        model = fit({"x": x, "years": years, "y": y}, exposure="years")
        assert (model.version.task, model.version.estimator["family"]) == ("regression", "poisson")
        one, two = model.predict({"x": [0, 0], "years": [1, 2]})
        assert (one, two) == (pytest.approx(np.exp(-2.5), rel=0.25), pytest.approx(2 * one))


@pytest.mark.parametrize("fields", [{}, {"budget_seconds": 1}])
def test_auto_refuses_an_offset_that_three_classes_cannot_use(fields):
    with pytest.raises(InvalidRequest, match="offset"):
        fit(labelled(3) | {"shift": np.linspace(0, 1, 300)}, offset="shift", **fields)


def test_a_column_is_read_once_for_every_fold_and_candidate(monkeypatch):
    from fitserve.training import columns

    reads, learn = [], columns.learn_schema
    monkeypatch.setattr(columns, "learn_schema", lambda *arguments: reads.append(1) or learn(*arguments))
    fit(labelled(3), "lda", tune={"grid": {"kind": ["lda", "softmax", "naive_bayes"]}}, validation=0.2)
    assert len(reads) == 1
