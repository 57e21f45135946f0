"""A multilayer perceptron, or rather a few of them, trained side by side and averaged."""

from collections.abc import Callable
from itertools import pairwise
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from fitserve.data.learning import InputRequirements
from fitserve.data.types import ColumnType
from fitserve.estimators.neural.columns import Columns
from fitserve.estimators.neural.kind import TrainingDefaults
from fitserve.estimators.neural.layers import dropout
from fitserve.estimators.neural.options import Dropout, Width
from fitserve.estimators.neural.supervised import Network, SupervisedKind, SupervisedPredictor

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": nn.functional.silu,
    "gelu": nn.functional.gelu,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


class Ensemble(nn.Module):
    """Each layer of every member is one batched product."""

    def __init__(self, options: "Mlp", inputs: int, outputs: int) -> None:
        super().__init__()
        self.members, self.dropout_rate, self.residual = options.members, options.dropout, options.residual
        self.activation = _ACTIVATIONS[options.activation]
        sizes = list(pairwise([inputs, *options.hidden, outputs]))
        self.matrices = nn.ParameterList(
            torch.randn(self.members, before, after) / before**0.5 for before, after in sizes
        )
        self.biases = nn.ParameterList(torch.zeros(self.members * after) for _, after in sizes)
        self.matrices[-1].data *= 0.1

    def forward(self, values: Tensor) -> Tensor:
        values, layers = values.expand(self.members, -1, -1), list(self.parameters())
        depth = len(layers) // 2
        for index, (matrix, bias) in enumerate(zip(layers[:depth], layers[depth:], strict=True)):
            result = torch.baddbmm(bias.view(self.members, 1, -1), values, matrix)
            if index < depth - 1:
                result = dropout(self.activation(result), self.dropout_rate, self.training)
                result = result + values if self.residual and index and result.shape == values.shape else result
            values = result
        return values


class MlpPredictor(SupervisedPredictor, tag="mlp"):
    def build(self) -> Network:
        columns = Columns(self.shapes)
        head = Ensemble(Mlp(**self.options), columns.width, self.shapes.outputs)
        return Network(columns, head, heavy=bool(self.shapes.outputs > 1))


class Mlp(SupervisedKind):
    """A neural network for any mix of columns."""

    kind: Literal["mlp"] = "mlp"
    hidden: list[Width] = Field([128, 128], max_length=64, description="The width of each hidden layer.")
    activation: Literal["silu", "gelu", "relu", "sigmoid", "tanh"] = "silu"
    dropout: Dropout = 0.05
    residual: bool = Field(False, description="A layer as wide as the one before adds to it.")
    members: int = Field(4, ge=1, le=64, description="How many networks are averaged.")

    predictor = MlpPredictor
    defaults = TrainingDefaults(learning_rate=1e-2, weight_decay=0.01, batch_size=256, steps=6000, epochs=(5, 150))
    requirements = InputRequirements(ColumnType(type="text", ngrams=2, weighting="tfidf", max_terms=20_000), raw=True)
