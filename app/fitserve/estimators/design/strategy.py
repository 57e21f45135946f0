"""How a design matrix is stored and split, as pure functions of its shape. No choice here changes a result.

Callers read each limit through this module, so that a test can move one and force a branch on small data.
"""

MAX_CELLS_PACKED_DENSELY = 2**17  # On a smaller design the number of calls is the cost, so it becomes one block.
MAX_CELLS_ON_ONE_CORE = 2**17  # Below this, each call would wait for the other cores longer than it works.
MAX_BUNDLE_CELLS = 2**16
MIN_ROWS_A_BUNDLE_CELL = 8
MIN_WORK_A_LANE = 2**18
SHARD_CELLS = 2**17  # Some eight arrays of this size stay in the processor's cache.
MIN_ENTRIES_A_TABLE_CELL = 32  # Each shard works through a table of every column, which must not outweigh its rows.
DENSE_COLUMNS_A_CELL = 8  # This many dense columns take as much of the cache as one working array does.
MIN_SAMPLE_ROWS = 15_000
SAMPLE_ROWS_A_COLUMN = 200
WIDE_SAMPLE_ROWS, WIDE_SAMPLE_ROWS_A_COLUMN = 30_000, 50  # A wide design's sample grows more slowly.
MIN_SAVING_BY_SAMPLING = 3
MAX_DENSE_SUMS = 2**22  # Groups times levels.
MAX_QR_WORK = 3e11  # Rows times columns squared. Past this, the Gram matrix alone decides the rank.


def packs_densely(rows: int, columns: int) -> bool:
    return rows * columns <= MAX_CELLS_PACKED_DENSELY


def may_bundle(rows: int, combinations: int) -> bool:
    """Category columns are read as one while their table of combinations stays small."""
    return combinations <= min(rows / MIN_ROWS_A_BUNDLE_CELL, MAX_BUNDLE_CELLS)


def shard_count(rows: int, entries_per_row: float, dense_columns: int, outputs: int, table: int, cores: int) -> int:
    """Gives each core some shards of the rows, each small enough for its cache. A wide design gets few."""
    entries = rows * entries_per_row
    if entries * outputs < 2 * MIN_WORK_A_LANE:
        return 1
    lanes = max(int(min(cores, entries / (2 * table), entries * outputs / MIN_WORK_A_LANE)), 1)
    cells = rows * (outputs + min(dense_columns / DENSE_COLUMNS_A_CELL, DENSE_COLUMNS_A_CELL))
    return lanes * max(int(min(cells / SHARD_CELLS, entries / (MIN_ENTRIES_A_TABLE_CELL * table)) / lanes), 1)


def sample_rows(rows: int, columns: int) -> int | None:
    """Counts the rows that estimate the Gram matrix within a tenth or so, if they are far from all the rows."""
    size = min(SAMPLE_ROWS_A_COLUMN * columns, WIDE_SAMPLE_ROWS + WIDE_SAMPLE_ROWS_A_COLUMN * columns)
    size = max(size, MIN_SAMPLE_ROWS)
    return size if rows >= MIN_SAVING_BY_SAMPLING * size else None


def sums_densely(groups: int, columns: int) -> bool:
    return groups * columns <= MAX_DENSE_SUMS


def can_afford_qr(rows: int, columns: int) -> bool:
    return rows * columns**2 <= MAX_QR_WORK
