"""What boosting takes: gaps, levels, dates, text, families and monotone effects."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitserve.errors import DomainError
from fitting import fit, labelled, reviews, subset


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_missing_value_has_its_own_answer_or_else_takes_the_mean(rng):
    x, z = rng.normal(size=(2, 1000))
    gaps = rng.random(1000) < 0.2
    model = fit({"x": np.where(gaps, None, x), "z": z, "y": np.where(gaps, 10, x) + z}, "boosting")
    assert_allclose(model.predict({"x": [None, 0, 0], "z": [0, 0, None]}), [10, 0, 0], atol=0.3)
    assert [each.column for each in model.notices_for({"x": [None], "z": [None]})] == ["z"]


def test_many_levels_are_learned_and_meaningless_ones_are_not(rng):
    shop, junk, effects = rng.integers(300, size=6000), rng.integers(3000, size=6000), rng.normal(size=300)
    columns = {"shop": [f"s{each}" for each in shop], "junk": [f"j{each}" for each in junk]}
    columns["y"] = effects[shop] + rng.normal(size=6000)
    model = fit(subset(columns, range(4000)), "boosting")
    fresh = model.score(subset(columns, range(4000, 6000)))["rmse"]
    assert fresh < 1.08 and model.version.metrics.validation["rmse"] == pytest.approx(fresh, rel=0.05)
    assert abs(model.predict({"shop": ["new"], "junk": ["new"]})[0]) < 0.4


def test_a_date_gives_its_hour_weekday_and_season(rng):
    when = np.datetime64("2021-01-01T00") + rng.integers(24 * 1095, size=4000)
    stamps = when.tolist()
    y = np.array([3 * (each.hour == 8) + 2 * (each.weekday() == 5) + (each.month == 7) for each in stamps])
    model = fit({"when": when.astype("M8[m]").astype(str), "y": y + rng.normal(0, 0.1, 4000)}, "boosting")
    later = ["2024-03-04T08:00", "2024-03-09T12:00", "2024-07-16T12:00", "2024-03-04T12:00"]
    assert_allclose(model.predict({"when": later}), [3, 2, 1, 0], atol=0.15)


def test_text_counts_beside_a_bend_and_its_words_explain(rng):
    columns, x = reviews(600), rng.uniform(-2, 2, 600)
    good = np.array(columns["y"]) == columns["y"][0]
    columns = {"text": columns["text"], "x": x, "y": 2.0 * good + np.abs(x) * 2}
    model = fit(subset(columns, range(500)), "boosting")
    fresh = subset(columns, range(500, 600))
    assert model.score(fresh)["r2"] > 0.85
    found = model.explain(fresh)[0]
    assert found.baseline + sum(found.contributions.values()) == pytest.approx(model.predict(fresh)[0])
    assert found.words["text"]


def test_a_keyword_can_count_differently_by_context_and_noise_gives_none(rng):
    words = np.array([f"w{index}" for index in range(60)])
    urgent, x = rng.random(1500) < 0.4, rng.uniform(0, 2, 1500)
    texts = [" ".join([*rng.choice(words, 6), *["urgent"] * int(each)]) for each in urgent]
    model = fit({"text": texts, "x": x, "y": urgent * (x > 1) * 4 + rng.normal(0, 0.1, 1500)}, "boosting")
    rows = {"text": [f"w1 w2 w3 w4 w5 w6{end}" for end in (" urgent", " urgent", "")], "x": [0.5, 1.5, 1.5]}
    assert_allclose(model.predict(rows, notices := []), [0, 4, 0], atol=0.6)  # A sum of effects is off by 1.
    assert not notices
    on_noise = fit({"text": texts, "x": x, "y": rng.normal(size=1500)}, "boosting").model
    assert [len(each.preparation.texts) for each in on_noise.members] == [0, 1]


@pytest.mark.parametrize("kind", ["boosting", "mlp"])
@pytest.mark.parametrize("family", [None, "gamma", "tweedie", "negative_binomial", "inverse_gaussian"])
def test_a_family_fits_a_rate_by_its_own_deviance(rng, kind, family):
    x, years = rng.uniform(-1, 1, 3000), rng.uniform(0.5, 2, 3000)
    mean = years * np.where(np.abs(x) < 0.5, 6, 2)
    y = rng.gamma(8, mean / 8) if family in ("gamma", "inverse_gaussian") else rng.poisson(mean)
    quick = {"epochs": 25, "hidden": [16], "members": 1} if kind == "mlp" else {}
    model = fit({"x": x, "years": years, "y": y}, kind, exposure="years", family=family, **quick)
    rows = {"x": [0, 0, 0.8], "years": [1, 3, 1]}
    assert_allclose(found := model.predict(rows), [6, 18, 2], rtol=0.2)
    assert found[1] == pytest.approx(3 * found[0], rel=1e-5) and model.model.distribution.family == (
        family or "poisson"
    )
    explained = model.explain(rows)[1]
    assert explained.baseline + sum(explained.contributions.values()) == pytest.approx(np.log(found[1]), rel=1e-4)
    assert explained.contributions["years"] == pytest.approx(np.log(3))


@pytest.mark.parametrize("kind", ["boosting", "mlp", "auto"])
def test_an_offset_shifts_the_log_odds(kind):
    columns = labelled(2) | {"shift": np.linspace(-1, 1, 300)}
    model = fit(columns, kind, offset="shift", **{"epochs": 2} if kind == "mlp" else {})
    low, high = model.predict(subset(columns, [0, 0]) | {"shift": [0, 2]})
    assert np.log(high[1] / high[0] * low[0] / low[1]) == pytest.approx(2, rel=1e-5)


@pytest.mark.parametrize("extra", [{}, {"time": "t"}])
def test_a_monotone_effect_never_turns_back(rng, extra):
    x, z = rng.uniform(-3, 3, (2, 1500))
    columns = {"x": x, "z": z, "t": np.arange(1500), "y": np.sin(2 * x) * z + x / 3}
    grid = {"x": np.tile(np.linspace(-4, 4, 50), 5), "z": np.repeat(np.arange(-2, 3), 50), "t": np.zeros(250)}
    for sign, holds in ((-1, True), (0, False)):
        steps = np.diff(fit(columns, "boosting", monotone={"x": sign}, **extra).predict(grid).reshape(5, 50))
        assert (steps.max() <= 1e-12) == holds


def test_the_options_are_obeyed_and_shown():
    model = fit(labelled(3), "boosting", trees=7, leaves=3, learning_rate=0.5)
    assert model.summary["trees"] == 21 and model.model.lead.predictor.nodes.sizes.max() == 5
    assert [model.version.estimator[name] for name in ("trees", "leaves", "learning_rate")] == [7, 3, 0.5]


@pytest.mark.parametrize(
    ("classes", "options", "cause"),
    [
        (2, {"monotone": {"aa": 1}}, "Did you mean 'a'"),
        (2, {"monotone": {"a": 1}, "types": {"a": "category"}}, "number or an ordinal"),
        (3, {"monotone": {"a": 1}}, "two classes"),
        (3, {"family": "gamma"}, "above 0"),
        (2, {"power": 1.5}, "tweedie"),
        (2, {"features": []}, "varies"),
    ],
)
def test_what_cannot_work_is_refused(classes, options, cause):
    with pytest.raises(DomainError, match=cause):
        fit(labelled(classes), "boosting", **options)
