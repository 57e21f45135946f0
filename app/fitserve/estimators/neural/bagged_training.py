"""Trains a blend's network. Every fold's member learns in the same batched products, and is blind to its own fold."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from fitserve.data.arrays import Array
from fitserve.data.splits import PARTS
from fitserve.estimators.bagging import Bag, Folds
from fitserve.estimators.design.lanes import cores_for
from fitserve.estimators.neural.bagged import BaggedNetwork, Layers
from fitserve.estimators.neural.inputs import BatchRows, Inputs
from fitserve.estimators.neural.layers import dropout
from fitserve.estimators.neural.loop import NetworkLoss, Recipe, Trainer
from fitserve.estimators.neural.losses import half_deviances, without_units
from fitserve.estimators.run import Run
from fitserve.preparation.preparation import Preparation

_EMBEDDING_WIDTH = 8
_MIN_LEVEL_ROWS, _COMMON_LEVEL_ROWS = 5, 200
_MAX_WATCHED_ROWS, _MAX_QUANTILE_ROWS, _ANSWERED_ROWS = 4000, 50_000, 2048
_MIN_PATIENCE = 3


@dataclass(frozen=True)
class NetworkRecipe:
    hidden: tuple[int, ...] = (96, 96)
    ramps: int = 4  # For each number.
    waves: int = 3
    frequency: float = 1.0  # The spread of the first frequencies, in radians for one standard deviation.
    gate_speed: float = 6.0  # Each column has a learned scale, which moves this much faster than a weight.
    dropout: float = 0.2
    learning_rate: float = 0.01
    weight_decay: float = 0.2
    epochs: int = 50
    batch_size: int = 256


class _Members(nn.Module):
    """Only matrices decay, so the other parameters are kept flat."""

    def __init__(self, recipe: NetworkRecipe, inputs: Inputs, counts: list[Array], members: int, outputs: int) -> None:
        super().__init__()
        self._recipe, self._members, numbers = recipe, members, inputs.numbers.shape[1]
        sample = inputs.numbers[:: math.ceil(inputs.rows / _MAX_QUANTILE_ROWS)].cpu().numpy()
        ramp_sources, middles, slopes = _ramps(sample, recipe.ramps)
        wave_sources, (level_rows, level_starts, spreads) = np.tile(np.arange(numbers), recipe.waves), _levels(counts)
        embedded = np.repeat(numbers + np.arange(len(counts)), _EMBEDDING_WIDTH)
        owners = np.concatenate([np.arange(numbers), ramp_sources, wave_sources, embedded])
        fixed = ramp_sources, middles, slopes, wave_sources, level_rows, level_starts, owners
        self._fixed = [torch.from_numpy(each).to(inputs.device) for each in fixed]
        self._fixed_width, sizes = numbers + len(ramp_sources), list(pairwise([len(owners), *recipe.hidden, outputs]))
        self.matrices = nn.ParameterList(torch.randn(members, before, after) / before**0.5 for before, after in sizes)
        self.matrices[-1].data *= 0.1
        self.biases = nn.ParameterList(torch.zeros(members * after) for _, after in sizes)
        self.embeddings = nn.Parameter(
            torch.randn(members, len(spreads), _EMBEDDING_WIDTH) * torch.tensor(spreads)[:, None]
        )
        self.frequencies = nn.Parameter(torch.randn(members * len(wave_sources)) * recipe.frequency / math.tau)
        self.phases = nn.Parameter(torch.rand(members * len(wave_sources)) * math.tau)
        self.gates = nn.Parameter(torch.zeros(members * (numbers + len(counts))))

    def layers(self) -> Layers:
        def by_member(flat: Tensor) -> Tensor:
            return flat.view(self._members, 1, len(flat) // self._members)

        ramp_sources, middles, slopes, wave_sources, level_rows, level_starts, owners = self._fixed
        first, *later = self.matrices
        first = first * (1 + self._recipe.gate_speed * by_member(self.gates)).index_select(2, owners).mT
        waves = wave_sources, by_member(self.frequencies) * math.tau, by_member(self.phases)
        weights = *first.tensor_split([self._fixed_width], 1), later, list(map(by_member, self.biases))
        return Layers(ramp_sources, middles, slopes, *waves, level_rows, level_starts, self.embeddings, *weights)  # type: ignore[arg-type]

    def forward(self, inputs: Inputs, rows: Tensor) -> Tensor:
        drop = partial(dropout, dropout_rate=self._recipe.dropout, training=self.training)
        return self.layers().forward(inputs.numbers.index_select(0, rows), inputs.codes.index_select(0, rows), drop)


def fit_bagged(
    preparation: Preparation, inputs: Inputs, folds: Folds, recipe: NetworkRecipe, run: Run, seconds: float | None
) -> Bag:
    started, likelihood = time.monotonic(), folds.likelihood
    counts = [
        np.bincount(codes, minlength=len(each.levels) + 1)
        for each, codes in zip(preparation.categories, inputs.codes.cpu().numpy().T, strict=True)
    ]
    # If the folds' members have not between them learned from every row alike, one more does.
    masks = [split.in_training for split in folds.splits] + [np.ones(inputs.rows, bool)] * folds.are_partial
    unit = likelihood.unit(folds.start)
    torch.manual_seed(run.seed)
    network = _Members(recipe, inputs, counts, len(masks), likelihood.outputs).to(run.device)
    patience = max(recipe.epochs // 4, _MIN_PATIENCE)
    schedule = Recipe(
        "adamw", recipe.learning_rate, recipe.weight_decay, recipe.batch_size, recipe.epochs, patience, seconds
    )
    watched = np.sort(folds.held_rows[:: math.ceil(len(folds.held_rows) / _MAX_WATCHED_ROWS)])
    # Products this small gain nothing from threads, and the trees are using the other cores.
    with cores_for(0):
        loss = _loss(network, inputs, folds, masks, unit, run)
        trainer = Trainer(network, loss, inputs, schedule, replace(run, notices=[]))
        state = trainer.train(np.arange(inputs.rows), watched, np.arange(len(watched)) % PARTS, started)
        with torch.no_grad():
            held = [
                network(inputs, rows)[member].cpu().numpy()
                for member, split in enumerate(folds.splits)
                for rows in run.tensor(split.test).split(_ANSWERED_ROWS)
            ]
            served = slice(-1, None) if folds.in_time_order else slice(None)
            layers = network.layers().mapped(
                lambda each: (each[served] if each.dim() == 3 else each).cpu().numpy().copy()
            )
    predictor = BaggedNetwork(likelihood.response, inputs.spreads, layers, unit)
    return Bag(predictor, np.concatenate(held, dtype=float) * unit, state.best_epoch, state.resumed)


def _loss(network: _Members, inputs: Inputs, folds: Folds, masks: list[Array], unit: float, run: Run) -> NetworkLoss:
    """A row counts for the members that may learn from it or, in evaluation, for the one that holds it out."""
    likelihood, response = folds.likelihood, folds.likelihood.response
    held = np.zeros((len(masks), inputs.rows), bool)
    for member, split in enumerate(folds.splits):
        held[member, split.test] = True
    truth, level = without_units(response, likelihood.y, unit, run)
    weights = run.tensor(likelihood.weights).float()

    def as_tensor(start: Array) -> Tensor:
        """A start that is the same for every row is held once."""
        distinct = start if start.strides[0] else start[:1]
        return run.tensor((distinct - level) / unit).float().expand(len(start), -1)

    sides = {
        training: (run.tensor(mask), as_tensor(start))
        for training, mask, start in ((True, np.array(masks), folds.start), (False, held, folds.held_start))
    }

    def loss(rows: BatchRows) -> tuple[Tensor, Tensor]:
        mask, start = sides[network.training]
        eta = network(inputs, rows.device) + start.index_select(0, rows.device)
        counted = mask.index_select(1, rows.device) * weights.index_select(0, rows.device)
        return (half_deviances(response, eta, truth.index_select(0, rows.device)) * counted).sum(0), counted.sum(0)

    return loss


def _ramps(numbers: Array, count: int) -> tuple[Array, Array, Array]:
    """Gives each ramp's number, its middle and its slope. A number with two values needs none."""
    sources, middles, slopes = list[int](), list[float](), list[float]()
    for source, values in enumerate(numbers.T if count else ()):
        if len(knots := np.unique(values)) > count + 1:
            knots = np.unique(np.quantile(values, np.linspace(0, 1, count + 1), method="nearest"))
        if len(knots) > 2:
            sources += [source] * (len(knots) - 1)
            middles += ((knots[1:] + knots[:-1]) / 2).tolist()
            slopes += (1 / np.diff(knots)).tolist()
    return np.array(sources, np.int64), np.array(middles, np.float32), np.array(slopes, np.float32)


def _levels(counts: list[Array]) -> tuple[Array, Array, Array]:
    """Gives each code's row of the embeddings, where each category's codes start, and each row's first spread.

    Common levels start well apart. A rare one starts near zero, since it will not learn its way out of noise.
    """
    rows, spreads = list[int](), list[float]()
    for own in counts:
        common = own >= _MIN_LEVEL_ROWS
        rows += (len(spreads) + common.cumsum() * common).tolist()
        spreads += [0, *(0.1 + 0.5 * (own[common] / _COMMON_LEVEL_ROWS).clip(max=1)).tolist()]
    return np.array(rows, np.int64), np.cumsum([0, *map(len, counts)])[:-1], np.array(spreads, np.float32)
