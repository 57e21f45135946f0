"""Which solver runs: the one named, if it applies, or the quickest for the problem's shape."""

from fitserve.errors import InvalidRequest
from fitserve.estimators.base import Run
from fitserve.estimators.convex.objective import MAX_HESSIAN, LinearObjective
from fitserve.estimators.convex.options import ConvexOptions
from fitserve.solvers.minimise import DEFAULT_MAX_ITER, Method, SolverName

MAX_NAMED_HESSIAN = 10_000
_SMALL_HESSIAN_WORK = 3e6  # Below this, a Hessian costs about as much as the calls around it.


def method_for(f: LinearObjective, options: ConvexOptions, run: Run) -> Method:
    solver = _quickest(f, bool(options.constraints)) if options.solver == "auto" else options.solver
    if reason := _objection(solver, f, bool(options.constraints)):
        raise InvalidRequest(f'The solver {solver} {reason}; use "auto" or another solver.')
    # Digits beyond these cost many passes, and a penalised estimate is not read to eight places.
    loose = solver in ("sgd", "iis") or (f.size > MAX_HESSIAN and solver != "newton" and f.ridge is not None)
    tol = options.tol or (1e-5 if loose else 1e-8)

    def on_step(step: int, value: float) -> None:
        run.progress({"iteration": step, "objective": value})

    return Method(solver, tol, options.max_iter or DEFAULT_MAX_ITER[solver], run.seed, on_step)


def _quickest(f: LinearObjective, constrained: bool) -> SolverName:
    design, outputs = f.design, f.loss.outputs
    if f.l1 is not None:  # Newton's method works on the few coefficients in use, if there can only be few.
        return "newton" if outputs * min(design.width, design.rows) <= MAX_HESSIAN else "lbfgs"
    if f.size > MAX_HESSIAN:
        return "lbfgs"
    if constrained:
        return "newton"
    if f.loss.quadratic:
        return "analytic"
    work = (design.rows * design.entries_per_row**2 + 1e5) * outputs * (outputs + 1) / 2
    return "newton" if work <= _SMALL_HESSIAN_WORK else "lbfgs"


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
