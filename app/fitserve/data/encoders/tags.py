"""Columns of tags, such as wifi;pool;gym. Each tag is a number that is 0 or 1."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitserve.data.arrays import Array
from fitserve.data.encoders.number import NumericEncoder
from fitserve.data.inference import TAG_SEPARATORS
from fitserve.data.levels import Levels, Matcher, distinct
from fitserve.data.table import Column
from fitserve.data.tokens import vocabulary_cut
from fitserve.data.words_for import BLANKS
from fitserve.notices import Notice

MAX_TAGS = 500


class TagsEncoder(NumericEncoder, tag="tags", frozen=True):
    separators: str
    tags: list[str]  # In code point order.

    @property
    def width(self) -> int:
        return len(self.tags)

    @property
    def term_names(self) -> list[str]:
        return [f"{self.name}={tag}" for tag in self.tags]

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.tags)

    def read(self, column: Column) -> Sequence[Array]:
        return self.read_with_unseen(column)[0]

    def read_with_unseen(self, column: Column) -> tuple[list[Array], Array, list[str]]:
        """Also marks the rows with a tag that training never saw, and lists those tags."""
        rows, found = _split(column, self.separators)
        spellings = found.spellings()
        codes = self._matcher.indices(spellings)
        held, known = np.zeros((self.width + 1, len(column.cells)), np.uint8), found.codes >= 0
        held[codes[found.codes[known]], rows[known]] = 1
        return list(held[:-1]), held[-1].view(bool), [spellings[at] for at in np.flatnonzero(codes == self.width)]


def learn_tags(column: Column, notices: list[Notice]) -> tuple[TagsEncoder, Sequence[Array]]:
    """A comma parts tags only in a column that has no other separator."""
    is_joined = (
        column.holds_text and pc.any(pc.match_substring_regex(distinct(column).values, f"[{TAG_SEPARATORS}]")).as_py()
    )
    separators = TAG_SEPARATORS if is_joined or not column.holds_text else ","
    _, found = _split(column, separators)
    found = found.tidied(Column(column.name, pa.chunked_array([found.values])), notices)
    spellings, counts = found.spellings(), np.bincount(found.codes + 1, minlength=len(found.values) + 1)[1:]
    if len(spellings) > MAX_TAGS:
        notices.append(vocabulary_cut(column.name, MAX_TAGS, len(spellings), "tags", 'The type "text" keeps more.'))
    tags = sorted(spellings[index] for index in np.argsort(-counts, kind="stable")[:MAX_TAGS])
    encoder = TagsEncoder(column.name, bool(column.cells.null_count), separators, tags)
    return encoder, encoder.read(column)


def _split(column: Column, separators: str) -> tuple[Array, Levels]:
    """Gives every tag of every cell, and the row that each is in. A cell may also be a list."""
    cells = column.cells.combine_chunks()
    if not (pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type)):
        levels = distinct(column)
        texts = pa.array([None if text in BLANKS else text for text in levels.spellings()], pa.large_string())
        cells = pc.split_pattern_regex(texts, f"[{separators}]").take(pa.array(levels.codes, mask=levels.codes < 0))
    tags = Column(column.name, pa.chunked_array([pc.list_flatten(cells)]), untyped=True)
    return pc.list_parent_indices(cells).to_numpy(), distinct(tags)
