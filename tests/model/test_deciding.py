"""Thresholds and costs that are stored with a version."""

import json

import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score

from fitserve.errors import InvalidRequest
from fitting import encoded, fit, labelled, measured

COSTS = {"false_positive": 1, "false_negative": 4}


def test_predict_and_score_use_the_stored_threshold_unless_told_otherwise(server, name):
    columns = json.loads(encoded(labelled()))
    version = server.fit(name, {"target": "y", "columns": columns, "estimator": {"kind": "logistic"}, "costs": COSTS})
    assert version["threshold"] == {"class": 1, "value": 0.2}
    for given, value in (({}, 0.2), ({"threshold": 0.7}, 0.7)):
        reply = server.predict(name, columns=columns, **given)
        said, y = np.array(reply["probabilities"])[:, 1] >= value, np.array(columns["y"]) == 1
        assert reply["predictions"] == said.astype(int).tolist() and reply["threshold"]["value"] == value
        metrics = server.ok("POST", f"/v1/models/{name}/score", json={"columns": columns} | given)["metrics"]
        cost = np.mean((said & ~y) + 4 * (y & ~said))
        assert (metrics["accuracy"], metrics["cost"]) == pytest.approx((np.mean(said == y), cost))
        expected = {
            "threshold": value,
            "precision": precision_score(y, said),
            "recall": recall_score(y, said),
            "cost": cost,
        }
        assert pytest.approx(expected) in metrics["thresholds"]


def test_costs_correct_for_probabilities_that_are_overconfident():
    rng = np.random.default_rng(0)
    x = rng.normal(size=6000)
    columns = {f"copy{index}": x + rng.normal(0, 0.01, 6000) for index in range(8)}
    columns["y"] = (rng.random(6000) < 1 / (1 + np.exp(-x))).astype(int)
    model = fit(columns, "naive_bayes", costs=COSTS)
    metrics = model.score(columns)
    at_bayes = next(row["cost"] for row in metrics["thresholds"] if row["threshold"] == 0.2)
    assert model.version.threshold["value"] < 0.01 and metrics["cost"] < 0.8 * at_bayes


def test_a_threshold_may_name_one_of_many_classes():
    model = fit(labelled(3), "softmax", threshold={"class": 2, "value": 0})
    assert model.score(labelled(3))["per_class"][2]["recall"] == 1


@pytest.mark.parametrize(
    ("columns", "fields"),
    [
        (measured(), {"threshold": 0.3}),
        (labelled(3), {"threshold": 0.3}),
        (labelled(3), {"costs": COSTS}),
        (labelled(), {"costs": COSTS, "threshold": 0.3}),
    ],
)
def test_what_has_no_meaning_is_refused(columns, fields):
    with pytest.raises(InvalidRequest, match=r"threshold|costs"):
        fit(columns, **fields)


def test_a_doubtful_row_gets_no_class_in_every_format(server, name):
    columns = {"x": [1.0, 2, 3, 6, 4, 7, 8, 9, 5, 5], "y": [0, 0, 0, 0, 1, 1, 1, 1, 0, 1]}
    version = server.fit(name, {"columns": columns, "target": "y", "estimator": "logistic", "min_probability": 0.7})
    path, rows = f"/v1/models/{name}/predict", {"columns": {"x": [0, 5, 10]}}
    assert version["min_probability"] == 0.7 and server.ok("POST", path, json=rows)["predictions"] == [0, None, 1]
    assert None not in server.ok("POST", f"{path}?min_probability=0", json=rows)["predictions"]
    lines = server.http.post(path, json=rows, headers={"Accept": "text/csv"}).text.splitlines()
    assert [line.partition(",")[0] for line in lines[1:]] == ["0", "", "1"]
    tensor = {"name": "x", "datatype": "FP64", "shape": [3], "data": [0, 5, 10]}
    assert server.ok("POST", f"/v2/models/{name}/infer", json={"inputs": [tensor]})["outputs"][0]["data"] == [
        "0",
        "",
        "1",
    ]


def test_score_sets_accuracy_against_the_share_answered():
    model = fit(columns := labelled(3), "softmax", min_probability=0.5)
    metrics, outputs = model.score(columns), model.predict(columns)
    sure = outputs.max(1) >= 0.5
    expected = [sure.mean(), (outputs.argmax(1) == columns["y"])[sure].mean()]
    assert [metrics["answered"], metrics["answered_accuracy"]] == pytest.approx(expected) and 0 < sure.mean() < 1
    assert metrics["coverage"][0] == {"min_probability": 0.01, "answered": 1, "accuracy": metrics["accuracy"]}
    with pytest.raises(InvalidRequest, match="for classifiers"):
        fit(columns | {"y": columns["a"]}, "linear", features=["b"], min_probability=0.5)
