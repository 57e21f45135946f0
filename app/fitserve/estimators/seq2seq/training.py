"""Builds, trains and runs a translator."""

from functools import cached_property
from typing import cast

import numpy as np
from torch import Tensor, nn

from fitserve.data.arrays import Array
from fitserve.data.generated import MAX_LENGTH, Generated
from fitserve.data.ragged import Ragged
from fitserve.data.tokens import END, PAD, RESERVED, START
from fitserve.errors import TooLarge
from fitserve.estimators.neural.architectures import Seq2seqArchitecture
from fitserve.estimators.neural.inputs import BatchRows, Inputs, RaggedTensor
from fitserve.estimators.neural.kinds import Seq2seq
from fitserve.estimators.neural.loop import NetworkLoss, mixed_precision
from fitserve.estimators.neural.predictors import Seq2seqPredictor
from fitserve.estimators.neural.shapes import Shapes
from fitserve.estimators.neural.training import NetworkTraining, in_given_order, row_weights
from fitserve.estimators.seq2seq.recurrent import RecurrentTranslator
from fitserve.estimators.seq2seq.search import beam_search
from fitserve.estimators.seq2seq.transformer import Transformer
from fitserve.estimators.seq2seq.translator import Translator

_SMOOTHING = 0.1
_SPARE_TOKENS = 5


def build_translator(options: Seq2seqArchitecture, shapes: Shapes) -> Translator:
    sizes = shapes.sequences[0], shapes.outputs, options.hidden, options.layers
    if options.architecture == "transformer":
        return Transformer(*sizes, options.heads, options.dropout)
    return RecurrentTranslator(*sizes, options.architecture, options.dropout)


def translate(predictor: Seq2seqPredictor, network: Translator, inputs: Inputs, rows: Array) -> Array:
    _require_short(inputs.sequences[0].lengths)
    beam, parts = predictor.beam, []
    for part in inputs.in_order(rows, 512 // beam, 8192 // beam):
        source = inputs.sequences[0].padded(part)
        limits = (source.mask.sum(1) * predictor.stretch + _SPARE_TOKENS).clamp(max=MAX_LENGTH)
        written = map(predictor.generated.written, beam_search(network, source, beam, limits))
        parts.append((part.host, np.fromiter(written, object, len(part.host))))
    return in_given_order(rows, parts)


class Seq2seqTraining(NetworkTraining):
    options: Seq2seq

    @cached_property
    def _generated(self) -> Generated:
        return cast(Generated, self.data.target.generated)

    @cached_property
    def _targets(self) -> Ragged:
        return self._generated.numbered(self.data.target.name, self.data.y)

    def unfitted(self, spreads: Array) -> Seq2seqPredictor:
        _require_short(lengths := self.data.prepared.sequences[0].lengths)
        shapes = Shapes.of(self.data.preparation, self.data.rows, RESERVED + len(self._generated.tokens))
        stretch, architecture = (
            float((self._targets.lengths / lengths.clip(min=1)).max()),
            self.options.network_architecture(),
        )
        return Seq2seqPredictor(architecture, shapes, spreads, {}, [], 0, self._generated, stretch, self.options.beam)

    def start(self, network: Translator, predictor: Seq2seqPredictor, inputs: Inputs) -> NetworkLoss:
        run, sources, weights = self.run, inputs.sequences[0], row_weights(self.data, self.run)
        targets = RaggedTensor(self._targets, run.device)
        inputs.lengths = sources.lengths + targets.lengths
        if network.source.table is not None:
            network.source.learn_rarity(run.tensor(self.data.prepared.sequences[0].values))

        def loss(rows: BatchRows) -> tuple[Tensor, Tensor]:
            padded = targets.padded(rows, spare=1).values
            before = nn.functional.pad(padded[:, :-1], (1, 0), value=START)
            wanted = padded.masked_fill(padded == PAD, END)
            with mixed_precision(run.device, heavy=True):
                scores = network.scores(network.decode(before, *network.encode(sources.padded(rows)))[0])
            losses = nn.functional.cross_entropy(
                scores.flatten(0, 1).float(), wanted.flatten(), reduction="none", label_smoothing=_SMOOTHING
            )
            weight = (before != PAD) * weights[rows.device, None]
            return (losses.view(weight.shape) * weight).sum(1), weight.sum(1)

        return loss


def _require_short(lengths: Array) -> None:
    if lengths.max() > MAX_LENGTH:
        raise TooLarge(f"seq2seq reads at most {MAX_LENGTH} steps; cut this row up.", row=int(lengths.argmax()))
