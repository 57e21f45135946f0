"""One cell as a picture: a picture file, as bytes or in base64, or nested lists."""

import base64
import io
import re
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from fitserve.data.arrays import Array

MAX_PIXELS = 50_000_000
FORMATS, FORMAT_NAMES = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "GIF"), "PNG, JPEG, BMP, WebP, TIFF or GIF"
SUFFIXES = ".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".gif"
is_picture = re.compile(r"iVBORw0KGgo|/9j/|Qk[0-3].{5}AAAA|UklGR.{6}XRUJQ|SUkqA|TU0AK|R0lGOD|data:image/").match


class BadPicture(Exception):
    """The message says what is wrong with it."""


class HugePicture(BadPicture):
    pass


def read_picture(cell: Any, at_least: int) -> Array:
    """(height, width, 1 or 3). A file's values run from 0 to 255; a large one may come scaled down to `at_least`."""
    if isinstance(cell, list):
        return _from_lists(cell)
    if not isinstance(cell, str | bytes):
        raise BadPicture("is missing" if cell is None else "is neither a base64 string nor nested lists")
    try:
        content = cell if isinstance(cell, bytes) else _from_base64(cell)
        with Image.open(io.BytesIO(content), formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (at_least, at_least))
            return _from_image(ImageOps.exif_transpose(image), at_least)
    except Image.DecompressionBombError:
        raise HugePicture(f"has over {MAX_PIXELS:,} pixels") from None
    except (ValueError, OSError, SyntaxError, EOFError):
        raise BadPicture(f"is not a whole {FORMAT_NAMES}" + " in base64" * isinstance(cell, str)) from None


def resized(picture: Array, height: int, width: int) -> Array:
    if picture.shape[:2] == (height, width):
        return picture
    planes = (Image.fromarray(np.ascontiguousarray(plane, np.float32)) for plane in picture.transpose(2, 0, 1))
    return np.stack([np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR)) for plane in planes], 2)


def _from_base64(cell: str) -> bytes:
    text = "".join(cell.split(",", 1)[-1].split())
    url_safe = "-" in text or "_" in text
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_" if url_safe else None, validate=True)


def _from_image(image: Image.Image, at_least: int) -> Array:
    if image.mode.startswith("I"):  # Sixteen bits a pixel.
        return np.asarray(image, np.float32)[..., None] / 257
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if image.mode in ("1", "L") else "RGB")
    if (factor := min(image.size) // (2 * at_least)) > 1:
        image = image.reduce(factor)
    return np.atleast_3d(np.asarray(image))


def _from_lists(cell: list[Any]) -> Array:
    try:
        picture = np.array(cell, np.float32)
    except (ValueError, TypeError, OverflowError):
        raise BadPicture("has rows of unequal length, or values that are not numbers") from None
    if picture.ndim == 1 and (side := round(len(picture) ** 0.5)) ** 2 == len(picture):
        picture = picture.reshape(side, side)
    if picture.ndim == 3 and picture.shape[2] not in (1, 3, 4) and picture.shape[0] in (1, 3):
        picture = picture.transpose(1, 2, 0)
    if picture.ndim not in (2, 3) or not picture.size or np.atleast_3d(picture).shape[2] not in (1, 3, 4):
        raise BadPicture(f"has the shape {picture.shape}, not height by width, with or without 3 channels")
    if not (np.abs(picture) < 1e15).all():
        raise BadPicture("has a missing or huge value")
    return np.atleast_3d(picture)[..., :3]
