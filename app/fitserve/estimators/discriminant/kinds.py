"""The options of lda and qda, and their predictor."""

from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from fitserve.cores import pieces
from fitserve.data.arrays import Array
from fitserve.data.target import Target
from fitserve.data.types import ColumnType
from fitserve.estimators.base import Estimator, Fitted, Training
from fitserve.estimators.design.linear_map import LinearMap, term_rows
from fitserve.estimators.predictor import Predictor
from fitserve.estimators.run import Run
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared
from fitserve.preparation.requirements import InputRequirements


class DiscriminantPredictor(Predictor, tag="discriminant", frozen=True):
    linear: LinearMap
    shown: Array
    means: Array  # (columns of the layout, classes), in the user's units.
    priors: list[float]
    # qda alone: it gives each class's whitened terms in turn, and the class's score loses half their squared length.
    whitening: LinearMap | None

    def scores(self, prepared: Prepared) -> Array:
        scores = self.linear.apply(prepared)
        if self.whitening is not None:
            for rows in pieces(prepared.rows, self.whitening.coefficients[0].nbytes * (1 + len(prepared.codes))):
                white = self.whitening.apply(prepared.take(rows)).T.reshape(
                    len(self.priors), -1, rows.stop - rows.start
                )
                scores[rows] -= np.einsum("ijk,ijk->ki", white, white) / 2
        return scores

    def summary(self, preparation: Preparation, target: Target, page: slice) -> dict[str, Any]:
        fields = {"mean": self.means} | ({"estimate": self.linear.in_user_units()} if self.whitening is None else {})
        names, present = self.linear.terms.names(preparation), np.ones(self.means.shape, bool)
        summary = term_rows(names, self.shown, target.classes, page, fields, present)
        if self.linear.terms.texts:
            summary["telling_words"] = self.linear.telling_words(preparation, target.classes or [], self.means)
        return summary | {"priors": self.priors}


class Discriminant(Estimator):
    shrinkage: float | None = Field(
        None, ge=0, le=1, description="Towards the pooled variances. Default: 0, or chosen if a covariance is singular."
    )
    predictor = DiscriminantPredictor
    takes_interactions = True
    pools_covariances: ClassVar[bool]

    def fit(self, data: Training, run: Run) -> Fitted:
        from fitserve.estimators.discriminant.training import fit_discriminant

        return fit_discriminant(self, data, run)


class Lda(Discriminant):
    """Linear discriminant analysis: normal classes with one covariance."""

    kind: Literal["lda"] = "lda"
    pools_covariances = True


class Qda(Discriminant):
    """Quadratic discriminant analysis: normal classes, each with its own covariance."""

    kind: Literal["qda"] = "qda"
    pools_covariances = False
    requirements = InputRequirements(
        ColumnType(type="text", ngrams=1, char_ngrams=False, weighting="tfidf", max_terms=500)
    )
