"""Every kind of model. A kind's options give its validation, its OpenAPI schema and its place in the tests."""

import importlib
import pkgutil
import sys
from typing import Annotated

from pydantic import Field

from fitserve.estimators.auto import Auto
from fitserve.estimators.base import Estimator
from fitserve.estimators.boosting.kind import Boosting
from fitserve.estimators.convex.kinds import Glm, Linear, Logistic, Maxent, Softmax
from fitserve.estimators.discriminant.kinds import Lda, Qda
from fitserve.estimators.naive_bayes.kind import NaiveBayes
from fitserve.estimators.neural.kinds import Cnn, Mlp, Rnn, Seq2seq

Classical = Linear | Logistic | Softmax | Glm | Maxent | NaiveBayes | Lda | Qda
AnyKind = Auto | Boosting | Classical | Mlp | Cnn | Rnn | Seq2seq

AnyEstimator = Annotated[AnyKind, Field(discriminator="kind")]
ESTIMATORS: dict[str, type[Estimator]] = {kind.model_fields["kind"].default: kind for kind in AnyKind.__args__}


def load_training_code() -> None:
    """Imports what each kind's `fit` would import on first use, so that a worker's first job does not wait for it."""
    package = sys.modules[__package__ or ""]
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
