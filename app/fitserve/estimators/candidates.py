"""Which kinds suit a table."""

from collections.abc import Set

from fitserve.data.target import Target
from fitserve.estimators.auto import Auto
from fitserve.estimators.base import Estimator
from fitserve.estimators.cnn import Cnn
from fitserve.estimators.discriminant import Lda, Qda
from fitserve.estimators.mlp import Mlp
from fitserve.estimators.naive_bayes import NaiveBayes
from fitserve.estimators.rnn import Rnn
from fitserve.estimators.seq2seq.kind import Seq2seq


def usual_kind(generates: bool, types: Set[str]) -> Estimator:
    """What auto is when it compares nothing."""
    if generates:
        return Seq2seq()
    return Cnn() if "image" in types else Rnn() if "sequence" in types else Auto()


def candidates_for(target: Target, types: Set[str], linear_only: bool, budget: float) -> list[Estimator]:
    """The quickest first. Between them, the networks get under half of the budget for one fold."""
    usual = usual_kind(target.generated is not None, types)
    quick: list[Estimator] = [usual] if isinstance(usual, Auto) else []
    if quick and linear_only:
        return quick
    if quick and target.classes:
        quick += [NaiveBayes()] if "text" in types else [NaiveBayes(), Lda(), Qda()]
    networks: dict[type[Estimator], list[Estimator]] = {
        Seq2seq: [Seq2seq(architecture="lstm"), Seq2seq()],
        Cnn: [Cnn(architecture="lenet"), Cnn()],
        Rnn: [Rnn(), Mlp()],
        Auto: [Mlp(), Rnn()] if "text" in types else [Mlp()],
    }
    slow = networks[type(usual)]
    return quick + [each.within(0.4 * budget / len(slow)) for each in slow]
