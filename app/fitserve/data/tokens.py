"""Cuts a cell into tokens in ways that can be undone, as generated text needs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, Literal

import numpy as np
import regex

from fitserve.data.levels import spelling
from fitserve.data.ragged import Ragged
from fitserve.data.words import UNSPACED, words_of
from fitserve.errors import InvalidValue, TooLarge
from fitserve.notices import Notice
from fitserve.wording import quoted

Tokenisation = Literal["spaces", "words", "pieces", "characters"]

PAD, UNKNOWN, START, END = range(4)
RESERVED = 4  # A vocabulary's first token has this id.
MAX_VOCABULARY = 50_000

# A piece keeps the space before it. Digits go one by one, since few numbers repeat.
_PIECE = regex.compile(rf" ?(?:[\w--\d--{UNSPACED}]+|\S\p{{M}}*)", regex.V1)


def split_cell(cell: Any, split: Tokenisation) -> list[str]:
    if isinstance(cell, list):
        return [spelling(token) for token in cell]
    text = "" if cell is None else spelling(cell)
    if split == "words":
        return words_of(text)
    if split == "spaces":
        return text.split()
    text = " ".join(text.split())
    return list(text) if split == "characters" else _PIECE.findall(f" {text}")


def joined(tokens: Sequence[str], split: Tokenisation) -> str:
    return " ".join(tokens) if split == "spaces" else "".join(tokens).strip()


def natural_split(cells: Sequence[Any]) -> Tokenisation:
    """Characters where cells are a word or two that seldom come again, such as names or codes."""
    sample = [split_cell(cell, "pieces") for cell in cells[:: max(len(cells) // 5000, 1)]]
    pieces = [piece for row in sample for piece in row]
    return "characters" if len(pieces) < 3 * len(sample) and len(set(pieces)) * 2 > len(pieces) else "pieces"


MAX_STEPS = 5000


def split_cells(name: str, cells: Sequence[Any], split: Tokenisation, longest: int) -> list[list[str]]:
    rows = []
    for row, cell in enumerate(cells):
        if isinstance(cell, dict) or (isinstance(cell, list) and any(isinstance(each, list | dict) for each in cell)):
            raise InvalidValue(f"Column {quoted(name)} takes a string or a flat list of tokens.", name, row)
        rows.append(split_cell(cell, split))
        require_short(name, len(rows[-1]), longest, row)
    return rows


def require_short(name: str, length: int, longest: int, row: int) -> None:
    if length > longest:
        raise TooLarge(
            f"Column {quoted(name)} has {length:,} steps here, and may have {longest:,}; cut it up.", name, row
        )


def vocabulary(name: str, rows: Sequence[Sequence[str]], notices: list[Notice]) -> list[str]:
    """Lists the tokens to keep, from the commonest."""
    counts = Counter(chain.from_iterable(rows))
    if len(counts) > MAX_VOCABULARY:
        notices.append(vocabulary_cut(name, MAX_VOCABULARY, len(counts), "tokens", "The others count as unknown."))
    return [token for token, _ in counts.most_common(MAX_VOCABULARY)]


def vocabulary_cut(name: str, kept: int, found: int, unit: str, advice: str) -> Notice:
    detail = f"Only the commonest {kept:,} of the {found:,} {unit} in {quoted(name)} are kept. {advice}"
    return Notice("vocabulary_cut", detail, name)


def token_ids(tokens: Sequence[str]) -> dict[str, int]:
    return {token: index for index, token in enumerate(tokens, RESERVED)}


def numbered(rows: Sequence[Sequence[str]], ids: Mapping[str, int]) -> Ragged:
    values = np.array([ids.get(token, UNKNOWN) for token in chain.from_iterable(rows)], np.int64)
    return Ragged.of(values, list(map(len, rows)))
