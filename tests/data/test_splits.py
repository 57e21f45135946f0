import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fitserve.data.splits import Splitter
from fitserve.estimators.run import Run
from fitserve.preparation.requirements import InputRequirements
from fitserve.training.spec import FitSpec
from fitserve.training.task import resolve
from fitserve.validation import validated
from fitting import measured, noise, reversals, reviews, stripes, subset, table_of


def test_folds_are_stratified_and_cover_each_row_once():
    splits = Splitter(100, 0, np.repeat([0, 1], [80, 20])).folds(4)
    assert [int((split.test >= 80).sum()) for split in splits] == [5] * 4
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(100))


@given(st.lists(st.integers(0, 12), min_size=2, max_size=80), st.floats(0.05, 0.9), st.booleans())
def test_no_split_parts_a_group_or_trains_on_a_later_time(values, share, timed):
    values = np.array(values)
    splitter = Splitter(len(values), 0, column="c", **{"times" if timed else "groups": values})
    splits = [*splitter.folds(3), splitter.hold_out(share)]
    assert bool(len(splits[-1].test)) == (len(set(values)) > 1)
    assert timed or len(set(values)) < 3 or len(splits) == 4
    for split in (split for split in splits if len(split.test)):
        train, test = values[split.train], values[split.test]
        assert train.max() < test.min() if timed else not set(train) & set(test)


def test_very_many_groups_are_dealt_evenly():
    groups = np.random.default_rng(0).integers(10_000, size=50_000)
    splitter = Splitter(50_000, 0, groups=groups, column="c")
    assert_allclose([len(split.test) for split in splitter.folds(5)], 10_000, rtol=0.01)
    assert len(splitter.hold_out(0.1).test) == pytest.approx(5000, rel=0.01)


def groups_in(columns):
    """How many distinct rows there are, if some are copies."""
    task = resolve(table_of(columns), validated(FitSpec, {"target": "y"}), Run(torch.device("cpu")))
    task.columns.encoded(InputRequirements(images_and_sequences=True))
    return None if task.splitter.groups is None else len(set(task.splitter.groups))


def discrete(rows, noisy=True):
    rng = np.random.default_rng(0)
    city, sex = rng.integers(12, size=rows), rng.integers(2, size=rows)
    related = {f"is{each}": city == each for each in range(12)} | {"region": city // 4}
    return related | {"sex": sex, "y": city + 3 * sex + noisy * rng.normal(0, 3, rows) > 7}


@pytest.mark.parametrize(
    "columns",
    [
        measured(),
        discrete(60),
        discrete(3000),
        discrete(3000, noisy=False),
        {"dose": np.arange(200) % 5, "y": np.arange(200) % 7},
    ],
    ids=["none", "few", "many", "determined", "one column"],
)
def test_chance_repeats_are_not_copies(columns):
    assert groups_in(columns) is None


@pytest.mark.parametrize(
    "columns",
    [
        noise(60, 1),
        noise(60, 30),
        measured(60),
        reviews(60),
        stripes(60),
        reversals(60, list),
        discrete(60) | {"y": np.arange(60) / 7},
    ],
    ids=["one number", "numbers", "mixed", "text", "pictures", "sequences", "discrete with an amount"],
)
def test_pasted_rows_are_copies(columns):
    assert groups_in(subset(columns, np.tile(np.arange(60), 3)) | {"id": np.arange(180)}) == 60


def test_a_few_copies_among_many_rows_are_found():
    assert groups_in(subset(measured(3000), [*range(3000), 5, 5, 9])) == 3000


def test_the_copies_in_a_bootstrap_sample_stay_together():
    drawn = np.sort(np.random.default_rng(0).integers(100, size=100))
    assert not any(set(drawn[split.train]) & set(drawn[split.test]) for split in Splitter(100, 0).take(drawn).folds(5))
