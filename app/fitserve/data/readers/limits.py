"""How large a table may be."""

from dataclasses import dataclass

from fitserve.errors import TooLarge
from fitserve.settings import Settings


@dataclass(frozen=True)
class Limits:
    bytes: int
    rows: int
    columns: int
    cells: int

    @classmethod
    def of(cls, settings: Settings) -> "Limits":
        return cls(settings.max_body_bytes, settings.max_rows, settings.max_columns, settings.max_cells)

    def require_bytes(self, size: int) -> None:
        if size > self.bytes:
            raise _too_large(self.bytes, "bytes", "FITSERVE_MAX_BODY_BYTES")

    def require_shape(self, rows: int, columns: int) -> None:
        if rows > self.rows:
            raise _too_large(self.rows, "rows", "FITSERVE_MAX_ROWS")
        if columns > self.columns:
            raise _too_large(self.columns, "columns", "FITSERVE_MAX_COLUMNS")
        if rows * columns > self.cells:
            raise _too_large(self.cells, "cells", "FITSERVE_MAX_CELLS")


def _too_large(most: int, unit: str, setting: str) -> TooLarge:
    return TooLarge(f"The data has more than {most:,} {unit}; send less, or raise {setting}.")
