"""The training loop of every neural kind."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import torch
from msgspec import Struct
from torch import Tensor, nn

from fitserve.data.arrays import Array
from fitserve.data.held_out import losses_without_each_part
from fitserve.data.splits import PARTS
from fitserve.errors import InvalidRequest
from fitserve.estimators.neural.inputs import BatchRows, Inputs
from fitserve.estimators.neural.predictors import Epoch
from fitserve.estimators.neural.weights import Weights
from fitserve.estimators.run import Run
from fitserve.notices import Notice

# Each row's weighted loss, and the weight that it counts for.
NetworkLoss = Callable[[BatchRows], tuple[Tensor, Tensor]]

CHECKPOINT_SECONDS = 20.0
_WARM_UP = 0.06
_STEPS_BETWEEN_CHECKS = 200  # Reading the loss makes the host wait for the device.
_STEPS_BETWEEN_AVERAGES = 4
_RECOVERIES = 5


@dataclass(frozen=True)
class Recipe:
    optimizer: str
    learning_rate: float
    weight_decay: float
    batch_size: int
    epochs: int
    patience: int
    max_seconds: float | None


class TrainingState(Struct):
    """How far training has come: with the tensors, all that a retried job needs."""

    step: int = 0
    seconds: float = 0.0
    history: list[Epoch] = []
    best_epoch: int = 0
    best_loss: float | None = None
    # For each part of the held-out rows: the best epoch by the other parts alone, and its loss on them.
    epochs_without: list[int] = msgspec.field(default_factory=lambda: [0] * PARTS)
    losses_without: list[float | None] = msgspec.field(default_factory=lambda: [None] * PARTS)
    first_loss: float | None = None
    recoveries: int = 0
    resumed: bool = False


def mixed_precision(device: torch.device, heavy: bool) -> AbstractContextManager[Any]:
    """bfloat16 where the hardware has it. On a CPU, only large products repay the conversions."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = heavy and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


class Trainer:
    """A running average of the weights is what is validated and kept: it is good long before the rate has decayed."""

    def __init__(self, network: nn.Module, loss: NetworkLoss, inputs: Inputs, recipe: Recipe, run: Run) -> None:
        self._network, self._loss, self._inputs, self._recipe, self._run = network, loss, inputs, recipe, run
        self._weights = Weights(network)
        self._average, self._best = self._weights.vector.clone(), self._weights.vector.clone()
        self._best_without = [self._best] * PARTS  # Most are one and the same tensor.
        self._optimizer = self._new_optimizer()
        self._state = TrainingState()

    def train(self, rows: Array, held: Array, parts: Array, started: float) -> TrainingState:
        """Leaves the best weights in the network. `started` is when the time budget began."""
        self._resume()
        state, recipe = self._state, self._recipe
        self._started = started - state.seconds
        self._looped, self._saved = time.monotonic() - state.seconds, time.monotonic()
        self._per_epoch = math.ceil(len(rows) / recipe.batch_size)
        while self._progress() < 1 or not state.history:
            epoch = state.step // self._per_epoch + 1
            batches = self._inputs.shuffled(rows, recipe.batch_size, np.random.default_rng([self._run.seed, epoch]))
            if (train_loss := self._epoch(batches[state.step % self._per_epoch :])) is None:
                continue
            by_part = self._validate(held, parts) if len(held) else None
            validation_loss = None if by_part is None else float(by_part.sum())
            if validation_loss is not None and not math.isfinite(validation_loss):
                self._recover()
                continue
            state.history.append(Epoch(epoch, train_loss, validation_loss, time.monotonic() - self._started))
            self._keep_if_best(epoch, by_part)
            if epoch - state.best_epoch >= recipe.patience:
                break
            self._checkpoint()
        self._weights.vector.copy_(self._best)
        self._network.eval()
        return state

    def weights_chosen_without(self, part: int) -> AbstractContextManager[None]:
        """Puts the weights that did best on the other parts of the held-out rows into the network, for a while."""
        return self._weights.swapped_for(self._best_without[part])

    def _keep_if_best(self, epoch: int, by_part: Array | None) -> None:
        state, average = self._state, self._average.clone()
        loss = None if by_part is None else float(by_part.sum())
        if loss is None or state.best_loss is None or loss < state.best_loss:
            state.best_epoch, state.best_loss, self._best = epoch, loss, average
        for part, others in enumerate(() if by_part is None else losses_without_each_part(by_part).tolist()):
            if (least := state.losses_without[part]) is None or others < least:
                state.epochs_without[part], state.losses_without[part], self._best_without[part] = (
                    epoch,
                    others,
                    average,
                )

    def _progress(self) -> float:
        """From 0 to 1: by steps, or by the clock if that runs out sooner."""
        by_steps = self._state.step / (self._per_epoch * self._recipe.epochs)
        if self._recipe.max_seconds is None:
            return by_steps
        budget = 0.96 * self._recipe.max_seconds - (self._looped - self._started)  # The rest is for the metrics.
        return max(by_steps, (time.monotonic() - self._looped) / max(budget, 1e-3))

    def _epoch(self, batches: list[BatchRows]) -> float | None:
        """The mean loss, or None if it diverged and training has gone back."""
        self._network.train()
        state, total = self._state, self._average.new_zeros(())
        for count, rows in enumerate(batches, 1):
            progress = self._progress()
            loss = self._step(rows, progress)
            total += loss
            self._report(progress)
            state.first_loss = float(loss) if state.first_loss is None else state.first_loss
            last = count == len(batches) or progress >= 1
            if last or state.step % _STEPS_BETWEEN_AVERAGES == 0:
                horizon = min(state.step / 10, self._per_epoch * self._recipe.epochs / 25) / _STEPS_BETWEEN_AVERAGES
                self._average.lerp_(self._weights.vector, 1 / (1 + horizon))
            if last or count % _STEPS_BETWEEN_CHECKS == 0:
                if not (mean := float(total) / count) < 20 * state.first_loss + 1:
                    self._recover()
                    return None
                if last:
                    return mean
                self._checkpoint()
        return None

    def _step(self, rows: BatchRows, progress: float) -> Tensor:
        ahead = progress + 1 / (self._per_epoch * self._recipe.epochs)
        rate = self._recipe.learning_rate * min(ahead / _WARM_UP, max(1 - progress, 0.01) / (1 - _WARM_UP), 1)
        for group in self._optimizer.param_groups:
            group["lr"] = rate / 10**self._state.recoveries
        losses, weights = self._loss(rows)
        loss = losses.sum() / weights.sum()
        self._weights.gradient.zero_()
        loss.backward()
        self._weights.clip_gradient(1.0)
        self._optimizer.step()
        self._state.step += 1
        return loss.detach()

    def _validate(self, held: Array, parts: Array) -> Array:
        """Gives each part's share of the mean held-out loss."""
        self._network.eval()
        totals = self._average.new_zeros(2, self._inputs.rows)
        with self._weights.swapped_for(self._average), torch.no_grad():
            for rows in self._inputs.in_order(held, 4 * self._recipe.batch_size, 2**13):
                totals[:, rows.device] = torch.stack(self._loss(rows))
                self._report(self._progress())
        losses, weights = totals.cpu().numpy()[:, held]
        return np.bincount(parts, losses, PARTS) / weights.sum()

    def _recover(self) -> None:
        self._state.recoveries += 1
        if self._state.recoveries > _RECOVERIES:
            raise InvalidRequest("The loss diverged at every learning rate that was tried; lower learning_rate.")
        self._weights.vector.copy_(self._best)
        self._average.copy_(self._best)
        self._optimizer = self._new_optimizer()
        self._state.step = self._state.best_epoch * self._per_epoch
        del self._state.history[self._state.best_epoch :]
        detail = "The loss diverged, so training went back to its best weights with a lower learning rate."
        self._run.notices.append(Notice("diverged", detail))

    def _report(self, progress: float) -> None:
        state, last = self._state, self._state.history[-1] if self._state.history else None
        left = (time.monotonic() - self._looped) * max(1 - progress, 0) / max(progress, 1e-6)
        losses = {"train_loss": last and last.train_loss, "validation_loss": last and last.validation_loss}
        self._run.progress({"epoch": (state.step - 1) // self._per_epoch + 1, **losses, "seconds_left": round(left, 1)})

    def _new_optimizer(self) -> torch.optim.Optimizer:
        (matrices, others), recipe = self._weights.groups, self._recipe
        groups = [{"params": [matrices], "weight_decay": recipe.weight_decay}, {"params": [others], "weight_decay": 0}]
        if recipe.optimizer == "sgd":
            return torch.optim.SGD(groups, recipe.learning_rate, momentum=0.9, nesterov=True)
        return torch.optim.AdamW(groups, recipe.learning_rate, betas=(0.9, 0.95), fused=True)

    def _checkpoint(self) -> None:
        if time.monotonic() - self._saved < CHECKPOINT_SECONDS:
            return
        self._state.seconds = time.monotonic() - self._looped
        tensors = {
            "weights": self._weights.vector,
            "average": self._average,
            "best": self._best,
            "rng": torch.get_rng_state(),
        }
        tensors |= {f"without{part}": each for part, each in enumerate(self._best_without) if each is not self._best}
        for group, state in self._optimizer.state_dict()["state"].items():
            tensors |= {f"{group}.{name}": tensor for name, tensor in state.items()}
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        self._run.checkpoints.save(arrays | {"state": np.frombuffer(msgspec.json.encode(self._state), np.uint8)})
        self._saved = time.monotonic()

    def _resume(self) -> None:
        saved = self._run.checkpoints.load()
        if not saved or saved["weights"].shape != self._best.shape:
            return
        self._state = msgspec.json.decode(saved.pop("state").tobytes(), type=TrainingState)
        self._state.resumed = True
        tensors = {name: torch.tensor(array) for name, array in saved.items()}
        for name, tensor in (("weights", self._weights.vector), ("average", self._average), ("best", self._best)):
            tensor.copy_(tensors.pop(name))
        self._best_without = [tensors.pop(f"without{part}", self._best).to(self._best.device) for part in range(PARTS)]
        torch.set_rng_state(tensors.pop("rng"))
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            group, name = key.split(".")
            moments.setdefault(int(group), {})[name] = tensor
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
