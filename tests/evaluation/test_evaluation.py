import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from numpy.testing import assert_allclose
from scipy.special import logit
from sklearn import metrics as oracle

from fitserve.errors import InvalidRequest
from fitserve.estimators.base import Run
from fitserve.evaluation.evaluate import evaluate
from fitserve.evaluation.spec import EvaluationSpec
from fitserve.evaluation.splits import splits_of
from fitserve.model.answers import PredictOptions, answers_of
from fitserve.model.explaining import ExplainOptions, explain_rows
from fitserve.model.task import resolve
from fitserve.validation import validated
from fitting import fit, labelled, matrix, measured, reviews, stripes, subset, table_of
from serving import CSV, PENGUINS, problem


def evaluated(columns, method, **fields):
    spec = validated(EvaluationSpec, {"target": "y", "method": method} | fields)
    return evaluate(table_of(columns), spec, Run(torch.device("cpu")))


def splits(columns, **how):
    task = resolve(
        table_of(columns),
        validated(EvaluationSpec, {"target": "y", "method": "cross_validation"} | how),
        Run(torch.device("cpu")),
    )
    return splits_of(task, 4, **how)


def test_folds_are_stratified_or_keep_groups_together_or_run_forward():
    columns = {
        "y": [0] * 80 + [1] * 20,
        "shop": np.arange(100) % 7,
        "day": [f"2024-01-{28 - row % 25:02}" for row in range(100)],
    }
    assert [int((split.test >= 80).sum()) for split in splits(columns)] == [5] * 4
    assert all(not set(train % 7) & set(test % 7) for train, test in splits(columns, group="shop"))
    assert all((train % 25).min() > (test % 25).max() for train, test in splits(columns, time="day"))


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


def test_tune_stores_the_best_of_its_grid():
    model = fit(measured(), "linear", tune={"grid": {"l2": [100, 0.01, 5], "standardize": [True]}, "folds": 3})
    assert [entry["estimator"]["l2"] for entry in model.version.leaderboard] == [0.01, 5, 100]
    assert model.version.estimator["l2"] == 0.01
    assert model.version.metrics.validation["rmse"] == model.version.leaderboard[0]["mean"]
    with pytest.raises(InvalidRequest, match="colour"):
        fit(measured(), "linear", tune={"grid": {"colour": [1]}})


def test_auto_with_a_budget_finds_a_kind_that_sees_what_a_line_cannot():
    a, b = np.random.default_rng(0).normal(size=(2, 600))
    model = fit({"a": a, "b": b, "y": a * b > 0}, budget_seconds=3)
    assert {entry["estimator"]["kind"] for entry in model.version.leaderboard} >= {"auto", "lda", "qda"}
    assert model.version.estimator["kind"] in ("qda", "mlp") and model.version.metrics.validation["accuracy"] > 0.85


@pytest.mark.parametrize("columns", [measured(), labelled(3)], ids=["number", "class"])
def test_a_column_that_gives_the_target_away_is_pointed_out(columns):
    give_away = columns["y"] * 1.2 if columns["y"].dtype == float else np.array(["p", "q", "r"])[columns["y"]]
    assert [
        each.column for each in fit(columns | {"later": give_away}).version.warnings if each.code == "target_leak"
    ] == ["later"]
    assert "target_leak" not in fit(columns | {"y": columns["a"] / 300 + columns["b"] * 1000}).warnings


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


def intervals(model, columns, kind):
    features = model.model.encode(table_of(columns), [])
    return answers_of(
        model.model, features, model.model.outputs(features), PredictOptions(interval=kind, level=0.9)
    ).intervals


def test_intervals_are_statsmodels():
    columns, counts = measured(), labelled(6)
    theirs = sm.OLS(columns["y"], sm.add_constant(matrix(columns))).fit().get_prediction()
    for kind in ("confidence", "prediction"):
        assert_allclose(
            intervals(fit(columns, "linear"), columns, kind), theirs.conf_int(kind == "prediction", alpha=0.1)
        )
    poisson = fit(counts, "glm", family="poisson")
    theirs = sm.GLM(counts["y"], sm.add_constant(matrix(counts)), sm.families.Poisson()).fit(tol=1e-12).get_prediction()
    assert_allclose(intervals(poisson, counts, "confidence"), theirs.conf_int(alpha=0.1), rtol=1e-6)
    low, high = intervals(poisson, counts, "prediction").T
    assert np.mean((low <= counts["y"]) & (counts["y"] <= high)) > 0.88 and high.max() < 12
    with pytest.raises(InvalidRequest, match="no penalty"):
        intervals(fit(columns), columns, "confidence")


def explained(model, columns, **options):
    return explain_rows(model.model, table_of(columns), ExplainOptions(**options), [])


@pytest.mark.parametrize("kind", ["logistic", "softmax", "maxent", "naive_bayes", "lda", "qda", "mlp", "rnn", "cnn"])
def test_contributions_add_up_to_the_log_odds(kind):
    columns = (
        labelled(2, 120) | {"text": reviews()["text"]} | ({"image": stripes(120)["image"]} if kind == "cnn" else {})
    )
    options = (
        {"epochs": 2}
        if kind in ("mlp", "rnn", "cnn")
        else {}
        if kind == "naive_bayes"
        else {"interactions": [["a", "group"]]}
    )
    model, some = fit(columns, kind, **options), subset(columns, range(6))
    totals = [each.baseline + sum(each.contributions.values()) for each in explained(model, some)]
    assert_allclose(totals, logit(model.predict(some)[:, 1]), atol=1e-4)


def test_a_linear_contribution_is_the_effect_times_the_distance_from_the_mean():
    columns = labelled(6) | {"years": np.linspace(1, 2, 300)}
    model = fit(columns, "glm", family="poisson", exposure="years")
    (found,), terms = explained(model, subset(columns, [299])), model.terms() | {"group=north": 0}
    effects = np.array([terms[f"group={level}"] for level in columns["group"]])
    expected = {name: terms[name] * (columns[name][299] - columns[name].mean()) for name in "ab"}
    assert found.contributions == pytest.approx(expected | {"group": effects[299] - effects.mean(), "years": np.log(2)})


@pytest.mark.parametrize("kind", ["logistic", "naive_bayes", "mlp", "rnn"])
def test_text_is_explained_by_word(kind):
    model = fit(reviews(), kind, **{"epochs": 10} if kind in ("mlp", "rnn") else {})
    words = explained(model, {"text": ["the room was dirty"]}, **{"class": "bad"})[0].words["text"]
    assert next(iter(words)) == "dirty" and words["dirty"] > 0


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
