"""Turns a request into the concrete estimators that are to be fitted or compared."""

from itertools import product
from typing import cast

from fitserve.errors import DomainError
from fitserve.estimators.base import Estimator, KindOptions
from fitserve.estimators.convex.kinds import Glm, Linear, Logistic, Softmax
from fitserve.estimators.discriminant.kinds import Lda, Qda
from fitserve.estimators.naive_bayes.kind import NaiveBayes
from fitserve.estimators.neural.kinds import Cnn, Mlp, Rnn, Seq2seq
from fitserve.training.spec import FitSpec, Tune
from fitserve.training.task import LearningTask
from fitserve.validation import validated

_NETWORKS_SHARE_OF_BUDGET = 0.4  # For one fold of them all.


def candidates_for(task: LearningTask) -> list[Estimator]:
    """Lists them from the quickest. There is one, unless the request has `tune` or a budget."""
    spec = task.spec
    if spec.tune is not None:
        return [concrete(task, options) for options in _grid(spec, spec.tune)]
    first_choice = concrete(task, spec.estimator)
    if spec.budget_seconds is None:
        return [first_choice]
    rivals = [each for each in _rivals(task, first_choice) if each.objection(task.demands(each)) is None]
    networks = sum(each.holds_out for each in rivals)
    return [each.within(_NETWORKS_SHARE_OF_BUDGET * spec.budget_seconds / max(networks, 1)) for each in rivals]


def concrete(task: LearningTask, options: KindOptions) -> Estimator:
    """Gives the kind itself or, for auto, the first kind that can take the task."""
    if isinstance(options, Estimator):
        return options
    spec, classes, types = task.spec, len(task.target.classes or ()), {each.type for each in task.columns.typed}
    linear: Estimator = (
        Linear(l2="auto") if not classes else Logistic(l2="auto") if classes == 2 else Softmax(l2="auto")
    )
    linear = Glm(family="poisson", l2="auto") if spec.exposure is not None else linear
    preferred = [Seq2seq()] if task.target.generated else [linear, Cnn() if "image" in types else Rnn()]
    objections = [each.objection(task.demands(each)) for each in preferred]
    if None not in objections or (objections[0] is not None and not types & {"image", "sequence"}):
        raise cast(DomainError, objections[0])
    return preferred[objections.index(None)]


def _rivals(task: LearningTask, first_choice: Estimator) -> list[Estimator]:
    if isinstance(first_choice, Seq2seq):
        return [Seq2seq(architecture="lstm"), first_choice]
    if isinstance(first_choice, Cnn):
        return [Cnn(architecture="lenet"), first_choice]
    if isinstance(first_choice, Rnn):
        return [first_choice, Mlp()]
    has_text = any(each.type == "text" for each in task.columns.typed)
    return [first_choice, NaiveBayes(), *([Mlp(), Rnn()] if has_text else [Lda(), Qda(), Mlp()])]


def _grid(spec: FitSpec, tune: Tune) -> list[KindOptions]:
    given = spec.model_dump(mode="json", exclude_unset=True, exclude={"tune"})
    options = given.get("estimator", {})
    return [
        validated(FitSpec, given | {"estimator": options | dict(zip(tune.grid, values, strict=True))}).estimator
        for values in product(*tune.grid.values())
    ]
