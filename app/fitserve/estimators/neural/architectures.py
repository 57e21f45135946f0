"""All that decides a network's layers. A stored model is rebuilt from these, never from a request's defaults."""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from fitserve.estimators.neural.shapes import Shapes

if TYPE_CHECKING:
    from torch import nn

Activation = Literal["silu", "gelu", "relu", "sigmoid", "tanh"]
Cell = Literal["rnn", "lstm", "gru"]


class Architecture(Struct, tag_field="kind", frozen=True):
    def build(self, shapes: Shapes) -> "nn.Module":
        raise NotImplementedError


class MlpArchitecture(Architecture, tag="mlp", frozen=True):
    hidden: list[int]
    activation: Activation
    dropout: float
    residual: bool
    members: int

    def build(self, shapes: Shapes) -> "nn.Module":
        from fitserve.estimators.neural.mlp import build_mlp

        return build_mlp(self, shapes)


class CnnArchitecture(Architecture, tag="cnn", frozen=True):
    architecture: Literal["lenet", "resnet"]
    dropout: float
    augment: bool | Literal["flip"]

    def build(self, shapes: Shapes) -> "nn.Module":
        from fitserve.estimators.neural.cnn import build_cnn

        return build_cnn(self, shapes)


class RnnArchitecture(Architecture, tag="rnn", frozen=True):
    cell: Cell
    hidden: int
    embedding: int
    layers: int
    bidirectional: bool
    dropout: float

    def build(self, shapes: Shapes) -> "nn.Module":
        from fitserve.estimators.neural.rnn import build_rnn

        return build_rnn(self, shapes)


class Seq2seqArchitecture(Architecture, tag="seq2seq", frozen=True):
    architecture: Literal["transformer", "lstm", "gru"]
    hidden: int
    layers: int
    heads: int
    dropout: float

    def build(self, shapes: Shapes) -> "nn.Module":
        from fitserve.estimators.seq2seq.training import build_translator

        return build_translator(self, shapes)


AnyArchitecture = MlpArchitecture | CnnArchitecture | RnnArchitecture | Seq2seqArchitecture
