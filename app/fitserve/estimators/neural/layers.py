"""Layers that several kinds use."""

from functools import cache

import torch
from torch import Tensor, nn

from fitserve.data.tokens import PAD, UNKNOWN
from fitserve.estimators.neural.architectures import Cell
from fitserve.estimators.neural.inputs import Padded
from fitserve.estimators.neural.shapes import SequenceShape

CELLS: dict[Cell, type[nn.RNN | nn.LSTM | nn.GRU]] = {"rnn": nn.RNN, "lstm": nn.LSTM, "gru": nn.GRU}

_MASK_POOL = 2**22


@cache
def _masks(dropout_rate: float, dtype: torch.dtype) -> Tensor:
    draws = torch.rand(_MASK_POOL, generator=torch.Generator().manual_seed(0))
    return ((draws >= dropout_rate) / (1 - dropout_rate)).to(dtype)


def dropout(values: Tensor, dropout_rate: float, training: bool) -> Tensor:
    """On a CPU a fresh mask costs more than the layer before it, so it is cut from a pool at a random place."""
    if not training or not dropout_rate:
        return values
    if values.is_cuda or values.numel() > _MASK_POOL // 2:
        return nn.functional.dropout(values, dropout_rate)
    start = int(torch.randint(_MASK_POOL - values.numel(), ()))
    return values * _masks(round(dropout_rate, 2), values.dtype)[start : start + values.numel()].view(values.shape)


class StepVectors(nn.Module):
    """A vector for each step of a sequence: a token's embedding, or the step's own numbers."""

    rarity: Tensor

    def __init__(self, shape: SequenceShape, width: int, spread: float = 0.3) -> None:
        super().__init__()
        self.width = shape.width or width
        self.table = nn.Embedding(shape.vocabulary, self.width, PAD) if shape.vocabulary else None
        self.register_buffer("rarity", torch.zeros(shape.vocabulary), persistent=False)
        if self.table is not None:
            self.table.weight.data *= spread

    def learn_rarity(self, tokens: Tensor) -> None:
        """Rare tokens will sometimes be hidden, which is how the network learns what to make of an unknown one."""
        self.rarity = 0.3 / torch.bincount(tokens, minlength=len(self.rarity)).clamp(min=1)
        self.rarity[PAD] = 0

    def forward(self, values: Tensor) -> Tensor:
        if self.table is None:
            return values
        if self.training:
            values = values.masked_fill(torch.rand(values.shape, device=values.device) < self.rarity[values], UNKNOWN)
        return self.table(values)


class Recurrent(nn.Module):
    """Stacked layers over padded rows. The backward pass reads each row reversed, so padding always comes last."""

    def __init__(self, cell: Cell, inputs: int, hidden: int, layers: int, both_ways: bool, dropout_rate: float) -> None:
        super().__init__()
        self.hidden, self.width, self.dropout_rate = hidden, hidden * (1 + both_ways), dropout_rate
        sizes = [inputs] + [self.width] * (layers - 1)
        self.ahead = nn.ModuleList(CELLS[cell](size, hidden, batch_first=True) for size in sizes)
        self.back = nn.ModuleList(CELLS[cell](size, hidden, batch_first=True) for size in sizes if both_ways)

    def forward(self, steps: Padded) -> tuple[Tensor, Tensor]:
        """The state at every step, and where each direction ended."""
        values, mask = steps
        lasts = mask.sum(1, keepdim=True) - 1
        rows = torch.arange(len(mask), device=mask.device)[:, None] * mask.shape[1]
        mirror = (rows + (lasts - torch.arange(mask.shape[1], device=mask.device)).clamp(min=0)).flatten()

        def mirrored(tensor: Tensor) -> Tensor:
            return tensor.flatten(0, 1).index_select(0, mirror).view(tensor.shape)

        for index, ahead in enumerate(self.ahead):
            inputs = dropout(values, self.dropout_rate, self.training)
            values = ahead(inputs)[0]
            if self.back:
                values = torch.cat([values, mirrored(self.back[index](mirrored(inputs))[0])], 2)
        ends = values.flatten(0, 1).index_select(0, (rows + lasts)[:, 0])
        return values, torch.cat([ends[:, : self.hidden], values[:, 0, self.hidden :]], 1)
