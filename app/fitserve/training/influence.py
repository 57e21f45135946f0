"""Measures each column's importance and the leading columns' effects, on a sample of the training rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from fitserve.data.arrays import Array
from fitserve.data.encoders.category import MISSING_LEVEL, CategoryEncoder
from fitserve.data.encoders.number import NumericEncoder
from fitserve.data.features import Features
from fitserve.data.tally import Tally
from fitserve.model.influence import Effect, Importance, Influence
from fitserve.model.members import outputs_of
from fitserve.model.model import Model
from fitserve.preparation.prepared import Prepared

_MAX_MEASURED_COLUMNS = 100
_MAX_SCREENING_ROWS, _MAX_SCREENING_CELLS = 2000, 4_000_000
_MIN_ROWS, _MAX_ROWS, _MAX_CELLS = 8, 256, 1_000_000  # Cells of all the altered copies of the sample.
_MAX_NETWORK_ROWS = 32
_EFFECT_COLUMNS, _EFFECT_POINTS, _EFFECT_ROWS = 6, 12, 48
_MAX_EFFECT_CLASSES = 20


def influence_of(model: Model, features: Features, seed: int) -> Influence:
    schema, rng = model.schema, np.random.default_rng(seed)
    names = [each.name for each in schema.encoders]
    if model.target.generated is not None or not names:
        return Influence([Importance(name, 1 / len(names)) for name in names], [])
    if len(names) > _MAX_MEASURED_COLUMNS:
        names = _screened(model, features, rng)
    width = len(features.numbers) + len(features.codes) + len(model.target.classes or ())
    rows = int(np.clip(_MAX_CELLS // max(width * len(names), 1), _MIN_ROWS, _MAX_ROWS))
    sample = _Sample(model, features, rng, min(rows, _MAX_NETWORK_ROWS) if model.has_network else rows)
    changes = sample.changes(names)
    shares = changes / (changes.sum() or 1)
    importance = [Importance(names[index], float(shares[index])) for index in np.argsort(-shares, kind="stable")]
    grids = {
        each.column: grid
        for each in importance[:_EFFECT_COLUMNS]
        if each.importance and (grid := _grid(model, each.column))
    }
    few_classes = len(model.target.classes or ()) <= _MAX_EFFECT_CLASSES
    return Influence(importance, sample.effects(grids) if grids and few_classes else [])


class _Sample:
    """Some rows, and the model's outputs for copies of them in which one column is altered."""

    def __init__(self, model: Model, features: Features, rng: np.random.Generator, rows: int) -> None:
        self._model, self.rows = model, min(rows, features.rows)
        taken = features.take(rng.choice(features.rows, self.rows, replace=False))
        numbers = np.array(taken.numbers, float).reshape(-1, self.rows)
        self.features = replace(taken, numbers=numbers, numbers_complete=False, codes_known=False)
        self._prepared = model.prepared(self.features, Tally())
        schema, self._numbers = model.schema, dict[str, list[int]]()
        for source, name in enumerate(schema.number_owners):
            self._numbers.setdefault(name, []).append(source)
        self._codes = {each.name: source for source, each in enumerate(schema.categories)}

    def outputs(self) -> Array:
        return self._outputs(self._prepared)

    def changes(self, names: list[str]) -> Array:
        """Gives the mean change in the outputs when a row takes a column's value from the row before it."""
        others = np.roll(own := np.arange(self.rows), 1)
        tabular = [name for name in names if name not in self.features.cells]
        copies = [(name, self._values(name)[..., others]) for name in tabular]
        altered = dict(zip(tabular, self._altered(copies, own), strict=True)) if copies else {}
        for name in set(names) - set(tabular):
            given, moved = self.features, self.features.take(others)
            cells = {**given.cells, name: moved.cells[name]}
            vectors = {key: (moved if key == name else given).embeddings[key] for key in given.embeddings}
            altered[name] = self._outputs(
                self._model.prepared(replace(given, cells=cells, embeddings=vectors), Tally())
            )
        outputs = self.outputs()
        return np.nan_to_num([np.abs(altered[name] - outputs).mean() for name in names], posinf=0)

    def effects(self, grids: dict[str, tuple[Array, list[Any]]]) -> list[Effect]:
        copies = [(name, value) for name, (values, _) in grids.items() for value in values]
        means = iter(np.nan_to_num(self._altered(copies, np.arange(min(self.rows, _EFFECT_ROWS))).mean(1)).tolist())
        return [Effect(name, shown, [next(means) for _ in shown]) for name, (_, shown) in grids.items()]

    def _values(self, name: str) -> Array:
        if name in self._codes:
            return self.features.codes[self._codes[name]]
        return np.asarray(self.features.numbers)[self._numbers[name]]

    def _altered(self, copies: list[tuple[str, Any]], rows: Array) -> Array:
        """Gives the outputs as (copies, rows, ...). Texts and pictures are prepared once for all."""
        repeated = np.tile(rows, len(copies))
        features = replace(self.features, cells={}).take(repeated)
        for index, (name, values) in enumerate(copies):
            place = slice(index * len(rows), (index + 1) * len(rows))
            if name in self._codes:
                features.codes[self._codes[name], place] = values
            else:
                np.asarray(features.numbers)[self._numbers[name], place] = values
        prepared = [member.preparation.tabular(features) for member in self._model.members]
        for new, old in zip(prepared, self._prepared, strict=True) if self.features.cells else ():
            rich = old.take(repeated)
            new.texts, new.sequences, new.images = rich.texts, rich.sequences, rich.images
        outputs = self._outputs(prepared)
        return outputs.reshape(len(copies), len(rows), *outputs.shape[1:])

    def _outputs(self, prepared: list[Prepared]) -> Array:
        model = self._model
        with np.errstate(all="ignore"):
            return outputs_of(model.members, model.blend, prepared, len(model.target.classes or ()))


def _screened(model: Model, features: Features, rng: np.random.Generator) -> list[str]:
    """Picks the columns of a wide table whose values go most with the model's outputs."""
    schema = model.schema
    width = len(features.numbers) + len(features.codes)
    sample = _Sample(
        model, features, rng, min(_MAX_SCREENING_ROWS, max(_MAX_SCREENING_CELLS // max(width, 1), _MAX_ROWS))
    )
    outputs = np.nan_to_num(sample.outputs().reshape(sample.rows, -1))
    outputs, numbers = outputs - outputs.mean(0), np.nan_to_num(sample.features.numbers)
    numbers -= numbers.mean(1, keepdims=True)
    # Each is the sum of squares of the outputs that the column explains by itself.
    explained = np.square(numbers @ outputs).sum(1) / np.vecdot(numbers, numbers).clip(min=1e-300)
    found = dict(sorted(zip(schema.number_owners, explained.tolist(), strict=True), key=lambda pair: pair[1]))
    for encoder, codes in zip(schema.categories, sample.features.codes, strict=True):
        rows = np.bincount(codes).clip(min=1)
        found[encoder.name] = sum(float(np.square(np.bincount(codes, each)) @ (1 / rows)) for each in outputs.T)
    found |= {each.name: np.inf for each in schema.cells}
    return sorted(found, key=lambda name: -found[name])[:_MAX_MEASURED_COLUMNS]


def _grid(model: Model, name: str) -> tuple[Array, list[Any]] | None:
    """Gives the encoded values to try, and how they are shown: a number's quantiles, or the commonest levels."""
    schema, profile = model.schema, model.profile
    assert profile is not None
    encoder = next(each for each in schema.encoders if each.name == name)
    if isinstance(encoder, CategoryEncoder):
        shares = profile.level_shares[schema.categories.index(encoder)]
        codes = np.sort(np.argsort(-shares, kind="stable")[: min(_EFFECT_POINTS, np.count_nonzero(shares))])
        return codes, [MISSING_LEVEL if code == encoder.missing_code else encoder.levels[code] for code in codes]
    if not isinstance(encoder, NumericEncoder) or encoder.width > 1:
        return None
    source = schema.number_owners.index(name)
    if len(values := np.unique(profile.quantiles[source, ::2])) < 2:
        values = np.unique([profile.minimum[source], profile.maximum[source]])
    return values, encoder.shown(values)
