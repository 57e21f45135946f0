"""The solvers' names, apart from the solvers so that a request can be validated without torch."""

from typing import Literal

SolverName = Literal["analytic", "newton", "bfgs", "dfp", "lbfgs", "gd", "sgd", "iis"]
