"""Recurrent networks for text and sequence columns."""

from functools import partial
from itertools import islice
from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from fitserve.data.arrays import Array
from fitserve.data.encoders.sequence import TokenEncoder
from fitserve.data.learning import InputRequirements
from fitserve.data.tokens import RESERVED
from fitserve.errors import InvalidRequest
from fitserve.estimators.base import Run, Training
from fitserve.estimators.neural.columns import Branch, Columns
from fitserve.estimators.neural.inputs import Inputs, Padded, SequenceShape
from fitserve.estimators.neural.kind import TrainingDefaults
from fitserve.estimators.neural.layers import Cell, Recurrent, StepVectors
from fitserve.estimators.neural.loop import Loss
from fitserve.estimators.neural.options import Dropout, Width
from fitserve.estimators.neural.supervised import Network, PlainHead, SupervisedKind, SupervisedPredictor
from fitserve.estimators.neural.vectors import word_vectors

MAX_EXTRA_WORDS = 100_000  # Pretrained words that training never saw, kept for requests to come.


class Reader(Branch):
    """Sums a sequence up by each state's highest value, and by where it ended."""

    def __init__(self, options: "Rnn", shape: SequenceShape) -> None:
        super().__init__()
        self.steps = StepVectors(shape, options.embedding)
        dropout_rate = (options.dropout or 0) if shape.vocabulary else 0
        self.recurrent = Recurrent(
            options.cell, self.steps.width, options.hidden, options.layers, options.bidirectional, dropout_rate
        )
        self.width = 2 * self.recurrent.width

    def forward(self, steps: Padded) -> Tensor:
        states, ends = self.recurrent(Padded(self.steps(steps.values), steps.mask))
        return torch.cat([(states + (steps.mask[:, :, None].to(states.dtype) - 1) * 4).amax(1), ends], 1)


class RnnPredictor(SupervisedPredictor, tag="rnn"):
    def build(self) -> Network:
        options = Rnn(**self.options)
        columns = Columns(self.shapes, sequence=partial(Reader, options))
        return Network(
            columns, PlainHead(columns, self.shapes.outputs, options.dropout or 0), heavy=options.cell == "lstm"
        )


class Rnn(SupervisedKind):
    """A recurrent network for text and sequence columns, beside any others."""

    kind: Literal["rnn"] = "rnn"
    cell: Cell = "lstm"
    hidden: Width = 128
    embedding: Width = Field(128, description="The width of a token's vector, unless vectors are given.")
    layers: int = Field(1, ge=1, le=16)
    bidirectional: bool = True
    dropout: Dropout | None = Field(None, description="Default: 0.4 for tokens, 0.1 for numbers.")
    vectors: str | None = Field(None, description="The id of a dataset of pretrained word vectors.")
    freeze_vectors: bool = False

    predictor = RnnPredictor
    defaults = TrainingDefaults(
        learning_rate=6e-3, weight_decay=0.1, batch_size=64, steps=3000, epochs=(4, 60), most_measured=5000
    )
    requirements = InputRequirements(instead={"vector": "sequence"}, raw=True, text_in_order=True)

    @model_validator(mode="after")
    def _only_vectors_freeze(self) -> Self:
        if self.freeze_vectors and self.vectors is None:
            raise ValueError("freeze_vectors needs vectors")
        return self

    @property
    def side_dataset(self) -> str | None:
        return self.vectors

    def resolved(self, data: Training) -> Self:
        if not data.schema.sequences:
            raise InvalidRequest('rnn needs a text or sequence column; name one in types, as {"review": "text"}.')
        tokens = any(isinstance(each, TokenEncoder) for each in data.schema.sequences)
        return self if self.dropout is not None else self.model_copy(update={"dropout": 0.4 if tokens else 0.1})

    def unfitted(self, data: Training, run: Run, spreads: Array) -> SupervisedPredictor:
        predictor = super().unfitted(data, run, spreads)
        if run.side_table is not None:
            width = word_vectors(run.side_table, fold=False)[1].shape[1]
            for shape in predictor.shapes.sequences:
                shape.width = width if shape.vocabulary else shape.width
        return predictor

    def prepare(
        self, network: Network, predictor: SupervisedPredictor, inputs: Inputs, data: Training, run: Run
    ) -> Loss:
        for encoder, _, table, rows, matrix in _pretrained(network, predictor, data, run):
            known = {index: rows[token] for index, token in enumerate(encoder.tokens, RESERVED) if token in rows}
            if not known:
                raise InvalidRequest(f"The vectors have none of the words in {encoder.name!r}.", encoder.name)
            table.weight.data[list(known)] = run.tensor(matrix[list(known.values())])
            table.weight.requires_grad_(not self.freeze_vectors)
        return super().prepare(network, predictor, inputs, data, run)

    def finish(self, network: Network, predictor: SupervisedPredictor, data: Training, run: Run) -> None:
        super().finish(network, predictor, data, run)
        for encoder, shape, table, rows, matrix in _pretrained(network, predictor, data, run):
            extra = list(islice((word for word in rows if word not in encoder.ids), MAX_EXTRA_WORDS))
            table.weight = nn.Parameter(
                torch.cat([table.weight.data, run.tensor(matrix[[rows[word] for word in extra]])])
            )
            shape.vocabulary += len(extra)
            encoder.extend(extra)


def _pretrained(
    network: Network, predictor: SupervisedPredictor, data: Training, run: Run
) -> list[tuple[TokenEncoder, SequenceShape, nn.Embedding, dict[str, int], Array]]:
    """Each token column with its embedding, and the vectors for it."""
    found = []
    for encoder, shape, branch in zip(
        data.schema.sequences, predictor.shapes.sequences, network.columns.sequences, strict=True
    ):
        if run.side_table is not None and isinstance(encoder, TokenEncoder):
            table = branch.get_submodule("steps.table")
            assert isinstance(table, nn.Embedding)
            found.append((encoder, shape, table, *word_vectors(run.side_table, fold=encoder.split == "words")))
    return found
