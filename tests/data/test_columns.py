import numpy as np
import pytest

from fitserve.errors import InvalidRequest, InvalidTarget, InvalidValue, MissingColumn
from fitting import fit, labelled, measured

WOOD = {"wood": ["ash", "ash", "ash", "oak"], "x": [1, 2, 3, 2], "y": [1, 2, 3, 10]}


def codes(notices):
    return [notice.code for notice in notices]


def test_an_unseen_level_gets_the_mean_effect_and_a_missing_one_the_commonest():
    notices = []
    found = fit(WOOD, "linear").predict({"wood": ["yew", None, " OAK"], "x": [2, 2, 2]}, notices)
    assert found == pytest.approx([0.75 * 2 + 0.25 * 10, 2, 10])
    assert sorted(codes(notices)) == ["unseen_category", "values_filled"]


def test_a_key_may_be_absent_only_if_training_had_gaps():
    model = fit({"a": [1, 2, None, 6, 3], "b": [1, 3, 2, 7, 1], "y": [1.5, 2, 3, 4, 2]}, "linear")
    assert model.predict([{"b": 2}]) == pytest.approx(model.predict([{"a": 3, "b": 2}]))
    with pytest.raises(MissingColumn) as caught:
        model.predict([{"a": 1, "b": 2}, {"a": 1}])
    assert (caught.value.column, caught.value.row) == ("b", 1)


def test_constants_and_identifiers_are_set_aside_but_a_plain_count_is_not():
    rows = range(30)
    columns = {"id": list(rows), "dose": list(rows), "code": [f"k{row}" for row in rows], "rate": [0.3, 0.1 + 0.2] * 15}
    model = fit(columns | {"y": [row * 1.5 + row % 2 for row in rows]}, "linear")
    assert model.inputs == {"dose": "number"}
    assert {notice.column for notice in model.version.warnings if notice.code == "column_ignored"} == {
        "id",
        "code",
        "rate",
    }


def test_booleans_are_a_category_in_json_and_in_a_file():
    model = fit({"smoke": [True, False, True, False], "y": [3, 1, 3.5, 1.5]}, "linear")
    assert model.terms() == pytest.approx({"intercept": 1.25, "smoke=true": 2})
    assert model.predict("smoke\nTRUE\nFalse\n") == pytest.approx([3.25, 1.25])


def test_a_reference_level_can_be_chosen():
    model = fit(WOOD, "linear", types={"wood": {"type": "category", "reference": "oak"}})
    assert model.terms() == pytest.approx({"intercept": 8, "wood=ash": -8, "x": 1})
    with pytest.raises(InvalidRequest, match="no level 'elm'"):
        fit(WOOD, "linear", types={"wood": {"type": "category", "reference": "elm"}})


@pytest.mark.parametrize("labels", [[False, True], [2, 10], ["10", "2"], [0.5, 1.5], ["No", "yes"]])
def test_labels_come_back_sorted_and_as_sent(labels):
    columns = labelled()
    model = fit(columns | {"y": [labels[index] for index in columns["y"]]}, "logistic")
    assert repr(model.version.classes) == repr(labels)


def test_the_event_is_the_plain_one_or_the_last_or_the_one_named():
    columns = labelled()

    def slope(labels, **fields):
        model = fit(columns | {"y": [labels[index] for index in columns["y"]]}, "logistic", **fields)
        return np.sign(model.terms()["a"]), model.version.positive, "positive_assumed" in model.warnings

    assert slope(["no", "Yes"]) == (1, "Yes", False)
    assert slope(["stay", "leave"]) == (-1, "stay", True)
    assert slope(["stay", "leave"], positive="leave") == (1, "leave", False)


def test_auto_tells_the_task_from_the_target():
    assert fit(measured()).version.estimator["kind"] == "linear"
    assert fit(labelled()).version.estimator["kind"] == "logistic"
    few = fit(labelled(4))
    assert few.version.estimator["kind"] == "softmax" and "task_inferred" in few.warnings
    assert fit(labelled(4), task="regression").version.estimator["kind"] == "linear"


def test_validation_is_from_held_out_rows_and_the_model_from_all():
    rng = np.random.default_rng(0)
    noise = {f"x{index}": rng.normal(size=100) for index in range(40)} | {"y": rng.normal(size=100)}
    model = fit(noise, "linear", validation=0.3)
    assert model.version.metrics.validation["r2"] < 0 < 0.25 < model.version.metrics.train["r2"]
    assert model.terms() == fit(noise, "linear").terms()
    assert fit(noise).version.metrics.validation["r2"] < 0.1


def test_an_error_names_the_row_as_sent_though_others_were_dropped():
    with pytest.raises(InvalidValue, match="Line 5") as caught:
        fit("x,w,y\n1,1,\n2,1,\n3,1,3\n4,-1,4\n", "linear", weight="w")
    assert (caught.value.column, caught.value.row) == ("w", 3)


@pytest.mark.parametrize(
    ("y", "kind"), [(["a", "b", "c"], "linear"), (["a", "b", "c"], "logistic"), (["a", "a", None], "softmax")]
)
def test_a_target_that_does_not_suit_the_kind(y, kind):
    with pytest.raises(InvalidTarget):
        fit({"x": [1, 2, 4], "y": y}, kind)
