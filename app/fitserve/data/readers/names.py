"""Column names from a file's header."""

from collections.abc import Sequence

from fitserve.notices import Notice
from fitserve.wording import quoted


def unique_names(header: Sequence[str], notices: list[Notice]) -> list[str]:
    """Trimmed. An empty name becomes unnamed_3, by its position, and a repeat becomes price_2."""
    written = [name.strip() for name in header]
    taken = set(written)
    seen: dict[str, int] = {}
    names = []
    for position, name in enumerate(written, 1):
        stem = name or f"unnamed_{position}"
        if name and name not in seen:
            seen[name] = 1
            names.append(name)
            continue
        new = stem
        while new in taken:
            seen[stem] = seen.get(stem, 1) + 1
            new = f"{stem}_{seen[stem]}"
        taken.add(new)
        names.append(new)
        if name:
            notices.append(
                Notice("column_renamed", f"Column {position} repeats {quoted(name)}; it is {quoted(new)}.", new)
            )
    return names
