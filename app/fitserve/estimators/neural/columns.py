"""A network's first layer: every column of a row as one vector."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from fitserve.estimators.base import Training
from fitserve.estimators.neural.inputs import Batch, Inputs, Padded
from fitserve.estimators.neural.layers import StepVectors
from fitserve.estimators.neural.numbers import Numbers
from fitserve.estimators.neural.shapes import SequenceShape, Shapes

_BAG_WIDTH = 96


class Branch(nn.Module):
    """Reads one image or sequence column."""

    width: int


class FlatPixels(Branch):
    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.width = math.prod(shape)

    def forward(self, images: Tensor) -> Tensor:
        return images.flatten(1)


class MeanStep(Branch):
    def __init__(self, shape: SequenceShape) -> None:
        super().__init__()
        self.steps = StepVectors(shape, _BAG_WIDTH)
        self.width = self.steps.width

    def forward(self, steps: Padded) -> Tensor:
        return self.steps(steps.values).sum(1) / steps.mask.sum(1, keepdim=True)


class Columns(nn.Module):
    starts: Tensor

    def __init__(
        self,
        shapes: Shapes,
        image: Callable[[tuple[int, int, int]], Branch] = FlatPixels,
        sequence: Callable[[SequenceShape], Branch] = MeanStep,
    ) -> None:
        super().__init__()
        self.numbers = Numbers(shapes.numbers, shapes.bins)
        self.register_buffer("starts", torch.tensor([0, *shapes.levels]).cumsum(0)[:-1])
        self.levels = nn.Embedding(sum(shapes.levels), 8 if max(shapes.levels, default=0) < 200 else 16)
        self.bags = nn.ModuleList(nn.EmbeddingBag(terms, _BAG_WIDTH, mode="sum") for terms in shapes.bags)
        self.images, self.sequences = (
            nn.ModuleList(map(image, shapes.images)),
            nn.ModuleList(map(sequence, shapes.sequences)),
        )
        for table in (self.levels, *self.bags):
            nn.init.normal_(table.get_parameter("weight"), std=0.05)
        self.plain_width = self.numbers.width + len(shapes.levels) * self.levels.embedding_dim
        branches = [branch for branch in (*self.images, *self.sequences) if isinstance(branch, Branch)]
        self.width = self.plain_width + len(shapes.bags) * _BAG_WIDTH + sum(branch.width for branch in branches)

    def learn(self, inputs: Inputs, data: Training) -> None:
        self.numbers.learn(inputs.numbers)
        for start, encoder in zip(self.starts.tolist(), data.preparation.categories, strict=True):
            # Common levels start well apart. A rare one starts near zero, since it will not learn its way out of noise.
            spread = torch.from_numpy((encoder.shares * data.rows / 200).clip(max=1) * 10 + 1).to(inputs.device)
            self.levels.weight.data[start : start + len(spread)] *= spread[:, None]
        for branch, ragged in zip(self.sequences, data.prepared.sequences, strict=True):
            steps = branch.get_submodule("steps")
            if isinstance(steps, StepVectors) and steps.table is not None:
                steps.learn_rarity(torch.from_numpy(ragged.values).to(inputs.device))

    def settle_unseen(self, data: Training) -> None:
        """Fills in the embeddings of unseen levels."""
        table = self.levels.weight.data
        for start, encoder in zip(self.starts.tolist(), data.preparation.categories, strict=True):
            end = start + len(encoder.levels)
            table[end] = table.new_tensor(encoder.unseen_effect(table[start:end].T.cpu().numpy()))

    def forward(self, batch: Batch) -> Tensor:
        parts = [self.numbers(batch.numbers)]
        if len(self.starts):
            parts.append(self.levels(batch.codes + self.starts).flatten(1))
        parts += [
            bag(terms.values, per_sample_weights=weights.values)
            for bag, (terms, weights) in zip(self.bags, batch.bags, strict=True)
        ]
        parts += [branch(values) for branch, values in zip(self.images, batch.images, strict=True)]
        parts += [branch(steps) for branch, steps in zip(self.sequences, batch.sequences, strict=True)]
        return torch.cat(parts, 1)
