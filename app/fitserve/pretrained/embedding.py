"""Embeds a column: cuts its cells into tokens or patches, and runs batches of them on every core."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from tokenizers import Tokenizer, Truncation
from torch import Tensor

from fitserve.cores import core_count, in_threads
from fitserve.data.arrays import Array
from fitserve.data.levels import distinct
from fitserve.data.table import Column
from fitserve.preparation.image import MOST_FRACTION, picture_at, pictures_in
from fitserve.pretrained.recipe import TOKENIZER, ImageInput, Recipe, TextInput
from fitserve.pretrained.transformer import Transformer
from fitserve.torch_threads import keep_torch_to_one_core

Progress = Callable[[int, int], None]  # Of how many rows are done, and how many there are.

_BATCH_TOKENS, _GPU_BATCH_TOKENS = 512, 32_768
_TEXTS_AT_ONCE, _BATCHES_A_TURN = 10_000, 4
_MOST_CHARACTERS_A_TOKEN = 20  # The rest of a long text is not worth cutting into tokens.


class Embedder:
    def __init__(self, recipe: Recipe, weights: dict[str, Tensor], device: torch.device) -> None:
        self._recipe, self._device = recipe, device
        self._batch_tokens = _GPU_BATCH_TOKENS if device.type == "cuda" else _BATCH_TOKENS
        if isinstance(recipe.reads, TextInput):
            tokenizer = Tokenizer.from_str(weights.pop(TOKENIZER).numpy().tobytes().decode())
            tokenizer.padding, tokenizer.truncation = None, Truncation(recipe.reads.max_tokens)
            self._tokenizer = tokenizer.compile()
        self._transformer = Transformer(recipe, {name: each.to(device) for name, each in weights.items()})

    def embed(self, column: Column, progress: Progress) -> Array:
        """Gives (rows, width), each row of length 1. A row with no text is NaN."""
        if isinstance(reads := self._recipe.reads, TextInput):
            return self._of_texts(column, reads, progress)
        cells, size = pictures_in(column), max(self._batch_tokens // (reads.side // reads.patch) ** 2, 1)

        def of_pictures(rows: Array) -> Tensor:
            pictures = [_pixels(picture_at(column.name, cells[row], row, reads.side), reads) for row in rows.tolist()]
            return self._transformer.of_pictures(_patches(torch.from_numpy(np.stack(pictures)).to(self._device), reads))

        found = np.empty((len(cells), self._recipe.width), np.float32)
        batches = np.split(np.arange(len(cells)), range(size, len(cells), size))
        self._run(of_pictures, batches, found, lambda done: progress(done, len(cells)))
        return found

    def _of_texts(self, column: Column, reads: TextInput, progress: Progress) -> Array:
        """Equal texts are embedded once."""
        levels = distinct(column.as_text())
        texts = levels.values.cast(pa.large_string())
        found = np.full((len(texts) + 1, self._recipe.width), np.nan, np.float32)
        longest, start = reads.max_tokens * _MOST_CHARACTERS_A_TOKEN, 0

        def report(done: int) -> None:
            progress(start + done, len(texts))

        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            own = [text[:longest] for text in texts.slice(start, _TEXTS_AT_ONCE).to_pylist()]
            self._write_texts(own, found[start:], report)
        return found[levels.codes]

    def _write_texts(self, texts: list[str], out: Array, progress: Callable[[int], None]) -> None:
        ids = [each.ids for each in self._tokenizer.encode_batch(texts)]
        lengths = np.array(list(map(len, ids)))
        order = lengths.argsort()
        order = order[lengths[order] > 0]

        def of_texts(rows: Array) -> Tensor:
            own = lengths[rows].tolist()
            tokens = list(chain.from_iterable(ids[row] for row in rows)), list(chain.from_iterable(map(range, own)))
            words, places = torch.tensor(tokens, device=self._device)
            return self._transformer.of_texts(words, places, own)

        ends = np.flatnonzero(np.diff(lengths[order].cumsum() // self._batch_tokens)) + 1
        self._run(of_texts, np.split(order, ends) if len(order) else [], out, progress)

    def _run(
        self, work: Callable[[Array], Tensor], batches: Sequence[Array], out: Array, progress: Callable[[int], None]
    ) -> None:
        """A batch to each core is quicker than all cores on each batch."""
        threads, done = torch.get_num_threads(), 0

        def write(rows: Array) -> None:
            keep_torch_to_one_core(threads)
            with torch.inference_mode():
                out[rows] = torch.nn.functional.normalize(work(rows)).cpu().numpy()

        step = 1 if self._device.type == "cuda" else _BATCHES_A_TURN * core_count()
        for start in range(0, len(batches), step):
            progress(done)
            in_threads(write, turn := batches[start : start + step])
            done += sum(map(len, turn))


def _pixels(picture: Any, reads: ImageInput) -> Array:
    """Gives (side, side, 3), as the encoder's makers scale and crop. A list's values may run to 1 or to 255."""
    if picture.dtype != np.uint8:
        picture = (picture * (255 if picture.max() <= MOST_FRACTION else 1)).clip(0, 255).round().astype(np.uint8)
    image, box = Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture).convert("RGB"), None
    if reads.crop is not None:
        half, (x, y) = min(image.size) * reads.crop / 2, (side / 2 for side in image.size)
        box = x - half, y - half, x + half, y + half
    return np.asarray(image.resize((reads.side, reads.side), reads.resample, box))


def _patches(pictures: Tensor, reads: ImageInput) -> Tensor:
    """Gives (pictures, patches, values), with each patch's values by channel, then by row."""
    means, spreads = torch.tensor([reads.means, reads.spreads], device=pictures.device)
    pixels = (pictures.float() / 255 - means) / spreads
    return pixels.unfold(1, reads.patch, reads.patch).unfold(2, reads.patch, reads.patch).flatten(3).flatten(1, 2)
