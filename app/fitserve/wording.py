"""Helpers that put users' values into messages."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


def quoted(value: object) -> str:
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def listed(values: Iterable[object], most: int = 8) -> str:
    items = list(values)
    shown = ", ".join(map(quoted, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, known: Iterable[str]) -> str:
    names = list(known)
    close = get_close_matches(name[:200], [other for other in names[:5000] if len(other) <= 200], n=1)
    return f"Did you mean {quoted(close[0])}?" if close else f"There is: {listed(names) or 'nothing'}."


def lines_named(numbers: Sequence[int], noun: str = "line") -> str:
    """Gives such as "line 3", or "lines 1, 2 and 7"."""
    shown = [f"{number:,}" for number in numbers[:12]] + [f"{len(numbers) - 12:,} more"] * (len(numbers) > 12)
    return f"{noun} {shown[0]}" if len(shown) == 1 else f"{noun}s {', '.join(shown[:-1])} and {shown[-1]}"
