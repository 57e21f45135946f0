import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as oracle

from fitserve.data.splits import Splitter
from fitserve.errors import InvalidRequest
from fitting import evaluated, fit, labelled, measured, noise, subset
from serving import CSV, PENGUINS, problem


def splits(columns):
    return [(split.train, split.test) for split in Splitter(len(columns["y"]), 0).folds(4)]


def test_cross_validation_is_refitting_by_hand_with_nothing_leaked():
    columns = measured(60)
    columns["a"] = [None if row % 3 == 0 else value for row, value in enumerate(columns["a"])]
    found = evaluated(columns, "cross_validation", folds=4, estimator={"kind": "linear", "l2": 0.5})
    by_hand = [
        fit(subset(columns, train), "linear", l2=0.5).score(subset(columns, test))["rmse"]
        for train, test in splits(columns)
    ]
    assert found["metrics"]["rmse"] == pytest.approx({"mean": np.mean(by_hand), "std": np.std(by_hand, ddof=1)})


def test_a_class_that_a_fold_never_saw_counts_as_missed():
    columns = labelled(2, 90) | {"site": np.repeat(["a", "b", "c"], 30)}
    columns["y"][:5] = 2
    found = evaluated(columns, "cross_validation", folds=3, group="site", estimator="naive_bayes")
    assert sum(fold["metrics"]["confusion"][2][2] for fold in found["folds"]) == 0


@pytest.mark.parametrize("repeats", [False, True])
def test_bias_variance_and_noise_are_found_where_they_are_known(repeats):
    rng = np.random.default_rng(0)
    x = rng.choice(np.linspace(-1, 1, 41), 1500) if repeats else rng.uniform(-1, 1, 1500)
    found = evaluated(
        {"x": x, "y": 3 * x**2 + rng.normal(0, 0.7, 1500)}, "bias_variance", estimator="linear", rounds=40
    )
    bias = np.var(3 * x**2)
    assert found["bias_squared"] == pytest.approx(bias, rel=0.15)
    assert found["noise"] == pytest.approx(0.49, rel=0.15)
    assert found["variance"] == pytest.approx(2 * (0.49 + bias) / 1500, rel=0.6)
    assert found["bias_squared"] + found["variance"] + found["noise"] == pytest.approx(found["error"])
    assert ("same inputs" in found["noise_method"]) == repeats


def test_the_brier_score_of_a_coin_is_all_noise():
    rng = np.random.default_rng(0)
    found = evaluated(
        {"x": rng.normal(size=1500), "y": rng.integers(2, size=1500)}, "bias_variance", estimator="logistic", rounds=10
    )
    assert (found["loss"], found["noise"], found["bias_squared"]) == (
        "brier",
        pytest.approx(0.25, abs=0.02),
        pytest.approx(0, abs=0.02),
    )


def test_a_learning_curve_closes_its_gap():
    first, *_, last = evaluated(measured(150), "learning_curve", estimator="linear")["points"]
    assert (first["rows"], last["rows"]) == (12, 120)
    assert first["train_error"] < last["train_error"] < last["validation_error"] < first["validation_error"]


def test_predictions_from_elsewhere_are_compared():
    y, shares = [0, 1, 1, 0, 1], [0.2, 0.6, 0.4, 0.5, 0.9]
    assert evaluated({"y": y, "p": shares}, "compare", predictions="p")["metrics"]["auc"] == pytest.approx(
        oracle.roc_auc_score(y, shares)
    )
    labels = evaluated({"y": list("abca"), "p": list("abaa")}, "compare", predictions="p")["metrics"]
    assert (labels["accuracy"], labels["log_loss"]) == (0.75, None)
    assert evaluated({"y": [1.5, 2, 4], "p": [1.5, 2, 1]}, "compare", predictions="p")["metrics"]["mae"] == 1
    sentences = ["the cat sat on the mat", "a dog ran down the road"]
    assert evaluated({"y": sentences, "p": sentences}, "compare", predictions="p")["metrics"]["bleu"] == pytest.approx(
        100
    )


def test_information_is_scikit_learns():
    columns = labelled(3)
    found = evaluated(columns, "information", unit="nats")
    assert found["columns"]["group"]["mutual_information"] == pytest.approx(
        oracle.mutual_info_score(columns["group"], columns["y"])
    )
    assert found["columns"]["a"]["mutual_information"] == pytest.approx(
        oracle.mutual_info_score(pd.qcut(columns["a"], 10).codes, columns["y"])
    )
    assert evaluated(columns, "information")["entropy"] == pytest.approx(found["entropy"] / np.log(2))
    with pytest.raises(InvalidRequest, match="no option 'rounds'"):
        evaluated(columns, "information", rounds=9)


def test_predict_options_and_evaluations_over_http(server, name):
    server.ok("POST", f"/v1/models/{name}/fit?target=species&features=bill_depth_mm", content=PENGUINS, headers=CSV)
    rows = [{"bill_depth_mm": 18.5}, {"bill_depth_mm": 14}]
    found = server.predict(name, rows=rows, threshold={"class": "Chinstrap", "value": 0.2}, top_k=2, entropy=True)
    assert found["predictions"] == ["Chinstrap", "Gentoo"] and found["threshold"] == {
        "class": "Chinstrap",
        "value": 0.2,
    }
    assert [each["class"] for each in found["top_k"][0]] == ["Adelie", "Chinstrap"]
    assert found["entropy"][0] == pytest.approx(-sum(share * np.log(share) for share in found["probabilities"][0]))
    problem(
        server.http.post(f"/v1/models/{name}/predict", json={"rows": rows, "threshold": 0.3}), 422, "invalid_request"
    )
    job = server.ok(
        "POST",
        "/v1/evaluations?method=cross_validation&target=species&kind=lda&group=year&folds=3",
        content=PENGUINS,
        headers=CSV,
    )
    assert job["result"]["metrics"]["accuracy"]["mean"] > 0.95


@pytest.mark.parametrize(
    ("fields", "power"),
    [
        ({"exposure": "years"}, 1),
        ({"estimator": {"kind": "glm", "family": "poisson"}}, 1),
        ({"estimator": {"kind": "glm", "family": "tweedie", "power": 1.3}}, 1.3),
    ],
)
def test_predictions_from_elsewhere_are_measured_by_the_family_named(fields, power):
    columns = {"y": [0, 1, 2, 0, 1, 0], "p": [0.2, 0.8, 1.1, 0.5, 0.4, 0.1], "years": [0.3, 1, 1, 0.5, 0.6, 0.2]}
    found = evaluated(columns, "compare", predictions="p", **fields)["metrics"]
    assert found["deviance"] == pytest.approx(oracle.mean_tweedie_deviance(columns["y"], columns["p"], power=power))


def test_comparing_a_models_own_predictions_gives_its_score():
    columns = labelled(6) | {"years": np.linspace(0.5, 2, 300)}
    columns["y"] = columns["y"] ** 2
    model, fields = fit(columns, "glm", family="negative_binomial", exposure="years"), {"exposure": "years"}
    estimator = {"kind": "glm", "family": "negative_binomial"}
    found = evaluated(
        columns | {"p": model.predict(columns)}, "compare", predictions="p", estimator=estimator, **fields
    )
    assert found["metrics"]["deviance"] == pytest.approx(model.score(columns)["deviance"], rel=1e-5)


def test_noise_pasted_four_times_cross_validates_at_chance():
    found = evaluated(subset(noise(40, 30), np.tile(np.arange(40), 4)), "cross_validation")
    assert found["metrics"]["accuracy"]["mean"] < 0.7
    assert "duplicate_rows" in [each.code for each in found["warnings"]]
