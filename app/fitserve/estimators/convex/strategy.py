"""Which algorithm solves a convex problem, as pure functions of its shape. Every choice reaches the same optimum.

Callers read each limit through this module, so that a test can move one and force a branch on small data.
"""

import math
from dataclasses import dataclass
from typing import Literal

from fitserve.estimators.design.strategy import sample_rows
from fitserve.solvers.names import SolverName

Preconditioning = Literal["by_rows", "nearly_diagonal", "hessian", "kronecker"]

MAX_HESSIAN = 2000  # Parameters. A larger Hessian is formed only on request.
MAX_NEWTON_WORK = 3e6  # Below this, a Hessian costs about as much as the calls around it.
CALL_WORK = 1e5  # The calls around one Gram matrix take as long as this many multiplications.
MAX_EXACT_HESSIAN_WORK = 2e9
MAX_OUTPUTS_A_FULL_HESSIAN = 2
MAX_PASSES_A_HESSIAN = 8
MAX_ROW_SPACE_WORK, MAX_ROW_SPACE_CELLS = 5e10, 5e7
MAX_ROW_SPACE_ROWS_AN_OUTPUT = 300
MIN_CHOLESKY_WORK = 1e6  # Below this, QR costs nothing, and it keeps more digits.
MAX_ENTRIES_FOR_EXACTNESS, MAX_SAMPLE_ROWS_A_PARAMETER = 50, 1000
ENOUGH_HELD_OUT_ROWS = 30_000  # More folds than give this many would not change the choice of a penalty.
MAX_HELD_ETAS, MIN_OUTPUTS_NOT_HELD = 4_000_000, 50
MIN_THINNED_ROWS_A_COLUMN = 10
MAX_SEARCH_WORK = 3e7  # Multiplications in one pass over all the folds in use.
# These were measured: a Gram matrix and a factorisation against one pass over the rows, and the calls of a pass.
_GRAM_SPEEDUP, _FACTORISING_SPEEDUP, _PASS_WORK = 50, 300, 3e7


@dataclass(frozen=True)
class Shape:
    rows: int
    columns: int
    outputs: int
    parameters: int  # Fewer than columns times outputs, where only some coefficients exist.
    entries_per_row: float
    has_ridge: bool
    has_lasso: bool
    is_quadratic: bool

    @property
    def sampled_rows(self) -> int:
        return sample_rows(self.rows, self.columns) or self.rows

    @property
    def has_small_row_space(self) -> bool:
        return self.rows**2 * self.columns < MAX_ROW_SPACE_WORK and self.rows * self.columns < MAX_ROW_SPACE_CELLS

    @property
    def has_blind_directions(self) -> bool:
        """Some moves of the coefficients change no row, and only the ridge holds them."""
        return self.has_ridge and self.columns > self.rows


def quickest_solver(shape: Shape, constrained: bool) -> SolverName:
    if shape.has_lasso:  # Newton's method works on the few coefficients in use, if there can only be few.
        return "newton" if shape.outputs * min(shape.columns, shape.rows) <= MAX_HESSIAN else "lbfgs"
    if shape.parameters > MAX_HESSIAN:
        return "lbfgs"
    if constrained:
        return "newton"
    if shape.is_quadratic:
        return "analytic"
    gram_matrices = shape.outputs * (shape.outputs + 1) / 2
    work = (shape.rows * shape.entries_per_row**2 + CALL_WORK) * gram_matrices
    return "newton" if work <= MAX_NEWTON_WORK else "lbfgs"


def preconditioning(shape: Shape, exact: bool) -> Preconditioning:
    """Chooses the best stand-in for the inverse Hessian that is affordable. `exact` asks for one from every row."""
    rows, columns = shape.rows, shape.columns
    if exact and shape.has_blind_directions and shape.has_small_row_space:
        return "by_rows"
    costly = columns >= rows or (not exact and _passes_a_hessian(shape) > MAX_PASSES_A_HESSIAN)
    if columns > MAX_HESSIAN or (costly and shape.has_ridge):
        return "nearly_diagonal"
    affordable = shape.parameters <= MAX_HESSIAN and rows * shape.parameters**2 < MAX_EXACT_HESSIAN_WORK
    wanted = exact or shape.parameters < columns * shape.outputs
    return "hessian" if shape.outputs <= MAX_OUTPUTS_A_FULL_HESSIAN or (affordable and wanted) else "kronecker"


def searches_in_row_space(shape: Shape) -> bool:
    """The search for a penalty takes hundreds of steps, and there each is far shorter if there are several outputs."""
    is_whole = shape.parameters == shape.columns * shape.outputs
    repays = shape.rows <= MAX_ROW_SPACE_ROWS_AN_OUTPUT * shape.outputs
    return is_whole and repays and shape.columns > shape.rows and shape.has_small_row_space


def repays_exactness(shape: Shape) -> bool:
    """An exact Hessian saves more steps than it costs if rows have few entries, and the sample is thin."""
    thin = shape.sampled_rows < min(shape.rows, MAX_SAMPLE_ROWS_A_PARAMETER * shape.parameters)
    return thin and shape.entries_per_row <= MAX_ENTRIES_FOR_EXACTNESS


def holds_etas(shape: Shape) -> bool:
    """With many classes, every row's linear predictors would take far more memory than the table does."""
    return shape.outputs < MIN_OUTPUTS_NOT_HELD or shape.rows * shape.outputs <= MAX_HELD_ETAS


def thinned_rows(shape: Shape) -> int:
    """Counts the rows whose curvature stands in for all, where the etas are not held."""
    return min(max(MAX_HELD_ETAS // shape.outputs, MIN_THINNED_ROWS_A_COLUMN * shape.columns), shape.rows)


def prefers_qr(shape: Shape) -> bool:
    return shape.rows * shape.parameters**2 < MIN_CHOLESKY_WORK


def folds_needed(shape: Shape, folds: int) -> int:
    """Counts how many of the folds the search for a penalty uses."""
    affordable = int(MAX_SEARCH_WORK / (shape.rows * shape.entries_per_row * shape.outputs))
    return min(math.ceil(ENOUGH_HELD_OUT_ROWS * folds / shape.rows), max(affordable, 1))


def _passes_a_hessian(shape: Shape) -> float:
    """Estimates the cost of forming and factorising a Hessian, in passes over the rows."""
    forming = shape.entries_per_row / _GRAM_SPEEDUP * shape.sampled_rows / shape.rows
    return forming + shape.columns**3 / (_FACTORISING_SPEEDUP * shape.rows * shape.entries_per_row + _PASS_WORK)
