"""Cuts many rows into pieces that each take little memory and little time, so that other requests get their turns."""

import time
from collections.abc import Iterator
from typing import TypeVar

import pyarrow as pa

from fitserve.cores import BATCH_BYTES
from fitserve.data.features import Features
from fitserve.data.table import Table
from fitserve.workload import claim, take_turn

Rows = TypeVar("Rows", Table, Features)

_PIECE_BYTES, _PIECE_SECONDS = BATCH_BYTES // 2, 0.2
_MAX_GROWTH = 8
_TEXT_GROWTH = 40  # A byte of text becomes about this many of tokens and terms.


class Pace:
    """It learns from each piece how long a row takes."""

    def __init__(self, row_bytes: float, least_rows: int, free_form: list[str]) -> None:
        """`free_form` names the columns whose cells take memory by their own size."""
        self._row_bytes, self._free_form = row_bytes, free_form
        self._rows = self._least = float(least_rows)

    def pieces(self, rows: Rows) -> Iterator[tuple[int, Rows]]:
        """Also gives each piece's first row."""
        start = 0
        while start < rows.rows:
            piece = rows.slice(start, max(int(min(self._rows, _PIECE_BYTES / self._row_bytes)), 1))
            while (size := self._size(piece)) > _PIECE_BYTES and piece.rows > 1:
                piece = rows.slice(start, piece.rows // 2)
            claim("piece", size)
            take_turn()
            began = time.perf_counter()
            yield start, piece
            start += piece.rows
            seconds = time.perf_counter() - began
            self._rows = min(max(piece.rows * _PIECE_SECONDS / seconds, self._least), _MAX_GROWTH * piece.rows)

    def _size(self, piece: Table | Features) -> float:
        columns = filter(None, map(piece.find, self._free_form)) if isinstance(piece, Table) else ()
        # A dictionary's values are short, and every piece has them all.
        texts = (each.cells for each in columns if not pa.types.is_dictionary(each.cells.type))
        return piece.rows * self._row_bytes + _TEXT_GROWTH * sum(cells.nbytes for cells in texts)
