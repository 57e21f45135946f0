"""A multilayer perceptron, or rather a few of them, trained side by side and averaged."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from fitserve.estimators.neural.architectures import MlpArchitecture
from fitserve.estimators.neural.columns import Columns
from fitserve.estimators.neural.layers import dropout
from fitserve.estimators.neural.shapes import Shapes
from fitserve.estimators.neural.supervised import Network

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": nn.functional.silu,
    "gelu": nn.functional.gelu,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


class Ensemble(nn.Module):
    """Each layer of every member is one batched product."""

    def __init__(self, options: MlpArchitecture, inputs: int, outputs: int) -> None:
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


def build_mlp(architecture: MlpArchitecture, shapes: Shapes) -> Network:
    columns = Columns(shapes)
    return Network(columns, Ensemble(architecture, columns.width, shapes.outputs), heavy=shapes.outputs > 1)
