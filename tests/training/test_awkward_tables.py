"""Tables at the edge of what a blend can take give a finite, stored model, and never a fault."""

import numpy as np
import pytest

from fitserve.report.pages import report_page
from fitserve.store.files import StorePaths
from fitserve.store.models import ModelStore
from fitting import encoded, fit, reviews, table_of

RNG, ROWS = np.random.default_rng(0), 120
X = RNG.normal(size=ROWS)
LEVELS = RNG.choice(list("abcdefghijkl"), ROWS)
TABLES = {
    "constant target": ({"x": X, "y": np.full(ROWS, 2.5)}, {"task": "regression"}),
    "levels alone": ({"c": LEVELS, "y": (LEVELS < "e") * 3 + X}, {}),
    "text alone": (reviews(), {}),
    "only its gaps vary": ({"x": np.where(X > 0, None, 1), "y": X}, {}),
    "a class of one row": ({"x": X, "c": LEVELS, "y": np.where(np.arange(ROWS), np.where(X > 0, "p", "q"), "r")}, {}),
    "one event": ({"x": X, "y": np.arange(ROWS) == 7}, {}),
    "huge numbers": ({"x": X * 1e95, "y": np.abs(X) * 1e90}, {}),
    "tiny numbers": ({"x": X * 1e-95, "y": np.abs(X) * 1e-90}, {}),
    "a vector": ({"v": RNG.normal(size=(ROWS, 3)), "x": X, "y": X**2}, {}),
    "two groups that hold a class each": ({"x": X, "g": X > 0, "y": np.digitize(X, [0, 1])}, {"group": "g"}),
    "two times": ({"x": X, "t": np.arange(ROWS) // 60, "y": X**2 > 1}, {"time": "t"}),
    "one time": ({"x": X, "t": np.ones(ROWS), "y": X**2}, {"time": "t"}),
    "wild weights": ({"x": X, "w": 10.0 ** RNG.integers(-8, 8, ROWS), "y": X**2}, {"weight": "w"}),
    "gappy dates": (
        {"d": np.where(X > 1, None, (np.datetime64("1960-01-01") + np.arange(ROWS) * 37).astype(str)), "y": X},
        {},
    ),
}


@pytest.mark.parametrize("kind", ["auto", "boosting"])
@pytest.mark.parametrize("name", TABLES)
def test_it_is_fitted_stored_and_explained(name, kind, tmp_path):
    columns, fields = TABLES[name]
    found, store = fit(columns, kind, **fields), ModelStore(StorePaths(tmp_path))
    store.publish("m", found.model, found.version, "job")
    outputs = store.load(store.resolve("m"))[0].predict(table_of(columns), [])
    assert np.isfinite(outputs).all() and "member_failed" not in found.warnings
    assert np.isfinite([each.baseline + sum(each.contributions.values()) for each in found.explain(columns)]).all()
    assert b"null" not in encoded(found.summary["importance"]) and report_page(found.model, found.version)
    if name.endswith("numbers"):
        assert found.score(columns)["r2"] > 0.85
