import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics as oracle

from fitserve.data.target import Target
from fitserve.estimators.predictor import GAUSSIAN
from fitserve.model.metrics import metrics_of
from fitting import fit, labelled


@given(st.integers(0, 10**6), st.integers(2, 5), st.booleans())
def test_class_metrics_equal_scikit_learns(seed, classes, weighted):
    rng = np.random.default_rng(seed)
    y = np.append(np.arange(classes), rng.integers(classes, size=40))
    probabilities = rng.integers(1, 5, (len(y), classes)).astype(float)  # Few values, so there are ties.
    probabilities /= probabilities.sum(1, keepdims=True)
    weights = rng.uniform(0.1, 3, len(y)) if weighted else None
    target = Target("y", "classification", list(range(classes)), 1 if classes == 2 else None)
    found = metrics_of(target, GAUSSIAN, y, probabilities, weights)
    guesses, by = probabilities.argmax(1), {"sample_weight": weights}
    scores = probabilities[:, 1] if classes == 2 else probabilities
    np.testing.assert_allclose(found["confusion"], oracle.confusion_matrix(y, guesses, **by))
    expected = {
        "accuracy": oracle.accuracy_score(y, guesses, **by),
        "log_loss": oracle.log_loss(y, probabilities, **by),
        "auc": oracle.roc_auc_score(y, scores, multi_class="ovr", **by),
        "f1": oracle.f1_score(y, guesses, average="binary" if classes == 2 else "macro", **by),
        "brier": oracle.brier_score_loss(y, scores, **by),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@given(st.integers(0, 10**6), st.booleans())
def test_number_metrics_equal_scikit_learns(seed, weighted):
    rng = np.random.default_rng(seed)
    y, guesses = rng.normal(size=(2, 30))
    by = {"sample_weight": rng.uniform(0.1, 3, 30) if weighted else None}
    expected = {
        "r2": oracle.r2_score(y, guesses, **by),
        "rmse": oracle.root_mean_squared_error(y, guesses, **by),
        "mae": oracle.mean_absolute_error(y, guesses, **by),
        "deviance": oracle.mean_squared_error(y, guesses, **by),
    }
    assert metrics_of(Target("y", "regression"), GAUSSIAN, y, guesses, by["sample_weight"]) == pytest.approx(expected)


def test_what_the_rows_leave_undefined_is_null():
    assert metrics_of(Target("y", "regression"), GAUSSIAN, np.array([2.0]), np.array([1.0]), None)["r2"] is None
    one_class = metrics_of(
        Target("y", "classification", [0, 1], 1), GAUSSIAN, np.array([0]), np.array([[0.8, 0.2]]), None
    )
    assert (one_class["accuracy"], one_class["auc"], one_class["f1"]) == (1, None, None)


def test_score_shows_each_class_calibration_and_the_constant_model():
    model, new = fit(labelled(2, 3000), "logistic"), labelled(2, 3000, seed=1)
    metrics, guesses, usual = model.score(new), model.predict(new).argmax(1), labelled(2, 3000)["y"].mean()
    assert_allclose(
        [each["precision"] for each in metrics["per_class"]], oracle.precision_score(new["y"], guesses, average=None)
    )
    assert_allclose(
        [each["recall"] for each in metrics["per_class"]], oracle.recall_score(new["y"], guesses, average=None)
    )
    assert metrics["constant"]["log_loss"] == pytest.approx(oracle.log_loss(new["y"], [usual] * 3000))
    assert metrics["calibration_error"] < 0.04 < model.score(new | {"y": 1 - new["y"]})["calibration_error"]
