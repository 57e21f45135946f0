"""Functions that take numpy's arrays or torch's, so that a formula is written once for fitting and for serving."""

import math
import sys
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from scipy import special

ArrayOrTensor = Any


def _for_both(on_arrays: Callable[..., Any], name_in_torch: str) -> Callable[..., ArrayOrTensor]:
    on_tensors = attrgetter(name_in_torch)

    def function(values: ArrayOrTensor, *others: ArrayOrTensor) -> ArrayOrTensor:
        # Whoever holds a tensor has imported torch already.
        return (on_arrays if isinstance(values, np.ndarray) else on_tensors(sys.modules["torch"]))(values, *others)

    return function


exp, exp2, expm1 = _for_both(np.exp, "exp"), _for_both(np.exp2, "exp2"), _for_both(np.expm1, "expm1")
log, log1p, sqrt = _for_both(np.log, "log"), _for_both(np.log1p, "log1p"), _for_both(np.sqrt, "sqrt")
where, ones_like = _for_both(np.where, "where"), _for_both(np.ones_like, "ones_like")
expit, logit = _for_both(special.expit, "sigmoid"), _for_both(special.logit, "logit")
log_expit = _for_both(special.log_expit, "nn.functional.logsigmoid")
ndtr, ndtri = _for_both(special.ndtr, "special.ndtr"), _for_both(special.ndtri, "special.ndtri")
log_ndtr = _for_both(special.log_ndtr, "special.log_ndtr")
# These two are for networks, which were trained in single precision. numpy is several times quicker in it.
cos = _for_both(partial(np.cos, dtype=np.float32), "cos")
silu = _for_both(lambda values: values * (0.5 + 0.5 * np.tanh(0.5 * values.astype(np.float32))), "nn.functional.silu")

xlogy, lgamma = _for_both(special.xlogy, "xlogy"), _for_both(special.gammaln, "lgamma")


def scaled_exp(values: ArrayOrTensor, factor: float = 1) -> ArrayOrTensor:
    """Gives exp(factor * values). torch's exp2 takes a third of the time of its exp."""
    return exp2(values * (factor / math.log(2)))


def concatenate(parts: list[ArrayOrTensor], axis: int) -> ArrayOrTensor:
    return (np if isinstance(parts[0], np.ndarray) else sys.modules["torch"]).concatenate(parts, axis)


def take(values: ArrayOrTensor, indices: ArrayOrTensor, axis: int) -> ArrayOrTensor:
    return values.take(indices, axis) if isinstance(values, np.ndarray) else values.index_select(axis, indices)
