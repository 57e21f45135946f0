"""Fits the kinds with one linear predictor: linear, logistic and glm."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch

from fitserve.data.arrays import Array
from fitserve.estimators.base import Fitted, Training
from fitserve.estimators.convex.engine import Engine
from fitserve.estimators.convex.kinds import LARGEST_THETA, Glm, OneOutput
from fitserve.estimators.convex.losses import ScalarLoss
from fitserve.estimators.convex.problem import Structure
from fitserve.estimators.convex.results import results_of
from fitserve.estimators.convex.theta import estimate_theta
from fitserve.estimators.design.terms import Terms
from fitserve.estimators.family_options import require_support
from fitserve.estimators.response import Response
from fitserve.estimators.run import Run
from fitserve.notices import Notice

_MAX_FIRST_THETA = 1e3


def fit_one_output(options: OneOutput, data: Training, run: Run) -> Fitted:
    return results_of(engine := engine_for(options, data, run), engine.optimum())


def fit_glm(options: Glm, data: Training, run: Run) -> Fitted:
    response, has_theta = options.response(), options.family == "negative_binomial"
    engine = engine_for(options, data, run)
    optimum = engine.optimum()
    theta = cast(ScalarLoss, optimum.objective.loss).shape if has_theta else None
    fitted = results_of(engine, optimum, extras={"theta": theta} if has_theta else {})
    if engine.estimates_theta and theta == LARGEST_THETA:
        detail = "The counts spread no more than Poisson's, so theta has no finite estimate; the fit is Poisson's."
        run.notices.append(Notice("theta_unbounded", detail))
    resolved = {"link": response.link, "power": None if has_theta else response.shape, "theta": theta}
    return replace(fitted, estimator=fitted.estimator.model_copy(update=resolved))


def shape_for(response: Response, y: Array, means: Array, weights: Array | None) -> float | None:
    """Gives the family's shape. A theta that was left open is estimated for these means."""
    if response.family != "negative_binomial" or response.shape is not None:
        return response.shape
    shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    return estimate_theta(torch.tensor(y), torch.tensor(means), torch.tensor(shares), 1.0)


def engine_for(options: OneOutput, data: Training, run: Run) -> Engine:
    response = options.response()
    assert response.family is not None
    y = (data.y == data.target.positive).astype(np.float64) if data.classes else data.y
    shape, estimates_theta = response.shape, response.family == "negative_binomial" and response.shape is None
    require_support(y, response, 1.0 if estimates_theta else shape, data.target.name)
    if estimates_theta:
        shape = min(shape_for(response, y, np.full(data.rows, data.shares @ y), data.weights) or 1.0, _MAX_FIRST_THETA)
    structure = Structure(Terms.of(data.preparation, data.interactions), options.intercept is not False)
    engine = Engine(options, structure, ScalarLoss(run.tensor(y), response.family, response.link, shape), data, run)
    if not isinstance(options, Glm):
        return engine
    is_quasi = options.dispersion == "estimated"
    return replace(engine, estimates_theta=estimates_theta, is_quasi=is_quasi, penalises_separation=False)
