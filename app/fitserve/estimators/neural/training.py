"""How every neural kind is fitted. A subclass gives the predictor and its loss."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from msgspec import structs
from torch import Tensor

from fitserve.data.arrays import Array
from fitserve.data.held_out import HeldOut, out_of_fold, with_choices
from fitserve.data.splits import Split
from fitserve.errors import InvalidRequest
from fitserve.estimators.base import FitReport, Fitted, Training
from fitserve.estimators.neural.inputs import Inputs, spreads_of
from fitserve.estimators.neural.loop import NetworkLoss, Recipe, Trainer, TrainingState
from fitserve.estimators.neural.options import NeuralOptions
from fitserve.estimators.neural.predictors import NetworkPredictor
from fitserve.estimators.neural.shapes import Shapes
from fitserve.estimators.run import Run
from fitserve.notices import Notice
from fitserve.preparation.preparation import Preparation

HELD_OUT_SHARE = 0.1
MIN_ROWS_TO_HOLD_OUT = 100  # Fewer than ten held-out rows would stop training at random.
_MIN_EPOCHS_TO_JUDGE = 5
_SGD_RATE, _SGD_DECAY = 0.1, 5e-4


class NetworkTraining:
    def __init__(self, options: NeuralOptions, data: Training, run: Run) -> None:
        if not data.preparation.columns:
            raise InvalidRequest(f"{options.kind} needs at least one feature that varies.")
        self.data, self.run, share = data, run, data.validation
        if share is None:
            share = min(HELD_OUT_SHARE, options.defaults.most_held_out / data.rows) * (
                data.rows >= MIN_ROWS_TO_HOLD_OUT
            )
        self.split = data.splitter().hold_out(share) if share else Split(np.ones(data.rows, bool), np.empty(0, int))
        self.recipe = _recipe(options, data.rows - len(self.split.test))
        self.options = options.model_copy(update=asdict(self.recipe)).resolved(data)

    def unfitted(self, spreads: Array) -> NetworkPredictor:
        """Gives the predictor with no weights yet."""
        raise NotImplementedError

    def start(self, network: Any, predictor: Any, inputs: Inputs) -> NetworkLoss:
        """Sets whatever the network takes from the data before training, and gives its loss."""
        raise NotImplementedError

    def finish(self, network: Any, shapes: Shapes) -> tuple[Shapes, Preparation]:
        """Sets whatever follows from training, and gives the shapes and the preparation to serve with."""
        return shapes, self.data.preparation

    def fit(self) -> Fitted:
        data, run, rows, held = self.data, self.run, self.split.train, self.split.test
        predictor = self.unfitted(spreads_of(data.prepared))
        predictor.require_small()
        # The clock starts here, since the first network of a process has just loaded seconds' worth of torch.
        started = time.monotonic() - data.seconds_spent
        torch.manual_seed(run.seed)
        network = predictor.architecture.build(predictor.shapes).to(run.device)
        inputs = Inputs(data.prepared, predictor.spreads, run.device)
        trainer = Trainer(network, self.start(network, predictor, inputs), inputs, self.recipe, run)
        parts = data.splitter().parts_of(held) if len(held) else held
        state = trainer.train(rows, held, parts, started)
        with torch.no_grad():
            held_out = self._held_out(trainer, state, partial(predictor.answer, network, inputs)) if len(held) else None
            shapes, preparation = self.finish(network, predictor.shapes)
            measured = rows[:: math.ceil(len(rows) / self.options.defaults.most_measured)]
            seen = measured, predictor.answer(network, inputs, measured)
        weights = {name: tensor.cpu().numpy().copy() for name, tensor in network.state_dict().items()}
        predictor = structs.replace(
            predictor, shapes=shapes, weights=weights, history=state.history, best_epoch=state.best_epoch
        )
        last = state.history[-1]
        learned = last.train_loss < (state.first_loss or 0) or len(state.history) < _MIN_EPOCHS_TO_JUDGE
        if not learned:
            run.notices.append(Notice("not_converged", "The loss never fell; try another learning_rate."))
        report = FitReport(
            solver=self.recipe.optimizer,
            held_out_rows=len(held),
            iterations=last.epoch,
            converged=learned,
            resumed=state.resumed,
        )
        return Fitted(predictor, self.options, report, seen, held_out, preparation)

    def _held_out(self, trainer: Trainer, state: TrainingState, answer: Callable[[Array], Array]) -> HeldOut:
        """Answers each part of the held-out rows with the weights that did best on the other parts."""
        found = out_of_fold(self.data.splitter(), [self.split], lambda _, split: answer(split.test))

        def outputs_of(epoch: int, part: int, own: Array) -> Array:
            if epoch == state.best_epoch:
                return found.outputs[own]
            with trainer.weights_chosen_without(part):
                return answer(found.rows[own])

        return with_choices(found, state.epochs_without, outputs_of, "epoch")


def _recipe(options: NeuralOptions, rows: int) -> Recipe:
    defaults, sgd = options.defaults_for(rows), options.optimizer == "sgd"
    batch_size = options.batch_size or min(defaults.batch_size, max(rows // 8, 8))
    epochs = options.epochs or int(np.clip(defaults.steps // math.ceil(rows / batch_size), *defaults.epochs))
    decay = (_SGD_DECAY if sgd else defaults.weight_decay) if options.weight_decay is None else options.weight_decay
    rate = options.learning_rate or (_SGD_RATE if sgd else defaults.learning_rate)
    patience = options.patience or max(epochs // 4, 8)
    return Recipe(options.optimizer, rate, decay, batch_size, epochs, patience, options.max_seconds)


def in_given_order(rows: Array, parts: list[tuple[Array, Array]]) -> Array:
    """Joins batches of (rows, their outputs) that came in any order. `rows` are ascending."""
    done, outputs = (np.concatenate(each) for each in zip(*parts, strict=True))
    return outputs if np.array_equal(done, rows) else outputs[done.argsort()]


def row_weights(data: Training, run: Run) -> Tensor:
    return run.tensor(data.shares * data.rows).float()
