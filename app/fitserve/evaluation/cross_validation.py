"""Cross-validation, on all of each fold's rows or on more and more of them."""

from typing import Any

import numpy as np

from fitserve.data.splits import Split, Splitter
from fitserve.estimators.base import Estimator
from fitserve.estimators.run import Run
from fitserve.model.metrics import summarised
from fitserve.training.refits import Refit
from fitserve.training.task import LearningTask

_SHARES = (0.1, 0.2, 0.4, 0.7, 1.0)
_LEAST_ROWS = 10
_MOST_TRAINING_ROWS_SCORED = 20_000


def cross_validate(task: LearningTask, estimator: Estimator, splits: list[Split], run: Run) -> dict[str, Any]:
    folds = []
    for index, split in enumerate(splits, 1):
        refit = Refit(task, train := split.train, estimator, run.reporting(fold=index, folds=len(splits)))
        folds.append({"train_rows": len(train), "rows": len(split.test), "metrics": refit.metrics(split.test)})
    return {"metrics": summarised([fold["metrics"] for fold in folds]), "folds": folds}  # type: ignore[misc]


def learning_curve(task: LearningTask, estimator: Estimator, splits: list[Split], run: Run) -> dict[str, Any]:
    metric, points = task.loss_for(estimator), []
    fewest = min(len(split.train) for split in splits)
    for share in (share for share in _SHARES if share == 1 or share * fewest >= _LEAST_ROWS):
        sizes, seen, unseen = [], [], []
        for index, split in enumerate(splits, 1):
            classes = task.y[split.in_training] if task.target.classes else None
            train = split.train[Splitter(len(split.train), run.seed, classes).hold_out(1 - share).in_training]
            refit = Refit(task, train, estimator, run.reporting(share=share, fold=index, folds=len(splits)))
            sizes.append(len(train))
            seen.append(refit.metrics(train[:: -(-len(train) // _MOST_TRAINING_ROWS_SCORED)]))
            unseen.append(refit.metrics(split.test))
        sides = {"train": summarised(seen), "validation": summarised(unseen)}
        errors = {f"{side}_error": metrics[metric]["mean"] for side, metrics in sides.items()}
        points.append({"rows": round(float(np.mean(sizes)))} | errors | sides)
    return {"metric": metric, "points": points}
