"""Tables as the bodies of requests and replies, by the quickest library for each format."""

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

JSON, CSV = "application/json", "text/csv"
PARQUET, ARROW = "application/vnd.apache.parquet", "application/vnd.apache.arrow.stream"


def written(table, media_type):
    if media_type == JSON:
        return orjson.dumps({"rows": table.to_pylist()})
    sink = pa.BufferOutputStream()
    with {CSV: csv.CSVWriter, PARQUET: pq.ParquetWriter, ARROW: pa.ipc.new_stream}[media_type](
        sink, table.schema
    ) as to:
        to.write_table(table)
    return sink.getvalue().to_pybytes()


def read(source, media_type):
    """From bytes or, for Parquet, a path. Category columns, whose names start with c, come as dictionaries."""
    if media_type == JSON:
        table = pa.Table.from_struct_array(pa.array(orjson.loads(source)["rows"]))
    elif media_type == PARQUET:
        source = source if isinstance(source, str) else pa.py_buffer(source)
        categories = [name for name in pq.read_schema(source).names if name[0] == "c"]
        return pq.ParquetFile(source, read_dictionary=categories).read()
    else:
        table = csv.read_csv(pa.py_buffer(source)) if media_type == CSV else pa.ipc.open_stream(source).read_all()
    columns = zip(table.column_names, table.columns, strict=True)
    return pa.table({name: cells.dictionary_encode() if name[0] == "c" else cells for name, cells in columns})
