"""Integrated gradients, along a straight line from the mean training row to each row, where inputs become vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fitserve.data.arrays import Array
from fitserve.estimators.attribution import Attribution, mean_rows
from fitserve.estimators.neural.columns import Columns
from fitserve.estimators.neural.inputs import Batch, BatchRows, Inputs
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared

_POINTS = 24


def integrated_gradients(
    columns: Columns, score: Callable[[Batch], Tensor], preparation: Preparation, prepared: Prepared, spreads: Array
) -> Attribution:
    """`columns` is part of the network behind `score`, which no other thread may be using.

    The mean image is plain, and the mean text or sequence has zero vectors.
    """
    rows = BatchRows(np.arange(prepared.rows), torch.arange(prepared.rows))
    batch, base = (
        Inputs(each, spreads, torch.device("cpu")).batch(rows) for each in (prepared, mean_rows(preparation, prepared))
    )
    steps = [branch.get_submodule("steps") for branch in columns.sequences]
    ends = {
        columns.numbers: columns.numbers(batch.numbers),
        columns.levels: columns.levels(batch.codes + columns.starts),
    }
    starts = [columns.numbers(base.numbers), columns.levels(base.codes + columns.starts)]
    ends |= {
        bag: bag(terms.values, per_sample_weights=weights.values)
        for bag, (terms, weights) in zip(columns.bags, batch.bags, strict=True)
    }
    ends |= {module: module(padded.values) for module, padded in zip(steps, batch.sequences, strict=True)}
    finish = [*ends.values(), *batch.images]
    starts += map(torch.zeros_like, finish[2:])
    current: dict[nn.Module, Tensor] = {}
    for module in ends:
        module.register_forward_hook(lambda module, *_: current[module])

    def at(share: float) -> tuple[Tensor, list[Tensor]]:
        points = [torch.lerp(start, end, share).requires_grad_() for start, end in zip(starts, finish, strict=True)]
        current.update(zip(ends, points, strict=False))
        return score(Batch(batch.numbers, batch.codes, batch.bags, batch.sequences, points[len(ends) :])), points

    slopes = [torch.zeros_like(end) for end in finish]
    for node, weight in zip(*np.polynomial.legendre.leggauss(_POINTS), strict=True):
        value, points = at((node + 1) / 2)
        for slope, gradient in zip(
            slopes, torch.autograd.grad(value.sum(), points, materialize_grads=True), strict=True
        ):
            slope += gradient * (weight / 2)
    parts = [(slope * (end - start)).double().numpy() for slope, start, end in zip(slopes, starts, finish, strict=True)]

    numbers = len(preparation.means)
    per_term = parts[0][:, :numbers] + (
        parts[0][:, numbers:].reshape(prepared.rows, numbers, -1).sum(2) if columns.numbers.bins else 0
    )
    shares = {name: per_term[:, own].sum(1) for name, own in preparation.number_rows.items()}
    shares |= {each.name: parts[1][:, index].sum(1) for index, each in enumerate(preparation.categories)}
    rest: list[Any] = [*preparation.texts, *preparation.sequences, *preparation.images]
    for each, part in zip(rest, parts[2:], strict=True):  # Such a column may have an embedding among the numbers too.
        shares[each.name] = shares.get(each.name, 0) + part.reshape(prepared.rows, -1).sum(1)

    terms = {}
    for encoder, bag, (ids, weights), slope in zip(
        preparation.texts, columns.bags, batch.bags, slopes[2:], strict=False
    ):
        each = (bag.get_parameter("weight")[ids.values] @ slope[:, :, None])[:, :, 0] * weights.values
        terms[encoder.name] = _paired(ids.values, each.numpy(), weights.values != 0)
    for sequence, padded, part in zip(
        preparation.sequences, batch.sequences, parts[2 + len(preparation.texts) :], strict=False
    ):
        if padded.values.dim() == 2:
            terms[sequence.name] = _paired(padded.values, part.sum(2), padded.values != 0)

    baseline, whole = (at(share)[0].detach().numpy() for share in (0.0, 1.0))
    # The quadrature's small error is shared out by size, so that the parts add up exactly.
    sizes = {name: np.abs(share) + 1e-30 for name, share in shares.items()}
    error = (whole - baseline - sum(shares.values())) / sum(sizes.values())
    return Attribution(baseline, {name: shares[name] + error * sizes[name] for name in preparation.columns}, terms)


def _paired(ids: Tensor, parts: Array, present: Tensor) -> list[list[tuple[int, float]]]:
    return [
        list(zip(row[mask].tolist(), part[mask.numpy()].tolist(), strict=True))
        for row, part, mask in zip(ids, parts, present, strict=True)
    ]
