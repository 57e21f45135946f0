"""A recurrent encoder and decoder with attention. The decoder attends after its cell, so it trains in one call."""

import torch
from torch import Tensor, nn

from fitserve.estimators.neural.architectures import Cell
from fitserve.estimators.neural.inputs import Padded
from fitserve.estimators.neural.layers import CELLS, Recurrent, dropout
from fitserve.estimators.neural.shapes import SequenceShape
from fitserve.estimators.seq2seq.translator import State, Translator


class RecurrentTranslator(Translator):
    def __init__(
        self, source: SequenceShape, tokens: int, width: int, layers: int, cell: Cell, dropout_rate: float
    ) -> None:
        super().__init__(source, tokens, width, dropout_rate)
        self.layers, self.parts = layers, 2 if cell == "lstm" else 1
        self.encoder = Recurrent(cell, width, width, layers, True, dropout_rate)
        self.decoder = CELLS[cell](width, width, layers, batch_first=True)
        self.bridge, self.keys = nn.Linear(2 * width, self.parts * layers * width), nn.Linear(2 * width, width)
        self.mix, self.norm = nn.Linear(3 * width, width), nn.LayerNorm(width)

    def encode(self, source: Padded) -> tuple[State, State]:
        states, ends = self.encoder(Padded(self.embedded(source.values), source.mask))
        start = self.bridge(ends).tanh().view(len(ends), self.parts, self.layers, -1)
        return [self.keys(states), states, source.mask[:, None]], [start]

    def decode(self, tokens: Tensor, memory: State, state: State) -> tuple[Tensor, State]:
        keys, values, mask = memory
        inputs = dropout(self.target(tokens) * self.width**0.5, self.dropout_rate, self.training)
        hidden = tuple(state[0].permute(1, 2, 0, 3).to(inputs.dtype).contiguous())
        states, hidden = self.decoder(inputs, hidden if self.parts == 2 else hidden[0])
        attention = (states @ keys.mT * (3 / self.width**0.5)).masked_fill(~mask, -torch.inf).softmax(2)
        mixed = self.mix(dropout(torch.cat([states, attention @ values], 2), self.dropout_rate, self.training))
        return self.norm(mixed.tanh()), [torch.stack(hidden if self.parts == 2 else [hidden]).permute(2, 0, 1, 3)]
