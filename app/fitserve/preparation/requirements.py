"""What a kind of model declares about its inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fitserve.data.tokens import MAX_STEPS, Tokenisation
from fitserve.data.types import ColumnType, TypeName


@dataclass(frozen=True)
class InputRequirements:
    """Says which column types an estimator takes, and how it wants their values prepared."""

    text: ColumnType = field(default_factory=lambda: ColumnType(type="text", ngrams=2, weighting="tfidf"))
    instead: Mapping[TypeName, TypeName] = field(default_factory=dict)  # What to make of an inferred type.
    images_and_sequences: bool = False
    text_in_order: bool = False  # Text is a sequence of tokens, not a bag of terms,
    split: Tokenisation | None = "words"  # cut like this, or as suits the cells,
    longest: int = MAX_STEPS  # and at most this long.
    centred: bool = True  # Numbers lose their training mean, which keeps sums accurate.
    for_trees: bool = False  # A missing number stays missing, and a date gives its calendar in place of waves.
    reads_text: bool = True  # If not, text columns are passed over in silence, for another member to read.
    reads_embeddings: bool = True
    weighs_embeddings: bool = False  # It has one penalty for all terms, so their scale matters.
    without: frozenset[str] = frozenset()  # These numbers are passed over too.
    sparse_numbers: bool = False  # Columns of mostly zeros may come as a sparse matrix.


WORDS_COUNTED = InputRequirements(ColumnType(type="text", ngrams=1, char_ngrams=False, weighting="count"))
