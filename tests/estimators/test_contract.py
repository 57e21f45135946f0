"""What every registered kind must do."""

import math
from contextlib import nullcontext
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fitserve.errors import DomainError, InvalidValue, MissingColumn
from fitserve.estimators.registry import ESTIMATORS
from fitserve.store.files import StorePaths
from fitserve.store.models import ModelStore
from fitting import encoded, fit, labelled, measured, reversals, reviews, stripes, subset, table_of
from simulated_gpu import needs_gpu, simulated_gpu

pytestmark = pytest.mark.parametrize("kind", sorted(ESTIMATORS))
SMALL = {
    "mlp": {"hidden": [8]},
    "cnn": {"architecture": "lenet"},
    "rnn": {"hidden": 8, "embedding": 8, "cell": "gru"},
    "seq2seq": {"hidden": 16, "layers": 1},
}


def data(kind):
    if kind == "seq2seq":
        return reversals(120)
    own = {"cnn": {"image": stripes(120)["image"]}, "rnn": {"text": reviews()["text"]}}.get(kind, {})
    return own | (measured(120) if ESTIMATORS[kind].tasks[0] == "regression" else labelled(2, 120))


def quick(columns, kind, **fields):
    return fit(columns, kind, **({"epochs": 3, "validation": 0} | SMALL[kind] if kind in SMALL else {}) | fields)


@cache
def fitted(kind):
    return quick(data(kind), kind)


def assert_same(kind, found, expected, tolerance):
    if kind == "seq2seq":
        assert list(found) == list(expected)
    else:  # Networks compute in single precision.
        assert_allclose(found, expected, rtol=max(tolerance, 1e-4 if kind in SMALL else 0))


def test_a_reloaded_model_is_the_same(kind, tmp_path):
    store, before = ModelStore(StorePaths(tmp_path)), fitted(kind)
    published = store.publish("m", before.model, before.version, "job")
    after = store.load(store.resolve("m"))[0]
    assert_array_equal(after.predict(table_of(data(kind)), []), before.predict(data(kind)))
    assert encoded(after.summary(slice(None))) == encoded(before.summary)
    assert store.version(store.resolve("m")) == published and published.metrics == before.version.metrics


def test_a_rows_answer_does_not_depend_on_its_batch(kind):
    alone = [fitted(kind).predict(subset(data(kind), [row]))[0] for row in range(10)]
    assert_same(kind, alone, fitted(kind).predict(data(kind))[:10], 1e-10)


def test_training_metrics_are_those_of_serving(kind):
    served, reported = fitted(kind).score(data(kind)), fitted(kind).version.metrics.train
    assert all(served[name] == value or np.allclose(served[name], value) for name, value in reported.items())


def test_units_do_not_change_the_answer(kind):
    if "a" not in (columns := data(kind)):
        pytest.skip("it reads no numbers")
    other = columns | {"a": columns["a"] * 1e-9, "b": columns["b"] * 1e9 + 1e9}
    assert_same(kind, quick(other, kind).predict(other), fitted(kind).predict(columns), 1e-6)


def test_weights_count_like_repeated_rows(kind):
    columns, counts = data(kind), np.arange(120) % 4
    if kind in SMALL:  # Batches would differ, so see instead that rows with all the weight decide the answer.
        twice = subset(columns, [0, 1] * 30) | {"y": (["a b", "b a"] if kind == "seq2seq" else [0, 1])[:1] * 60}
        twice["y"][30:] = ["b a" if kind == "seq2seq" else 1] * 30
        for heavy, label in ((np.arange(60) < 30, twice["y"][0]), (np.arange(60) >= 30, twice["y"][-1])):
            types = {"s": "sequence"} if kind == "seq2seq" else {"text": "text"} if kind == "rnn" else {}
            found = quick(
                twice | {"w": 1 + 99 * heavy}, kind, weight="w", epochs=15, learning_rate=0.02, types=types
            ).predict(twice)[0]
            assert (found if kind == "seq2seq" else found.argmax()) == label
        return
    if ESTIMATORS[kind].blends:  # Folds would differ, so see instead that the answer is the weighted share.
        twice = subset(columns, [0, 1] * 60) | {"y": [0] * 60 + [1] * 60, "w": [1] * 60 + [3] * 60}
        assert fit(twice, kind, weight="w").predict(twice)[:2, 1] == pytest.approx([0.75, 0.75], abs=0.03)
        return
    model = fit(columns | {"w": counts}, kind, weight="w")
    # With the options as resolved: cross-validation would put a repeated row on both sides of a fold.
    repeated = fit(subset(columns, np.repeat(np.arange(120), counts)), **model.version.estimator)
    assert_allclose(model.predict(columns), repeated.predict(columns), atol=1e-6)
    assert np.abs(model.predict(columns) - fitted(kind).predict(columns)).max() > 0.01


def test_bad_input_is_refused_by_name(kind):
    columns, last = data(kind), list(fitted(kind).inputs)[-1]
    row = subset(columns, [0])
    with pytest.raises(MissingColumn, match=repr(last)):
        fitted(kind).predict({name: values for name, values in row.items() if name != last})
    with pytest.raises(InvalidValue, match=repr(last)):
        fitted(kind).predict(row | {last: [{"no": "cell"}]})
    with pytest.raises(InvalidValue, match="negative"):
        quick(columns | {"w": -np.ones(120)}, kind, weight="w")
    with pytest.raises(DomainError, match="no target"):
        quick(columns | {"y": [None] * 120}, kind)
    with pytest.raises(DomainError, match="no such option"):
        quick(columns, kind, colour="red")


def test_two_rows_give_a_model_that_tells_them_apart(kind):
    columns = subset(data(kind), [0, 1]) | {"y": ["a b", "b a"] if kind == "seq2seq" else [0, 1]}
    types = {"rnn": {"text": "text"}, "seq2seq": {"s": "sequence"}}.get(kind, {})
    model = quick(
        columns, kind, types=types, **{"epochs": 150, "learning_rate": 0.01, "dropout": 0} if kind in SMALL else {}
    )
    first, second = model.predict(columns)
    if kind == "seq2seq":
        assert [first, second] == columns["y"]
    else:
        assert np.ravel(first)[-1] < np.ravel(second)[-1]


@pytest.mark.parametrize("gpu", ["simulated", pytest.param("real", marks=needs_gpu)])
def test_a_model_from_a_gpu_serves_on_the_cpu(kind, gpu):
    with simulated_gpu() if gpu == "simulated" else nullcontext() as simulation:
        model = quick(data(kind), kind, on="cuda")
    assert model.version.fit.device == "cuda" and "member_failed" not in model.warnings
    assert simulation is None or simulation.uploads or math.isinf(ESTIMATORS[kind].min_cells_for_gpu)
    if kind in SMALL or ESTIMATORS[kind].blends:
        score = next(iter(model.version.metrics.train))
        assert model.score(data(kind))[score] == pytest.approx(model.version.metrics.train[score], abs=0.05)
    else:
        assert_allclose(model.predict(data(kind)), fitted(kind).predict(data(kind)), rtol=1e-6)


def test_the_summary_ranks_the_columns(kind):
    importance = fitted(kind).summary["importance"]
    shares = [each.importance for each in importance]
    assert {each.column for each in importance} == set(fitted(kind).inputs)
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(1)
