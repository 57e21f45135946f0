"""Cuts a cell into tokens in ways that can be undone, as generated text needs."""

from collections.abc import Sequence
from typing import Any, Literal

import regex

from fitserve.data.levels import spelling
from fitserve.data.words import UNSPACED, words_of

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
