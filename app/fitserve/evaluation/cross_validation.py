"""Cross-validation, on all of each fold's rows or on more and more of them."""

from typing import Any

import numpy as np

from fitserve.data.folds import hold_out
from fitserve.estimators.base import Run
from fitserve.evaluation.refits import Refit, reporting, summarised
from fitserve.evaluation.splits import Split
from fitserve.model.metrics import default_loss
from fitserve.model.task import LearningTask

_SHARES = (0.1, 0.2, 0.4, 0.7, 1.0)
_LEAST_ROWS = 10
_MOST_TRAINING_ROWS_SCORED = 20_000


def cross_validate(task: LearningTask, splits: list[Split], run: Run) -> dict[str, Any]:
    folds = []
    for index, (train, test) in enumerate(splits, 1):
        refit = Refit(task, train, reporting(run, fold=index, folds=len(splits)))
        folds.append({"train_rows": len(train), "rows": len(test), "metrics": refit.metrics(test)})
    return {"metrics": summarised([fold["metrics"] for fold in folds]), "folds": folds}  # type: ignore[misc]


def learning_curve(task: LearningTask, splits: list[Split], run: Run) -> dict[str, Any]:
    metric, points = default_loss(task.target, task.spec.weighs_by_deviance), []
    fewest = min(len(split.train) for split in splits)
    for share in (share for share in _SHARES if share == 1 or share * fewest >= _LEAST_ROWS):
        sizes, seen, unseen = [], [], []
        for index, (train, test) in enumerate(splits, 1):
            classes = task.rows.y[train] if task.target.classes else None
            train = train[~hold_out(len(train), 1 - share, classes, run.seed)]
            refit = Refit(task, train, reporting(run, share=share, fold=index, folds=len(splits)))
            sizes.append(len(train))
            seen.append(refit.metrics(train[:: -(-len(train) // _MOST_TRAINING_ROWS_SCORED)]))
            unseen.append(refit.metrics(test))
        sides = {"train": summarised(seen), "validation": summarised(unseen)}
        errors = {f"{side}_error": metrics[metric]["mean"] for side, metrics in sides.items()}
        points.append({"rows": round(float(np.mean(sizes)))} | errors | sides)
    return {"metric": metric, "points": points}
