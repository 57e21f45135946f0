"""Number columns."""

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.encoders.base import Encoder, Useless
from fitserve.data.inference import Typed
from fitserve.data.numbers import LARGEST, read_numbers, require_in_range
from fitserve.data.table import Column, Decimal
from fitserve.errors import InvalidValue
from fitserve.notices import Notice
from fitserve.wording import quoted


class NumberEncoder(Encoder, tag="number"):
    """Centres on the training mean, which keeps sums accurate and makes 0 the filling."""

    mean: float
    decimal: Decimal | None = None

    def encode(self, column: Column, out: Array, notices: list[Notice]) -> None:
        values = read_numbers(column, self.decimal)
        self._centre(values, require_in_range(self.name, values), out, notices)

    def _centre(self, values: Array, has_missing: bool, out: Array, notices: list[Notice]) -> None:
        np.subtract(values, self.mean, out=out)
        if has_missing:
            notices.append(self.filled(_zero_missing(out), f"the training mean, {self.mean:.6g}"))


def learn_number(typed: Typed, weights: Array | None, out: Array, notices: list[Notice]) -> NumberEncoder:
    name, values = typed.column.name, typed.numbers()
    has_missing = require_in_range(name, values)
    _require_spread(name, values)
    present, total = values, len(values) if weights is None else weights.sum()
    if has_missing:
        out[:], present = values, out
        missing = _zero_missing(out)
        total = total - missing if weights is None else weights @ ~np.isnan(values)
    mean = (np.add.reduce(present) if weights is None else present @ weights) / total
    encoder = NumberEncoder(name, has_missing, float(mean), typed.decimal)
    encoder._centre(values, has_missing, out, notices)
    return encoder


def _zero_missing(values: Array) -> int:
    """In place, and gives how many. Multiplying the bits has no branch to mispredict, as a mask would."""
    known, bits = values == values, values.view(np.int64)
    bits *= known
    return len(values) - int(np.count_nonzero(known))


def _require_spread(name: str, values: Array) -> None:
    """Beyond rounding: 0.1 + 0.2 beside 0.3 is no variation. Two values usually settle it."""
    one, other = values.item(0), values.item(-1)
    if abs(one - other) > 1e-9 * abs(one) + 1 / LARGEST:
        return
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if np.isnan(low):
        raise Useless("is empty")
    if high - low <= 4 * np.spacing(max(abs(low), abs(high))):
        raise Useless("is constant")
    if high - low < 1 / LARGEST:
        raise InvalidValue(f"Column {quoted(name)} varies by less than {1 / LARGEST:g}; rescale it.", name)
