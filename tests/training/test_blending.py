"""The fit with no options."""

from functools import cache, partial

import numpy as np
import psutil
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fitting
from fitserve.estimators.boosting.pool import POOL
from fitserve.estimators.discriminant.kinds import Qda
from fitserve.estimators.run import Checkpoints, Run
from fitserve.store.files import StorePaths
from fitserve.store.models import ModelStore
from fitserve.training.blending import blend, portfolio, trials
from fitserve.training.spec import FitSpec
from fitserve.training.train import train
from fitting import labelled, noise, subset, table_of

fit = partial(fitting.fit, kind="auto")


def bent(rows, seed=0):
    """Amounts near zero, with a step, a product and a level. The noise has a spread of 0.2."""
    rng = np.random.default_rng(seed)
    (a, b, junk), c = rng.uniform(-2, 2, (3, rows)), rng.choice(list("pqr"), rows)
    y = (a * b).clip(min=0) + 2 * (a > 1) + (c == "p") + rng.normal(0, 0.2, rows)
    return {"a": a, "b": b, "c": c, "junk": junk, "y": y.clip(min=0)}


@cache
def blended():
    return fit(bent(700))


def kinds_of(model):
    return {each["kind"] for each in model.version.members}


def test_the_blend_sees_what_a_line_cannot_and_its_figure_holds():
    model, fresh = blended(), bent(3000, 1)
    found = model.score(fresh)["rmse"]
    assert found < 0.3 < 0.8 < fit(bent(700), kinds=["linear"]).score(fresh)["rmse"]
    assert 0.95 * found < model.version.metrics.validation["rmse"] < 1.4 * found
    assert {entry["estimator"]["kind"] for entry in model.version.leaderboard} == {"linear", "boosting", "mlp"}
    assert [each.column for each in model.summary["importance"]] == ["a", "b", "c", "junk"]


def test_the_same_request_gives_the_same_model_and_it_is_stored_whole(tmp_path):
    store, again = ModelStore(StorePaths(tmp_path)), fit(bent(700))
    store.publish("m", again.model, again.version, "job")
    stored = store.load(store.resolve("m"))[0]
    assert_array_equal(stored.predict(table_of(bent(50, 1)), []), blended().predict(bent(50, 1)))


def test_no_prediction_is_negative_and_explanations_still_add_up():
    predictions = blended().predict(rows := bent(400, 1))
    assert predictions.min() == 0
    totals = [each.baseline + sum(each.contributions.values()) for each in blended().explain(rows)]
    assert_allclose(totals, predictions, atol=1e-9)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_blend_of_classes_is_calibrated_and_explained(classes):
    def table(rows, seed):
        columns = bent(rows, seed)
        return columns | {"y": np.digitize(columns["y"] + columns.pop("junk") / 2, [0.5, 2][: classes - 1])}

    model = fit({name: values for name, values in table(1200, 0).items() if name != "junk"})
    assert len(model.version.members) > 1 and model.score(table(4000, 1))["calibration_error"] < 0.04
    logs = np.log(model.predict(rows := table(20, 2)))
    totals = [each.baseline + sum(each.contributions.values()) for each in model.explain(rows, **{"class": 1})]
    assert_allclose(totals, (logs[:, 1] - logs.mean(1)) * (2 if classes == 2 else 1), atol=1e-8)


def test_a_linear_table_keeps_the_linear_model_alone_but_for_luck():
    draws = (np.random.default_rng(seed).normal(size=(4, 600)) for seed in range(5))
    tables = [{"a": a, "b": b, "c": c, "y": 2 * a - b + error} for a, b, c, error in draws]
    alone = [(each, model) for each in tables if kinds_of(model := fit(each)) == {"linear"}]
    assert len(alone) >= 4
    columns, model = alone[0]
    plain = fit(columns, kind="linear", l2="auto")
    assert model.terms() == pytest.approx(plain.terms()) and fit(columns, kinds=["linear"]).terms() == plain.terms()


def test_on_noise_the_figure_is_no_better_than_chance():
    losses = [fit(noise(300, 10, seed)).version.metrics.validation["log_loss"] for seed in range(3)]
    assert np.mean(losses) > np.log(2) - 0.008


@pytest.mark.parametrize("kind", ["auto", "boosting"])
def test_with_time_a_trend_carries_on(kind):
    def days(start, count):
        index = np.arange(start, start + count)
        x = np.random.default_rng(start).uniform(-2, 2, count)
        return {"day": (np.datetime64("2020-01-01") + index).astype(str), "x": x, "y": index / 20 + 5 * np.abs(x)}

    model, later = fit(days(0, 1000), kind=kind, time="day"), days(1300, 100)
    assert model.score(later)["mae"] < 1.5  # A trend that stopped would be off by 17.


def test_with_an_exposure_the_blend_is_a_rate():
    columns, rng = bent(2000), np.random.default_rng(0)
    columns["years"] = rng.uniform(0.2, 2, 2000)
    columns["y"] = rng.poisson(columns["years"] * (1 + columns["y"]))
    model = fit(columns, exposure="years")
    one, two = model.predict(subset(columns, [0, 0]) | {"years": [1, 2]})
    assert two == pytest.approx(2 * one) and len(model.version.members) > 1
    assert model.predict(columns).sum() == pytest.approx(columns["y"].sum(), rel=0.03)


def test_named_kinds_take_part_and_one_that_fails_is_left_out(monkeypatch):
    a, b = np.random.default_rng(0).normal(size=(2, 600))
    columns, kinds = {"a": a, "b": b, "y": a * b > 0}, ["linear", "naive_bayes", "lda", "qda"]
    model = fit(columns, kinds=kinds)
    assert model.version.members[0]["kind"] == "qda" and model.score(columns)["accuracy"] > 0.9
    monkeypatch.setattr(Qda, "fit", lambda *_: np.linalg.cholesky(np.zeros((2, 2))))
    model = fit(columns, kinds=kinds)
    assert "member_failed" in model.warnings and "qda" not in kinds_of(model)


def run_with(columns, **surroundings):
    return train(table_of(columns), FitSpec(target="y"), Run(torch.device("cpu"), **surroundings))[:2]


def test_the_death_of_a_tree_process_costs_that_fit_its_trees_alone():
    def kill_the_trees(_):
        for process in psutil.Process().children():
            if not killed and "spawn_main" in " ".join(process.cmdline()) and process.status() == "running":
                killed.append(process)
                process.kill()

    killed = []
    _, version = run_with(bent(700), progress=kill_the_trees)
    assert "member_failed" in {each.code for each in version.warnings} and version.metrics.validation["r2"] > 0.8
    assert fit(labelled(), kind="boosting").summary["trees"]


class Kept(Checkpoints):
    def __init__(self, shelf, name=""):
        self.shelf, self.name = shelf, name

    def save(self, arrays):
        self.shelf[self.name] = arrays

    def load(self):
        return dict(self.shelf.get(self.name, {}))

    def of(self, member):
        return Kept(self.shelf, f"{self.name}.{member}")


def test_a_fit_that_is_run_again_keeps_the_forests_that_it_had(monkeypatch):
    def crash_after_the_trees(shown):
        stages.append(shown.get("member"))
        if len(shelf) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(trials, "_WORTH_SAVING_SECONDS", 0)
    shelf, stages = {}, []
    with pytest.raises(KeyboardInterrupt):
        run_with(bent(700), progress=crash_after_the_trees, checkpoints=Kept(shelf))
    monkeypatch.setattr(POOL, "grow", None)
    model, version = run_with(bent(700), checkpoints=Kept(shelf))
    assert version.fit.resumed and "mlp" in stages
    monkeypatch.undo()
    assert_array_equal(model.predict(table_of(bent(50, 1)), []), blended().predict(bent(50, 1)))


def test_a_budget_that_has_run_out_starts_no_more_members_and_samples_the_rows(monkeypatch):
    monkeypatch.setattr(blend, "_CELLS_A_BUDGET_SECOND", 1)
    monkeypatch.setattr(blend, "_MIN_SAMPLED_ROWS", 500)
    monkeypatch.setattr(blend, "_SHARE_FOR_MEMBERS", 0)
    model = fit(bent(700), budget_seconds=1)
    assert len(model.version.members) == 1 and "rows_dropped" in model.warnings
    assert model.version.fit.rows == pytest.approx(500, abs=2)


def test_a_table_with_little_noise_gets_a_second_turn_and_a_noisy_one_does_not(monkeypatch):
    monkeypatch.setattr(portfolio, "_MIN_ROWS_FOR_SECOND_TURN", 0)
    columns = bent(400)
    columns["y"] = np.sin(2 * columns["a"]) * columns["b"]
    assert [len(fit(each).version.leaderboard) for each in (columns, noise(400, 4))] == [7, 5]


def test_the_plan_for_a_large_table_works_on_a_small_one(monkeypatch):
    monkeypatch.setattr(portfolio, "LARGE_ROWS", 400)
    model = fit(bent(2000))
    assert model.version.metrics.validation_source.startswith("200 held-out rows")
    assert model.score(bent(1000, 1))["rmse"] < 0.33 and model.version.fit.rows == 2000
