"""The stored trees against LightGBM's own, and their explanations against Shapley's definition."""

import math
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest

from fitserve.data.tally import Tally
from fitting import fit, subset, table_of

# LightGBM may not share a process with torch.
AGAINST_LIGHTGBM = """
import sys
import lightgbm, numpy as np
from fitserve.estimators.boosting import growing, shapley, walking
from fitserve.estimators.boosting.nodes import nodes_of

rng = np.random.default_rng(0)
bins = rng.integers(0, 254, (3000, 5)).astype(np.uint8)
bins[rng.random(bins.shape) < [0, 0.1, 0.5, 0.1, 0]] = 255
x = growing._as_floats(bins)
y = (np.isnan(x[:, 1]) + (x[:, 0] > 99) * (x[:, 2] < 80) + (x[:, 3] > 200) + (rng.random(3000) < 0.2)).astype(int) % 3
options = {"objective": "multiclass", "num_class": 3, "min_data_in_bin": 1, "max_depth": 16, "verbosity": -1}
model = lightgbm.train(options, lightgbm.Dataset(x, y), 21)
nodes, slots = nodes_of(model.model_to_string(), 3, 1), np.stack([bins, bins + 1], 2).reshape(3000, -1)
walking.add_trees(eta := np.zeros((3000, 3)), slots, *walking.walk_of(nodes))
np.testing.assert_allclose(eta, model.predict(x, raw_score=True), atol=1e-12)
baseline, parts = shapley.shapley_values(nodes, slots[:60], np.arange(5), 5, np.tile([0, 1.0, 0], (60, 1)))
np.testing.assert_allclose(np.c_[parts, baseline], model.predict(x[:60], pred_contrib=True)[:, 6:12], atol=1e-9)
assert "torch" not in sys.modules
"""


def test_the_arrays_answer_and_explain_as_lightgbm_does_without_torch():
    subprocess.run([sys.executable, "-c", AGAINST_LIGHTGBM], check=True)


def test_the_process_that_fits_never_loads_lightgbm():
    fit({"x": np.arange(60), "y": np.arange(60) % 20 * 1.5}, "boosting", features=["x"])
    assert "lightgbm" not in sys.modules


def test_a_categorys_indicators_are_one_player():
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=400), rng.normal(size=400), rng.choice(list("pqrs"), 400)
    columns = {"a": a, "b": b, "c": c, "y": a * (c == "p") + a * b * (c < "r")}
    model = fit(columns, "boosting", trees=4, leaves=12)
    forest, preparation = model.model.lead.predictor, model.model.lead.preparation
    nodes, owners = forest.nodes, forest.binning.owners(preparation)
    prepared = model.model.prepare(table_of(row := subset(columns, [3])), Tally())[1][0]
    slots = forest._walk[0].slots_of(forest.binning, prepared.numbers, prepared.codes)[0]

    def value(known, root, at):
        if (left := root + nodes.lefts[at]) == at:
            return nodes.values[at]
        if owners[nodes.slots[at] // 2] in known:
            return value(known, root, left + (slots[nodes.slots[at]] > nodes.cuts[at]))
        return sum(value(known, root, child) * float(nodes.covers[child]) for child in (left, left + 1)) / float(
            nodes.covers[at]
        )

    def game(known):
        return sum(value(known, root, root) for root in nodes.sizes.cumsum() - nodes.sizes)

    for name, found in model.explain(row)[0].contributions.items():
        others = [set(each) for size in range(3) for each in combinations(set("abc") - {name}, size)]
        assert found == pytest.approx(
            sum((game(each | {name}) - game(each)) / 3 / math.comb(2, len(each)) for each in others)
        )
