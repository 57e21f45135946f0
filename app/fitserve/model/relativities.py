"""The tables of a linear model that an analyst hands in: each level or value of a column against a base row.

A prediction is the base row's, changed by one entry of each table. Under a log link that is a product of relativities.
"""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from fitserve.cores import pieces
from fitserve.data.arrays import Array
from fitserve.data.levels import spelling
from fitserve.data.profile import TrainingProfile
from fitserve.data.schema import Schema
from fitserve.estimators.convex.contrasts import design_rows, estimated
from fitserve.estimators.convex.predictor import ConvexPredictor
from fitserve.model.members import Member
from fitserve.model.rating_points import Form, Points, RatingPoints
from fitserve.workload import take_turn

MAX_INPUTS, MAX_INTERACTION_ROWS = 500, 100_000
LEFT_OUT = "(too many to list)"
_PIECE_BYTES = 2**24
_ESTIMATES = "estimate", "ci_low", "ci_high"


@dataclass(frozen=True)
class RelativityTable:
    column: str
    form: Form
    levels: list[Any]
    is_base: Array
    figures: dict[str, Array]  # NaN where there is none.

    def take(self, rows: Array) -> "RelativityTable":
        figures = {name: values[rows] for name, values in self.figures.items()}
        return replace(self, levels=[self.levels[row] for row in rows], is_base=self.is_base[rows], figures=figures)

    def rows(self, page: slice) -> list[dict[str, Any]]:
        cells = {"level": self.levels[page], "base": self.is_base[page].tolist()}
        for name, values in self.figures.items():
            shown = int if name == "rows" else float
            cells[name] = [shown(value) if math.isfinite(value) else None for value in values[page].tolist()]
        return [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]

    def shown(self, page: slice) -> dict[str, Any]:
        """A curve is short, and always comes whole."""
        levels = self.rows(slice(None) if self.form == "curve" else page)
        return {"column": self.column, "form": self.form, "levels": levels, "levels_total": len(self.levels)}

    def as_arrow(self) -> pa.Table:
        """A table that was left out still gets a line, so that a reader knows of it."""
        if self.form == "left_out":
            unknown = {name: np.full(1, np.nan) for name in self.figures}
            return RelativityTable(self.column, "interaction", [LEFT_OUT], np.zeros(1, bool), unknown).as_arrow()
        levels = pa.array([None if each is None else spelling(each) for each in self.levels], pa.string())
        figures = {name: pa.array(values, mask=~np.isfinite(values)) for name, values in self.figures.items()}
        return pa.table({"column": [self.column] * len(levels), "level": levels, "base": self.is_base} | figures)


def relativity_tables(schema: Schema, profile: TrainingProfile | None, members: list[Member]) -> list[RelativityTable]:
    """Gives none unless the model is one linear predictor, of a table of numbers and categories."""
    predictor, preparation = members[0].predictor, members[0].preparation
    is_linear = len(members) == 1 and members[0].weight == 1 and isinstance(predictor, ConvexPredictor)
    if not is_linear or profile is None or preparation.reads_content:
        return []
    assert isinstance(predictor, ConvexPredictor)
    if predictor.response.family is None or len(schema.number_owners) + len(schema.categories) > MAX_INPUTS:
        return []
    return _Tables(predictor, RatingPoints(schema, profile, preparation)).all()


@dataclass(frozen=True)
class _Tables:
    predictor: ConvexPredictor
    rating: RatingPoints

    def all(self) -> list[RelativityTable]:
        preparation = self.rating.preparation
        points = {name: self.rating.of(name) for name in preparation.columns}
        crossed = [[points[name] for name in parts] for parts in self.predictor.linear.terms.interactions(preparation)]
        tables, room = (
            [self._table(parts) for parts in ([], *([each] for each in points.values()))],
            MAX_INTERACTION_ROWS,
        )
        for parts in crossed:
            if (size := math.prod(len(each.labels) for each in parts)) <= room:
                tables.append(self._table(parts))
                room -= size
            else:
                tables.append(replace(tables[0].take(np.arange(0)), column=_name(parts), form="left_out"))
        return tables

    def _table(self, parts: list[Points]) -> RelativityTable:
        """No part gives the base row itself, one a column's table, and more an interaction's."""
        sizes, spread = [len(each.labels) for each in parts], self.predictor.spread
        indices = np.indices(sizes).reshape(len(parts), count := math.prod(sizes))
        row_bytes = 8 * max(self.predictor.linear.terms.starts[0], 0 if spread is None else spread.shape[1])
        found = []
        for rows in pieces(count, row_bytes, _PIECE_BYTES):
            take_turn()
            changes = list(zip(parts, indices[:, rows], strict=True))
            found.append(estimated(self.predictor, self._contrasts(rows.stop - rows.start, [], changes)))
        figures = self._volumes(parts, indices) | dict(zip(_ESTIMATES, np.concatenate(found).T, strict=True))
        figures |= self.predictor.ratios(figures)
        is_base = np.any([own == each.base for each, own in zip(parts, indices, strict=True)], 0).reshape(count)
        if len(parts) == 1:
            return RelativityTable(parts[0].column, parts[0].form, parts[0].labels, is_base, figures)
        if not parts:
            return RelativityTable("intercept", "intercept", [None], is_base, figures)
        labels = list(map(":".join, product(*(map(spelling, each.labels) for each in parts))))
        return RelativityTable(_name(parts), "interaction", labels, is_base, figures)

    def _contrasts(
        self, count: int, made: list[tuple[Points, Array]], changes: list[tuple[Points, Array]]
    ) -> sparse.csr_matrix:
        """Gives the difference that a change makes. For several it is the difference of the differences."""
        if not changes:
            return design_rows(self.predictor.linear.terms, self.rating.rows(count, made))
        change, *rest = changes
        return self._contrasts(count, [*made, change], rest) - self._contrasts(count, made, rest)

    def _volumes(self, parts: list[Points], indices: Array) -> dict[str, Array]:
        """Rows and exposure were counted for all the rows together, and for each cell of categories alone."""
        terms, volumes, names = self.predictor.linear.terms, self.predictor.volumes, [each.column for each in parts]
        cells: Any = None if parts else [0]
        for factor, start in zip(terms.factors, terms.starts, strict=False):
            if factor.parts == names and not factor.numbers:
                cells = start + np.ravel_multi_index(tuple(indices), factor.sizes)
        counted = np.full((indices.shape[1], 2), np.nan) if volumes is None or cells is None else volumes[cells]
        return {"rows": counted[:, 0], "exposure": counted[:, 1]}


def _name(parts: list[Points]) -> str:
    return ":".join(each.column for each in parts)
