"""Networks that give each row a class or a number."""

from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.data.schema import Schema
from fitserve.data.target import Task
from fitserve.estimators.attribution import Attribution
from fitserve.estimators.base import Run, Training
from fitserve.estimators.neural.columns import Columns
from fitserve.estimators.neural.gradients import integrated_gradients
from fitserve.estimators.neural.inputs import Batch, BatchRows, Inputs, Shapes
from fitserve.estimators.neural.kind import NeuralKind, NeuralPredictor, in_given_order, row_weights
from fitserve.estimators.neural.layers import dropout
from fitserve.estimators.neural.loop import Loss, mixed_precision


class Network(nn.Module):
    """Its outputs are (members, rows, outputs): the members of an ensemble learn apart, and answer together."""

    def __init__(self, columns: Columns, head: nn.Module, heavy: bool) -> None:
        super().__init__()
        self.columns, self.head, self.heavy = columns, head, heavy

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.columns(batch))


class PlainHead(nn.Module):
    """For a network whose work is in its branches. Other columns beside them get a hidden layer to mix in."""

    def __init__(self, columns: Columns, outputs: int, dropout_rate: float) -> None:
        super().__init__()
        self.dropout_rate, mixes = dropout_rate, bool(columns.plain_width)
        self.hidden = nn.Sequential(nn.Linear(columns.width, 128), nn.SiLU()) if mixes else nn.Identity()
        self.out = nn.Linear(128 if mixes else columns.width, outputs)

    def forward(self, values: Tensor) -> Tensor:
        return self.out(dropout(self.hidden(values), self.dropout_rate, self.training))[None]


class SupervisedPredictor(NeuralPredictor):
    scale: tuple[float, float] | None  # A number target's mean and spread.

    def answer(self, network: nn.Module, inputs: Inputs, rows: Array) -> Array:
        batches = inputs.in_order(rows, 256 if inputs.images else 2048, 2**15)
        parts = [(part.host, self.combined(network(inputs.batch(part))).cpu().numpy()) for part in batches]
        return parts[0][1] if len(parts) == 1 and inputs.lengths is None else in_given_order(rows, parts)

    def attribution(self, schema: Schema, features: Features, contrast: Array) -> Attribution:
        network = deepcopy(self.network)
        assert isinstance(network, Network)

        def score(batch: Batch) -> Tensor:
            outputs = self.combined(network(batch))
            return outputs if self.scale else (outputs.clamp(min=1e-300).log() * torch.from_numpy(contrast)).sum(1)

        return integrated_gradients(network.columns, score, schema, features, self.spreads)

    def combined(self, members: Tensor) -> Tensor:
        members = members.double()
        return (
            members.softmax(2).mean(0) if self.scale is None else members.mean(0)[:, 0] * self.scale[1] + self.scale[0]
        )


class SupervisedKind(NeuralKind):
    predictor: ClassVar[type[SupervisedPredictor]]
    tasks: ClassVar[tuple[Task, ...]] = ("classification", "regression")

    def unfitted(self, data: Training, run: Run, spreads: Array) -> SupervisedPredictor:
        scale = None
        if not data.classes:
            mean = float(data.shares @ data.y)
            scale = mean, float(np.sqrt(data.shares @ np.square(data.y - mean)))
        shapes = Shapes.of(data.schema, data.rows, data.classes or 1)
        return self.predictor(self.model_dump(mode="json"), shapes, spreads, {}, [], 0, scale)

    def prepare(
        self, network: Network, predictor: SupervisedPredictor, inputs: Inputs, data: Training, run: Run
    ) -> Loss:
        network.columns.learn(inputs, data)
        scale, weights = predictor.scale, row_weights(data, run)
        y = run.tensor(data.y) if scale is None else run.tensor((data.y - scale[0]) / (scale[1] or 1)).float()

        def loss(rows: BatchRows) -> tuple[Tensor, Tensor]:
            with mixed_precision(run.device, network.heavy):
                members = network(inputs.batch(rows)).float()
            truth, weight = y.index_select(0, rows.device), weights.index_select(0, rows.device)
            if scale is None:
                # Classes first: a softmax along a short last axis is slow.
                logs = members.mT.log_softmax(1).gather(1, truth.expand(len(members), 1, -1))[:, 0]
                losses = -logs.mean(0) if network.training else -logs.exp().mean(0).clamp(min=1e-15).log()
            else:
                errors = members[:, :, 0] - truth
                losses = errors.square().mean(0) if network.training else errors.mean(0).square()
            return losses @ weight, weight.sum()

        return loss

    def finish(self, network: Network, predictor: Any, data: Training, run: Run) -> None:
        network.columns.settle_unseen(data)
