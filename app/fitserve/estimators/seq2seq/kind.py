"""The seq2seq kind."""

from dataclasses import replace
from typing import Any, ClassVar, Literal, NoReturn, Self

import numpy as np
from pydantic import Field, model_validator
from torch import Tensor, nn

from fitserve.data.arrays import Array
from fitserve.data.generated import MAX_LENGTH, Generated
from fitserve.data.learning import InputRequirements
from fitserve.data.target import Task
from fitserve.data.tokens import END, PAD, RESERVED, START
from fitserve.errors import InvalidRequest, TooLarge
from fitserve.estimators.base import Run, Training
from fitserve.estimators.neural.inputs import BatchRows, Inputs, RaggedTensor, Shapes
from fitserve.estimators.neural.kind import NeuralKind, NeuralPredictor, TrainingDefaults, in_given_order, row_weights
from fitserve.estimators.neural.loop import Loss, mixed_precision
from fitserve.estimators.neural.options import Dropout, Width
from fitserve.estimators.seq2seq.recurrent import RecurrentTranslator
from fitserve.estimators.seq2seq.search import beam_search
from fitserve.estimators.seq2seq.transformer import Transformer
from fitserve.estimators.seq2seq.translator import Translator
from fitserve.wording import listed

_SMOOTHING = 0.1


class Seq2seqPredictor(NeuralPredictor, tag="seq2seq"):
    generated: Generated
    stretch: float  # The most that training saw a target outgrow its source.

    def build(self) -> Translator:
        options, source, tokens = Seq2seq(**self.options), self.shapes.sequences[0], self.shapes.outputs
        width, layers, dropout_rate = options.hidden, options.layers or 1, options.dropout or 0
        if options.architecture == "transformer":
            return Transformer(source, tokens, width, layers, options.heads, dropout_rate)
        return RecurrentTranslator(source, tokens, width, layers, options.architecture, dropout_rate)

    def attribution(self, *_: Any) -> NoReturn:
        raise InvalidRequest("A seq2seq model has no single score to explain.")

    def answer(self, network: Any, inputs: Inputs, rows: Array) -> Array:
        _require_short(inputs)
        beam, parts = self.options["beam"], []
        for part in inputs.in_order(rows, 512 // beam, 8192 // beam):
            source = inputs.sequences[0].padded(part)
            limits = (source.mask.sum(1) * self.stretch + 5).clamp(max=MAX_LENGTH)
            written = map(self.generated.written, beam_search(network, source, beam, limits))
            parts.append((part.host, np.fromiter(written, object, len(part.host))))
        return in_given_order(rows, parts)


class Seq2seq(NeuralKind):
    """From a text or sequence column to a target that is one too."""

    kind: Literal["seq2seq"] = "seq2seq"
    architecture: Literal["transformer", "lstm", "gru"] = "transformer"
    hidden: Width = Field(192, description="The width of embeddings and states.")
    layers: int | None = Field(
        None, ge=1, le=24, description="Of the encoder, and of the decoder. Default: 3, or 1 if recurrent."
    )
    heads: int = Field(4, ge=1, le=64, description="transformer: of attention.")
    dropout: Dropout | None = Field(None, description="Default: 0.1, or 0.2 where most tokens are rare.")
    beam: int = Field(4, ge=1, le=32, description="1 is greedy decoding.")

    predictor = Seq2seqPredictor
    tasks: ClassVar[tuple[Task, ...]] = ("generation",)
    defaults = TrainingDefaults(2e-3, 0.1, 128, steps=15_000, epochs=(5, 80), most_held_out=500, most_measured=500)
    requirements = InputRequirements(
        instead={"category": "text", "date": "text", "vector": "sequence"},
        raw=True,
        text_in_order=True,
        split=None,
        longest=MAX_LENGTH,
    )

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.architecture == "transformer" and self.hidden % self.heads:
            raise ValueError("hidden must be a multiple of heads")
        return self

    def defaults_for(self, rows: int) -> TrainingDefaults:
        """Alignment takes some hundreds of steps to find, so a small table gets smaller batches, at a rate to match."""
        defaults = self.defaults
        size = min(max(rows // 160, 16), defaults.batch_size)
        return replace(
            defaults, batch_size=size, learning_rate=defaults.learning_rate * (size / defaults.batch_size) ** 0.5
        )

    def resolved(self, data: Training) -> Self:
        if len(data.schema.sequences) != 1 or len(data.schema.encoders) != 1:
            detail = f"seq2seq reads exactly one text or sequence column, and there is {listed(data.schema.inputs)}."
            raise InvalidRequest(f"{detail} Name it in features, and its type in types.")
        values = data.features.sequences[0].values
        rare = values.ndim == 1 and np.median(np.unique(values, return_counts=True)[1]) < 20
        dropout_rate = (0.2 if rare else 0.1) if self.dropout is None else self.dropout
        return self.model_copy(
            update={"layers": self.layers or (3 if self.architecture == "transformer" else 1), "dropout": dropout_rate}
        )

    def unfitted(self, data: Training, run: Run, spreads: Array) -> Seq2seqPredictor:
        generated = data.target.generated
        assert generated is not None
        shapes = Shapes.of(data.schema, data.rows, RESERVED + len(generated.tokens))
        return Seq2seqPredictor(self.model_dump(mode="json"), shapes, spreads, {}, [], 0, generated, 1.0)

    def prepare(
        self, network: Translator, predictor: Seq2seqPredictor, inputs: Inputs, data: Training, run: Run
    ) -> Loss:
        _require_short(inputs)
        sources, weights = inputs.sequences[0], row_weights(data, run)
        targets = RaggedTensor(predictor.generated.numbered(data.target.name, data.y), run.device)
        predictor.stretch = float((targets.lengths / sources.lengths.clip(min=1)).max())
        inputs.lengths = sources.lengths + targets.lengths
        if network.source.table is not None:
            network.source.learn_rarity(run.tensor(data.features.sequences[0].values))

        def loss(rows: BatchRows) -> tuple[Tensor, Tensor]:
            padded = targets.padded(rows, spare=1).values
            before = nn.functional.pad(padded[:, :-1], (1, 0), value=START)
            wanted = padded.masked_fill(padded == PAD, END)
            with mixed_precision(run.device, heavy=True):
                scores = network.scores(network.decode(before, *network.encode(sources.padded(rows)))[0])
            losses = nn.functional.cross_entropy(
                scores.flatten(0, 1).float(), wanted.flatten(), reduction="none", label_smoothing=_SMOOTHING
            )
            weight = ((before != PAD) * weights[rows.device, None]).flatten()
            return losses @ weight, weight.sum()

        return loss


def _require_short(inputs: Inputs) -> None:
    if (lengths := inputs.sequences[0].lengths).max() > MAX_LENGTH:
        raise TooLarge(f"seq2seq reads at most {MAX_LENGTH} steps; cut this row up.", row=int(lengths.argmax()))
