"""Writes predict's reply as a table, in the format that Accept asks for."""

import json
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, count

import mimeparse
import msgspec
import pyarrow as pa

from fitserve.api.replies import Reply
from fitserve.data.readers.json_cells import column_of
from fitserve.data.readers.upload import MEDIA_TYPES
from fitserve.data.writers import TableFormat, TableWriter
from fitserve.errors import InvalidRequest
from fitserve.model.answers import Answers, as_columns
from fitserve.notices import Notice
from fitserve.service.predicting import Kept, Request, Writer
from fitserve.store.scratch import Scratch
from fitserve.wording import counted, quoted

_MOST_WARNING_BYTES = 6000  # Proxies refuse a longer header.
_CUT_NOTICE_BYTES = 400
# The first type of each format is the one to answer with.
_FORMATS: dict[str, TableFormat] = {
    "text/csv": "csv",
    "application/csv": "csv",
    "text/tab-separated-values": "tsv",
    "text/tsv": "tsv",
    **dict.fromkeys(MEDIA_TYPES["parquet"], "parquet"),
    "application/vnd.apache.arrow.stream": "arrow",
    "application/vnd.apache.arrow.file": "arrow_file",
}
_TYPES = {form: media_type for media_type, form in reversed(_FORMATS.items())}


@lru_cache(maxsize=64)
def table_format(accept: bytes) -> TableFormat | None:
    """Gives the format of highest quality, and of equals the first named. It is None for JSON, which is the default."""
    header = accept.decode("latin-1").lower()
    offered = sorted(["application/json", *_FORMATS], key=lambda each: header.find(each) % (len(header) + 1))
    try:
        return _FORMATS.get(mimeparse.best_match(offered[::-1], header))
    except ValueError:
        return None


def content_type(form: TableFormat) -> str:
    return _TYPES[form] + "; charset=utf-8" * _TYPES[form].startswith("text/")


class TableReplyWriter(Writer[Reply]):
    def __init__(self, scratch: Scratch, form: TableFormat) -> None:
        self._form, self._table = form, TableWriter(scratch.file(), form)

    def write(self, request: Request, answers: Answers, kept: Kept | None) -> None:
        target = request.model.target
        columns = as_columns(answers, target)
        if clash := [name for name in kept or () if name in columns]:
            raise InvalidRequest(f"The answer has a column {quoted(clash[0])} of its own; rename the one to keep.")
        passed = {
            name: column_of(name, cells).cells if isinstance(cells, list) else cells
            for name, cells in (kept or {}).items()
        }
        self._table.write(pa.table(passed | columns, metadata={"classes": json.dumps(target.classes)}))

    def finish(self, request: Request, warnings: list[Notice]) -> Reply:
        """A table has no place for the model and the warnings, so they go in headers."""
        if self._table.is_empty:
            raise InvalidRequest("There are no rows to predict.")
        self._table.finish(warnings)
        headers = {
            "content-type": content_type(self._form),
            "fitserve-model": f"{request.key.name}@{request.key.version}",
            "fitserve-warnings": _warnings_header(warnings),
        }
        return Reply([(name.encode(), value.encode()) for name, value in headers.items()], [self._table.file])


def _warnings_header(warnings: list[Notice]) -> str:
    """Holds as many as fit, taking the codes in turn, and then a warning that counts the rest."""
    texts = [json.dumps(msgspec.to_builtins(notice)) for notice in warnings]
    if sum(map(len, texts)) + len(texts) <= _MOST_WARNING_BYTES:
        return f"[{','.join(texts)}]"
    turns: defaultdict[str, Iterator[int]] = defaultdict(count)
    order = sorted(range(len(warnings)), key=lambda index: next(turns[warnings[index].code]))
    fitting = bisect(
        list(accumulate(len(texts[index]) + 1 for index in order)), _MOST_WARNING_BYTES - _CUT_NOTICE_BYTES
    )
    left = Counter(warnings[index].code for index in order[fitting:])
    detail = (
        f"{counted(left.total(), 'more warning')} did not fit in this header: "
        f"{', '.join(f'{number:,} {code}' for code, number in left.items())}. A JSON, Arrow or Parquet reply has all."
    )
    cut = json.dumps(msgspec.to_builtins(Notice("warnings_cut", detail)))
    return f"[{','.join([*(texts[index] for index in order[:fitting]), cut])}]"
