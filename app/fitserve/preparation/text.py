"""Text columns, as sparse matrices of words, runs of words and runs of characters."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
from msgspec import Struct, structs
from scipy import sparse

from fitserve.data.arrays import Array
from fitserve.data.encoders.base import Useless
from fitserve.data.features import Cells
from fitserve.data.tally import NO_KNOWN_WORDS, Tally
from fitserve.data.tokens import vocabulary_cut
from fitserve.data.types import ColumnType, Weighting
from fitserve.data.words import Tokens
from fitserve.notices import Notice
from fitserve.preparation.term_counts import Matrix, counts_of, positions, repeated, run_keys

MAX_TERMS = 1_000_000
# Character runs make a matrix some fifteen times fuller, and help least where there is much text.
MAX_WORDS_FOR_CHARACTER_RUNS = 500_000
_LONGEST_SPELT_WORD = 40


class TextTerms(Struct, dict=True, frozen=True):
    """The terms are `words`, then `runs` of each length, then `grams`."""

    name: str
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

    @cached_property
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

    def apply(self, cells: Cells, tally: Tally) -> Matrix:
        tokens = cells.tokens
        ids = np.array([self._word_ids.get(word, -1) for word in tokens.words], np.int32)[tokens.ids]
        counts, _ = _counted(tokens, ids, len(self.words), self.runs, self._gram_ids)
        matrix = self.weighed(counts)
        tally.add(NO_KNOWN_WORDS, self.name, int((np.diff(matrix[:, : self.word_terms].indptr) == 0).sum()))
        return matrix

    def weighed(self, counts: Matrix) -> Matrix:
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
        return _indices(self.words)

    @cached_property
    def _gram_ids(self) -> dict[str, int]:
        return _indices(self.grams)


def learn_text(
    cells: Cells, options: ColumnType, weights: Array | None, notices: list[Notice]
) -> tuple[TextTerms, Matrix]:
    name, tokens = cells.column.name, cells.tokens
    if not tokens.words:
        raise Useless("holds no words")
    with_grams = len(tokens.ids) <= MAX_WORDS_FOR_CHARACTER_RUNS if options.char_ngrams is None else options.char_ngrams
    grams = list(dict.fromkeys(gram for word in tokens.words for gram in grams_of(word))) if with_grams else []
    counts, runs = _counted(
        tokens, tokens.ids, len(tokens.words), [None] * ((options.ngrams or 1) - 1), _indices(grams)
    )
    row_weights = None if weights is None else np.repeat(weights, np.diff(counts.indptr))
    documents = np.bincount(counts.indices, row_weights, counts.shape[1])
    kept = np.arange(counts.shape[1])
    if grams:  # A character run in one row alone only repeats its word.
        rows_with = documents if weights is None else np.bincount(counts.indices, minlength=counts.shape[1])
        kept = kept[(kept < len(kept) - len(grams)) | (rows_with > 1)]
    if len(kept) > (most := options.max_terms or MAX_TERMS):
        notices.append(vocabulary_cut(name, most, len(kept), "terms", "The type's max_terms sets how many."))
        kept = np.sort(kept[np.argsort(-documents[kept], kind="stable")[:most]])
    total = counts.shape[0] if weights is None else weights.sum()
    idf = np.log((1 + total) / (1 + documents[kept])) + 1
    terms = TextTerms(name, options.weighting or "tfidf", tokens.words, runs, grams, kept, idf, np.empty(0))
    matrix = terms.weighed(counts)
    means = (np.ones(matrix.shape[0]) if weights is None else weights) @ matrix / total
    return structs.replace(terms, means=means), matrix


def _counted(
    tokens: Tokens, ids: Array, words: int, known_runs: Sequence[Array | None], gram_ids: dict[str, int]
) -> tuple[Matrix, list[Array]]:
    """Counts every term in each row, and gives the runs of each length. Runs that are not known yet are learned."""
    parts, runs, heads = [counts_of(ids, tokens.starts, words)], [], ids
    for reach, known in enumerate(known_runs, 1):
        keys = run_keys(heads, ids, tokens.starts, reach, words)
        runs.append(repeated(keys) if known is None else known)
        heads = positions(keys, runs[-1])
        parts.append(counts_of(heads, tokens.starts, len(runs[-1])))
    if gram_ids:
        of_words = [[i for gram in grams_of(word) if (i := gram_ids.get(gram)) is not None] for word in tokens.words]
        lists = pa.array(of_words, pa.large_list(pa.int32()))
        per_word = counts_of(lists.flatten().to_numpy(), lists.offsets.to_numpy(), len(gram_ids))
        parts.append(counts_of(tokens.ids, tokens.starts, len(tokens.words)) @ per_word)
    return parts[0] if len(parts) == 1 else sparse.hstack(parts, format="csr"), runs


def _indices(texts: list[str]) -> dict[str, int]:
    return {text: index for index, text in enumerate(texts)}


def grams_of(word: str) -> Iterator[str]:
    padded = f" {word[:_LONGEST_SPELT_WORD]} "
    return (padded[start : start + size] for size in range(2, 6) for start in range(len(padded) - size + 1))
