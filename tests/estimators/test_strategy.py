"""Every branch that a problem's size chooses is forced on small data, and must give the same answer."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from fitserve import cores
from fitserve.estimators.convex import strategy as convex
from fitserve.estimators.convex.objective import LinearObjective
from fitserve.estimators.design import strategy as design
from fitserve.solvers import newton
from fitting import fit, labelled, measured

SHARDED = {
    (design, "MIN_WORK_A_LANE"): 1,
    (design, "SHARD_CELLS"): 200,
    (design, "MIN_ENTRIES_A_TABLE_CELL"): 1,
    (design, "MAX_CELLS_ON_ONE_CORE"): 0,
}
SAMPLED = {(design, "MIN_SAMPLE_ROWS"): 100, (design, "SAMPLE_ROWS_A_COLUMN"): 1}
IN_BLOCKS = {(design, "MAX_CELLS_PACKED_DENSELY"): 0}
LBFGS = {(convex, "MAX_NEWTON_WORK"): 0}
BRANCHES = {
    "blocks": IN_BLOCKS | {(design, "MAX_BUNDLE_CELLS"): 0},
    "bundles": IN_BLOCKS,
    "shards": IN_BLOCKS | SHARDED,
    "small pieces in threads": IN_BLOCKS | {(cores, "CACHE_BYTES"): 512, (cores, "MIN_CELLS_FOR_THREADS"): 0},
    "cholesky": {(convex, "MIN_CHOLESKY_WORK"): 0},
    "rank by the gram matrix": {(design, "MAX_QR_WORK"): 0},
    "lbfgs": LBFGS,
    "lbfgs on a sample": LBFGS | SAMPLED,
    "kronecker": LBFGS | {(convex, "MAX_OUTPUTS_A_FULL_HESSIAN"): 0, (convex, "MAX_EXACT_HESSIAN_WORK"): 0},
    "nearly diagonal": LBFGS | IN_BLOCKS | {(convex, "MAX_PASSES_A_HESSIAN"): 0},
    "working set": {(newton, "_WHOLE_PROBLEM"): 0},
}


def with_more(columns):
    rows = np.arange(len(columns["y"]))
    return columns | {"side": np.array(["left", "right"])[rows % 2], "twice": 2 * columns["a"]}


PROBLEMS = {
    "linear": (with_more(measured(400)), "linear", {"interactions": [["a", "group"]]}),
    "ridge": (with_more(measured(400)), "linear", {"l2": 0.1, "standardize": False}),
    "logistic": (with_more(labelled(2, 400)), "logistic", {}),
    "lasso": (labelled(2, 400), "logistic", {"l1": 0.02}),
    "poisson": (with_more(labelled(6, 400)), "glm", {"family": "poisson"}),
    "softmax": (with_more(labelled(4, 400)), "softmax", {}),
    "ridge softmax": (with_more(labelled(4, 400)), "softmax", {"l2": 0.01}),
    "naive_bayes": (with_more(labelled(3, 400)), "naive_bayes", {}),
    "qda": (with_more(labelled(3, 400)), "qda", {}),
}


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("branch", BRANCHES)
def test_a_branch_for_large_data_gives_the_answer_of_the_plain_one(branch, problem, monkeypatch, two_threads):
    columns, kind, options = PROBLEMS[problem]
    plain = fit(columns, kind, **options)
    expected = plain.predict(columns)
    for (module, limit), value in BRANCHES[branch].items():
        monkeypatch.setattr(module, limit, value)
    forced = fit(columns, kind, **options)
    assert forced.version.fit.converged and forced.warnings == plain.warnings
    assert_allclose(forced.predict(columns), expected, rtol=1e-5, atol=1e-7)
    assert_allclose(forced.values("std_error"), plain.values("std_error"), rtol=1e-5)
    assert forced.version.metrics.train.get("rmse") == pytest.approx(plain.version.metrics.train.get("rmse"))


@pytest.mark.parametrize("row_space", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_a_wide_ridge_fit_without_its_hessian_is_the_closed_form(row_space, standardize, monkeypatch):
    rng = np.random.default_rng(0)
    columns = {f"x{index}": rng.normal(0, 1 + index % 7, 30) for index in range(60)} | {"y": rng.normal(size=30)}
    closed = fit(columns, "linear", l2=0.05, standardize=standardize)
    monkeypatch.setattr(convex, "MAX_HESSIAN", 5)
    monkeypatch.setattr(convex, "MAX_ROW_SPACE_CELLS", 1e9 * row_space)
    forced = fit(columns, "linear", l2=0.05, standardize=standardize)
    assert (closed.version.fit.solver, forced.version.fit.solver) == ("analytic", "lbfgs")
    assert_allclose(forced.values(), closed.values(), atol=1e-3 * np.abs(closed.values()).max())


@pytest.mark.parametrize(
    ("rows", "columns", "outputs", "exact", "expected"),
    [
        (10**6, 20, 1, False, "hessian"),
        (10**5, 100, 10, False, "kronecker"),
        (1000, 20, 10, True, "hessian"),
        (10**5, 10**5, 1, False, "nearly_diagonal"),
        (500, 10**4, 1, True, "by_rows"),
    ],
)
def test_the_preconditioner_follows_from_the_shape(rows, columns, outputs, exact, expected):
    shape = convex.Shape(rows, columns, outputs, columns * outputs, min(columns, 100), True, False, False)
    assert convex.preconditioning(shape, exact) == expected


@pytest.mark.parametrize(("kind", "options"), [("softmax", {"l2": "auto"}), ("softmax", {"l1": 0.01}), ("maxent", {})])
def test_many_classes_reach_the_same_optimum_without_holding_every_rows_etas(monkeypatch, kind, options):
    columns, held, at = labelled(5, 400), set(), LinearObjective.at
    expected = fit(columns, kind, **options)
    monkeypatch.setattr("fitserve.estimators.convex.strategy.MIN_OUTPUTS_NOT_HELD", 3)
    monkeypatch.setattr("fitserve.estimators.convex.strategy.MAX_HELD_ETAS", 1000)
    monkeypatch.setattr(LinearObjective, "at", lambda f, beta: (held.add((p := at(f, beta)).state is not None), p)[1])
    assert_allclose(fit(columns, kind, **options).predict(columns), expected.predict(columns), atol=1e-4)
    assert held == {False}
