"""The network of a blend: a small multilayer perceptron for each fold. numpy serves it, so the API needs no torch."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct, structs

from fitserve.data.arrays import Array, in_pieces
from fitserve.estimators.convex.elementwise import ArrayOrTensor, concatenate, cos, silu, take
from fitserve.estimators.predictor import LinkedPredictor
from fitserve.estimators.response import Response
from fitserve.preparation.prepared import Prepared

MAX_SPREADS = 1e6
_SOFT_CLIP = 3.0  # In spreads.


class Layers(Struct, frozen=True):
    """It holds arrays to serve and tensors to train. Whatever is learned has the members as its first axis."""

    # Each number comes in softly clipped, as ramps from one quantile to the next, and as waves of learned lengths.
    ramp_sources: Array
    ramp_middles: Array
    ramp_slopes: Array
    wave_sources: Array
    frequencies: Array
    phases: Array
    level_rows: Array  # For each code of each category, its row of the embeddings. Rare levels share one.
    level_starts: Array
    embeddings: Array
    from_fixed: Array  # The first layer's weights for the numbers and the ramps,
    from_learned: Array  # and for the waves and the embeddings.
    matrices: list[Array]  # Of the later layers.
    biases: list[Array]

    def forward(self, numbers: ArrayOrTensor, codes: ArrayOrTensor, dropout: Callable[[Any], Any]) -> ArrayOrTensor:
        """Takes (rows, terms) standardised numbers and (rows, categories) codes. Gives (members, rows, outputs)."""
        clipped = numbers / (1 + numbers * numbers / _SOFT_CLIP**2) ** 0.5
        ramps = ((take(numbers, self.ramp_sources, 1) - self.ramp_middles) * self.ramp_slopes).clip(-0.5, 0.5)
        waves = cos(take(clipped, self.wave_sources, 1) * self.frequencies + self.phases)
        levels = take(self.embeddings, take(self.level_rows, (codes + self.level_starts).reshape(-1), 0), 1)
        learned = concatenate([waves, levels.reshape(len(levels), len(codes), codes.shape[1] * levels.shape[2])], 2)
        values = concatenate([clipped, ramps], 1) @ self.from_fixed + learned @ self.from_learned + self.biases[0]
        for matrix, bias in zip(self.matrices, self.biases[1:], strict=True):
            values = dropout(silu(values)) @ matrix + bias
        return values

    def mapped(self, change: Callable[[Any], Any]) -> "Layers":
        parts = structs.astuple(self)
        return Layers(*(list(map(change, each)) if isinstance(each, list) else change(each) for each in parts))  # type: ignore[arg-type]


class BaggedNetwork(LinkedPredictor, tag="bagged_network", frozen=True):
    spreads: Array  # Of the number terms.
    layers: Layers
    unit: float  # Of eta.
    is_slow = True

    def eta(self, prepared: Prepared, response: Response) -> Array:
        layers = self._precise

        def of_rows(rows: slice) -> Array:
            numbers = (prepared.numbers[:, rows].T / self.spreads).clip(-MAX_SPREADS, MAX_SPREADS)
            members = layers.forward(numbers, prepared.codes[:, rows].T, np.asarray)
            return np.add.reduce(members) * (self.unit / len(members))

        return in_pieces(of_rows, prepared.rows, layers.biases[0].nbytes + layers.from_learned[:, :, 0].nbytes)

    @cached_property
    def _precise(self) -> Layers:
        """In double precision, a row's answer is the same in any batch."""
        return self.layers.mapped(lambda each: each.astype(np.float64) if each.dtype.kind == "f" else each)
