"""What it takes to be a neural kind: a network, its loss, and how it answers."""

import math
import time
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from fitserve.data.arrays import Array
from fitserve.data.features import Features
from fitserve.data.folds import hold_out
from fitserve.data.schema import Schema
from fitserve.data.target import Target
from fitserve.errors import InvalidRequest, TooLarge
from fitserve.estimators.base import FitReport, Fitted, Predictor, Run, Training
from fitserve.estimators.neural.inputs import Inputs, Shapes
from fitserve.estimators.neural.loop import Epoch, Loss, Recipe, Trainer
from fitserve.estimators.neural.options import NeuralOptions
from fitserve.notices import Notice

MAX_PARAMETERS = 100_000_000
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class TrainingDefaults:
    """A kind's defaults."""

    learning_rate: float
    weight_decay: float
    batch_size: int
    steps: int  # Epochs are chosen to give about this many,
    epochs: tuple[int, int]  # within these bounds.
    most_held_out: int = 4000
    most_measured: int = 20_000  # Training metrics are from a sample of this many rows.


class NeuralPredictor(Predictor):
    options: dict[str, Any]
    shapes: Shapes
    spreads: Array  # Of the number terms.
    weights: dict[str, Array]
    history: list[Epoch]
    best_epoch: int

    slow = True

    def build(self) -> nn.Module:
        raise NotImplementedError

    def answer(self, network: nn.Module, inputs: Inputs, rows: Array) -> Array:
        """Outputs for these rows, in their order."""
        raise NotImplementedError

    def require_small(self) -> None:
        """Before anything is allocated."""
        with torch.device("meta"):
            outline = self.build()
        if (size := sum(each.numel() for each in (*outline.parameters(), *outline.buffers()))) > MAX_PARAMETERS:
            raise TooLarge(
                f"The network would have {size:,} weights, and may have {MAX_PARAMETERS:,}; make it smaller."
            )

    @cached_property
    def network(self) -> nn.Module:
        network = self.build()
        network.load_state_dict({name: torch.tensor(array) for name, array in self.weights.items()})
        return network.eval().requires_grad_(False)

    def outputs(self, features: Features) -> Array:
        network = self.network
        with torch.inference_mode():
            return self.answer(network, Inputs(features, self.spreads, _CPU), np.arange(features.rows))

    def summary(self, schema: Schema, target: Target, page: slice) -> dict[str, Any]:
        parameters = sum(each.numel() for each in self.network.parameters())
        state = {
            "epochs": self.history,
            "best_epoch": self.best_epoch,
            "loss_history": [each.train_loss for each in self.history],
        }
        return {"terms": [], "terms_total": 0, "parameters": parameters} | state


class NeuralKind(NeuralOptions):
    defaults: ClassVar[TrainingDefaults]

    def unfitted(self, data: Training, run: Run, spreads: Array) -> NeuralPredictor:
        raise NotImplementedError

    def prepare(self, network: Any, predictor: Any, inputs: Inputs, data: Training, run: Run) -> Loss:
        """Sets whatever the network takes from the data before training, and gives its loss."""
        raise NotImplementedError

    def finish(self, network: Any, predictor: Any, data: Training, run: Run) -> None:
        """Whatever is to be set after training."""

    def defaults_for(self, rows: int) -> TrainingDefaults:
        return self.defaults

    def resolved(self, data: Training) -> Self:
        """With the kind's own options filled in."""
        return self

    def fit(self, data: Training, run: Run) -> Fitted:
        if data.interactions:
            raise InvalidRequest(f"{self.kind} learns interactions by itself; leave them out.")
        if not data.schema.encoders:
            raise InvalidRequest(f"{self.kind} needs at least one feature that varies.")
        rows, held = self._split(data, run)
        recipe = self._recipe(len(rows))
        options = self.model_copy(update=asdict(recipe)).resolved(data)
        numbers = data.features.numbers
        spreads = np.sqrt(np.einsum("ij,ij->i", numbers, numbers) / data.rows)
        predictor = options.unfitted(data, run, np.where(spreads > 0, spreads, 1))
        predictor.require_small()
        # The clock starts here, since the first network of a process has just loaded seconds' worth of torch.
        started = time.monotonic() - data.seconds_spent
        torch.manual_seed(run.seed)
        network = predictor.build().to(run.device)
        inputs = Inputs(data.features, predictor.spreads, run.device)
        loss = options.prepare(network, predictor, inputs, data, run)
        state = Trainer(network, loss, inputs, recipe, run).train(rows, held, started)
        options.finish(network, predictor, data, run)
        predictor.weights = {name: tensor.cpu().numpy().copy() for name, tensor in network.state_dict().items()}
        predictor.history, predictor.best_epoch = state.history, state.best_epoch

        measured = rows[:: math.ceil(len(rows) / self.defaults.most_measured)]
        with torch.no_grad():
            seen = measured, predictor.answer(network, inputs, measured)
            held_out = (held, predictor.answer(network, inputs, held)) if len(held) else None
        last = state.history[-1]
        learned = last.train_loss < (state.first_loss or 0) or len(state.history) < 5
        if not learned:
            run.notices.append(Notice("not_converged", "The loss never fell; try another learning_rate."))
        report = FitReport(solver=recipe.optimizer, iterations=last.epoch, converged=learned, resumed=state.resumed)
        return Fitted(predictor, options, report, seen, held_out)

    def _split(self, data: Training, run: Run) -> tuple[Array, Array]:
        share = data.validation
        if share is None:  # Fewer than ten rows would stop training at random.
            share = min(0.1, self.defaults.most_held_out / data.rows) if data.rows >= 100 else 0
        held = hold_out(data.rows, share, data.y if data.classes else None, run.seed)
        return np.flatnonzero(~held), np.flatnonzero(held)

    def _recipe(self, rows: int) -> Recipe:
        defaults, sgd = self.defaults_for(rows), self.optimizer == "sgd"
        batch_size = self.batch_size or min(defaults.batch_size, max(rows // 8, 8))
        epochs = self.epochs or int(np.clip(defaults.steps // math.ceil(rows / batch_size), *defaults.epochs))
        decay = (5e-4 if sgd else defaults.weight_decay) if self.weight_decay is None else self.weight_decay
        rate = self.learning_rate or (0.1 if sgd else defaults.learning_rate)
        return Recipe(
            self.optimizer, rate, decay, batch_size, epochs, self.patience or max(epochs // 4, 8), self.max_seconds
        )


def in_given_order(rows: Array, parts: list[tuple[Array, Array]]) -> Array:
    """From batches of (rows, their outputs) in any order; `rows` are ascending."""
    done, outputs = (np.concatenate(each) for each in zip(*parts, strict=True))
    return outputs if np.array_equal(done, rows) else outputs[done.argsort()]


def row_weights(data: Training, run: Run) -> Tensor:
    return run.tensor(data.shares * data.rows).float()
