"""Files that carry their own types: Parquet and Arrow."""

import pyarrow as pa
import pyarrow.parquet as pq

from fitserve.data.readers.arrow_types import normalised, repeated_bytes
from fitserve.data.readers.limits import Limits
from fitserve.data.readers.names import unique_names
from fitserve.data.readers.text import Bytes
from fitserve.data.table import Column, Table
from fitserve.errors import UnreadableData
from fitserve.notices import Notice


def read_parquet(body: Bytes, limits: Limits) -> Table:
    try:
        source = pa.BufferReader(pa.py_buffer(body))
        metadata = pq.read_metadata(source)
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        limits.require_shape(metadata.num_rows, metadata.num_columns)
        limits.require_bytes(sum(group.total_byte_size for group in groups))
        leaves = list(map(metadata.schema.column, range(metadata.num_columns)))
        listed = [index for index, leaf in enumerate(leaves) if leaf.max_repetition_level]
        limits.require_cells(sum(group.column(index).num_values for index in listed for group in groups))
        # Left as dictionaries, repeated strings take no more room than they did in the file.
        strings = [
            leaf.path
            for index, leaf in enumerate(leaves)
            if leaf.physical_type == "BYTE_ARRAY"
            and not any("DELTA" in name for group in groups for name in group.column(index).encodings)
        ]
        file = pq.ParquetFile(source, metadata=metadata, read_dictionary=strings)
        threads = len(body) > 2**16 or metadata.num_rows > 10_000
        # Arrow cannot join the dictionaries inside lists from several groups.
        parts = [[index] for index in range(len(groups))] if listed and groups else [range(len(groups))]
        return _from_arrow(pa.concat_tables(file.read_row_groups(part, use_threads=threads) for part in parts), limits)
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise UnreadableData(f"The body is not a whole Parquet file: {error}") from None


def read_arrow(body: Bytes, limits: Limits) -> Table:
    """The file form or the stream form."""
    try:
        source = pa.py_buffer(body)
        if body[:6] == b"ARROW1":
            reader = pa.ipc.open_file(source)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(source)
        kept, rows, size = [], 0, 0
        for batch in batches:
            kept.append(batch)
            limits.require_shape(rows := rows + batch.num_rows, batch.num_columns)
            limits.require_bytes(size := size + batch.get_total_buffer_size())
        return _from_arrow(pa.Table.from_batches(kept, reader.schema), limits)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise UnreadableData(f"The body is not a whole Arrow file or stream: {error}") from None


def _from_arrow(table: pa.Table, limits: Limits) -> Table:
    table.validate(full=True)
    notices: list[Notice] = []
    names = unique_names(table.column_names, notices)
    cells = table.columns
    repeating = [part for each in cells if not pa.types.is_primitive(each.type) for part in each.chunks]
    limits.require_bytes(sum(map(repeated_bytes, repeating)))
    columns = {name: Column(name, normalised(each)) for name, each in zip(names, cells, strict=True)}
    return limits.require_shallow(Table(columns, table.num_rows, notices))
