"""Tests whether a model needs each of its columns and interactions, as R's drop1 does."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import chdtrc, fdtrc
from torch import Tensor

from fitserve.data.arrays import Array
from fitserve.errors import InvalidRequest
from fitserve.estimators.convex.engine import Engine, Optimum
from fitserve.estimators.convex.figures import Figures
from fitserve.estimators.convex.problem import pose
from fitserve.estimators.convex.separation import runaway_terms
from fitserve.estimators.convex.uncertainty import LEAST_CLUSTERED_SHARE, Uncertainty

_LEAST_VARIANCE_SHARE = 1e-12  # Of the largest. A direction with less has no variance of its own.


def column_tests(engine: Engine) -> dict[str, Any]:
    """The engine has no penalty. A likelihood ratio holds for neither robust errors nor shrinkage, which get Wald's."""
    optimum, data = engine.optimum(), engine.data
    engine.run.notices.extend(optimum.doubts())
    figures = (uncertainty := Uncertainty(engine, optimum)).figures
    is_wald = engine.covariance is not None or bool(optimum.problem.shrunk)
    if figures.dispersion is None or (is_wald and uncertainty.objection):
        raise InvalidRequest(f"The columns cannot be tested. {uncertainty.objection}")
    root, found = uncertainty.root() if is_wald else None, {}
    terms = engine.structure.terms
    is_shrunk, droppable = terms.is_shrunk(data.preparation), terms.droppable(data.preparation)
    for done, (name, columns) in enumerate(droppable.items()):
        engine.run.progress({"column": done + 1, "columns": len(droppable)})
        if not is_shrunk[columns].any():
            test = (
                _by_refitting(engine, optimum, figures, columns) if root is None else _wald(uncertainty, root, columns)
            )
            found[name] = _with_p_value(*test, figures)
    if figures.t_tests:
        return {"test": "wald_f" if is_wald else "f", "df_residual": figures.df_residual, "columns": found}
    return {"test": "wald" if is_wald else "likelihood_ratio", "df_residual": figures.df_residual, "columns": found}


def _by_refitting(engine: Engine, optimum: Optimum, figures: Figures, columns: Array) -> tuple[int, float | None]:
    """Gives the degrees of freedom, and the rise in the deviance over its scale. Theta stays as it was, as in R."""
    problem, total_weight = optimum.problem, engine.data.total_weight
    if np.isin(problem.shown, columns).all():
        df, deviance = problem.objective.size, 2 * problem.null_value * total_weight
    else:
        smaller = replace(
            engine,
            structure=replace(engine.structure, without=columns),
            loss=optimum.objective.loss,
            run=replace(engine.run, notices=[]),
            estimates_theta=False,
        ).optimum()
        engine.run.notices.extend(smaller.doubts())
        df, deviance = problem.objective.size - smaller.objective.size, 2 * smaller.solution.point.value * total_weight
    scale = figures.deviance / (figures.df_residual or 1) if figures.t_tests else 1
    return df, max(deviance - figures.deviance, 0) / scale if scale else None


def _wald(uncertainty: Uncertainty, root: Tensor, columns: Array) -> tuple[int, float | None]:
    """There is no statistic if an estimate is infinite or partly another column's, or if the clusters are too few."""
    engine, optimum = uncertainty.engine, uncertainty.optimum
    problem, f = optimum.problem, optimum.objective
    is_own = torch.from_numpy(np.isin(problem.columns, columns)).to(root.device)
    own = f.flat(is_own[:, None])
    if len(problem.aliased) and not np.isin(problem.shown, columns).all():
        others = pose(replace(problem.structure, without=columns), f.loss, engine.data, engine.run, penalised=False)
        if (df := f.size - others.objective.size) != int(own.sum()):
            return df, None
    if not (df := int(own.sum())) or (
        optimum.runaway is not None and runaway_terms(problem, optimum.runaway)[is_own].any()
    ):
        return df, None
    errors = root[own].norm(dim=1).clamp(min=1e-300)
    variances, directions = torch.linalg.eigh((correlated := root[own] / errors[:, None]) @ correlated.T)
    is_absorbed = (errors < LEAST_CLUSTERED_SHARE * uncertainty.own_root[own].norm(dim=1)).any()
    if is_absorbed or not variances[0] > _LEAST_VARIANCE_SHARE * variances[-1]:
        return df, None
    return df, float(((optimum.solution.point.beta[own] / errors) @ directions).square() @ variances.reciprocal())


def _with_p_value(df: int, chi_squared: float | None, figures: Figures) -> dict[str, Any]:
    if not df or chi_squared is None or not np.isfinite(chi_squared):
        return {"df": df, "statistic": None, "p_value": None}
    if figures.t_tests:
        return {
            "df": df,
            "statistic": chi_squared / df,
            "p_value": float(fdtrc(df, figures.df_residual, chi_squared / df)),
        }
    return {"df": df, "statistic": chi_squared, "p_value": float(chdtrc(df, chi_squared))}
