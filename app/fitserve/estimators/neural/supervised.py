"""Networks that give each row a class or a number."""

from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from fitserve.data.arrays import Array
from fitserve.estimators.attribution import Attribution
from fitserve.estimators.family_options import DefaultFamily
from fitserve.estimators.likelihood import Likelihood
from fitserve.estimators.neural.columns import Columns
from fitserve.estimators.neural.gradients import integrated_gradients
from fitserve.estimators.neural.inputs import Batch, BatchRows, Inputs
from fitserve.estimators.neural.layers import dropout
from fitserve.estimators.neural.loop import NetworkLoss, mixed_precision
from fitserve.estimators.neural.losses import half_deviances, without_units
from fitserve.estimators.neural.predictors import SupervisedPredictor
from fitserve.estimators.neural.shapes import Shapes
from fitserve.estimators.neural.training import NetworkTraining, in_given_order, row_weights
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared


class Network(nn.Module):
    """Its outputs are (members, rows, outputs): the members of an ensemble learn apart, and answer together."""

    def __init__(self, columns: Columns, head: nn.Module, heavy: bool) -> None:
        super().__init__()
        self.columns, self.head, self.heavy = columns, head, heavy

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.columns(batch))

    def combined(self, batch: Batch, scale: tuple[float, float] | None) -> Tensor:
        """Gives the members' mean: of their probabilities, or of their numbers in the target's units."""
        members = self(batch).double()
        return members.softmax(2).mean(0) if scale is None else members.mean(0)[:, 0] * scale[1] + scale[0]

    def answer(self, inputs: Inputs, rows: Array, scale: tuple[float, float] | None) -> Array:
        batches = inputs.in_order(rows, 256 if inputs.images else 2048, 2**15)
        parts = [(part.host, self.combined(inputs.batch(part), scale).cpu().numpy()) for part in batches]
        return parts[0][1] if len(parts) == 1 and inputs.lengths is None else in_given_order(rows, parts)


class PlainHead(nn.Module):
    """For a network whose work is in its branches. Other columns beside them get a hidden layer to mix in."""

    def __init__(self, columns: Columns, outputs: int, dropout_rate: float) -> None:
        super().__init__()
        self.dropout_rate, mixes = dropout_rate, bool(columns.plain_width)
        self.hidden = nn.Sequential(nn.Linear(columns.width, 128), nn.SiLU()) if mixes else nn.Identity()
        self.out = nn.Linear(128 if mixes else columns.width, outputs)

    def forward(self, values: Tensor) -> Tensor:
        return self.out(dropout(self.hidden(values), self.dropout_rate, self.training))[None]


def network_attribution(
    predictor: SupervisedPredictor, preparation: Preparation, prepared: Prepared, contrast: Array
) -> Attribution:
    network, response = cast(Network, deepcopy(predictor.network)), predictor.response
    slope = np.ones(prepared.rows) if response is None else contrast @ response.by_class(np.ones((1, 1)))[0]

    def score(batch: Batch) -> Tensor:
        outputs = network.combined(batch, predictor.scale)
        if predictor.scale:
            return outputs * torch.from_numpy(slope)
        return (outputs.clamp(min=1e-300).log() * torch.from_numpy(contrast)).sum(1)

    found = integrated_gradients(network.columns, score, preparation, prepared, predictor.spreads)
    return replace(found, offset_slope=slope)


class SupervisedTraining(NetworkTraining):
    @cached_property
    def _likelihood(self) -> Likelihood | None:
        """There is none for plain classes or a plain number, which need no link."""
        data, options = self.data, cast(DefaultFamily, self.options)
        if data.prepared.offset is None and (data.classes or options.named_family() is None):
            return None
        response = options.response_for(data.target, data.y, data.weights, data.schema.exposure is not None)
        return Likelihood.of(response, data.y, data.weights, data.classes)

    def shapes(self) -> Shapes:
        return Shapes.of(self.data.preparation, self.data.rows, 1 if self._likelihood else self.data.classes or 1)

    def unfitted(self, spreads: Array) -> SupervisedPredictor:
        data, scale, likelihood = self.data, None, self._likelihood
        if likelihood is not None:
            intercept, offset = likelihood.intercept(data.prepared.offset), data.prepared.offset
            start = intercept + (np.zeros(data.rows) if offset is None else offset)[:, None]
            scale = float(intercept[0]), likelihood.unit(start)
        elif not data.classes:
            mean = float(data.shares @ data.y)
            scale = mean, float(np.sqrt(data.shares @ np.square(data.y - mean)))
        response = None if likelihood is None else likelihood.response
        return SupervisedPredictor(
            self.options.network_architecture(), self.shapes(), spreads, {}, [], 0, scale, response
        )

    def start(self, network: Network, predictor: SupervisedPredictor, inputs: Inputs) -> NetworkLoss:
        data, run = self.data, self.run
        network.columns.learn(inputs, data)
        scale, weights = predictor.scale, row_weights(data, run)
        if self._likelihood is not None and scale is not None:
            return self._family_loss(network, inputs, self._likelihood, scale, weights)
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
            return losses * weight, weight

        return loss

    def _family_loss(
        self, network: Network, inputs: Inputs, likelihood: Likelihood, scale: tuple[float, float], weights: Tensor
    ) -> NetworkLoss:
        y, level = without_units(likelihood.response, likelihood.y, scale[1], self.run)
        offset = np.zeros(inputs.rows) if inputs.offset is None else inputs.offset
        start = self.run.tensor((offset + scale[0] - level) / scale[1]).float()

        def loss(rows: BatchRows) -> tuple[Tensor, Tensor]:
            members = network(inputs.batch(rows)) + start.index_select(0, rows.device)[:, None]
            members, weight = (
                members if network.training else members.mean(0, True),
                weights.index_select(0, rows.device),
            )
            return half_deviances(likelihood.response, members, y.index_select(0, rows.device)).mean(0) * weight, weight

        return loss

    def finish(self, network: Network, shapes: Shapes) -> tuple[Shapes, Preparation]:
        network.columns.settle_unseen(self.data)
        return super().finish(network, shapes)
