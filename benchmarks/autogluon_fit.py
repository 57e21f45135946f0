"""The peer for accuracy. It runs in an environment of its own: FOLDER NAME TARGET METRIC OUTPUT.

It fits AutoGluon's default preset, leaves the model in OUTPUT, and prints the seconds and the test loss as JSON.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

folder, name, target, metric, output = sys.argv[1:]
train, test = (pd.read_csv(f"{folder}/{name}.{part}.csv.gz") for part in ("train", "test"))
problem = "regression" if metric == "rmse" else "binary" if train[target].nunique() == 2 else "multiclass"
started = time.perf_counter()
model = TabularPredictor(target, problem, metric, output, verbosity=0).fit(train)
seconds = time.perf_counter() - started
if metric == "rmse":
    loss = np.sqrt(np.mean((model.predict(test) - test[target]) ** 2))
else:
    shares = model.predict_proba(test)
    own = (shares.to_numpy() * (test[target].to_numpy()[:, None] == shares.columns.to_numpy())).sum(1)
    loss = -np.log(own.clip(min=1e-15)).mean()
print(json.dumps({"seconds": seconds, "loss": float(loss), "models": model.model_names()}))
