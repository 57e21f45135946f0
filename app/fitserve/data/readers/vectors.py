"""Pretrained word vectors as GloVe and word2vec write them: a word and its numbers a line, between spaces."""

import re

import pyarrow as pa
from pyarrow import csv

from fitserve.data.readers.limits import Limits
from fitserve.data.readers.text import Bytes, count_of
from fitserve.data.table import Column, Table
from fitserve.errors import UnreadableData

_LINE = rb"[^ \r\n]+(?: -?\d*\.?\d+(?:[eE][-+]?\d+)?){2,} ?\r?\n"
_START = re.compile(rb"(\d+ \d+ ?\r?\n)?(%s)%s" % (_LINE, _LINE))


def read_vectors(body: Bytes, limits: Limits) -> Table | None:
    """None if the text is not of that form."""
    if not (start := _START.match(body[: 2**18])):
        return None
    cells = start[2].rstrip(b"\r\n").split(b" ")
    names = ["word", *(f"v{index}" for index in range(len(cells) - 1))]
    used = names[:-1] if not cells[-1] else names
    limits.make_room(count_of(body, b"\n"), len(used))
    types = dict.fromkeys(used, pa.float64()) | {"word": pa.large_string()}
    try:
        table = csv.read_csv(
            pa.BufferReader(pa.py_buffer(body)[start.start(2) :]),
            csv.ReadOptions(column_names=names),
            csv.ParseOptions(delimiter=" ", quote_char=False),
            csv.ConvertOptions(column_types=types, include_columns=used, null_values=[]),
        )
    except pa.ArrowInvalid as error:
        raise UnreadableData(
            f"Each line of word vectors needs a word and {len(used) - 1} numbers: {str(error)[:200]}"
        ) from None
    limits.require_shape(table.num_rows, len(used))
    return Table({name: Column(name, table[name]) for name in used}, table.num_rows)
