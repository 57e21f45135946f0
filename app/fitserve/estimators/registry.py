"""Every kind of model. A kind's options give its validation, its OpenAPI schema and its place in the tests."""

from typing import Annotated

from pydantic import Field

from fitserve.estimators.auto import Auto
from fitserve.estimators.discriminant import Lda, Qda
from fitserve.estimators.glm import Glm, Linear, Logistic
from fitserve.estimators.maxent import Maxent
from fitserve.estimators.naive_bayes import NaiveBayes
from fitserve.estimators.softmax import Softmax

AnyKind = Auto | Linear | Logistic | Softmax | Glm | Maxent | NaiveBayes | Lda | Qda

AnyEstimator = Annotated[AnyKind, Field(discriminator="kind")]
ESTIMATORS = {kind.model_fields["kind"].default: kind for kind in AnyKind.__args__}
