"""Generalised linear models, and the two that have names of their own: linear and logistic."""

from dataclasses import replace
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from fitserve.data.arrays import first
from fitserve.data.target import Task
from fitserve.data.target_column import TargetColumn
from fitserve.errors import InvalidRequest, InvalidTarget
from fitserve.estimators.base import Fitted, Run, Training
from fitserve.estimators.convex.engine import Engine
from fitserve.estimators.convex.families import FamilyName
from fitserve.estimators.convex.links import LINKS, LinkName
from fitserve.estimators.convex.losses import ScalarLoss
from fitserve.estimators.convex.options import ConvexOptions
from fitserve.estimators.convex.predictor import ConvexPredictor
from fitserve.estimators.convex.problem import Structure
from fitserve.estimators.convex.results import results_of
from fitserve.estimators.convex.theta import LARGEST_THETA, estimate_theta
from fitserve.estimators.design.terms import Terms
from fitserve.notices import Notice
from fitserve.wording import quoted

_DEFAULT_LINKS: dict[FamilyName, LinkName] = {"gaussian": "identity", "binomial": "logit"}


class _OneOutput(ConvexOptions):
    predictor = ConvexPredictor
    takes_offset = True

    def _engine(
        self, data: Training, run: Run, family: FamilyName, link: LinkName, shape: float | None = None
    ) -> Engine:
        name = data.target.name
        if data.schema.exposure is not None and link != "log":
            raise InvalidRequest(
                f'exposure needs the log link, not {link}; use {{"kind": "glm", "family": "poisson"}}.'
            )
        if data.classes > 2:
            raise InvalidTarget(
                f"The target {quoted(name)} has {data.classes} classes; use softmax for over two.", name
            )
        y = (data.y == data.target.positive).astype(np.float64) if data.classes else data.y
        loss = ScalarLoss(run.tensor(y), family, link, shape)
        if (row := first(~loss.family.support.holds(loss.y).cpu().numpy())) is not None:
            detail = f"The target {quoted(name)} holds {y[row]:g}, but {family} takes {loss.family.support.described}."
            raise InvalidTarget(detail, name, row)
        if loss.family.positive_mean and (not y.any() or (family == "binomial" and y.min() == 1)):
            raise InvalidTarget(f"The target {quoted(name)} is {y[0]:g} in every row, which {family} cannot fit.", name)
        return Engine(
            self, Structure(Terms.of(data.schema, data.interactions), self.intercept is not False), loss, data, run
        )


class Linear(_OneOutput):
    """Least squares."""

    kind: Literal["linear"] = "linear"
    tasks: ClassVar[tuple[Task, ...]] = ("regression",)

    def fit(self, data: Training, run: Run) -> Fitted:
        engine = self._engine(data, run, "gaussian", "identity")
        return results_of(engine, engine.optimum())


class Logistic(_OneOutput):
    """Logistic regression, for two classes."""

    kind: Literal["logistic"] = "logistic"

    def fit(self, data: Training, run: Run) -> Fitted:
        engine = self._engine(data, run, "binomial", "logit")
        return results_of(engine, engine.optimum())


class Glm(_OneOutput):
    """A generalised linear model, as R's glm fits it."""

    kind: Literal["glm"] = "glm"
    family: FamilyName = "gaussian"
    link: LinkName | None = Field(None, description="Default: identity for gaussian, logit for binomial, else log.")
    power: float | None = Field(
        None, ge=0, le=10, description="tweedie: the variance is mu to this power. Default 1.5."
    )
    theta: float | None = Field(None, ge=1e-7, le=LARGEST_THETA, description="negative_binomial. Default: estimated.")
    dispersion: Literal["estimated"] | None = Field(None, description="Estimate it where the family fixes it at 1.")

    tasks: ClassVar[tuple[Task, ...]] = ("regression", "classification")

    @model_validator(mode="after")
    def _options_suit_the_family(self) -> Self:
        if self.power is not None and (self.family != "tweedie" or 0 < self.power < 1):
            raise ValueError("power is for the tweedie family, and is 0 or at least 1")
        if self.theta is not None and self.family != "negative_binomial":
            raise ValueError("theta is for the negative_binomial family")
        if self.link is not None and LINKS[self.link].tails is not None and self.family != "binomial":
            raise ValueError(f"the {self.link} link is for the binomial family")
        return self

    def task(self, target: TargetColumn, notices: list[Notice]) -> Task:
        if self.family != "binomial":
            return "regression"
        shares = target.numeric and bool(
            np.any((target.numbers != 0) & (target.numbers != 1) & ~np.isnan(target.numbers))
        )
        return "regression" if shares else "classification"

    def fit(self, data: Training, run: Run) -> Fitted:
        if data.classes and self.family != "binomial":
            raise InvalidRequest(f"The {self.family} family predicts a number; classes need binomial.")
        link = self.link or _DEFAULT_LINKS.get(self.family, "log")
        power = (1.5 if self.power is None else self.power) if self.family == "tweedie" else None
        estimates_theta = self.family == "negative_binomial" and self.theta is None
        engine = self._engine(data, run, self.family, link, 1.0 if estimates_theta else self.theta or power)
        engine = replace(engine, estimates_theta=estimates_theta, penalises_separation=False)
        if estimates_theta:
            y, shares = engine.loss.y, run.tensor(data.shares)
            theta = min(estimate_theta(y, (shares @ y).expand_as(y), shares, 1.0), 1e3)
            engine = replace(engine, loss=ScalarLoss(y, self.family, link, theta))
        optimum = engine.optimum()
        fitted = results_of(engine, optimum, quasi=self.dispersion == "estimated")
        assert isinstance(fitted.predictor, ConvexPredictor)
        found = fitted.predictor.response.shape if self.family == "negative_binomial" else None
        if found is not None:
            fitted.predictor.extras["theta"] = found
        if estimates_theta and found == LARGEST_THETA:
            detail = "The counts spread no more than Poisson's, so theta has no finite estimate; the fit is Poisson's."
            run.notices.append(Notice("theta_unbounded", detail))
        return replace(
            fitted, estimator=fitted.estimator.model_copy(update={"link": link, "power": power, "theta": found})
        )
