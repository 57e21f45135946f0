"""Which solver runs: the one named, if it applies, or the quickest for the problem's shape."""

from fitserve.errors import InvalidRequest
from fitserve.estimators.convex import strategy
from fitserve.estimators.convex.objective import LinearObjective
from fitserve.estimators.convex.options import ConvexOptions
from fitserve.estimators.convex.strategy import quickest_solver
from fitserve.estimators.run import Run
from fitserve.solvers.minimise import DEFAULT_MAX_ITER, Method
from fitserve.solvers.names import SolverName

MAX_NAMED_HESSIAN = 10_000


def method_for(f: LinearObjective, options: ConvexOptions, run: Run) -> Method:
    solver = quickest_solver(f.shape, bool(options.constraints)) if options.solver == "auto" else options.solver
    if reason := _objection(solver, f, bool(options.constraints)):
        raise InvalidRequest(f'The solver {solver} {reason}; use "auto" or another solver.')
    # Digits beyond these cost many passes, and a penalised estimate is not read to eight places.
    loose = solver in ("sgd", "iis") or (f.size > strategy.MAX_HESSIAN and solver != "newton" and f.ridge is not None)
    tol = options.tol or (1e-5 if loose else 1e-8)

    def on_step(step: int, value: float) -> None:
        run.progress({"iteration": step, "objective": value})

    return Method(solver, tol, options.max_iter or DEFAULT_MAX_ITER[solver], run.seed, on_step)


def _objection(solver: SolverName, f: LinearObjective, constrained: bool) -> str | None:
    if solver == "analytic" and not f.loss.quadratic:
        return "is for least squares alone"
    if solver == "iis" and not f.loss.log_linear:
        return "is for log-linear models alone: maxent, softmax, logistic, and poisson with the log link"
    if solver in ("analytic", "iis") and (constrained or f.l1 is not None):
        return "takes neither l1 nor constraints"
    size = min(f.size, f.design.rows * f.loss.outputs) if solver == "newton" and f.l1 is not None else f.size
    if solver in ("analytic", "newton", "bfgs", "dfp") and size > MAX_NAMED_HESSIAN:
        return f"keeps a square matrix, so it takes at most {MAX_NAMED_HESSIAN:,} coefficients, not {f.size:,}"
    return None
