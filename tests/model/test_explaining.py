import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit

from fitserve.model import explaining
from fitserve.preparation.text import grams_of
from fitting import fit, labelled, measured, reviews, stripes, subset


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
    totals = [each.baseline + sum(each.contributions.values()) for each in model.explain(some)]
    assert_allclose(totals, logit(model.predict(some)[:, 1]), atol=1e-4)


def test_a_linear_contribution_is_the_effect_times_the_distance_from_the_mean():
    columns = labelled(6) | {"years": np.linspace(1, 2, 300)}
    model = fit(columns, "glm", family="poisson", exposure="years")
    (found,), terms = model.explain(subset(columns, [299])), model.terms() | {"group=north": 0}
    effects = np.array([terms[f"group={level}"] for level in columns["group"]])
    expected = {name: terms[name] * (columns[name][299] - columns[name].mean()) for name in "ab"}
    assert found.contributions == pytest.approx(expected | {"group": effects[299] - effects.mean(), "years": np.log(2)})


@pytest.mark.parametrize("kind", ["logistic", "naive_bayes", "mlp", "rnn"])
def test_text_is_explained_by_word(kind):
    model = fit(reviews(), kind, **{"epochs": 10} if kind in ("mlp", "rnn") else {})
    words = model.explain({"text": ["the room was dirty"]}, **{"class": "bad"})[0].words["text"]
    assert next(iter(words)) == "dirty" and words["dirty"] > 0


@pytest.mark.parametrize("rows", [500, 1500], ids=["plain numbers", "learned curves"])
def test_a_networks_contributions_are_those_of_the_function_that_it_learned(rows):
    rng = np.random.default_rng(0)
    a, b, idle = rng.uniform(-2, 2, (3, rows))
    side = rng.choice(["up", "down"], rows)
    columns = {"idle": idle, "a": a, "side": side, "b": b, "y": 3 * a + b**2 + 2 * (side == "up")}
    found = pd.DataFrame(
        each.contributions for each in fit(columns, "mlp", epochs=60).explain(subset(columns, range(40)))
    )
    truth = {"idle": 0 * idle, "a": 3 * (a - a.mean()), "side": 2 * ((side == "up") - np.mean(side == "up")), "b": b**2}
    for name, values in truth.items():
        assert np.abs(found[name] - values[:40]).mean() < 0.2, name


def test_an_offset_adds_itself_to_the_log_odds_of_the_positive_class():
    columns = labelled() | {"shift": np.linspace(-1, 1, 300)}
    model, last = fit(columns, offset="shift"), subset(columns, [299])
    assert [model.explain(last, **{"class": label})[0].contributions["shift"] for label in (1, 0)] == pytest.approx(
        [1, -1]
    )


def test_a_missing_number_and_an_interaction_are_credited_to_their_columns():
    columns = measured()
    columns["a"] = [None if row % 6 == 0 else value for row, value in enumerate(columns["a"])]
    model, some = fit(columns, "linear", interactions=[["a", "b"], ["b", "group"]]), subset(columns, range(7))
    found = model.explain(some)
    assert set(found[0].contributions) == {"a", "b", "group"}
    assert_allclose([each.baseline + sum(each.contributions.values()) for each in found], model.predict(some))


def test_a_long_texts_words_are_each_looked_at_once(monkeypatch):
    words = [f"{'lovely' if index % 2 else 'awful'}{index}" for index in range(400)]
    model, spelt = fit(reviews(), "logistic", l2=0.01), []
    monkeypatch.setattr(explaining, "grams_of", lambda word: (spelt.append(word), grams_of(word))[1])
    (found,) = model.explain({"text": [" ".join(words * 2)]})
    assert spelt == words and found.words["text"]["lovely7"] > 0 > found.words["text"]["awful8"]
