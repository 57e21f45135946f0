"""A held-out figure must be one that fresh rows would bear out."""

import numpy as np
import pytest

from fitserve.data.held_out import HeldOut, chosen_without_each_part
from fitting import fit, measured, noise, subset


def test_tuning_on_noise_reports_chance():
    grid = {"l1": [0, 0.02, 0.05, 0.07], "l2": [0.01]}
    found = [fit(noise(100, 10, seed), "logistic", tune={"grid": grid, "metric": "auc"}).version for seed in range(10)]
    winners = np.mean([each.leaderboard[0]["mean"] for each in found])
    reported = np.mean([each.metrics.validation["auc"] for each in found])
    assert reported < 0.52 and reported < winners - 0.02
    assert "winner for each part" in found[0].metrics.validation_source


def test_validation_rows_are_kept_from_the_search_too(monkeypatch):
    from fitserve.training import search

    sizes, refit = [], search.Refit
    monkeypatch.setattr(search, "Refit", lambda task, rows, *rest: sizes.append(len(rows)) or refit(task, rows, *rest))
    model = fit(measured(200), "linear", tune={"grid": {"l2": [0, 1]}, "folds": 2}, validation=0.4)
    assert sizes == [60] * 4 + [100] * 4
    assert model.version.metrics.validation_source.startswith("80 held-out rows")


def test_a_networks_figure_has_not_seen_the_choice_of_its_epoch():
    found = [fit(noise(120, 10, seed), "mlp", hidden=[32], members=1, seed=seed) for seed in range(12)]
    least = np.mean([min(epoch.validation_loss for epoch in each.summary["epochs"]) for each in found])
    reported = np.mean([each.version.metrics.validation["log_loss"] for each in found])
    fresh = np.mean([each.score(noise(2000, 10, 99))["log_loss"] for each in found])
    assert least < np.log(2) < reported
    assert reported == pytest.approx(fresh, abs=0.06)


def test_each_part_takes_the_candidate_that_won_without_it():
    candidates = [HeldOut(np.arange(3), np.full(3, value), np.arange(3), "3 folds") for value in (10.0, 20.0)]
    found = chosen_without_each_part(candidates.__getitem__, np.array([[0, 5, 5], [9, 4, 4]]), "winner")
    assert found.outputs.tolist() == [20, 10, 10] and found.mixed


def test_a_network_counts_only_the_rows_that_it_was_fitted_on():
    version = fit(measured(500), "mlp", epochs=1).version
    assert (version.fit.rows, version.fit.held_out_rows, version.data.rows) == (450, 50, 500)


HOLDING_OUT = {
    "l2": ("linear", {"l2": "auto"}),
    "auto": ("auto", {}),
    "validation": ("linear", {"l2": 1e-3, "validation": 0.25}),
    "tune": ("linear", {"tune": {"grid": {"l2": [1e-3, 10]}}}),
    "budget": ("auto", {"budget_seconds": 1}),
    "early stopping": ("mlp", {"epochs": 40, "validation": 0.25}),
}


@pytest.mark.parametrize("how", HOLDING_OUT)
def test_every_held_out_split_keeps_groups_together(how):
    """The columns tell the patient, and nothing else."""
    rng, (kind, options) = np.random.default_rng(0), HOLDING_OUT[how]
    patient = np.repeat(np.arange(40), 8)
    columns = {f"x{index}": rng.normal(size=40)[patient] + rng.normal(0, 0.01, 320) for index in range(45)}
    columns |= {"patient": patient, "y": rng.normal(size=40)[patient] + rng.normal(0, 0.01, 320)}
    grouped = fit(columns, kind, group="patient", **options)
    assert (
        grouped.version.metrics.validation["r2"]
        < 0.4
        < 0.8
        < fit(columns, kind, **options).version.metrics.validation["r2"]
    )
    assert "patient" not in grouped.inputs and "'patient'" in grouped.version.metrics.validation_source


@pytest.mark.parametrize("how", HOLDING_OUT)
def test_every_held_out_split_runs_forward_in_time(how):
    """Each week has a level of its own, which no earlier week tells."""
    rng, (kind, options) = np.random.default_rng(0), HOLDING_OUT[how]
    day = rng.permutation(480)
    columns = {"day": day, "week": [f"w{each // 12}" for each in day], "y": rng.normal(size=40)[day // 12]}
    timed = fit(columns, kind, time="day", **options)
    assert (
        timed.version.metrics.validation["r2"]
        < 0.3
        < 0.7
        < fit(columns, kind, **options).version.metrics.validation["r2"]
    )
    assert "day" in timed.inputs and "later in 'day'" in timed.version.metrics.validation_source


def test_a_group_is_never_given_in_vain():
    columns = measured() | {"shop": np.arange(300) % 10}
    assert fit(columns, "linear").version.metrics.validation_source is None
    assert "5 folds" in fit(columns, "linear", group="shop").version.metrics.validation_source


@pytest.mark.parametrize(
    ("kind", "options"), [("auto", {}), ("mlp", {"epochs": 30}), ("lda", {"shrinkage": 0.1, "validation": 0.3})]
)
def test_copies_of_rows_do_not_flatter_a_fit(kind, options):
    model = fit(subset(noise(100, 80), np.tile(np.arange(100), 4)), kind, **options)
    assert model.version.metrics.validation["accuracy"] < 0.75 and "duplicate_rows" in model.warnings


def test_the_constant_guess_is_scored_on_the_rows_of_the_models_figure():
    rng = np.random.default_rng(0)
    columns = {"x": rng.normal(size=20_000), "y": rng.standard_t(2, 20_000)}
    assert fit(columns, "linear").model.plots.constant["rmse"] == pytest.approx(columns["y"].std())
    held = fit(columns, "linear", tune={"grid": {"l2": [1e9]}})
    assert held.model.plots.constant["rmse"] == pytest.approx(held.version.metrics.validation["rmse"], rel=1e-3)
