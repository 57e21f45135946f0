"""Encoded rows as tensors that stay on their device, and batches of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fitserve.cores import pieces
from fitserve.data.arrays import Array
from fitserve.data.ragged import Ragged
from fitserve.estimators.neural.bagged import MAX_SPREADS
from fitserve.preparation.prepared import Prepared

_BATCHES_SORTED_TOGETHER = 50


class Padded(NamedTuple):
    values: Tensor  # (rows, steps, ...), with zeros after each row's end.
    mask: Tensor  # (rows, steps). An empty row counts as one step of padding.


@dataclass(frozen=True)
class Batch:
    numbers: Tensor  # (rows, columns)
    codes: Tensor
    bags: list[tuple[Padded, Padded]]  # Terms and their weights.
    sequences: list[Padded]
    images: list[Tensor]


class BatchRows(NamedTuple):
    """The same indices on the host and on the device, so that sizing a batch never waits for the device."""

    host: Array
    device: Tensor


class RaggedTensor:
    def __init__(self, ragged: Ragged, device: torch.device) -> None:
        self.lengths = ragged.lengths
        blank = np.zeros((1, *ragged.values.shape[1:]), ragged.values.dtype)
        self._values = torch.from_numpy(np.concatenate([ragged.values, blank])).to(device)
        self._starts = torch.from_numpy(ragged.starts.astype(np.int64)).to(device)

    def padded(self, rows: BatchRows, spare: int = 0) -> Padded:
        steps = torch.arange(max(int(self.lengths[rows.host].max()) + spare, 1), device=rows.device.device)
        positions = self._starts[rows.device, None] + steps
        inside = positions < self._starts[rows.device + 1, None]
        return Padded(self._values[positions.where(inside, -1)], inside | (steps == 0))


class Inputs:
    def __init__(self, prepared: Prepared, spreads: Array, device: torch.device) -> None:
        self.device, self.rows, self.spreads = device, prepared.rows, spreads
        scaled = np.empty(prepared.numbers.T.shape, np.float32)
        for rows in pieces(self.rows, spreads.nbytes):
            scaled[rows] = (prepared.numbers[:, rows].T / spreads).clip(-MAX_SPREADS, MAX_SPREADS)
        self.numbers = torch.from_numpy(scaled).to(device)
        self.offset = prepared.offset
        self.codes = torch.from_numpy(np.ascontiguousarray(prepared.codes.T, np.int64)).to(device)
        self.sequences = [RaggedTensor(each, device) for each in prepared.sequences]
        self.images = [torch.from_numpy(each).to(device) for each in prepared.images]
        self.bags = [
            [
                RaggedTensor(Ragged(part, matrix.indptr), device)
                for part in (matrix.indices, matrix.data.astype(np.float32))
            ]
            for matrix in prepared.texts
        ]
        ragged = [*self.sequences, *(terms for terms, _ in self.bags)]
        self.lengths: Array | None = np.sum([each.lengths for each in ragged], 0) if ragged else None

    def batch(self, rows: BatchRows) -> Batch:
        return Batch(
            self.numbers.index_select(0, rows.device),
            self.codes.index_select(0, rows.device),
            [(terms.padded(rows), weights.padded(rows)) for terms, weights in self.bags],
            [each.padded(rows) for each in self.sequences],
            [each.index_select(0, rows.device) for each in self.images],
        )

    def shuffled(self, rows: Array, size: int, rng: np.random.Generator) -> list[BatchRows]:
        """Batches of nearly one size. BatchRows of like length go together, which spares most of the padding."""
        rows, count = rng.permutation(rows), -(-len(rows) // size)
        if self.lengths is not None:
            pools = np.array_split(rows, -(-count // _BATCHES_SORTED_TOGETHER))
            rows = np.concatenate([pool[np.argsort(self.lengths[pool], kind="stable")] for pool in pools])
        on_device = torch.from_numpy(rows).to(self.device).tensor_split(count)
        batches = list(map(BatchRows, np.array_split(rows, count), on_device))
        return [batches[index] for index in rng.permutation(count)]

    def in_order(self, rows: Array, most_rows: int, most_steps: int) -> Iterator[BatchRows]:
        """For evaluation: the longest first, and few enough together to bound the memory."""
        if self.lengths is not None:
            rows = rows[np.argsort(-self.lengths[rows], kind="stable")]
        on_device, start = torch.from_numpy(rows).to(self.device), 0
        while start < len(rows):
            size = (
                most_rows if self.lengths is None else min(most_rows, most_steps // max(self.lengths[rows[start]], 1))
            )
            part = slice(start, start + max(size, 1))
            yield BatchRows(rows[part], on_device[part])
            start = part.stop


def spreads_of(prepared: Prepared) -> Array:
    """Gives what standardises each centred number term."""
    spreads = np.sqrt(np.einsum("ij,ij->i", prepared.numbers, prepared.numbers) / prepared.rows)
    return np.where(spreads > 0, spreads, 1)
