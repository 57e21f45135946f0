"""Turns an optimum into a predictor, a report and warnings."""

from dataclasses import replace
from typing import Any

import numpy as np

from fitserve.cores import in_threads
from fitserve.data.arrays import Array, in_pieces
from fitserve.estimators.base import FitReport, Fitted, Training
from fitserve.estimators.convex.engine import Engine, Optimum
from fitserve.estimators.convex.inference import duality_gap
from fitserve.estimators.convex.losses import ScalarLoss, SoftmaxLoss
from fitserve.estimators.convex.predictor import ConvexPredictor
from fitserve.estimators.convex.uncertainty import Uncertainty
from fitserve.estimators.design.linear_map import LinearMap
from fitserve.estimators.design.terms import Factor, Terms
from fitserve.estimators.response import Response
from fitserve.notices import Notice
from fitserve.wording import listed

_MOST_HISTORY = 2000


def results_of(
    engine: Engine,
    optimum: Optimum,
    *,
    fields: dict[str, Array] | None = None,
    extras: dict[str, Any] | None = None,
) -> Fitted:
    """`fields` is more for the summary to show of each term, and `extras` of the model."""
    options, data, notices = engine.options, engine.data, engine.run.notices
    problem, f, solution, method = optimum.problem, optimum.objective, optimum.solution, optimum.method
    uncertainty = Uncertainty(engine, optimum)
    estimable = uncertainty.is_estimable
    aliased = problem.aliased if estimable else problem.aliased[:0]
    if len(collinear := aliased[~problem.structure.terms.is_shrunk(data.preparation)[aliased]]):
        names = problem.structure.terms.names(data.preparation)
        detail = f"Earlier terms already determine {listed(names[column] for column in collinear)}: no estimate."
        notices.append(Notice("collinear", detail))
    notices += optimum.doubts()

    response, terms = _response(f.loss, data.target.positive), problem.structure.terms
    errors, spread = uncertainty.errors_and_spread()
    predictor = ConvexPredictor(
        response,
        LinearMap.of(terms, data.preparation, _coefficients(optimum)),
        problem.shown,
        aliased,
        uncertainty.figures,
        solution.history[:_MOST_HISTORY],
        errors,
        spread,
        problem.structure.allowed,
        fields or {},
        (extras or {}) | _extras(uncertainty),
        _volumes(terms, data) if isinstance(f.loss, ScalarLoss) and not data.preparation.reads_content else None,
    )
    report = FitReport(
        solver=method.solver,
        iterations=solution.iterations,
        converged=solution.converged,
        objective=solution.history[-1],
        gradient_norm=solution.gradient_norm,
    )
    if optimum.constraints is not None and solution.multipliers is not None:
        pull = solution.multipliers @ optimum.constraints.matrix
        report.duality_gap = duality_gap(f, solution.point, pull) + solution.slackness
    elif not estimable:
        report.duality_gap = duality_gap(f, solution.point, None)
    resolved = {
        "l2": optimum.l2,
        "intercept": problem.structure.intercept,
        "standard_errors": errors is not None,
        "covariance": None if errors is None else engine.covariance,
    }
    resolved_method = {"solver": method.solver, "tol": method.tol, "max_iter": method.max_iter}
    held_out = optimum.choice.held_out if optimum.choice else None
    if held_out is not None:
        held_out = replace(held_out, outputs=response.outputs(held_out.outputs))
    seen = None
    if solution.point.state is not None:
        eta = solution.point.state.T.cpu().numpy()
        seen = slice(None), in_pieces(lambda rows: response.outputs(eta[rows]), len(eta), 2 * eta[0].nbytes)
    return Fitted(predictor, options.model_copy(update=resolved | resolved_method), report, seen, held_out)


def _coefficients(optimum: Optimum) -> Array:
    f = optimum.objective
    coefficients = optimum.problem.for_serving(f.matrix(optimum.solution.point.beta))
    symmetric = isinstance(f.loss, SoftmaxLoss) and not f.loss.reference
    if symmetric and optimum.problem.structure.intercept and optimum.constraints is None:
        coefficients[0] -= coefficients[0].mean()  # Adding the same to every class changes nothing.
    return coefficients


def _response(loss: ScalarLoss | SoftmaxLoss, positive: int | None) -> Response:
    if isinstance(loss, SoftmaxLoss):
        return Response(reference=loss.reference)
    return Response(loss.family_name, loss.link_name, loss.shape, positive)


def _volumes(terms: Terms, data: Training) -> Array:
    """A weight counts as exposure, as it does where the target is a rate."""
    exposure = data.weights if data.exposure is None else data.exposure * data.prior_weights
    volumes = np.full((terms.width, 2), np.nan)
    volumes[0] = data.rows, np.nan if exposure is None else exposure.sum()

    def count(place: tuple[Factor, int]) -> None:
        factor, start = place
        cells, own = terms.cells(factor, data.prepared)[0], volumes[start : start + factor.width]
        own[:, 0] = np.bincount(cells, minlength=factor.width)
        own[:, 1] = np.nan if exposure is None else np.bincount(cells, exposure, factor.width)

    in_threads(
        count, [each for each in zip(terms.factors, terms.starts, strict=False) if not each[0].numbers], data.rows
    )
    return volumes


def _extras(uncertainty: Uncertainty) -> dict[str, Any]:
    """Gives what the summary shows of constraints, robust errors and shrinkage, where there are any."""
    optimum, extras = uncertainty.optimum, dict[str, Any]()
    if optimum.active_constraints and optimum.solution.multipliers is not None:
        pairs = zip(optimum.solution.multipliers.tolist(), optimum.active_constraints, strict=True)
        extras["constraints"] = [{"multiplier": multiplier, "active": active} for multiplier, active in pairs]
    if (covariance := uncertainty.engine.covariance) and not uncertainty.objection:
        extras |= {"covariance": covariance, "clusters": uncertainty.clusters and uncertainty.clusters.width}
    if shrinkage := {name: optimum.problem.shrinkage[name] for name in optimum.problem.shrunk}:
        extras |= {"shrinkage": shrinkage, "effective_terms": uncertainty.free_coefficients}
    return extras
