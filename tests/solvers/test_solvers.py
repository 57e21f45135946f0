from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import nnls

from fitserve.errors import Infeasible, InvalidRequest
from fitserve.estimators.convex.losses import ScalarLoss, SoftmaxLoss
from fitserve.estimators.convex.objective import LinearObjective
from fitserve.estimators.design.codes import Codes
from fitserve.estimators.design.dense import Dense, Ones
from fitserve.estimators.design.matrix import Design
from fitserve.estimators.design.qr import triangle_of
from fitserve.estimators.design.sparse import Sparse
from fitting import fit, labelled, measured

GENERAL = ["newton", "bfgs", "dfp", "lbfgs", "gd", "sgd"]
PROBLEMS = {
    "linear": (measured(), "linear", {}),
    "logistic": (labelled(), "logistic", {}),
    "softmax": (labelled(3), "softmax", {"l2": 0.01}),
    "maxent": (labelled(3), "maxent", {}),
    "poisson": (labelled(6), "glm", {"family": "poisson"}),
    "gamma": (measured(), "glm", {"family": "gamma", "link": "inverse"}),
    "lasso": (labelled(), "logistic", {"l1": 0.03}),
    "softmax lasso": (labelled(3), "softmax", {"l1": 0.02, "l2": 0.001}),
    "constrained": (labelled(), "logistic", {"constraints": [{"terms": {"b": 1}, "op": ">=", "value": -100}]}),
}


@cache
def solved(problem, solver):
    columns, kind, options = PROBLEMS[problem]
    return fit(columns, kind, solver=solver, **options)


@pytest.mark.parametrize(
    ("problem", "solver"),
    [(problem, solver) for problem in PROBLEMS for solver in GENERAL[1:]]
    + [(problem, "iis") for problem in ("logistic", "softmax", "maxent", "poisson")]
    + [("linear", "analytic")],
)
def test_each_solver_reaches_the_optimum_that_newton_does(problem, solver):
    found, best = solved(problem, solver), solved(problem, "newton")
    assert found.version.fit.solver == solver and found.version.fit.converged and best.version.fit.converged
    assert found.version.fit.objective == pytest.approx(best.version.fit.objective, rel=1e-7)
    assert_allclose(found.predict(PROBLEMS[problem][0]), best.predict(PROBLEMS[problem][0]), atol=1e-3)
    history = found.summary["loss_history"]
    assert problem == "constrained" or all(after <= before + 1e-12 for before, after in pairwise(history))
    assert "lasso" not in problem or list(found.values() == 0) == list(best.values() == 0)


def test_stopping_short_is_reported():
    short = fit(labelled(), "logistic", solver="gd", max_iter=2)
    assert (short.version.fit.converged, short.version.fit.iterations) == (False, 2)
    assert "not_converged" in short.warnings and short.version.fit.gradient_norm > 1e-4


def test_non_negative_effects_are_those_of_nnls():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 8)) * 10.0 ** np.arange(-3, 5)
    y = x @ (rng.normal(size=8) / x.std(0)) + rng.normal(size=100)
    bounds = [{"terms": {f"x{index}": 1}, "op": ">=", "value": 0} for index in range(8)]
    ours = fit(
        {f"x{index}": values for index, values in enumerate(x.T)} | {"y": y},
        "linear",
        intercept=False,
        constraints=bounds,
    )
    expected = nnls(x, y)[0]
    assert_allclose(ours.values(), expected, rtol=1e-6)
    assert [row["active"] for row in ours.summary["constraints"]] == list(expected == 0)
    assert ours.version.fit.duality_gap < 1e-7


@pytest.mark.parametrize(("op", "sign"), [("<=", -1), ("==", -1), (">=", 1)])
def test_a_multiplier_is_the_price_of_moving_its_bound(op, sign):
    def at(value):
        return fit(
            labelled(), "logistic", constraints=[{"terms": {"intercept": 1, "a": 4000}, "op": op, "value": value}]
        )

    value = 1 if op == ">=" else -6
    price = (at(value + 1e-3).version.fit.objective - at(value - 1e-3).version.fit.objective) / 2e-3
    assert at(value).summary["constraints"] == [{"multiplier": pytest.approx(sign * price, rel=1e-4), "active": True}]
    assert at(value).terms()["intercept"] + 4000 * at(value).terms()["a"] == pytest.approx(value, abs=1e-10)


def test_levels_can_be_ordered_from_the_reference_up():
    steps = [
        {"terms": {f"group={high}": 1, f"group={low}": -1}, "op": ">=", "value": 0}
        for low, high in pairwise(["north", "south", "west"])
    ]
    terms = fit(measured(), "linear", constraints=steps).terms()
    assert 0 < terms["group=south"] == pytest.approx(terms["group=west"], abs=1e-12)


def test_constraints_that_conflict_or_name_no_term_are_refused():
    with pytest.raises(Infeasible):
        fit(
            measured(),
            "linear",
            constraints=[{"terms": {"a": 1}, "op": op, "value": v} for op, v in ((">=", 2e-9), ("<=", 1e-9))],
        )
    with pytest.raises(InvalidRequest, match="group=south"):
        fit(measured(), "linear", constraints=[{"terms": {"group=sout": 1}, "op": "==", "value": 0}])


def mixed_design(rows):
    generator = torch.Generator().manual_seed(0)

    def uniform(*shape):
        return torch.rand(*shape, generator=generator, dtype=torch.float64)

    blocks = [
        Ones(rows, torch.device("cpu")),
        Dense(uniform(2, rows)),
        Codes(torch.randint(4, (rows,), generator=generator), 3),
        Codes(torch.randint(2, (rows,), generator=generator), 2, uniform(rows)),
        Sparse(sparse.random(rows, 3, 0.4, "csr", random_state=0), torch.device("cpu")),
    ]
    return Design.of(blocks, uniform(rows) / rows).rescaled(1 + uniform(11)), uniform


@pytest.mark.parametrize(
    ("family", "link", "shape"),
    [("binomial", link, None) for link in ("logit", "probit", "cloglog", "identity")]
    + [
        (family, link, None)
        for family in ("gaussian", "poisson", "gamma", "inverse_gaussian")
        for link in ("log", "identity", "inverse", "sqrt")
    ]
    + [("tweedie", "log", 1.3), ("negative_binomial", "log", 2.0), ("softmax", True, None), ("softmax", False, None)],
)
def test_gradients_and_hessians_are_autograds(family, link, shape):
    design, uniform = mixed_design(40)
    loss = (
        SoftmaxLoss((uniform(40) * 3).long(), 3, link)
        if family == "softmax"
        else ScalarLoss(uniform(40), family, link, shape)
    )
    beta, ridge, x = 0.02 + uniform(11 * loss.outputs) / 10, uniform(11), design.dense()

    def value(loss, beta):
        coefficients = beta.view(11, -1)
        return loss.evaluate(coefficients.T @ x)[0] @ design.weights + (ridge @ coefficients.square()).sum() / 2

    point = LinearObjective(design, loss, None, 1.0, ridge).at(beta)
    torch.testing.assert_close(point.gradient, torch.autograd.functional.jacobian(lambda beta: value(loss, beta), beta))
    # Where the targets equal their means, the observed Hessian is the expected one.
    loss = loss if family == "softmax" else ScalarLoss(loss.mean(point.state)[0], family, link, shape)
    expected = torch.autograd.functional.hessian(lambda beta: value(loss, beta), beta)
    f, subset = LinearObjective(design, loss, None, 1.0, ridge), torch.tensor([0, 2, 4, 5, 9])
    torch.testing.assert_close(f.hessian(point), expected)
    torch.testing.assert_close(f.hessian(point, subset), expected[subset][:, subset])


@pytest.mark.parametrize("shift", [0, 0.5, 1])
def test_products_split_across_cores_equal_plain_ones(shift):
    design, uniform = mixed_design(300_001)
    x, per_row, coefficients = design.dense(), uniform(2, design.rows), uniform(11, 2)
    factors, groups = per_row[0] - shift, Codes((per_row[1] * 3).long(), 3)
    torch.set_num_threads(3)
    try:
        assert len(design.shards()) >= 3
        torch.testing.assert_close(design.gram(factors), (x * design.weights * factors) @ x.T)
        torch.testing.assert_close(design.transposed_times(per_row), x @ per_row.T)
        torch.testing.assert_close(design.times(coefficients), coefficients.T @ x)
        torch.testing.assert_close(design.sums_by(groups, squared=True), x**2 * design.weights @ groups.dense().T)
        torch.testing.assert_close((triangle := triangle_of(design)).T @ triangle, design.gram())
    finally:
        torch.set_num_threads(1)


def test_bundled_categories_multiply_like_separate_ones():
    rows = 40_000
    parts = [Codes(torch.randint(width + 1, (rows,)), width) for width in (3, 70, 2, 60, 4)]
    plain = Design.of([Dense(torch.rand(2, rows, dtype=torch.float64)), *parts], torch.rand(rows, dtype=torch.float64))
    packed, columns = plain.packed(), torch.arange(1, plain.width, 2)
    coefficients = torch.rand(plain.width, 3, dtype=torch.float64)
    assert len(packed.blocks) == 3
    torch.testing.assert_close(packed.times(coefficients), plain.times(coefficients))
    torch.testing.assert_close(
        packed.transposed_times(plain.weights[None]), plain.transposed_times(plain.weights[None])
    )
    torch.testing.assert_close(packed.select(columns).gram(), plain.gram()[columns][:, columns])
