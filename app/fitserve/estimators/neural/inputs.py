"""Encoded rows as tensors that stay on their device, and batches of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from msgspec import Struct
from torch import Tensor

from fitserve.data.arrays import Array
from fitserve.data.encoders.sequence import TokenEncoder
from fitserve.data.features import Features, Ragged
from fitserve.data.schema import Schema
from fitserve.data.tokens import RESERVED

_BATCHES_SORTED_TOGETHER = 50


class SequenceShape(Struct):
    vocabulary: int  # 0 for steps of numbers.
    width: int  # Of a step or, if they are pretrained, of an embedding.


class Shapes(Struct):
    """All that a network needs to know of its data in order to be built."""

    numbers: int
    bins: int
    levels: list[int]
    bags: list[int]
    sequences: list[SequenceShape]
    images: list[tuple[int, int, int]]
    outputs: int

    @classmethod
    def of(cls, schema: Schema, rows: int, outputs: int) -> "Shapes":
        numbers = len(schema.means)
        sequences = [
            SequenceShape(RESERVED + len(each.tokens), 0)
            if isinstance(each, TokenEncoder)
            else SequenceShape(0, len(each.means))
            for each in schema.sequences
        ]
        bins = min(160, rows // 100) if 0 < numbers <= 200 and rows >= 800 else 0
        levels, bags = [len(each.levels) + 1 for each in schema.categories], [each.width for each in schema.texts]
        return cls(numbers, bins, levels, bags, sequences, [each.shape for each in schema.images], outputs)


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
    def __init__(self, features: Features, spreads: Array, device: torch.device) -> None:
        self.device, self.rows = device, features.rows
        scaled = (features.numbers.T / spreads).clip(-1e6, 1e6)
        self.numbers = torch.from_numpy(np.ascontiguousarray(scaled, np.float32)).to(device)
        self.codes = torch.from_numpy(np.ascontiguousarray(features.codes.T, np.int64)).to(device)
        self.sequences = [RaggedTensor(each, device) for each in features.sequences]
        self.images = [torch.from_numpy(each).to(device) for each in features.images]
        self.bags = [
            [
                RaggedTensor(Ragged(part, matrix.indptr), device)
                for part in (matrix.indices, matrix.data.astype(np.float32))
            ]
            for matrix in features.texts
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
