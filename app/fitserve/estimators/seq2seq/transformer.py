"""A Transformer with residual connections, normalised before each block."""

import torch
from torch import Tensor, nn

from fitserve.data.generated import MAX_LENGTH
from fitserve.estimators.neural.inputs import Padded
from fitserve.estimators.neural.layers import dropout
from fitserve.estimators.neural.shapes import SequenceShape
from fitserve.estimators.seq2seq.translator import State, Translator


class TransformerLayer(nn.Module):
    def __init__(self, width: int, heads: int, dropout_rate: float, decodes: bool) -> None:
        super().__init__()
        self.heads, self.dropout_rate = heads, dropout_rate
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2 + decodes))
        self.own, self.own_out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.up, self.down = nn.Linear(width, 3 * width), nn.Linear(3 * width, width, bias=False)
        if decodes:
            self.query, self.cross_out = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)
            self.cross = nn.Linear(width, 2 * width, bias=False)

    def by_head(self, values: Tensor, parts: int) -> tuple[Tensor, ...]:
        """Each (rows, heads, steps, width of a head)."""
        return values.unflatten(2, (parts, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()

    def forward(self, values: Tensor, mask: Tensor | None, past: State, memory: State) -> tuple[Tensor, State]:
        """With no `mask` each step sees the earlier ones, `past` included. `memory` is keys, values and their mask."""
        queries, *own = self.by_head(self.own(self.norms[0](values)), 3)
        own = [torch.cat(pair, 2) for pair in zip(past, own, strict=True)] if past else own
        causal = mask is None and not past
        values = self._added(values, self.own_out(_attend(queries, own[0], own[1], mask, causal)))
        if memory:
            (queries,) = self.by_head(self.query(self.norms[2](values)), 1)
            values = self._added(values, self.cross_out(_attend(queries, memory[0], memory[1], memory[2], False)))
        return self._added(values, self.down(self.up(self.norms[1](values)).relu())), own

    def _added(self, values: Tensor, change: Tensor) -> Tensor:
        return values + dropout(change, self.dropout_rate, self.training)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
    if queries.is_cuda:
        mixed = nn.functional.scaled_dot_product_attention(queries, keys, values, mask, is_causal=causal)
    else:  # On a CPU the fused kernel's backward pass is twenty times slower than this.
        scores = (queries @ keys.mT).float() * queries.shape[3] ** -0.5
        mask = torch.ones(scores.shape[2:], dtype=torch.bool).tril() if causal else mask
        scores = scores if mask is None else scores + torch.where(mask, 0, -torch.inf)
        mixed = scores.softmax(3).to(values.dtype) @ values
    return mixed.transpose(1, 2).flatten(2)


class Transformer(Translator):
    positions: Tensor

    def __init__(
        self, source: SequenceShape, tokens: int, width: int, layers: int, heads: int, dropout_rate: float
    ) -> None:
        super().__init__(source, tokens, width, dropout_rate)
        self.encoder = nn.ModuleList(TransformerLayer(width, heads, dropout_rate, decodes=False) for _ in range(layers))
        self.decoder = nn.ModuleList(TransformerLayer(width, heads, dropout_rate, decodes=True) for _ in range(layers))
        self.encoded, self.decoded = nn.LayerNorm(width), nn.LayerNorm(width)
        angles = torch.arange(MAX_LENGTH + 2)[:, None] * 1000 ** -torch.linspace(0, 1, width)
        self.register_buffer("positions", torch.sin(angles + torch.arange(width) % 2 * torch.pi / 2), persistent=False)

    def encode(self, source: Padded) -> tuple[State, State]:
        values, mask = self._placed(self.embedded(source.values), 0), source.mask[:, None, None]
        for block in self.encoder:
            values = block(values, mask, [], [])[0]
        values = self.encoded(values)
        blocks = [block for block in self.decoder if isinstance(block, TransformerLayer)]
        return [mask, *(part for block in blocks for part in block.by_head(block.cross(values), 2))], []

    def decode(self, tokens: Tensor, memory: State, state: State) -> tuple[Tensor, State]:
        values, cache = self._placed(self.target(tokens) * self.width**0.5, state[0].shape[2] if state else 0), []
        for index, block in enumerate(self.decoder):
            values, own = block(
                values, None, state[2 * index : 2 * index + 2], [*memory[2 * index + 1 : 2 * index + 3], memory[0]]
            )
            cache += own
        return self.decoded(values), cache

    def _placed(self, values: Tensor, start: int) -> Tensor:
        return dropout(values + self.positions[start : start + values.shape[1]], self.dropout_rate, self.training)
