"""Turns a request into the concrete estimators that are to be fitted or compared."""

from itertools import product

from fitserve.estimators.auto import Auto
from fitserve.estimators.base import Estimator
from fitserve.estimators.convex.kinds import Glm, Linear, Logistic, Softmax
from fitserve.estimators.discriminant.kinds import Lda, Qda
from fitserve.estimators.naive_bayes.kind import NaiveBayes
from fitserve.estimators.neural.kinds import Cnn, Mlp, Rnn, Seq2seq
from fitserve.estimators.response import Response
from fitserve.training.spec import FitSpec, Tune
from fitserve.training.task import LearningTask
from fitserve.validation import validated

CLASSICAL: dict[str, Estimator] = {"naive_bayes": NaiveBayes(), "lda": Lda(), "qda": Qda()}
_BLENDED = {"linear", "boosting", "mlp", *CLASSICAL}
_NETWORKS: dict[str, Estimator] = {"mlp": Mlp(), "cnn": Cnn(), "rnn": Rnn(), "seq2seq": Seq2seq()}
_PICTURES_A_CLASS = 200  # A number to predict counts as ten classes.
_SHARE_OF_BUDGET = 0.4  # For one fold of all the rivals.


def candidates_for(task: LearningTask) -> list[Estimator]:
    """Lists them from the quickest. There is one, unless the request has `tune`, or auto has rivals to compare."""
    spec = task.spec
    if spec.tune is not None:
        return [concrete(task, options) for options in _grid(spec, spec.tune)]
    if not isinstance(spec.estimator, Auto):
        return [spec.estimator]
    if len(rivals := _rivals(task, spec.estimator)) == 1 or spec.budget_seconds is None:
        return rivals
    return [each.within(_SHARE_OF_BUDGET * spec.budget_seconds / len(rivals)) for each in rivals]


def concrete(task: LearningTask, options: Estimator) -> Estimator:
    """Gives the kind itself or, for auto, the first that can take the task."""
    return _rivals(task, options)[0] if isinstance(options, Auto) else options


def linear_for(task: LearningTask, response: Response | None = None) -> Estimator:
    """Gives the penalised linear kind that suits the target."""
    if classes := len(task.target.classes or ()):
        return Logistic(l2="auto") if classes == 2 else Softmax(l2="auto")
    response = response or Response.of_family("gaussian" if task.spec.exposure is None else "poisson")
    if response.family in (None, "gaussian"):
        return Linear(l2="auto")
    shape = {} if response.shape is None else {"power" if response.family == "tweedie" else "theta": response.shape}
    return Glm.model_validate({"family": response.family, "l2": "auto"} | shape)


def _rivals(task: LearningTask, auto: Auto) -> list[Estimator]:
    """A table gets the blend. Images, sequences and generation get networks, which are compared and not blended."""
    demands, has_budget = task.demands(auto), auto.budget_seconds is not None
    types = {held for name, held in demands.types.items() if name not in demands.embedded}
    is_table = not task.target.generated and not types & {"image", "sequence"}
    rivals: list[Estimator]
    if auto.kinds is not None:
        rivals = [
            each for kind, each in _NETWORKS.items() if kind in auto.kinds and not (is_table and kind in _BLENDED)
        ]
        if set(auto.kinds) == {"linear"} and not has_budget:
            rivals = [linear_for(task)]
        elif _BLENDED & set(auto.kinds):
            rivals = [auto, *rivals] if is_table else rivals or [linear_for(task)]
    elif is_table:
        # With many pictures, a network that learns from their pixels can overtake a frozen encoder.
        has_many = "image" in demands.types.values() and task.rows >= _PICTURES_A_CLASS * (demands.classes or 10)
        rivals = [auto, Cnn()] if has_many else [auto]
    elif task.target.generated:
        rivals = [Seq2seq(architecture="lstm"), Seq2seq()] if has_budget else [Seq2seq()]
    elif "image" in types:
        rivals = [Cnn(architecture="lenet"), Cnn()] if has_budget else [Cnn()]
    else:
        rivals = [Rnn(), Mlp()] if has_budget else [Rnn()]
    objections = [each.objection(task.demands(each)) for each in rivals]
    if all(objections) and objections[0] is not None:
        raise objections[0]
    return [each for each, objection in zip(rivals, objections, strict=True) if objection is None]


def _grid(spec: FitSpec, tune: Tune) -> list[Estimator]:
    given = spec.model_dump(mode="json", exclude_unset=True, exclude={"tune"})
    options = given.get("estimator", {})
    return [
        validated(FitSpec, given | {"estimator": options | dict(zip(tune.grid, values, strict=True))}).estimator
        for values in product(*tune.grid.values())
    ]
