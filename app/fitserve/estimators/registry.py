"""Every kind of model. A kind's options give its validation, its OpenAPI schema and its place in the tests."""

from typing import Annotated

from pydantic import Field

from fitserve.estimators.auto import Auto
from fitserve.estimators.cnn import Cnn
from fitserve.estimators.discriminant import Lda, Qda
from fitserve.estimators.glm import Glm, Linear, Logistic
from fitserve.estimators.maxent import Maxent
from fitserve.estimators.mlp import Mlp
from fitserve.estimators.naive_bayes import NaiveBayes
from fitserve.estimators.rnn import Rnn
from fitserve.estimators.seq2seq.kind import Seq2seq
from fitserve.estimators.softmax import Softmax

AnyKind = Auto | Linear | Logistic | Softmax | Glm | Maxent | NaiveBayes | Lda | Qda | Mlp | Cnn | Rnn | Seq2seq

AnyEstimator = Annotated[AnyKind, Field(discriminator="kind")]
ESTIMATORS = {kind.model_fields["kind"].default: kind for kind in AnyKind.__args__}
