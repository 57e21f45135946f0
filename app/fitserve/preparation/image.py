"""Image columns."""

from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Meta, Struct

from fitserve.data.arrays import Array
from fitserve.data.cells import nested_cells
from fitserve.data.features import Cells
from fitserve.data.pictures import BadPicture, HugePicture, read_picture, resized
from fitserve.data.table import Column
from fitserve.data.types import ColumnType
from fitserve.errors import InvalidValue, TooLarge
from fitserve.wording import quoted

DEFAULT_LONGEST_SIDE, SHORTEST_SIDE = 64, 8
MAX_VALUES = 1_000_000_000  # In all of a request's images, once resized.

KERNELS = {
    "sharpen": [[0, -1, 0], [-1, 5, -1], [0, -1, 0]],
    "blur": [[1 / 16, 1 / 8, 1 / 16], [1 / 8, 1 / 4, 1 / 8], [1 / 16, 1 / 8, 1 / 16]],
    "edges": [[-1, -1, -1], [-1, 8, -1], [-1, -1, -1]],
}
Side = Annotated[int, Meta(ge=1, le=256)]
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_SAMPLE = 200
_LEAST_EIGHT_BIT_LEVEL = 16
MOST_FRACTION = 1.001  # Pixels that go no higher are taken to run from 0 to 1.


class Pixels(Struct, frozen=True):
    name: str
    shape: tuple[Side, Side, Side]  # Channels, height, width.
    list_scale: float  # 255 if training sent lists of values up to 1, so that a file later means the same.
    kernels: list[list[list[float]]]
    means: Array
    spreads: Array

    def apply(self, cells: Cells) -> Array:
        return self.standardised(self.pixels(pictures_in(cells.column)))

    def pixels(self, cells: list[Any]) -> Array:
        channels, height, width = self.shape
        if len(cells) * channels * height * width > MAX_VALUES:
            detail = f"The images in {quoted(self.name)} have over {MAX_VALUES:,} values; send fewer, or lower size."
            raise TooLarge(detail, self.name)
        pixels = np.empty((len(cells), *self.shape), np.float32)
        for row, cell in enumerate(cells):
            picture = picture_at(self.name, cell, row, max(height, width))
            picture = (picture @ _LUMA)[..., None] if picture.shape[2] > channels else picture
            pixels[row] = resized(picture, height, width).transpose(2, 0, 1)
            if isinstance(cell, list):
                pixels[row] *= self._scale_of(picture)
        for kernel in self.kernels:
            from scipy.ndimage import convolve

            pixels = convolve(pixels, np.array(kernel, np.float32)[None, None], mode="nearest")
        return pixels

    def _scale_of(self, listed: Array) -> float:
        """Once training has shown the range from 0 to 255, a list may come in that range or from 0 to 1."""
        if not len(self.means) or np.max(self.means + self.spreads) < _LEAST_EIGHT_BIT_LEVEL:
            return self.list_scale
        is_fraction = listed.max() <= MOST_FRACTION and (listed.min() >= 0 or self.list_scale > 1)
        return 255 if is_fraction else 1

    def standardised(self, pixels: Array) -> Array:
        pixels -= self.means[:, None, None]
        pixels /= self.spreads[:, None, None]
        return pixels


def learn_image(column: Column, options: ColumnType) -> tuple[Pixels, Array]:
    """The size is the usual one among the images, scaled down to fit; they are grey unless some have colour."""
    cells, longest = pictures_in(column), options.size or DEFAULT_LONGEST_SIDE
    rows = range(0, len(cells), max(len(cells) // _SAMPLE, 1))
    sample = [picture_at(column.name, cells[row], row, longest) for row in rows]
    sides = np.median([picture.shape[:2] for picture in sample], 0)
    sides *= longest / sides.max() if options.size or sides.max() > longest else 1
    height, width = (max(round(side), SHORTEST_SIDE) for side in sides.tolist())
    channels = 3 if any((picture != picture[..., :1]).any() for picture in sample) else 1
    lists = [picture for picture, row in zip(sample, rows, strict=True) if isinstance(cells[row], list)]
    scale = 255.0 if lists and max(picture.max() for picture in lists) <= 1 else 1.0
    kernels: Any = [KERNELS[each] if isinstance(each, str) else each for each in options.filters or ()]
    step = Pixels(column.name, (channels, height, width), scale, kernels, np.empty(0), np.empty(0))
    pixels = step.pixels(cells)
    some = pixels[:: max(len(pixels) // 2000, 1)].astype(np.float64)
    spreads = some.std((0, 2, 3))
    step = msgspec.structs.replace(step, means=some.mean((0, 2, 3)), spreads=np.where(spreads > 0, spreads, 1))
    return step, step.standardised(pixels)


def pictures_in(column: Column) -> list[Any]:
    return column.cells.to_pylist() if pa.types.is_large_binary(column.cells.type) else nested_cells(column)


def picture_at(name: str, cell: Any, row: int, at_least: int) -> Array:
    try:
        return read_picture(cell, at_least)
    except BadPicture as fault:
        error = TooLarge if isinstance(fault, HugePicture) else InvalidValue
        raise error(f"The image in {quoted(name)} {fault}; replace it or remove the row.", name, row) from None
