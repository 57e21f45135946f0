"""Dates as people write them, as days since 1970. This module decides nothing."""

import datetime
import math
import re
import unicodedata
from contextlib import suppress
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

Readings = tuple[float, float, float]  # A text's day if it is day first, month first or year first; or NaN.

USUAL_LAST_YEAR = 2068  # Of those that two digits stand for. As in POSIX, 68 is 2068 and 69 is 1969.
FIRST_SERIAL, LAST_SERIAL = 10_000, 73_050  # Excel's numbers for days in 1927 and 2099.
NO_DAYS = "0", "00000000", "2958465"  # The last is Excel's number for 9999-12-31.
_FIELDS = (2, 1, 0), (2, 0, 1), (0, 1, 2)  # Where each order has its year, month and day.
_EPOCH, _EPOCH_SERIAL = datetime.date(1970, 1, 1).toordinal(), 25_569
_NO_DATE = math.nan, math.nan, math.nan
_LONGEST = 100
# Where two languages spell different months alike, the earlier wins.
_LANGUAGES = "en de de_AT fr es it pt nl sv da nb fi pl cs sk sl hu ro bg ru uk el tr ca"
_HOURS_AHEAD = {
    **dict.fromkeys(("z", "ut", "utc", "gmt", "wet"), 0),
    **{"bst": 1, "west": 1, "cet": 1, "mez": 1, "cest": 2, "mesz": 2, "eet": 2, "sast": 2, "eest": 3, "msk": 3},
    **{"ist": 5.5, "sgt": 8, "hkt": 8, "awst": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13},
    **{"edt": -4, "est": -5, "cdt": -5, "cst": -6, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8, "hst": -10},
    **{"adt": -3, "brt": -3, "art": -3, "akdt": -8, "akst": -9, "acst": 9.5, "acdt": 10.5, "eat": 3, "wat": 1},
}
_TIME = re.compile(
    r"(?:(?<=\d)[t:_]|,? (?:at |um |à )?)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?(?: ?([ap])\.?m\.?| uhr)?"
    r" ?([a-z]{1,4}(?![a-z/]))? ?(?:([-+])(\d\d?):?(\d\d)?)?(?: ?[(\[]?([a-z_/+-]{3,})(?:[a-z ]*\)|\])?)?"
)
_QUARTER, _QUARTER_FIRST = (
    re.compile(r"(\d{4})[-/ ]?q([1-4])"),
    re.compile(r"(?=q|.q)q?([1-4])q?[-/ ']{0,2}(\d{4}|\d\d)"),
)
_WEEK = re.compile(r"(\d{4})[- ]?w(\d\d?)(?:-?([1-7]))?")
_DIGITS = re.compile(r"(\d{4})(\d\d)(\d\d)?(?:t?(\d\d)(\d\d)(\d\d)z?)?")
_SERIAL = re.compile(r"\d{5}(?:\.\d+)?")
_ONLY_TOKENS, _TOKEN = re.compile(r"[^\W_][\w\-/., ']*"), re.compile(r"[0-9]+|[^\W\d_]+")
_FILLERS = {"st", "nd", "rd", "th", "of", "de", "del", "er", "m", "º", "г", "r", "年", "月", "日", "년", "월", "일"}


def readings_of(text: str, last_year: int = USUAL_LAST_YEAR) -> Readings:
    if len(text := text.strip().lower()) > _LONGEST:
        return _NO_DATE
    if ":" not in text or (found := _TIME.search(text)) is None:
        return _days(text, last_year)
    hour, minute, seconds, half, zone, sign, zone_hours, zone_minutes, place = found.groups("")
    days = _days(f"{text[: found.start()]} {text[found.end() :]}".strip(), last_year)
    hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    if hours > 24 or int(minute) > 59:
        return _NO_DATE
    time = (hours + int(minute) / 60 + float(seconds.replace(",", ".") or 0) / 3600) / 24
    if sign:
        time -= (int(zone_hours) + int(zone_minutes or 0) / 60) * (-1 if sign == "-" else 1) / 24
    elif zone:
        time -= _HOURS_AHEAD.get(zone, math.nan) / 24
    elif place:
        dmy, mdy, ymd = (day + time - _ahead_in(place, day + time) for day in days)
        return dmy, mdy, ymd
    return days[0] + time, days[1] + time, days[2] + time


@lru_cache(maxsize=4096)  # Many times fall on one day.
def _days(text: str, last_year: int) -> Readings:
    if (day := _of_one_order(text, last_year)) is not None:
        return day, day, day
    parts = [part for part in _TOKEN.findall(text) if part not in _FILLERS] if _ONLY_TOKENS.fullmatch(text) else []
    if len(parts) == 4 and parts[0].isalpha():  # It is a weekday.
        del parts[0]
    if len(parts) == 2:  # 2024-03, Mar 2024 and Mar-24 are the first of the month, but 2024.10 is a number.
        month, year = parts[::-1] if len(parts[0]) == 4 and parts[0].isdigit() else parts
        if not (month.isalpha() or (len(year) == 4 and "." not in text)):
            return _NO_DATE
        return (day := _day(year, month, "1", last_year)), day, day
    if len(parts) != 3:
        return _NO_DATE
    dmy, mdy, ymd = (_day(parts[year], parts[month], parts[day], last_year) for year, month, day in _FIELDS)
    # A leading year, or the name of a month, leaves one reading.
    certain = mdy if parts[0].isalpha() else ymd if len(parts[0]) == 4 else dmy if parts[1].isalpha() else None
    return (dmy, mdy, ymd) if certain is None else (certain, certain, certain)


def _of_one_order(text: str, last_year: int) -> float | None:
    """Reads a quarter, an ISO week, bare digits or one of Excel's serial numbers."""
    if (found := _QUARTER.fullmatch(text)) or (found := _QUARTER_FIRST.fullmatch(text)):
        quarter, year = sorted(found.groups(), key=len)
        return _day(year, str(3 * int(quarter) - 2), "1", last_year)
    if found := _WEEK.fullmatch(text):
        with suppress(ValueError):
            return datetime.date.fromisocalendar(*map(int, found.groups("1"))).toordinal() - _EPOCH
    if found := _DIGITS.fullmatch(text):
        seconds = sum(int(part or 0) * size for part, size in zip(found.groups()[3:], (3600, 60, 1), strict=True))
        return _day(found[1], found[2], found[3] or "1", last_year) + seconds / 86_400
    if _SERIAL.fullmatch(text) and FIRST_SERIAL <= float(text) <= LAST_SERIAL:
        return float(text) - _EPOCH_SERIAL
    return None


def _day(year: str, month: str, day: str, last_year: int) -> float:
    if len(year) not in (2, 4) or not year.isdigit() or max(len(day), len(month) * month.isdigit()) > 2:
        return math.nan
    try:
        number = int(month) if month.isdigit() else _month_named(month)
        full_year = int(year) if len(year) == 4 else last_year - (last_year - int(year)) % 100
        return float(datetime.date(full_year, number, int(day)).toordinal() - _EPOCH)
    except ValueError:
        return math.nan


def _month_named(name: str) -> int:
    """It is 0 for any other word."""
    return next((months[name] for language in _LANGUAGES.split() if name in (months := _months(language))), 0)


@cache
def _months(language: str) -> dict[str, int]:
    """Gives each name in full, as it is shortened, and without its accents."""
    from babel.dates import get_month_names

    names = {
        name.lower().removeprefix("de ").removeprefix("d’").rstrip("."): number
        for width in ("wide", "abbreviated")
        for context in ("format", "stand-alone")
        for number, name in get_month_names(width, context, language).items()
    }
    short = {name[:size]: number for name, number in names.items() for size in (3, 4) if language in ("en", "de")}
    plain = {
        unicodedata.normalize("NFD", name).encode("ascii", "ignore").decode(): each for name, each in names.items()
    }
    return {name: each for name, each in plain.items() if len(name) > 2} | short | names | {"mrz": 3}


def _ahead_in(place: str, day: float) -> float:
    """Gives how far the clocks of a zone such as Europe/Berlin were ahead of UTC, in days."""
    with suppress(KeyError, ValueError, OverflowError):
        moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(day)
        return (ZoneInfo(_zones()[place]).utcoffset(moment) or datetime.timedelta()) / datetime.timedelta(1)
    return math.nan


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}
