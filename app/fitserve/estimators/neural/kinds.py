"""The options of the four neural kinds."""

from dataclasses import replace
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from fitserve.data.generated import MAX_LENGTH
from fitserve.data.target import Task
from fitserve.data.types import ColumnType, TypeName
from fitserve.errors import InvalidRequest
from fitserve.estimators.base import Fitted, Training
from fitserve.estimators.family_options import FamilyOptions
from fitserve.estimators.neural.architectures import (
    Activation,
    Cell,
    CnnArchitecture,
    MlpArchitecture,
    RnnArchitecture,
    Seq2seqArchitecture,
)
from fitserve.estimators.neural.options import Dropout, NeuralOptions, TrainingDefaults, Width
from fitserve.estimators.neural.predictors import Seq2seqPredictor
from fitserve.estimators.run import Run
from fitserve.preparation.requirements import InputRequirements
from fitserve.preparation.sequence import TokenIds
from fitserve.wording import listed

_RARE_TOKEN_COUNT = 20
_ROWS_A_BATCH_ROW, _MIN_SEQ2SEQ_BATCH = 160, 16


class Mlp(FamilyOptions, NeuralOptions):
    """A neural network for any mix of columns."""

    kind: Literal["mlp"] = "mlp"
    min_cells_for_gpu = 1_000_000
    hidden: list[Width] = Field([128, 128], max_length=64, description="The width of each hidden layer.")
    activation: Activation = "silu"
    dropout: Dropout = 0.05
    residual: bool = Field(False, description="A layer as wide as the one before adds to it.")
    members: int = Field(4, ge=1, le=64, description="How many networks are averaged.")
    defaults = TrainingDefaults(learning_rate=1e-2, weight_decay=0.01, batch_size=256, steps=6000, epochs=(5, 150))
    requirements = InputRequirements(
        ColumnType(type="text", ngrams=2, weighting="tfidf", max_terms=20_000), images_and_sequences=True
    )

    def network_architecture(self) -> MlpArchitecture:
        return MlpArchitecture(self.hidden, self.activation, self.dropout, self.residual, self.members)


class Cnn(FamilyOptions, NeuralOptions):
    """A convolutional network for image columns, beside any others."""

    kind: Literal["cnn"] = "cnn"
    architecture: Literal["lenet", "resnet"] = "resnet"
    dropout: Dropout = 0.1
    augment: bool | Literal["flip"] = Field(True, description='Small shifts and turns; "flip" also mirrors.')
    defaults = TrainingDefaults(
        learning_rate=5e-3, weight_decay=0.1, batch_size=64, steps=3000, epochs=(8, 60), most_measured=5000
    )
    requirements = InputRequirements(instead={"sequence": "image", "vector": "image"}, images_and_sequences=True)
    needs_column: ClassVar[tuple[TypeName, ...]] = ("image",)

    def network_architecture(self) -> CnnArchitecture:
        return CnnArchitecture(self.architecture, self.dropout, self.augment)


class Rnn(FamilyOptions, NeuralOptions):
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
    defaults = TrainingDefaults(
        learning_rate=6e-3, weight_decay=0.1, batch_size=64, steps=3000, epochs=(4, 60), most_measured=5000
    )
    requirements = InputRequirements(instead={"vector": "sequence"}, images_and_sequences=True, text_in_order=True)
    needs_column: ClassVar[tuple[TypeName, ...]] = ("text", "sequence")

    @model_validator(mode="after")
    def _only_vectors_freeze(self) -> Self:
        if self.freeze_vectors and self.vectors is None:
            raise ValueError("freeze_vectors needs vectors")
        return self

    @property
    def side_dataset(self) -> str | None:
        return self.vectors

    def resolved(self, data: Training) -> Self:
        tokens = any(isinstance(each, TokenIds) for each in data.preparation.sequences)
        return self if self.dropout is not None else self.model_copy(update={"dropout": 0.4 if tokens else 0.1})

    def network_architecture(self) -> RnnArchitecture:
        return RnnArchitecture(
            self.cell, self.hidden, self.embedding, self.layers, self.bidirectional, self.dropout or 0
        )

    def fit(self, data: Training, run: Run) -> Fitted:
        from fitserve.estimators.neural.rnn import RnnTraining

        return RnnTraining(self, data, run).fit()


class Seq2seq(NeuralOptions):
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
        instead={
            "category": "text",
            "date": "text",
            "duration": "text",
            "time_of_day": "text",
            "tags": "text",
            "vector": "sequence",
        },
        images_and_sequences=True,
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
        size = min(max(rows // _ROWS_A_BATCH_ROW, _MIN_SEQ2SEQ_BATCH), defaults.batch_size)
        return replace(
            defaults, batch_size=size, learning_rate=defaults.learning_rate * (size / defaults.batch_size) ** 0.5
        )

    def resolved(self, data: Training) -> Self:
        if len(data.preparation.sequences) != 1 or len(data.preparation.columns) != 1:
            detail = f"seq2seq reads exactly one text or sequence column, and there is {listed(data.schema.inputs)}."
            raise InvalidRequest(f"{detail} Name it in features, and its type in types.")
        values = data.prepared.sequences[0].values
        rare = values.ndim == 1 and np.median(np.unique(values, return_counts=True)[1]) < _RARE_TOKEN_COUNT
        dropout = (0.2 if rare else 0.1) if self.dropout is None else self.dropout
        return self.model_copy(
            update={"layers": self.layers or (3 if self.architecture == "transformer" else 1), "dropout": dropout}
        )

    def network_architecture(self) -> Seq2seqArchitecture:
        return Seq2seqArchitecture(self.architecture, self.hidden, self.layers or 1, self.heads, self.dropout or 0)

    def fit(self, data: Training, run: Run) -> Fitted:
        from fitserve.estimators.seq2seq.training import Seq2seqTraining

        return Seq2seqTraining(self, data, run).fit()
