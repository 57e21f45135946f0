"""Conformal prediction intervals."""

import numpy as np
import pytest

from fitserve.data.tally import Tally
from fitserve.errors import InvalidRequest
from fitting import fit, table_of


def intervals(fitted, columns, level=0.9):
    model = fitted.model
    prepared = model.prepared(features := model.encode(table_of(columns), Tally()), Tally())
    outputs = model.outputs(prepared)
    return outputs, *model.intervals(features, prepared, outputs, "prediction", level).T


def uneven(rows, seed):
    """The noise is skewed, and grows with the mean and with a column that leaves the mean alone."""
    rng = np.random.default_rng(seed)
    x, wild = rng.uniform(1, 3, rows), rng.random(rows) < 0.3
    return {"x": x, "wild": wild, "y": x**3 + (rng.exponential(size=rows) - 1) * x**2 * np.where(wild, 0.6, 0.15)}


@pytest.mark.parametrize(
    ("kind", "options"),
    [("boosting", {}), ("linear", {"l2": "auto"}), ("glm", {"family": "tweedie", "validation": 0.5}), ("auto", {})],
)
def test_intervals_cover_fresh_rows_at_every_size_of_prediction(kind, options):
    model, fresh = fit(uneven(2500, 0), kind, **options), uneven(10_000, 1)
    predictions, low, high = intervals(model, fresh)
    covered = (low <= fresh["y"]) & (fresh["y"] <= high)
    assert 0.88 <= covered.mean() <= 0.93 and low.min() >= 0
    assert min(covered[rows].mean() for rows in np.array_split(predictions.argsort(), 5)) > 0.8
    if kind in ("boosting", "auto"):  # A line's own misfit outweighs the noise.
        assert (high - low)[fresh["wild"]].mean() > 2 * (high - low)[~fresh["wild"]].mean()
        assert covered[fresh["wild"]].mean() > 0.8


def test_too_few_held_out_rows_are_named():
    with pytest.raises(InvalidRequest, match="held-out rows; fit it with"):
        intervals(fit(uneven(60, 0), "linear", l2=0.1), uneven(1, 1))
    with pytest.raises(InvalidRequest, match=r"up to 0\.983"):
        intervals(fit(uneven(60, 0), "linear", l2="auto"), uneven(1, 1), 0.99)
