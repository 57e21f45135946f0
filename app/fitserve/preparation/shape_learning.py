"""Learns the cuts and knots of shaped columns, and describes the columns that they become."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from fitserve.cores import in_threads
from fitserve.data.arrays import Array
from fitserve.data.encoders.base import Encoder
from fitserve.data.encoders.category import CategoryEncoder
from fitserve.data.encoders.number import NumericEncoder
from fitserve.data.features import Features
from fitserve.data.schema import Schema
from fitserve.data.types import ColumnType, Knots
from fitserve.notices import Notice
from fitserve.preparation.shapes import TRANSFORMS, Shape
from fitserve.preparation.splines import natural_spline, quantile_knots
from fitserve.wording import quoted

_LABEL_DIGITS = 10


class ShapedTerms(NumericEncoder, tag="shaped", frozen=True):
    """Stands for a shaped number while its preparation is learned. It is never stored."""

    names: list[str]

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def term_names(self) -> list[str]:
        return self.names


class _Learned(NamedTuple):
    shape: Shape
    notices: list[Notice]


def learn_shapes(
    schema: Schema, features: Features, types: Mapping[str, ColumnType], for_trees: bool, notices: list[Notice]
) -> list[Shape]:
    """Trees cut a number where they please, so they take bins as ranks and need no spline."""
    wanted, categories = [], 0
    for encoder in schema.encoders if any(given.has_shape for given in types.values()) else ():
        categories += isinstance(encoder, CategoryEncoder)
        if (given := types.get(encoder.name)) is not None and given.has_shape:
            source = schema.number_owners.index(encoder.name)
            cuts = None if given.bins is None else np.empty(0)
            shape = Shape(encoder.name, source, given.clip or (None, None), given.transform, cuts)
            wanted.append((shape, given, categories))

    def learn(request: tuple[Shape, ColumnType, int]) -> _Learned:
        shape, given, place = request
        values = np.sort(shape.transformed(features.numbers[shape.source]))  # That is the quickest way to quantiles.
        values = values[: values.searchsorted(np.nan)]
        if not len(values) or values[0] == values[-1]:
            return _Learned(shape, [])
        if given.bins is not None:
            return _with_cuts(structs.replace(shape, place=None if for_trees else place), given.bins, values)
        return _Learned(shape, []) if given.spline is None or for_trees else _with_spline(shape, given.spline, values)

    found = in_threads(learn, wanted, features.rows)
    notices.extend(notice for each in found for notice in each.notices)
    return [each.shape for each in found]


def shaped_schema(schema: Schema, shapes: Sequence[Shape]) -> Schema:
    """Describes the features that `shaped` gives."""
    encoders: dict[str, Any] = {each.name: each for each in schema.encoders}
    encoders |= {shape.column: _encoder_for(shape) for shape in shapes}
    return Schema(list(encoders.values()), schema.offset, schema.exposure)


def bin_labels(cuts: Array) -> list[str]:
    """Names the bins on either side of the cuts, with as many digits as tell those apart."""
    edges = [f"{cut:.{_LABEL_DIGITS}g}" for cut in cuts]
    edges = edges if len(set(edges)) == len(edges) else list(map(repr, cuts.tolist()))
    return [f"{'(' if low == '-inf' else '['}{low}, {high})" for low, high in pairwise(["-inf", *edges, "inf"])]


def _encoder_for(shape: Shape) -> Encoder:
    if shape.cuts is not None and shape.place is not None:
        return CategoryEncoder(shape.column, False, bin_labels(shape.cuts), [])
    name = shape.column if shape.transform is None else f"{shape.transform}({shape.column})"
    if shape.spline is None:
        return ShapedTerms(shape.column, False, [name])
    count = len(shape.spline.polynomials)
    return ShapedTerms(shape.column, False, [f"ns({name}, {count}){term}" for term in range(1, count + 1)])


def _with_cuts(shape: Shape, bins: int | list[float], values: Array) -> _Learned:
    """A bin with no training row would have no effect of its own, so it joins a neighbour."""
    asked = _quantile_cuts(values, bins) if isinstance(bins, int) else np.array(bins, float)
    if shape.transform is not None and not isinstance(bins, int):
        with np.errstate(over="ignore"):
            asked = TRANSFORMS[shape.transform].inverse(asked)
    filled = np.flatnonzero(np.bincount(asked.searchsorted(values, "right")))
    shape = structs.replace(shape, cuts=asked[filled[1:] - 1])
    if len(filled) > len(asked):
        return _Learned(shape, [])
    detail = (
        f"{quoted(shape.column)} fills {len(filled)} of its {len(asked) + 1} bins. Each empty one joined a neighbour."
    )
    return _Learned(shape, [Notice("shape_changed", detail, shape.column)])


def _quantile_cuts(ordered: Array, bins: int) -> Array:
    """A cut at the least value would part nothing, so it moves to the next: zeros then have a bin of their own."""
    cuts = np.quantile(ordered, np.arange(1, bins) / bins)
    return np.sort(np.where(cuts > ordered[0], cuts, ordered[ordered.searchsorted(ordered[0], "right")]))


def _with_spline(shape: Shape, spline: int | Knots, values: Array) -> _Learned:
    low, high = float(values[0]), float(values[-1])
    asked = quantile_knots(values, spline, low, high) if isinstance(spline, int) else np.array(spline.knots, float)
    shape = structs.replace(shape, spline=(found := natural_spline(low, high, asked[(low < asked) & (asked < high)])))
    if (count := len(found.polynomials)) > len(asked):
        return _Learned(shape, [])
    detail = (
        f"The spline of {quoted(shape.column)} has {count} degrees of freedom, not {len(asked) + 1}: "
        f"some knots coincide, or do not lie between its least value, {low:g}, and its greatest, {high:g}."
    )
    return _Learned(shape, [Notice("shape_changed", detail, shape.column)])
