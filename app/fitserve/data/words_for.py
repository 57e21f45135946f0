"""The words that stand for a missing value, for yes and no, and for a total."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from fitserve.data.arrays import Array

# Programs write these for a missing value of any type.
BLANKS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "\\N", "<NA>", "None")
_MISSING = (
    *("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "none", "nil", "missing", "\\n", "?", "."),
    *("-", "--", "–", "—", "0000-00-00", "0000-00-00 00:00:00"),
    *("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
)
_YES = "true t yes y 1 ja oui sí si sim wahr vrai verdadero"
_NO = "false f no n 0 nein nej nee non não falsch faux falso"
ANSWERS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_SUMMARY = re.compile(
    r"(?i)\b((sub)?tota+l(s|e|t)?|sum(me|a)?|som(me|a)|gesamt\w*|average|avg|mean|mittel(wert)?|durchschnitt"
    r"|moyenne|promedio|итого|всего)\b|合計|合计"
)
_STATISTIC = re.compile(r"(?i)\W*(min(imum)?|max(imum)?|median|count|std(ev)?)\W*")
_LONGEST_SUMMARY = 40


def names_summary(label: object) -> bool:
    """Tells whether it may name a total or an average."""
    return isinstance(label, str) and len(label) <= _LONGEST_SUMMARY and bool(_SUMMARY.search(label))


def names_statistic(label: object) -> bool:
    return isinstance(label, str) and bool(_STATISTIC.fullmatch(label))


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
