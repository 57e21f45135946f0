"""Warns of columns that all but give the target away, as those filled in after the outcome do."""

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.learning import Encoded
from fitserve.model.metrics import Metrics
from fitserve.notices import Notice
from fitserve.wording import listed, quoted

_LEAST_ROWS, _GLANCE_ROWS, _MOST_ROWS = 30, 100, 2000
_LEFT_UNEXPLAINED = 0.01
_GLANCE_BOUND = 0.6
_MIN_FIT_FOR_ONE, _MIN_FIT_FOR_SEVERAL = 0.95, 0.5  # A linear model fits even an exact product only roughly.
_MAX_PARTS, _MAX_ROWS_FOR_SEVERAL, _LEFT_BY_ROUNDING = 6, 500, 1e-5
_MAX_NAMED = 10
_ADVICE = "If it is not known at the time of predicting, leave it out of features."


def leaks(encoded: Encoded, y: Array, metrics: Metrics) -> list[Notice]:
    fit, schema, statistics = metrics.get("accuracy") or metrics.get("r2") or 0, encoded.schema, encoded.statistics
    if fit < _MIN_FIT_FOR_SEVERAL or len(y) < _LEAST_ROWS or len(schema.encoders) < 2:
        return []
    some = np.random.default_rng(0).permutation(len(statistics.sample_rows))[:_MOST_ROWS]
    if (y := y[rows := statistics.sample_rows[some]]).min() == y.max():
        return []
    owners, numbers, has_classes = (
        np.array(schema.number_owners, object),
        statistics.sample[:, some],
        "accuracy" in metrics,
    )
    if fit >= _MIN_FIT_FOR_ONE:
        shares = _unexplained(encoded.features.codes[:, rows], y, has_classes, True)
        alone = [*owners[_giving_it_away(numbers, y, has_classes)]]
        alone += [each.name for each, left in zip(schema.categories, shares, strict=True) if left < _LEFT_UNEXPLAINED]
        if alone := list(dict.fromkeys(alone))[:_MAX_NAMED]:
            return [
                Notice("target_leak", f"{quoted(name)} alone all but gives the target away. {_ADVICE}", name)
                for name in alone
            ]
    if has_classes:
        return []
    together = list(
        dict.fromkeys(owners[_sum_or_product(numbers[:, :_MAX_ROWS_FOR_SEVERAL], y[:_MAX_ROWS_FOR_SEVERAL])])
    )
    cause = f"The target is a sum or a product of {listed(together)}"
    return [
        Notice("target_leak", f"{cause}, so {quoted(name)} helps to give it away. {_ADVICE}", name) for name in together
    ]


def _giving_it_away(numbers: Array, y: Array, has_classes: bool) -> Array:
    """A few rows and a loose bound clear most columns of a wide table."""
    suspects = np.arange(len(numbers))
    for rows, bound in ((slice(_GLANCE_ROWS), _GLANCE_BOUND), (slice(None), _LEFT_UNEXPLAINED)):
        if y[rows].min() < y[rows].max():
            suspects = suspects[_unexplained(numbers[suspects, rows], y[rows], has_classes, False) < bound]
    return suspects


def _sum_or_product(numbers: Array, y: Array) -> Array:
    """Finds a few numbers that give the target exactly, as they are or in logs. A blank in a sum counts as zero."""
    if len(parts := _exact_parts(np.nan_to_num(numbers), y)) or not (y > 0).all():
        return parts
    positive = np.flatnonzero((numbers > 0).all(1))
    return positive[_exact_parts(np.log(numbers[positive]), np.log(y))]


def _exact_parts(numbers: Array, y: Array) -> Array:
    """Adds the number that explains most of what is left, in turn: forward selection."""
    centred, wanted = numbers - numbers.mean(1, keepdims=True), y - y.mean()
    lengths = np.sqrt(np.vecdot(centred, centred))
    units, left, chosen = centred / np.where(lengths > 0, lengths, 1)[:, None], wanted, list[int]()
    spare, basis = np.ones(len(units)), np.empty((0, len(y)))  # Each number's squared length outside the basis.
    for _ in range(min(_MAX_PARTS, len(units))):
        chosen.append(best := int((np.square(units @ left) / spare.clip(min=1e-9)).argmax()))
        if (size := np.linalg.norm(new := units[best] - (basis @ units[best]) @ basis)) < 1e-6:
            break
        basis = np.vstack([basis, new := new / size])
        left, spare = left - (left @ new) * new, spare - np.square(units @ new)
        if left @ left < _LEFT_BY_ROUNDING * (wanted @ wanted):
            effects = np.linalg.lstsq(units[chosen].T, wanted)[0]
            return np.sort(np.array(chosen)[np.square(effects) > _LEFT_BY_ROUNDING * (wanted @ wanted)])
    return np.empty(0, int)


def _unexplained(columns: Array, y: Array, classes: bool, categories: bool) -> Array:
    """How much neighbouring rows' targets differ when sorted by each column, as a share of what chance would give."""
    chance = 1 - np.square(np.bincount(y) / len(y)).sum() if classes else 2 * y.var()
    order = np.argsort(columns, 1)
    steps = np.diff(y[order])
    neighbours = np.diff(np.take_along_axis(columns, order, 1)) == 0 if categories else np.ones(steps.shape, bool)
    differing = ((steps != 0 if classes else np.square(steps)) * neighbours).sum(1)
    unavoidable = len(np.unique(y)) - 1 if classes and not categories else 0
    pairs = neighbours.sum(1)
    return np.where(pairs * 2 > len(y), (differing - unavoidable) / (chance * pairs.clip(min=1)), np.inf)
