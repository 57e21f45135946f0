"""Clock times and durations in their usual spellings, as seconds."""

import math
import re
from typing import Literal

# What the first of two parts counts, as in 3:45.
Clock = Literal["h:mm", "m:ss"]
CLOCKS: tuple[Clock, ...] = "h:mm", "m:ss"
SECONDS_A_DAY = 86_400

_UNITS = {"ms": 1e-3, "s sec second": 1, "m min minute": 60, "h hr hour": 3600, "d day": 86_400, "w week": 604_800}
SECONDS_IN = {name: seconds for names, seconds in _UNITS.items() for name in names.split()}
_AMOUNT = r"(\d+(?:[.,]\d+)?) ?([a-z]+)[ ,]*"
_IN_WORDS, _ISO = re.compile(rf"-?(?:{_AMOUNT})+"), re.compile(r"-?p(?:[\d.]+[wd])*(?:t(?:[\d.]+[hms])+)?")
_ON_A_CLOCK = re.compile(
    r"(?:(-?\d+) days?,? \+?)?(-?)(\d{1,6})(?:[:h]([0-5]\d)(?::([0-5]\d))?([.,]\d+)?|(?= ?[ap]\.?m))"
    r" ?(?:([ap])\.?m\.?|h|uhr|z)?"
)
_LONGEST = 60


def seconds_of(text: str, clock: Clock = "h:mm") -> float:
    """It is NaN for any other text."""
    if len(text := " ".join(text.lower().split())) > _LONGEST:
        return math.nan
    if found := _ON_A_CLOCK.fullmatch(text):
        days, sign, first, second, third, fraction, half = found.groups("")
        if half and not 0 < int(first) <= 12:
            return math.nan
        hours = int(first) % 12 + 12 * (half == "p") if half else int(first)
        seconds = hours * 3600 + int(second or 0) * 60 + int(third or 0)
        if not (third or half or days) and (fraction or clock == "m:ss"):
            seconds //= 60
        time = seconds + float(fraction.replace(",", ".") or 0)
        return int(days or 0) * SECONDS_A_DAY + (-time if sign else time)
    text = re.sub("[pt]", "", text) if _ISO.fullmatch(text) else text
    if not _IN_WORDS.fullmatch(text):
        return math.nan
    amounts = (
        float(amount.replace(",", ".")) * SECONDS_IN.get(unit, SECONDS_IN.get(unit.removesuffix("s"), math.nan))
        for amount, unit in re.findall(_AMOUNT, text)
    )
    return sum(amounts) * (-1 if text.startswith("-") else 1)


def parts_on_a_clock(text: str) -> int:
    """Counts the parts of a time such as 7:42 or 7:42:10. It is 0 for a spelling that only a duration has."""
    found = _ON_A_CLOCK.fullmatch(" ".join(text.lower().split()))
    if found is None or found[1] or found[2] or (found[6] and not found[5]):
        return 0
    return 3 if found[5] else 2
