"""Fits a convex model: decides on the penalty, then finds the optimum."""

from dataclasses import dataclass, replace

from torch import Tensor

from fitserve.estimators.base import Training
from fitserve.estimators.convex.constraints import constraints_on
from fitserve.estimators.convex.losses import Loss, ScalarLoss, SoftmaxLoss
from fitserve.estimators.convex.objective import LinearObjective
from fitserve.estimators.convex.options import ConvexOptions, CovarianceName
from fitserve.estimators.convex.penalty_search import Choice
from fitserve.estimators.convex.problem import Problem, Structure, null_model, pose
from fitserve.estimators.convex.separation import pure_levels, runaway_directions, runaway_terms
from fitserve.estimators.convex.solver_choice import method_for
from fitserve.estimators.convex.theta import estimate_theta
from fitserve.estimators.convex.tuning import Tuning, minimise_within
from fitserve.estimators.design.lanes import cores_for
from fitserve.estimators.run import Run
from fitserve.notices import Notice, NoticeCode
from fitserve.solvers.constrained import Constraints
from fitserve.solvers.minimise import Method, Solution, minimise
from fitserve.wording import counted, listed

_STEPS_BEFORE_LOOKING_FOR_SEPARATION = 25
_THETA_ROUNDS = 50


@dataclass(frozen=True)
class Optimum:
    problem: Problem
    objective: LinearObjective  # With its penalties.
    constraints: Constraints | None
    l2: float
    method: Method
    solution: Solution
    choice: Choice | None = None
    runaway: Tensor | None = None

    @property
    def active_constraints(self) -> list[bool]:
        if self.constraints is None or self.solution.multipliers is None:
            return []
        return (self.constraints.equal | (self.solution.multipliers > 0)).tolist()

    def doubts(self) -> list[Notice]:
        if self.solution.converged:
            return []
        method, steps = self.method, counted(self.solution.iterations, "iteration")
        detail = f"{method.solver} stopped after {steps}, short of tol = {method.tol:g}."
        return [Notice("not_converged", f"{detail} Raise max_iter, or try another solver, link or penalty.")]


@dataclass(frozen=True)
class Engine:
    options: ConvexOptions
    structure: Structure
    loss: Loss
    data: Training
    run: Run
    estimates_theta: bool = False
    is_quasi: bool = False  # The dispersion is estimated, even where the family fixes it.
    penalises_separation: bool = True

    @property
    def covariance(self) -> CovarianceName | None:
        """With clusters, R's default is HC1 for lm and HC0 for any other model."""
        if self.options.covariance is not None or self.data.clusters is None:
            return self.options.covariance
        return "HC1" if self.options.kind == "linear" else "HC0"

    def optimum(self) -> Optimum:
        with cores_for(self.data.rows * self.structure.terms.width * self.loss.outputs):
            return self._with_a_penalty_if_needed()

    def _with_a_penalty_if_needed(self) -> Optimum:
        l2, terms = self.options.l2, self.structure.terms
        if l2 or self.options.l1:
            return self._penalised(l2 or 0.0)
        if l2 is None and not terms.rules and self.data.preparation.reads_content:
            what = "Text" if terms.texts else "An embedding"
            return self._penalised_because("penalty_chosen", f"{what} has too many terms to fit with no penalty")
        shown = terms.columns(self.data.preparation, intercept=self.structure.intercept, contrasts=True)
        count = int((~(is_shrunk := terms.is_shrunk(self.data.preparation))[shown]).sum())
        if l2 is None and count > self.data.rows:
            return self._penalised_because("penalty_chosen", f"There are {count:,} terms and {self.data.rows:,} rows")
        may_penalise = l2 is None and self.penalises_separation and self.options.solver == "auto"
        pure = [] if self.options.constraints else pure_levels(terms, self.loss, self.data, self.run)
        pure = [column for column in pure if not is_shrunk[column]]
        optimum = None if pure and may_penalise else self._unpenalised(stop_if_separated=may_penalise)
        if optimum is not None and optimum.runaway is not None:
            pure = optimum.problem.columns[
                runaway_terms(optimum.problem, optimum.runaway).any(1).cpu().numpy()
            ].tolist()
        if not pure:
            assert optimum is not None
            return optimum
        names = terms.names(self.data.preparation)
        cause = f"Some rows are fitted perfectly, so {listed(names[column] for column in pure)} cannot be estimated"
        if optimum is None or may_penalise:
            return self._penalised_because("separation", cause)
        advice = 'For a category, "shrink" or "min_count" in its type would cure it; for any term, "l2": "auto".'
        self.run.notices.append(Notice("separation", f"{cause} and get no standard error. {advice}"))
        return optimum

    def _penalised_because(self, code: NoticeCode, cause: str) -> Optimum:
        optimum = self._penalised("auto")
        detail = f'{cause}. Cross-validation chose l2 = {optimum.l2:.3g}; set "l2" to choose for yourself.'
        self.run.notices.append(Notice(code, detail))
        return optimum

    def _unpenalised(self, stop_if_separated: bool) -> Optimum:
        loss = self.loss
        if isinstance(loss, SoftmaxLoss) and not self.structure.redundant:
            loss = replace(loss, reference=True)
        problem = pose(self.structure, loss, self.data, self.run, penalised=False)
        constraints = constraints_on(problem, self.options.constraints, self.data)
        problem, choice = Tuning(self.options, constraints, self.data, self.run).with_shrinkage(problem, 0.0)
        method = method_for(f := problem.penalised(0.0, 0.0, True), self.options, self.run)
        # Separated coefficients grow without end, so look before spending every iteration on them.
        early = min(method.max_iter, _STEPS_BEFORE_LOOKING_FOR_SEPARATION)
        first = (
            replace(method, max_iter=early)
            if stop_if_separated and constraints is None and not loss.quadratic
            else method
        )
        optimum = self._solve(problem, 0.0, constraints, problem.start, first)
        solution = optimum.solution
        runaway = runaway_directions(optimum.objective, solution.point)
        if runaway is None and not solution.converged and solution.iterations == first.max_iter < method.max_iter:
            rest = minimise(f, solution.point.beta, replace(method, max_iter=method.max_iter - first.max_iter))
            optimum = replace(optimum, solution=replace(rest, history=solution.history + rest.history[1:]))
            runaway = runaway_directions(f, rest.point)
        return replace(optimum, method=method, choice=choice, runaway=runaway)

    def _penalised(self, l2: float | str) -> Optimum:
        options = self.options
        problem = pose(self.structure, self.loss, self.data, self.run, penalised=True)
        constraints = constraints_on(problem, options.constraints, self.data)
        tuning = Tuning(options, constraints, self.data, self.run)
        choice: Choice | None
        if isinstance(l2, str):
            problem, choice = tuning.with_common_penalty(problem)
            l2 = choice.l2
        else:
            problem, choice = tuning.with_shrinkage(problem, l2)
        start = problem.start if choice is None or options.solver != "auto" else choice.start
        method = method_for(problem.penalised(l2, options.l1, options.standardize), options, self.run)
        return replace(self._solve(problem, l2, constraints, start, method), choice=choice)

    def _solve(
        self, problem: Problem, l2: float, constraints: Constraints | None, start: Tensor, method: Method
    ) -> Optimum:
        """With theta to estimate, it and the coefficients take turns, as in MASS's glm.nb."""
        history: list[float] = []
        for _ in range(_THETA_ROUNDS):
            f = problem.penalised(l2, self.options.l1, self.options.standardize)
            solution = minimise_within(f, constraints, start, method)
            history += solution.history[bool(history) :]
            if not self.estimates_theta:
                break
            loss, weights, start = f.loss, f.design.weights, solution.point.beta
            assert isinstance(loss, ScalarLoss) and loss.shape is not None
            theta = estimate_theta(loss.y, loss.mean(solution.point.state)[0], weights, loss.shape)
            if abs(theta / loss.shape - 1) <= 10 * method.tol:
                break
            loss = replace(loss, shape=theta)
            _, null_value, scale = null_model(loss, weights, f.offset, self.structure.intercept)
            objective = replace(problem.objective, loss=loss, scale=min(scale, 1e3 * f.scale))
            problem = replace(problem, objective=objective, null_value=null_value)
        else:
            solution = replace(solution, converged=False)
        return Optimum(problem, f, constraints, l2, method, replace(solution, history=history))
