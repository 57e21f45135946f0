"""Runs an encoder's layers. The tokens of all rows lie end to end, so none is padding."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional

from fitserve.pretrained.linear import linear
from fitserve.pretrained.recipe import Recipe

_MATRICES = "attend", "mix", "widen", "narrow"


class Transformer:
    def __init__(self, recipe: Recipe, weights: dict[str, Tensor]) -> None:
        self._recipe, self._weights = recipe, weights
        names = [f"{layer}.{name}" for layer in range(recipe.layers) for name in _MATRICES]
        self._linear = {name: linear(weights.pop(f"{name}.weight"), weights.pop(f"{name}.bias")) for name in names}

    def of_texts(self, ids: Tensor, places: Tensor, lengths: Sequence[int]) -> Tensor:
        """Takes every token's id and its place in its text. Texts of equal length should be neighbours."""
        runs = [(length, len(list(run))) for length, run in groupby(lengths)]
        tokens = self._normed("norm", self._weights["words"][ids].add_(self._weights["positions"][places]))
        for layer in range(self._recipe.layers):
            tokens = self._normed(f"{layer}.norm1", self._attended(layer, tokens, runs).add_(tokens))
            tokens = self._normed(f"{layer}.norm2", self._fed_forward(layer, tokens).add_(tokens))
        by_text = _by_row(tokens, runs)
        return torch.cat([each.mean(1) if self._recipe.pooling == "mean" else each[:, 0] for each in by_text])

    def of_pictures(self, patches: Tensor) -> Tensor:
        """Takes (pictures, patches, values). Only the first token is kept, so the last layer works on it alone."""
        count, width = len(patches), self._recipe.width
        # Pixels lose too much as bytes. A product for each picture rounds the same way in any batch.
        weight, bias = self._weights["patches.weight"], self._weights["patches.bias"]
        tokens = torch.stack([functional.linear(each, weight, bias) for each in patches]).add_(
            self._weights["positions"]
        )
        tokens = torch.cat([self._weights["first"].expand(count, 1, width), tokens], 1).flatten(0, 1)
        runs = [(length := len(tokens) // count, count)]
        for layer in range(self._recipe.layers):
            is_last = layer == self._recipe.layers - 1
            change = self._attended(layer, self._normed(f"{layer}.norm1", tokens), runs, first_only=is_last)
            tokens = change.add_(tokens[::length] if is_last else tokens)
            tokens += self._fed_forward(layer, self._normed(f"{layer}.norm2", tokens))
        return self._normed("norm", tokens)

    def _attended(self, layer: int, tokens: Tensor, runs: list[tuple[int, int]], first_only: bool = False) -> Tensor:
        parts = []
        for rows in _by_row(self._linear[f"{layer}.attend"](tokens), runs):
            queries, keys, values = rows.unflatten(2, (3, self._recipe.heads, -1)).permute(2, 0, 3, 1, 4)
            queries, bias = queries[:, :, :1] if first_only else queries, self._bias(rows.shape[1])
            attended = functional.scaled_dot_product_attention(queries, keys, values, bias)
            parts.append(attended.transpose(1, 2).reshape(-1, self._recipe.width))
        return self._linear[f"{layer}.mix"](parts[0] if len(parts) == 1 else torch.cat(parts))

    def _bias(self, length: int) -> Tensor | None:
        if (distances := self._weights.get("distances")) is None:
            return None
        places = torch.arange(length, device=distances.device)
        return distances[None, :, places - places[:, None] + distances.shape[1] // 2]

    def _fed_forward(self, layer: int, tokens: Tensor) -> Tensor:
        return self._linear[f"{layer}.narrow"](functional.gelu(self._linear[f"{layer}.widen"](tokens)))

    def _normed(self, name: str, tokens: Tensor) -> Tensor:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return torch.layer_norm(tokens, weight.shape, weight, bias, self._recipe.epsilon)


def _by_row(tokens: Tensor, runs: list[tuple[int, int]]) -> list[Tensor]:
    """Gives (rows, length, width) for each run of rows of one length."""
    parts = tokens.split([length * count for length, count in runs])
    return [part.view(count, length, -1) for part, (length, count) in zip(parts, runs, strict=True)]
