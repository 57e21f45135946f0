"""What every registered kind must do."""

from functools import cache

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from fitserve.errors import DomainError, InvalidValue, MissingColumn
from fitserve.estimators.registry import ESTIMATORS
from fitserve.store.files import Layout
from fitserve.store.models import ModelStore
from fitting import encoded, fit, labelled, measured, subset, table_of

pytestmark = pytest.mark.parametrize("kind", sorted(ESTIMATORS))


def data(kind):
    return measured(120) if ESTIMATORS[kind].tasks[0] == "regression" else labelled(2, 120)


@cache
def fitted(kind):
    return fit(data(kind), kind)


def test_a_reloaded_model_is_the_same(kind, tmp_path):
    store, before = ModelStore(Layout(tmp_path)), fitted(kind)
    store.publish("m", before.model, before.version, "job")
    after = store.load(store.resolve("m"))[0]
    assert_array_equal(after.predict(table_of(data(kind)), []), before.predict(data(kind)))
    assert encoded(after.summary(slice(None))) == encoded(before.summary)
    assert store.version(store.resolve("m")) == before.version


def test_a_rows_answer_does_not_depend_on_its_batch(kind):
    alone = [fitted(kind).predict(subset(data(kind), [row]))[0] for row in range(10)]
    assert_allclose(alone, fitted(kind).predict(data(kind))[:10], rtol=1e-10)


def test_training_metrics_are_those_of_serving(kind):
    served, reported = fitted(kind).score(data(kind)), fitted(kind).version.metrics.train
    assert all(np.allclose(served[name], value) for name, value in reported.items())


def test_units_do_not_change_the_answer(kind):
    columns = data(kind)
    other = columns | {"a": columns["a"] * 1e-9, "b": columns["b"] * 1e9 + 1e9}
    assert_allclose(fit(other, kind).predict(other), fitted(kind).predict(columns), rtol=1e-6)


def test_weights_count_like_repeated_rows(kind):
    columns, counts = data(kind), np.arange(120) % 4
    model = fit(columns | {"w": counts}, kind, weight="w")
    # With the options as resolved: cross-validation would put a repeated row on both sides of a fold.
    repeated = fit(subset(columns, np.repeat(np.arange(120), counts)), **model.version.estimator)
    weighted = model.predict(columns)
    assert_allclose(weighted, repeated.predict(columns), atol=1e-6)
    assert np.abs(weighted - fitted(kind).predict(columns)).max() > 0.01


def test_bad_input_is_refused_by_name(kind):
    columns = data(kind)
    with pytest.raises(MissingColumn, match="'b'"):
        fitted(kind).predict({"a": [1], "group": ["west"]})
    with pytest.raises(InvalidValue, match="'many'"):
        fitted(kind).predict({"a": ["many"], "b": [1], "group": ["west"]})
    with pytest.raises(InvalidValue, match="negative"):
        fit(columns | {"w": -np.ones(120)}, kind, weight="w")
    with pytest.raises(DomainError, match="no target"):
        fit(columns | {"y": [None] * 120}, kind)
    with pytest.raises(DomainError, match="no such option"):
        fit(columns, kind, colour="red")


def test_two_rows_give_a_model_or_a_reason(kind):
    try:
        model = fit({"a": [1, 2], "b": [5, 3], "group": ["p", "q"], "y": [0, 1]}, kind)
    except DomainError as error:
        assert error.code != "internal_error"
    else:
        assert np.isfinite(model.predict({"a": [1.5], "b": [9], "group": ["r"]})).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_from_a_gpu_serves_on_the_cpu(kind):
    model = fit(data(kind), kind, on="cuda")
    assert model.version.fit.device == "cuda"
    assert_allclose(model.predict(data(kind)), fitted(kind).predict(data(kind)), rtol=1e-6)
