"""Recurrent networks for text and sequence columns."""

from functools import cached_property, partial
from itertools import islice
from typing import cast

import msgspec
import torch
from torch import Tensor, nn

from fitserve.data.arrays import Array
from fitserve.errors import InvalidRequest
from fitserve.estimators.neural.architectures import RnnArchitecture
from fitserve.estimators.neural.columns import Branch, Columns
from fitserve.estimators.neural.inputs import Inputs, Padded
from fitserve.estimators.neural.kinds import Rnn
from fitserve.estimators.neural.layers import Recurrent, StepVectors
from fitserve.estimators.neural.loop import NetworkLoss
from fitserve.estimators.neural.predictors import SupervisedPredictor
from fitserve.estimators.neural.shapes import SequenceShape, Shapes
from fitserve.estimators.neural.supervised import Network, PlainHead, SupervisedTraining
from fitserve.estimators.neural.vectors import word_vectors
from fitserve.preparation.preparation import Preparation
from fitserve.preparation.sequence import TokenIds

MAX_EXTRA_WORDS = 100_000  # Pretrained words that training never saw, kept for requests to come.


class Reader(Branch):
    """Sums a sequence up by each state's highest value, and by where it ended."""

    def __init__(self, options: RnnArchitecture, shape: SequenceShape) -> None:
        super().__init__()
        self.steps = StepVectors(shape, options.embedding)
        dropout_rate = options.dropout if shape.vocabulary else 0
        self.recurrent = Recurrent(
            options.cell, self.steps.width, options.hidden, options.layers, options.bidirectional, dropout_rate
        )
        self.width = 2 * self.recurrent.width

    def forward(self, steps: Padded) -> Tensor:
        states, ends = self.recurrent(Padded(self.steps(steps.values), steps.mask))
        return torch.cat([(states + (steps.mask[:, :, None].to(states.dtype) - 1) * 4).amax(1), ends], 1)


def build_rnn(options: RnnArchitecture, shapes: Shapes) -> Network:
    columns = Columns(shapes, sequence=partial(Reader, options))
    return Network(columns, PlainHead(columns, shapes.outputs, options.dropout), heavy=options.cell == "lstm")


class RnnTraining(SupervisedTraining):
    """Starts the embeddings from pretrained vectors, if there are any."""

    options: Rnn

    @cached_property
    def _vectors(self) -> dict[int, tuple[TokenIds, dict[str, int], Array]]:
        """For each sequence of tokens, by its index: its step, each pretrained word's row, and the vectors."""
        table, steps = self.run.side_table, self.data.preparation.sequences
        return {
            index: (step, *word_vectors(table, fold=step.split == "words"))
            for index, step in enumerate(steps)
            if table is not None and isinstance(step, TokenIds)
        }

    def shapes(self) -> Shapes:
        shapes = super().shapes()
        sequences = list(shapes.sequences)
        for index, (_, _, matrix) in self._vectors.items():
            sequences[index] = SequenceShape(sequences[index].vocabulary, matrix.shape[1])
        return msgspec.structs.replace(shapes, sequences=sequences)

    def start(self, network: Network, predictor: SupervisedPredictor, inputs: Inputs) -> NetworkLoss:
        for index, (step, rows, matrix) in self._vectors.items():
            known = {number: rows[token] for token, number in step.ids.items() if token in rows}
            if not known:
                raise InvalidRequest(f"The vectors have none of the words in {step.name!r}.", step.name)
            weight = _embedding(network, index).weight
            weight.data[list(known)] = self.run.tensor(matrix[list(known.values())])
            weight.requires_grad_(not self.options.freeze_vectors)
        return super().start(network, predictor, inputs)

    def finish(self, network: Network, shapes: Shapes) -> tuple[Shapes, Preparation]:
        """Adds the pretrained words that training never saw."""
        shapes, preparation = super().finish(network, shapes)
        sizes, steps = list(shapes.sequences), list(preparation.sequences)
        for index, (step, rows, matrix) in self._vectors.items():
            extra = list(islice((word for word in rows if word not in step.ids), MAX_EXTRA_WORDS))
            table, vectors = _embedding(network, index), self.run.tensor(matrix[[rows[word] for word in extra]])
            table.weight = nn.Parameter(torch.cat([table.weight.data, vectors]))
            sizes[index] = SequenceShape(*table.weight.shape)
            steps[index] = msgspec.structs.replace(step, tokens=step.tokens + extra)
        return msgspec.structs.replace(shapes, sequences=sizes), msgspec.structs.replace(preparation, sequences=steps)


def _embedding(network: Network, sequence: int) -> nn.Embedding:
    return cast(nn.Embedding, network.columns.sequences[sequence].get_submodule("steps.table"))
