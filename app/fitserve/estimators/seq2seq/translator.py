"""What both architectures offer to training and to the search."""

from torch import Tensor, nn

from fitserve.estimators.neural.inputs import Padded
from fitserve.estimators.neural.layers import StepVectors
from fitserve.estimators.neural.shapes import SequenceShape

# Tensors whose first axis is the row, so that a search can pick and reorder them.
State = list[Tensor]


class Translator(nn.Module):
    def __init__(self, source: SequenceShape, tokens: int, width: int, dropout_rate: float) -> None:
        super().__init__()
        self.width, self.dropout_rate = width, dropout_rate
        self.source = StepVectors(source, width, spread=width**-0.5)
        self.widen = nn.Identity() if source.vocabulary else nn.Linear(source.width, width)
        self.target = nn.Embedding(tokens, width)
        self.target.weight.data *= width**-0.5

    def embedded(self, values: Tensor) -> Tensor:
        return self.widen(self.source(values)) * (self.width**0.5 if self.source.table is not None else 1)

    def scores(self, states: Tensor) -> Tensor:
        """Of each token coming next. The output layer is the target's embedding again."""
        return nn.functional.linear(states, self.target.weight)

    def encode(self, source: Padded) -> tuple[State, State]:
        """What the decoder reads at every step, and the state that it starts from."""
        raise NotImplementedError

    def decode(self, tokens: Tensor, memory: State, state: State) -> tuple[Tensor, State]:
        """From all tokens at once or from the next one, with the state that the earlier ones left."""
        raise NotImplementedError
