"""Files that carry their own types: Parquet and Arrow. Each is read whole or, for predict, a part at a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fitserve.cores import BATCH_BYTES
from fitserve.data.readers.arrow_sizes import FILE_MAGIC, unpacked_sizes
from fitserve.data.readers.arrow_types import normalised, repeated_bytes, with_intervals_as_labels
from fitserve.data.readers.limits import CELL_BYTES, Limits
from fitserve.data.readers.names import unique_names
from fitserve.data.readers.text import Bytes
from fitserve.data.table import Column, Table, Wanted
from fitserve.errors import UnreadableData
from fitserve.notices import Notice
from fitserve.workload import claim

_PART_BYTES = BATCH_BYTES // 2
_COPIES = 2  # As it is unpacked, and with its types made plain.
_FEWEST_ROWS = 128  # In a batch, below which reading gets slow.


def read_parquet(body: Bytes, limits: Limits, wanted: Wanted, in_parts: bool) -> Iterator[Table]:
    with _reading("Parquet file"):
        source = pa.BufferReader(pa.py_buffer(body))
        metadata = pq.read_metadata(source)
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        header = _Header(metadata.schema.to_arrow_schema().names, wanted)
        chosen = set(header.written)
        leaves = {
            index: leaf
            for index, leaf in enumerate(map(metadata.schema.column, range(metadata.num_columns)))
            if not header.unread or chosen.intersection(accumulate(leaf.path.split("."), "{}.{}".format))
        }
        rows = sum(group.num_rows for group in groups)
        limits.require_shape(rows, len(leaves))
        chunks = {index: [group.column(index) for group in groups] for index in leaves}
        limits.require_bytes(size := sum(each.total_uncompressed_size for own in chunks.values() for each in own))
        listed = [index for index, leaf in leaves.items() if leaf.max_repetition_level]
        limits.require_cells(items := sum(each.num_values for index in listed for each in chunks[index]))
        strings = [index for index, leaf in leaves.items() if leaf.physical_type == "BYTE_ARRAY"]
        is_delta = any("DELTA" in name for index in strings for each in chunks[index] for name in each.encodings)
        # Left as dictionaries, repeated strings take no more room than they did in the file.
        repeating = [] if is_delta else [leaves[index].path for index in strings]
        file = pq.ParquetFile(source, metadata=metadata, read_dictionary=repeating)
        options = {
            "columns": header.written if header.unread else None,
            "use_threads": len(body) > 2**16 or rows > 10_000,
        }
        # Arrow cannot join the dictionaries inside lists from several groups.
        runs = [[index] for index in range(len(groups))] if listed and groups else [range(len(groups))]
        size = max(size, CELL_BYTES * (rows * len(leaves) + items))
        if is_delta:  # Such strings cannot stay as dictionaries, and each may be as long as its whole chunk.
            longest = sum(max(each.total_uncompressed_size for each in chunks[index]) for index in strings)
            batches = file.iter_batches(max(_PART_BYTES // longest, _FEWEST_ROWS), **options)
            schema = file.read_row_groups([], **options).schema
            yield from header.tables(_gathered(_claimed(batches, limits, in_parts), schema, limits, in_parts), limits)
        elif in_parts and size > _PART_BYTES and not listed:
            claim("cells", _COPIES * _PART_BYTES)
            batches = file.iter_batches(max(rows * _PART_BYTES // size, 1), **options)
            yield from header.tables((pa.Table.from_batches([batch]) for batch in batches), limits)
        else:
            claim("cells", _COPIES * size)
            yield from header.tables([pa.concat_tables(file.read_row_groups(run, **options) for run in runs)], limits)


def read_arrow(body: Bytes, limits: Limits, wanted: Wanted, in_parts: bool) -> Iterator[Table]:
    """The file form or the stream form."""
    with _reading("Arrow file or stream"):
        source, is_file = pa.py_buffer(body), body[: len(FILE_MAGIC)] == FILE_MAGIC
        opened = pa.ipc.open_file if is_file else pa.ipc.open_stream
        header = _Header((schema := opened(source).schema).names, wanted)
        sizes = unpacked_sizes(source, is_file, schema, header.places)
        limits.require_bytes(sum(each.size for each in sizes))

        held = [max(each.size, CELL_BYTES * each.values) for each in sizes]
        lasting = sum(size for size, each in zip(held, sizes, strict=True) if each.is_dictionary)
        claim("cells", _COPIES * min(sum(held), lasting + max(held, default=0) + _PART_BYTES if in_parts else np.inf))
        reader = opened(source, options=pa.ipc.IpcReadOptions(included_fields=header.places if header.unread else None))
        batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
        yield from header.tables(_gathered(batches, reader.schema, limits, in_parts), limits)


def _claimed(batches: Iterable[pa.RecordBatch], limits: Limits, in_parts: bool) -> Iterator[pa.RecordBatch]:
    size = 0
    for batch in batches:
        limits.require_bytes(size := size + batch.nbytes)
        held = min(size, _PART_BYTES + batch.nbytes) if in_parts else size
        claim("cells", _COPIES * 2 ** held.bit_length())  # It grows in a few steps, since each costs a turn.
        yield batch


def _gathered(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, limits: Limits, in_parts: bool
) -> Iterator[pa.Table]:
    kept, rows, size = list[pa.RecordBatch](), 0, 0
    for batch in batches:
        limits.require_shape(rows := rows + batch.num_rows, batch.num_columns)
        if in_parts and size > _PART_BYTES and batch.num_rows:
            yield pa.Table.from_batches(kept, schema)
            kept, size = [], 0
        kept.append(batch)
        size += max(batch.get_total_buffer_size(), CELL_BYTES * batch.num_rows * batch.num_columns)
    yield pa.Table.from_batches(kept, schema)


class _Header:
    """Which of a file's columns are read, and under what names."""

    def __init__(self, written: list[str], wanted: Wanted) -> None:
        self._notices: list[Notice] = []
        names = unique_names(written, self._notices)
        self._names, self.unread = wanted.split(names)
        if not self._names:  # One column still tells how many rows there are.
            self._names = names[:1]
        if len(set(written)) < len(written):  # Parquet picks columns by name, and would confuse these.
            self._names, self.unread = names, ()
        chosen = set(self._names)
        self.places = [place for place, name in enumerate(names) if name in chosen]
        self.written = [written[place] for place in self.places]

    def tables(self, parts: Iterable[pa.Table], limits: Limits) -> Iterator[Table]:
        start = 0
        for part in parts:
            part.validate(full=True)
            part = part.select(self.written) if self.unread else part
            cells = list(map(with_intervals_as_labels, part.columns, part.schema))
            repeating = [chunk for each in cells if not pa.types.is_primitive(each.type) for chunk in each.chunks]
            limits.require_bytes(size := sum(map(repeated_bytes, repeating)))
            claim("text", _COPIES * size)
            columns = {name: Column(name, normalised(each)) for name, each in zip(self._names, cells, strict=True)}
            table = limits.require_shallow(Table(columns, part.num_rows, self._notices, unread=self.unread))
            yield replace(table, origin=np.arange(start, start + table.rows)) if start else table
            start += table.rows


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise UnreadableData(f"The body is not a whole {what}: {error}") from None
