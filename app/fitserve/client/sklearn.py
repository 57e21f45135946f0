"""A remote model as a scikit-learn estimator, for cross_val_score and its like. This module needs scikit-learn."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from fitserve.client import Client
from fitserve.client.replies import Predictions


class _Remote(BaseEstimator):  # type: ignore[misc]
    """Each fit stores a new version of `name`, and predicts from that very version."""

    _task: str

    def __init__(
        self, name: str, kind: str = "auto", options: dict[str, Any] | None = None, url: str | None = None
    ) -> None:
        self.name, self.kind, self.options, self.url = name, kind, options, url

    def fit(self, X: Any, y: Any) -> Self:
        with Client(self.url, progress=False) as client:
            version = client.fit(self.name, X, np.asarray(y), kind=self.kind, task=self._task, **self.options or {})
        self.ref_ = f"{self.name}@{version['version']}"
        if version["classes"] is not None:
            self.classes_ = np.array(version["classes"])
        return self

    def predict(self, X: Any) -> Any:
        return np.array(self._answers(X).predictions.tolist())

    def _answers(self, X: Any) -> Predictions:
        with Client(self.url, progress=False) as client:
            return client.predict(self.ref_, X)


class RemoteClassifier(ClassifierMixin, _Remote):  # type: ignore[misc]
    _task = "classification"

    def predict_proba(self, X: Any) -> Any:
        return self._answers(X).probabilities


class RemoteRegressor(RegressorMixin, _Remote):  # type: ignore[misc]
    _task = "regression"
