"""Turns an optimum into a predictor, a report and warnings."""

from dataclasses import replace
from typing import Any

from fitserve.data.arrays import Array, in_pieces
from fitserve.estimators.base import FitReport, Fitted
from fitserve.estimators.convex.engine import Engine, Optimum
from fitserve.estimators.convex.inference import duality_gap, figures_of
from fitserve.estimators.convex.losses import ScalarLoss, SoftmaxLoss
from fitserve.estimators.convex.predictor import ConvexPredictor
from fitserve.estimators.convex.uncertainty import Uncertainty
from fitserve.estimators.design.linear_map import LinearMap
from fitserve.estimators.response import Response
from fitserve.notices import Notice
from fitserve.wording import counted, listed

_MOST_HISTORY = 2000


def results_of(
    engine: Engine,
    optimum: Optimum,
    *,
    quasi: bool = False,
    fields: dict[str, Array] | None = None,
    extras: dict[str, Any] | None = None,
) -> Fitted:
    """`fields` is more for the summary to show of each term, and `extras` of the model."""
    options, data, notices = engine.options, engine.data, engine.run.notices
    problem, f, solution, method = optimum.problem, optimum.objective, optimum.solution, optimum.method
    penalised = bool(optimum.l2 or options.l1)
    constraints = _constraint_rows(optimum)
    uncertainty = Uncertainty(engine, optimum, sum(row["active"] for row in constraints))
    estimable = not penalised and not engine.structure.redundant
    figures = figures_of(
        problem,
        solution.point,
        engine.run.tensor(data.prior_weights),
        counted=uncertainty.free_coefficients if estimable else None,
        quasi=quasi,
        estimated_theta=engine.estimates_theta,
    )
    aliased = problem.aliased if estimable else problem.aliased[:0]
    if len(aliased):
        names = problem.structure.terms.names(data.preparation)
        detail = f"Earlier terms already determine {listed(names[column] for column in aliased)}: no estimate."
        notices.append(Notice("collinear", detail))
    if not solution.converged:
        detail = (
            f"{method.solver} stopped after {counted(solution.iterations, 'iteration')}, short of tol = {method.tol:g}."
        )
        notices.append(Notice("not_converged", f"{detail} Raise max_iter, or try another solver, link or penalty."))

    response, terms = _response(f.loss, data.target.positive), problem.structure.terms
    errors, spread = uncertainty.errors_and_spread(figures) if estimable else (None, None)
    extras = (extras or {}) | ({"constraints": constraints} if constraints else {})
    if errors is not None and engine.covariance is not None:
        extras |= {"covariance": engine.covariance, "clusters": uncertainty.clusters and uncertainty.clusters.width}
    elif not estimable and engine.covariance is not None and options.standard_errors is not False:
        notices.append(Notice("no_standard_errors", "The fit needed a penalty, so it has no errors, robust or not."))
    if problem.shrinkage:
        effective = uncertainty.free_coefficients if estimable else None
        extras |= {
            "shrinkage": {name: problem.shrinkage[name] for name in problem.shrunk},
            "effective_terms": effective,
        }
    predictor = ConvexPredictor(
        response,
        LinearMap.of(terms, data.preparation, _coefficients(optimum)),
        problem.shown,
        aliased,
        figures,
        solution.history[:_MOST_HISTORY],
        errors,
        spread,
        problem.structure.allowed,
        fields or {},
        extras,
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


def _constraint_rows(optimum: Optimum) -> list[dict[str, Any]]:
    multipliers = optimum.solution.multipliers
    if optimum.constraints is None or multipliers is None:
        return []
    active = optimum.constraints.equal | (multipliers > 0)
    return [{"multiplier": m, "active": a} for m, a in zip(multipliers.tolist(), active.tolist(), strict=True)]
