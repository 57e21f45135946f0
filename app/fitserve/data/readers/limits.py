"""How large a table may be."""

from dataclasses import dataclass

from fitserve.data.table import Table
from fitserve.errors import TooLarge
from fitserve.settings import Settings
from fitserve.workload import claim

CELL_BYTES = 8


@dataclass(frozen=True)
class Limits:
    bytes: int
    rows: int
    columns: int
    cells: int
    object_bytes: int
    nesting: int

    @classmethod
    def of(cls, settings: Settings) -> "Limits":
        return cls(
            settings.max_body_bytes,
            settings.max_rows,
            settings.max_columns,
            settings.max_cells,
            settings.max_json_bytes,
            settings.max_nesting,
        )

    def require_bytes(self, size: int) -> None:
        if size > self.bytes:
            raise _too_large(self.bytes, "bytes", "FITSERVE_MAX_BODY_BYTES")

    def require_object_bytes(self, size: int) -> None:
        """For formats that take a Python object a cell to read."""
        if size > self.object_bytes:
            raise _too_large(
                self.object_bytes, "bytes of JSON or xlsx (CSV and Parquet may be larger)", "FITSERVE_MAX_JSON_BYTES"
            )

    def require_shallow(self, table: Table) -> Table:
        for column in table.columns.values():
            kinds, levels = [column.cells.type], 0
            while kinds := [kind.field(index).type for kind in kinds for index in range(kind.num_fields)]:
                if (levels := levels + 1) > self.nesting:
                    raise _too_large(self.nesting, "levels of nesting in a cell", "FITSERVE_MAX_NESTING")
        return table

    def require_shape(self, rows: int, columns: int) -> None:
        if rows > self.rows:
            raise _too_large(self.rows, "rows", "FITSERVE_MAX_ROWS")
        if columns > self.columns:
            raise _too_large(self.columns, "columns", "FITSERVE_MAX_COLUMNS")
        self.require_cells(rows * columns)

    def make_room(self, rows: int, columns: int) -> None:
        """Claims the memory for a table that is about to be held whole."""
        self.require_shape(rows, columns)
        claim("cells", CELL_BYTES * rows * columns)

    def require_cells(self, cells: int) -> None:
        if cells > self.cells:
            raise _too_large(self.cells, "cells", "FITSERVE_MAX_CELLS")

    def require_outputs(self, outputs: int) -> None:
        if outputs > self.cells:
            raise _too_large(self.cells, "answers, counting one for each row and class", "FITSERVE_MAX_CELLS")


def _too_large(most: int, unit: str, setting: str) -> TooLarge:
    return TooLarge(f"The data has more than {most:,} {unit}; send less, or raise {setting}.")
