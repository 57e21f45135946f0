"""Splits text in any script into words."""

from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from fitserve.cores import in_threads, pieces
from fitserve.data.arrays import Array
from fitserve.data.levels import distinct
from fitserve.data.table import Column, folded

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_CHARACTER = regex.compile(rf"{UNSPACED}\p{{M}}*")
# \w keeps combining marks. Currency signs and emoji say as much as words do.
_TOKEN = regex.compile(rf"((?:[{UNSPACED}&&\w]\p{{M}}*)+)|([\w--{UNSPACED}]+|[\p{{Sc}}\p{{So}}])", regex.V1)
_ROUGH_WORD = regex.compile(rf"(?:{UNSPACED}\p{{M}}*){{1,2}}|[\S--{UNSPACED}]+", regex.V1)
_BYTES_A_THREAD = 2**23


@dataclass(frozen=True)
class Tokens:
    """Row i holds the words numbered `ids[starts[i]:starts[i + 1]]`."""

    words: list[str]
    ids: Array
    starts: Array


def rough_words(text: str) -> list[str]:
    """Enough to judge length by: a key with dashes is one word, and two unspaced characters are one."""
    return _ROUGH_WORD.findall(text)


def words_of(text: str) -> list[str]:
    """A script without spaces gives each character and each pair of them, which needs no dictionary."""
    if text.isascii() and (bare := text.strip(".,;:!?()'\"")).isalnum():
        return [bare.lower()]
    words: list[str] = []
    for run, word in _TOKEN.findall(folded(text)):
        if word:
            words.append(word)
        else:
            characters = _CHARACTER.findall(run) or [run]
            words.append(characters[0])
            words.extend(chain.from_iterable((left + right, right) for left, right in pairwise(characters)))
    return words


def tokenise(texts: pa.Array) -> Tokens:
    """Arrow cuts at spaces and numbers the pieces, so Python sees each distinct piece once."""

    def cut(rows: slice) -> tuple[pa.Array, Array]:
        split = pc.ascii_split_whitespace(texts[rows].fill_null(""))
        return split.flatten().dictionary_encode(), split.offsets.to_numpy()

    size = texts.nbytes
    parts = in_threads(cut, pieces(len(texts), size / len(texts), _BYTES_A_THREAD), size)
    chunks = pa.chunked_array([each for each, _ in parts]).unify_dictionaries().chunks
    piece_words = list(map(words_of, chunks[0].dictionary.to_pylist()))
    words = pa.array(list(chain.from_iterable(piece_words)), pa.large_string()).dictionary_encode()
    lengths = np.fromiter(map(len, piece_words), np.int32, len(piece_words))
    numbers, piece_starts = words.indices.to_numpy(), (lengths.cumsum() - lengths).astype(np.int32)

    def numbered(part: int) -> tuple[Array, Array]:
        """The words, and how many each row has."""
        which, ends = chunks[part].indices.to_numpy(), parts[part][1]
        counts, firsts = lengths.take(which), piece_starts.take(which)
        if len(which) and not counts.min() == counts.max() == 1:
            starts = np.append(0, counts.cumsum())
            firsts, ends = np.repeat(firsts - starts[:-1], counts) + np.arange(starts[-1]), starts[ends]
        return numbers.take(firsts), np.diff(ends)

    ids, row_lengths = map(np.concatenate, zip(*in_threads(numbered, range(len(parts)), size), strict=True))
    return Tokens(words.dictionary.to_pylist(), ids, np.append(0, row_lengths.cumsum(dtype=np.int64)))


def tokens_of(column: Column) -> Tokens:
    if column.holds_text:
        return tokenise(column.cells.cast(pa.large_string()).combine_chunks())
    found = distinct(column)
    return tokenise(pa.array(found.spellings(), pa.large_string()).take(pa.array(found.codes, mask=found.codes < 0)))
