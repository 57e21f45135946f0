"""The strong factors that a design's dense columns share."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from fitserve.estimators.design.dense import Dense

if TYPE_CHECKING:
    from fitserve.estimators.design.matrix import Design

_LEADING_FACTORS = 32


def leading_factors_of(design: "Design") -> tuple[Tensor, float]:
    """Finds F and r such that F F' + r diag(moments) is near the dense columns' Gram matrix, by subspace iteration."""
    if not len(columns := design.dense_columns):
        return design.weights.new_zeros(0, 1), 1.0
    part = (design.sample[1] if design.sample else design).select(columns)
    sizes = part.moments.sqrt()
    part, count = part.rescaled(sizes), min(_LEADING_FACTORS, len(columns))
    probes = torch.randn(len(columns), count, generator=torch.Generator().manual_seed(0)).to(sizes)
    basis = torch.linalg.qr(part.transposed_times(part.times(probes) * part.weights)).Q
    values, rotation = torch.linalg.eigh(Dense(part.times(basis)).gram(part.weights))
    rest = max(float(values[0]), 1e-8)
    return basis @ rotation * (values - rest).clamp(min=0).sqrt() * sizes[:, None], rest
