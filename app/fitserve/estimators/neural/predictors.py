"""Fitted networks. They import torch when they are first run."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from msgspec import Struct

from fitserve.data.arrays import Array
from fitserve.data.generated import Generated
from fitserve.data.target import Target
from fitserve.errors import InvalidRequest, TooLarge
from fitserve.estimators.attribution import Attribution
from fitserve.estimators.convex.families import Distribution
from fitserve.estimators.neural.architectures import AnyArchitecture
from fitserve.estimators.neural.shapes import Shapes
from fitserve.estimators.predictor import GAUSSIAN, Predictor
from fitserve.estimators.response import Response
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.prepared import Prepared

if TYPE_CHECKING:
    from torch import nn

    from fitserve.estimators.neural.inputs import Inputs

MAX_PARAMETERS = 100_000_000


class Epoch(Struct, frozen=True):
    epoch: int
    train_loss: float
    validation_loss: float | None
    seconds: float


class NetworkPredictor(Predictor, frozen=True):
    architecture: AnyArchitecture
    shapes: Shapes
    spreads: Array  # Of the number terms.
    weights: dict[str, Array]
    history: list[Epoch]
    best_epoch: int
    is_network = True

    def answer(self, network: Any, inputs: "Inputs", rows: Array) -> Array:
        """Gives the outputs for these rows, in their order."""
        raise NotImplementedError

    def require_small(self) -> None:
        """Counts the weights before any is allocated."""
        import torch

        with torch.device("meta"):
            outline = self.architecture.build(self.shapes)
        if (size := sum(each.numel() for each in (*outline.parameters(), *outline.buffers()))) > MAX_PARAMETERS:
            raise TooLarge(
                f"The network would have {size:,} weights, and may have {MAX_PARAMETERS:,}; make it smaller."
            )

    @cached_property
    def network(self) -> "nn.Module":
        import torch

        network = self.architecture.build(self.shapes)
        network.load_state_dict({name: torch.tensor(array) for name, array in self.weights.items()})
        return network.eval().requires_grad_(False)

    def outputs(self, prepared: Prepared) -> Array:
        import torch

        from fitserve.estimators.neural.inputs import Inputs

        network = self.network
        with torch.inference_mode():
            return self.answer(network, Inputs(prepared, self.spreads, torch.device("cpu")), np.arange(prepared.rows))

    def summary(self, preparation: Preparation, target: Target, page: slice) -> dict[str, Any]:
        return super().summary(preparation, target, page) | {
            "parameters": sum(each.numel() for each in self.network.parameters()),
            "epochs": self.history,
            "best_epoch": self.best_epoch,
            "loss_history": [each.train_loss for each in self.history],
        }


class SupervisedPredictor(NetworkPredictor, tag="network", frozen=True):
    """Gives each row a class or a number."""

    scale: tuple[float, float] | None  # The mean and the spread of a number target's eta.
    response: Response | None = None  # For one output and any offset. With none, classes get a softmax.

    @property
    def distribution(self) -> Distribution:
        return GAUSSIAN if self.response is None else self.response.distribution

    def answer(self, network: Any, inputs: "Inputs", rows: Array) -> Array:
        outputs = network.answer(inputs, rows, self.scale)
        if self.response is None:
            return outputs
        return self.response.outputs((outputs if inputs.offset is None else outputs + inputs.offset[rows])[:, None])

    def attribution(self, preparation: Preparation, prepared: Prepared, contrast: Array) -> Attribution:
        from fitserve.estimators.neural.supervised import network_attribution

        return network_attribution(self, preparation, prepared, contrast)


class Seq2seqPredictor(NetworkPredictor, tag="seq2seq", frozen=True):
    generated: Generated
    stretch: float  # The most that training saw a target outgrow its source.
    beam: int

    def answer(self, network: Any, inputs: "Inputs", rows: Array) -> Array:
        from fitserve.estimators.seq2seq.training import translate

        return translate(self, network, inputs, rows)

    def attribution(self, *_: Any) -> NoReturn:
        raise InvalidRequest("A seq2seq model has no single score to explain.")
