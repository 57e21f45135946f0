"""Text columns, as sparse matrices of words, runs of words and runs of characters."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
from scipy import sparse

from fitserve.data.arrays import Array
from fitserve.data.encoders.base import Encoder, Useless
from fitserve.data.encoders.term_counts import Matrix, counts_of, positions, repeated, run_keys
from fitserve.data.levels import distinct
from fitserve.data.table import Column
from fitserve.data.types import ColumnType, Weighting
from fitserve.data.words import Tokens, tokenise
from fitserve.notices import Notice
from fitserve.wording import counted, quoted

MAX_TERMS = 1_000_000
# Character runs make a matrix some fifteen times fuller, and help least where there is much text.
MAX_WORDS_FOR_CHARACTER_RUNS = 500_000
_LONGEST_SPELT_WORD = 40


class TextEncoder(Encoder, tag="text"):
    """The terms are `words`, then `runs` of each length, then `grams`."""

    weighting: Weighting
    words: list[str]
    runs: list[Array]  # Sorted keys: the index of the run less its last word * len(words) + that word.
    grams: list[str]
    kept: Array  # The terms in use.
    idf: Array
    means: Array  # Of each term, over the training rows.

    @property
    def width(self) -> int:
        return len(self.kept)

    def term_names(self) -> list[str]:
        names, shorter = list(self.words), self.words
        for keys in self.runs:
            heads, lasts = np.divmod(keys, len(self.words))
            shorter = [f"{shorter[h]} {self.words[w]}" for h, w in zip(heads.tolist(), lasts.tolist(), strict=True)]
            names += shorter
        names += [f"[{gram}]" for gram in self.grams]
        return [names[index] for index in self.kept.tolist()]

    @cached_property
    def word_terms(self) -> int:
        """How many of the terms in use, from the first, are words or runs of words."""
        return int(np.searchsorted(self.kept, len(self.words) + sum(map(len, self.runs))))

    def encode(self, column: Column, notices: list[Notice]) -> Matrix:
        tokens = tokens_of(column)
        known = np.array([self._word_ids.get(word, -1) for word in tokens.words], np.int32)
        counts = self._count(tokens, known[tokens.ids], lambda length, _: self.runs[length], self._gram_ids.get)
        matrix = self._weigh(counts)
        if blank := int((np.diff(matrix[:, : self.word_terms].indptr) == 0).sum()):
            detail = f"{counted(blank, 'row')} of {quoted(self.name)} had no word that the model knows."
            notices.append(Notice("no_known_words", detail, self.name))
        return matrix

    def _count(
        self,
        tokens: Tokens,
        ids: Array,
        known_runs: Callable[[int, Array], Array],
        gram_id: Callable[[str], int | None] | None,
    ) -> Matrix:
        parts = [counts_of(ids, tokens.starts, len(self.words))]
        heads = ids
        for length in range(len(self.runs)):
            keys = run_keys(heads, ids, tokens.starts, length + 1, len(self.words))
            self.runs[length] = known_runs(length, keys)
            heads = positions(keys, self.runs[length])
            parts.append(counts_of(heads, tokens.starts, len(self.runs[length])))
        if gram_id and self.grams:
            gram_ids = [[i for gram in _grams(word) if (i := gram_id(gram)) is not None] for word in tokens.words]
            lists = pa.array(gram_ids, pa.large_list(pa.int32()))
            per_word = counts_of(lists.flatten().to_numpy(), lists.offsets.to_numpy(), len(self.grams))
            parts.append(counts_of(tokens.ids, tokens.starts, len(tokens.words)) @ per_word)
        return parts[0] if len(parts) == 1 else sparse.hstack(parts, format="csr")

    def _weigh(self, counts: Matrix) -> Matrix:
        matrix = counts if counts.shape[1] == self.width else counts[:, self.kept]
        matrix.sort_indices()
        if self.weighting == "binary":
            matrix.data[:] = 1
        if self.weighting == "tfidf":
            matrix.data *= self.idf[matrix.indices]
            # Words and character runs each get unit length, or the many runs would drown the words.
            part = np.repeat(np.arange(0, 2 * matrix.shape[0], 2), np.diff(matrix.indptr))
            if self.grams:
                part += matrix.indices >= self.word_terms
            matrix.data /= np.sqrt(np.bincount(part, np.square(matrix.data)))[part]
        return matrix

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}

    @cached_property
    def _gram_ids(self) -> dict[str, int]:
        return {gram: index for index, gram in enumerate(self.grams)}


def learn_text(column: Column, options: ColumnType, weights: Array | None) -> tuple[TextEncoder, Matrix]:
    tokens = tokens_of(column)
    if not tokens.words:
        raise Useless("holds no words")
    with_grams = len(tokens.ids) <= MAX_WORDS_FOR_CHARACTER_RUNS if options.char_ngrams is None else options.char_ngrams
    grams = list(dict.fromkeys(gram for word in tokens.words for gram in _grams(word))) if with_grams else []
    optional = bool((np.diff(tokens.starts) == 0).any())
    none = np.empty(0, np.int64)
    runs = [none] * ((options.ngrams or 1) - 1)
    encoder = TextEncoder(
        column.name, optional, options.weighting or "tfidf", tokens.words, runs, grams, none, none, none
    )
    counts = encoder._count(tokens, tokens.ids, lambda _, keys: repeated(keys), encoder._gram_ids.get)

    row_weights = None if weights is None else np.repeat(weights, np.diff(counts.indptr))
    documents = np.bincount(counts.indices, row_weights, counts.shape[1])
    kept = np.arange(counts.shape[1])
    if grams:  # A character run in one row alone only repeats its word.
        rows_with = documents if weights is None else np.bincount(counts.indices, minlength=counts.shape[1])
        kept = kept[(kept < len(kept) - len(grams)) | (rows_with > 1)]
    if len(kept) > (most := options.max_terms or MAX_TERMS):
        kept = np.sort(kept[np.argsort(-documents[kept], kind="stable")[:most]])
    total = counts.shape[0] if weights is None else weights.sum()
    encoder.kept, encoder.idf = kept, np.log((1 + total) / (1 + documents[kept])) + 1
    matrix = encoder._weigh(counts)
    encoder.means = (np.ones(matrix.shape[0]) if weights is None else weights) @ matrix / total
    return encoder, matrix


def tokens_of(column: Column) -> Tokens:
    if column.holds_text:
        return tokenise(column.cells.cast(pa.large_string()).combine_chunks())
    found = distinct(column)
    return tokenise(pa.array(found.spellings(), pa.large_string()).take(pa.array(found.codes, mask=found.codes < 0)))


def _grams(word: str) -> Iterator[str]:
    padded = f" {word[:_LONGEST_SPELT_WORD]} "
    return (padded[start : start + size] for size in range(2, 6) for start in range(len(padded) - size + 1))
