"""Numbers as people write them: 1,250.50 or 1.250,50, $ (120.00), 35 kg, 1.2K, 7 %. This module decides nothing."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from fitserve.data.arrays import Array
from fitserve.data.table import Decimal

PERCENT, BILLION = "%", "b"  # A bare B may also be a unit, or the letter of a seat.

_GROUPING = {".": r"[,'’ \x{a0}\x{202f}\x{2009}]", ",": r"[.'’ \x{a0}\x{202f}\x{2009}]"}
_PARTS = (
    r"^(?P<prefix>(?:\pL\.|[^\d.,]){0,8}?)"
    r"(?P<digits>(?:\d[\d.,'’ \x{a0}\x{202f}\x{2009}]*|[.,]\d*)?\d(?:[eE][-+]?\d+)?|(?i:infinity|inf))"
    r"(?P<suffix>\D{0,16}[23]?)$"
)
_CURRENCY = regex.compile(
    r"[A-Z]{0,2}\p{Sc}|(?i:usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|sek|nok|dkk|pln|czk|huf|brl|mxn|zar|kr|zł|kč|rs)\.?"
)
_SAME_CURRENCY = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "inr": "₹", "rs": "₹"}
_UNIT = regex.compile(r"(?!(?i:st|nd|rd|th)$)[\pL°%‰℃℉](?:[\pL°/.·²³%]| (?=\pL+$)){0,11}(?:(?<=m|ft|in)[23])?")
_CASE_COUNTS = regex.compile(r"m[WVJP]|[MGT]b(?!\pL)")  # A mW is no MW, and a Mb no MB.
_SCALES = {"k": 1e3, "K": 1e3, "M": 1e6, "mn": 1e6, "bn": 1e9}  # These stand right after the digits.
_MONEY_SCALES = _SCALES | {"m": 1e6, "B": 1e9}
_SCALE_WORDS = {"thousand": 1e3, "million": 1e6, "Mio": 1e6, "billion": 1e9, "Mrd": 1e9}
_AFFIXES = regex.compile(r"([-+(]?)\s*(.*?)\s*([-+(]?)\s*\0(?:[.,]-|\.)?(\)?)(\s*)(.*?)\s*([-)]?)")
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}


@dataclass(frozen=True)
class Written:
    """Each array has an entry for each text."""

    values: dict[Decimal, Array]  # Under each decimal mark, with any scale but no percent applied. NaN is no number.
    units: Array  # Empty for a bare number.
    is_scaled: Array

    @property
    def is_number(self) -> Array:
        return ~(np.isnan(self.values["."]) & np.isnan(self.values[","]))


def written(texts: pa.Array) -> Written:
    texts = pc.utf8_trim_whitespace(texts.cast(pa.large_string()))
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pc.if_else(pc.match_substring_regex(texts, "[０-９]"), pc.utf8_normalize(texts, "NFKC"), texts)
        texts = pc.replace_substring_regex(texts, r"[\p{Pd}−]", "-")
    parts = pc.extract_regex(texts, _PARTS)
    prefix, digits, suffix = (pc.struct_field(parts, name) for name in ("prefix", "digits", "suffix"))
    around = pc.binary_join_element_wise(prefix, suffix, pa.scalar("\0", texts.type)).fill_null("").dictionary_encode()
    meanings, which = list(map(_meaning, around.dictionary.to_pylist())), around.indices.to_numpy()
    factors = np.array([factor for factor, _ in meanings], float)[which]

    def read(decimal: Decimal) -> Array:
        valid = pc.if_else(pc.match_substring_regex(digits, _pattern(decimal)), digits, None)
        plain = pc.replace_substring(pc.replace_substring_regex(valid, _GROUPING[decimal], ""), ",", ".")
        return plain.cast(pa.float64()).to_numpy(zero_copy_only=False) * factors

    units = np.array([unit for _, unit in meanings], object)[which]
    return Written({".": read("."), ",": read(",")}, units, np.abs(factors) > 1)


def is_currency(unit: str) -> bool:
    return bool(_CURRENCY.fullmatch(unit.upper()))


def _pattern(decimal: Decimal) -> str:
    group, mark = _GROUPING[decimal], f"[{decimal}]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})"
    return rf"^(?:(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))$"


@lru_cache(maxsize=1024)
def _meaning(around: str) -> tuple[float, str]:
    """Gives the factor and the unit that the text around some digits stands for. A NUL marks the digits' place."""
    if (found := _AFFIXES.fullmatch(around)) is None:
        return np.nan, ""
    outer, before, inner, closing, space, after, last = found.groups()
    word, rest = regex.match(r"(\pL*)\.?\s*(.*)", after).groups()
    scales = _SCALE_WORDS | (_MONEY_SCALES if before or rest else {} if space else _SCALES)
    scale, after = (scales[word], rest) if word in scales and (not rest or is_currency(rest)) else (1, after)
    is_known = (
        _CURRENCY.fullmatch(before) and (not after or is_currency(after)) if before else not after or _is_unit(after)
    )
    if not is_known or (signs := outer + inner + closing + last) not in _SIGNS:
        return np.nan, ""
    unit = (before or after).rstrip(".")
    unit = unit if _CASE_COUNTS.match(unit) else unit.casefold().replace("inches", "inch")
    return _SIGNS[signs] * scale, _SAME_CURRENCY.get(unit) or (unit.removesuffix("s") if len(unit) > 2 else unit)


def _is_unit(text: str) -> bool:
    return bool(_UNIT.fullmatch(text) or _CURRENCY.fullmatch(text))
