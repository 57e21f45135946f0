"""Importance, and the effect curves."""

import numpy as np
import pytest

from fitting import fit, noise, reviews


def test_a_linear_models_importance_and_effects_are_its_coefficients():
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=2000), rng.normal(0, 100, 2000), rng.choice(["p", "q"], 2000)
    summary = fit({"a": a, "b": b, "c": c, "y": 3 * a + b / 100 + (c == "q") / 2}, "linear").summary
    shares, effects = {each.column: each.importance for each in summary["importance"]}, summary["effects"]
    assert list(shares) == ["a", "b", "c"] and shares["a"] / shares["b"] == pytest.approx(3, rel=0.2)
    assert np.diff(effects[0].predictions) / np.diff(effects[0].values) == pytest.approx(3)
    assert effects[2].values == ["p", "q"] and np.diff(effects[2].predictions) == pytest.approx(0.5)


def test_a_wide_tables_few_real_columns_are_found():
    columns = noise(600, 300)
    last = [name for name in columns if name != "y"][-2:]
    columns["y"] = 2 * columns[last[0]] + columns[last[1]]
    importance = fit(columns, "linear", l1=0.05).summary["importance"]
    assert [each.column for each in importance[:2]] == last and len(importance) == 100


def test_a_text_outranks_a_column_of_noise():
    model = fit(reviews() | {"junk": np.random.default_rng(5).normal(size=120)}, "logistic")
    assert model.summary["importance"][0].column == "text" and model.summary["importance"][0].importance > 0.8
