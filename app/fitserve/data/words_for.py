"""The words that stand for a missing value, and for yes and no."""

import pyarrow as pa
import pyarrow.compute as pc

from fitserve.data.arrays import Array

# Programs write these for a missing value of any type.
BLANKS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "\\N", "<NA>", "None")
_MISSING = (
    *("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "none", "nil", "missing", "\\n", "?", "."),
    *("-", "--", "–", "—", "0000-00-00", "0000-00-00 00:00:00"),
)
_YES = "true t yes y 1 ja oui sí si sim wahr vrai verdadero"
_NO = "false f no n 0 nein nej nee non não falsch faux falso"
ANSWERS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)


def is_missing_word(texts: pa.Array) -> Array:
    words = pa.array(_MISSING, texts.type)
    return pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(texts)), words).to_numpy(zero_copy_only=False)


def means_missing(text: str) -> bool:
    return not (bare := text.strip().lower()) or bare in _MISSING


def answer_of(text: str) -> bool | None:
    return ANSWERS.get(text.strip().lower())


def are_answers(texts: list[str]) -> bool:
    """Tells whether the texts are yes and no, in any words, and nothing else."""
    return len(texts) < len(ANSWERS) and set(map(answer_of, texts)) == {True, False}
