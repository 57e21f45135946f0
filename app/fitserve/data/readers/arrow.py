"""Files that carry their own types: Parquet and Arrow."""

import base64

import pyarrow as pa
import pyarrow.parquet as pq

from fitserve.data.readers.limits import Limits
from fitserve.data.readers.names import unique_names
from fitserve.data.readers.text import Bytes
from fitserve.data.table import Column, Table
from fitserve.errors import Notice, UnreadableData


def read_parquet(body: Bytes, limits: Limits) -> Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(pa.py_buffer(body)))
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        limits.require_shape(file.metadata.num_rows, file.metadata.num_columns)
        limits.require_bytes(sum(group.total_byte_size for group in groups))
        # Left as dictionaries, repeated strings take no more room than they did in the file.
        strings = [field.name for field in file.schema_arrow if field.type in (pa.string(), pa.large_string())]
        return _from_arrow(pq.ParquetFile(pa.BufferReader(pa.py_buffer(body)), read_dictionary=strings).read(), limits)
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
            limits.require_bytes(size := size + batch.nbytes)
        return _from_arrow(pa.Table.from_batches(kept, reader.schema), limits)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise UnreadableData(f"The body is not a whole Arrow file or stream: {error}") from None


def _from_arrow(table: pa.Table, limits: Limits) -> Table:
    table.validate(full=True)
    notices: list[Notice] = []
    names = unique_names(table.column_names, notices)
    columns = {name: Column(name, _usual(cells)) for name, cells in zip(names, table.columns, strict=True)}
    return limits.require_shallow(Table(columns, table.num_rows, notices))


def _usual(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """One Arrow type for each kind of value, so that the rest of the code meets few."""
    kind = cells.type
    if isinstance(kind, pa.BaseExtensionType):
        return _usual(cells.cast(kind.storage_type))
    if pa.types.is_fixed_size_list(kind):
        return cells.cast(pa.large_list(kind.value_type))
    if pa.types.is_dictionary(kind):
        if kind.value_type in (pa.string(), pa.large_string()):
            return cells.cast(pa.dictionary(pa.int32(), pa.large_string()))
        return _usual(cells.cast(kind.value_type))
    if pa.types.is_decimal(kind):  # Through text, 0.1 becomes the float that a CSV's 0.1 does.
        return cells.cast(pa.string()).cast(pa.float64())
    if pa.types.is_floating(kind):
        return cells.cast(pa.float64())
    if pa.types.is_duration(kind):
        return cells.cast(pa.duration("us"), safe=False).cast(pa.int64())
    if pa.types.is_temporal(kind) or pa.types.is_string_view(kind):
        return cells.cast(pa.large_string())
    if kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind):
        return pa.chunked_array([[value and as_text(value) for value in cells.to_pylist()]], pa.large_string())
    return cells


def as_text(content: bytes) -> str:
    """Bytes that are no text are most likely a picture, which a table holds in base64."""
    try:
        return content.decode()
    except UnicodeDecodeError:
        return base64.b64encode(content).decode()
