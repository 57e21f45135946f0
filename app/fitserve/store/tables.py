"""Tables on disk, as Arrow files that are mapped rather than read: stored datasets, and the inputs of jobs."""

import mmap
import os
import re
import time
import uuid
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
import pyarrow as pa
from msgspec import Raw, Struct

from fitserve.data.describing import ColumnProfile
from fitserve.data.table import Column, Decimal, Table, in_one_piece
from fitserve.errors import CorruptStore, NotFound
from fitserve.names import NAME
from fitserve.notices import Notice
from fitserve.store.checkpoints import CheckpointFile
from fitserve.store.files import FORMAT, Formatted, StorePaths, require_known_format, sync
from fitserve.wording import quoted

# What a job fits on, an estimator's side dataset, and the rows that decide a promotion.
Part = Literal["table", "side", "trial"]

_ID = re.compile(rf"{NAME}\.[0-9a-f]{{32}}")


class _Counted(Struct):
    id: str
    rows: int


class Dataset(_Counted):
    columns: list[ColumnProfile]
    warnings: list[Notice]
    sha256: str | None = None  # A dataset of format 1 has none.


class _StoredColumn(Struct):
    name: str
    untyped: bool = msgspec.field(name="spelt")
    decimal: Decimal | None
    absent_at: int | None
    blanks: tuple[str, ...]
    decimal_is_stated: bool = False  # These two are new in format 3.
    decimal_is_open: bool = True


class _Header(Formatted):
    dataset: Raw  # A Dataset, which a fit of many columns need not decode.
    columns: list[_StoredColumn]
    first_line: int | None
    positional: bool
    source_warnings: list[Notice]
    sha256: str | None = None  # New in format 2.


def new_id(name: str) -> str:
    """Ids of one name sort by age."""
    return f"{name}.{time.time_ns():016x}{uuid.uuid4().hex[:16]}"


class TableStore:
    def __init__(self, paths: StorePaths) -> None:
        self._paths = paths

    def add_dataset(self, table: Table, dataset: Dataset) -> None:
        with self._paths.writing(self._paths.datasets / dataset.id) as path:
            _write(path, table, dataset)

    def dataset_ids(self) -> list[str]:
        return sorted(filter(_ID.fullmatch, os.listdir(self._paths.datasets)))  # noqa: PTH208

    def dataset(self, ref: str) -> Dataset:
        return msgspec.json.decode(_header(_open(self._path(ref))[0]).dataset, type=Dataset)

    def dataset_table(self, ref: str) -> Table:
        return _read(self._path(ref))

    def delete_dataset(self, ref: str) -> None:
        self._path(ref).unlink(missing_ok=True)
        sync(self._paths.datasets)

    def add_input(self, parts: dict[Part, Table | str | None]) -> str:
        """Holds a job's data until it ends. A dataset is linked, so deleting it cannot pull it from under the job."""
        name = new_id("input")
        with self._paths.writing(self._paths.inputs / name) as folder:
            folder.mkdir()
            for part, table in parts.items():
                if isinstance(table, Table):
                    _write(folder / part, table, Dataset(name, table.rows, [], []))
                elif table is not None:
                    self._link(folder / part, table)
        return name

    def input_table(self, name: str, part: Part) -> Table:
        return _read(self._paths.inputs / name / part)

    def checkpoints(self, name: str) -> CheckpointFile:
        return CheckpointFile(self._paths, self._paths.inputs / name / "checkpoint.safetensors")

    def delete_input(self, name: str) -> None:
        """No run of its job can publish afterwards."""
        self._paths.withdraw(self._paths.inputs / name)

    def input_size(self, name: str) -> tuple[int, int]:
        """Gives the rows of the table to fit on, and the bytes of all the parts."""
        folder = self._paths.inputs / name
        counted = msgspec.json.decode(_header(_open(folder / "table")[0]).dataset, type=_Counted)
        return counted.rows, sum(part.stat().st_size for part in folder.iterdir())

    def inputs_older_than(self, seconds: float) -> list[str]:
        before = time.time_ns() - int(seconds * 1e9)
        names = filter(_ID.fullmatch, os.listdir(self._paths.inputs))  # noqa: PTH208
        return [name for name in names if int(name[-32:-16], 16) < before]

    def _path(self, ref: str) -> Path:
        """A bare name is the newest dataset that was given it."""
        ids = [ref] if _ID.fullmatch(ref) else [each for each in self.dataset_ids() if each[:-33] == ref]
        if not ids or not (self._paths.datasets / ids[-1]).exists():
            raise _not_found(ref)
        return self._paths.datasets / ids[-1]

    def _link(self, path: Path, ref: str) -> None:
        try:
            path.hardlink_to(self._path(ref))
        except FileNotFoundError:
            raise _not_found(ref) from None


def _write(path: Path, table: Table, dataset: Dataset) -> None:
    columns = list(table.columns.values())
    stored = [
        _StoredColumn(
            each.name,
            each.untyped,
            each.decimal,
            each.absent_at,
            each.blanks,
            each.decimal_is_stated,
            each.decimal_is_open,
        )
        for each in columns
    ]
    header = _Header(
        FORMAT,
        Raw(msgspec.json.encode(dataset)),
        stored,
        table.first_line,
        table.positional,
        table.warnings,
        table.sha256,
    )
    arrays = {f"cells{index}": in_one_piece(each.cells) for index, each in enumerate(columns)}
    arrays |= {
        f"numbers{index}": in_one_piece(each.numbers) for index, each in enumerate(columns) if each.numbers is not None
    }
    batch = pa.record_batch(arrays, metadata={"fitserve": msgspec.json.encode(header)})
    with pa.ipc.new_file(str(path), batch.schema) as writer:
        writer.write_batch(batch)


def _not_found(ref: str) -> NotFound:
    return NotFound(f"There is no dataset {quoted(ref)}; upload one with POST /v1/datasets.")


def _open(path: Path) -> tuple[Any, mmap.mmap]:
    try:
        with path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return pa.ipc.open_file(pa.py_buffer(mapped)), mapped
    except FileNotFoundError:
        raise _not_found(path.name) from None
    except (pa.ArrowException, OSError, ValueError):
        raise CorruptStore(f"The dataset {path.name} is damaged; delete it and upload it again.") from None


def _header(reader: Any) -> _Header:
    text = reader.schema.metadata[b"fitserve"]
    require_known_format(msgspec.json.decode(text, type=Formatted).format, "The dataset")
    return msgspec.json.decode(text, type=_Header)


def _read(path: Path) -> Table:
    reader, mapped = _open(path)
    header, stored = _header(reader), reader.read_all()
    arrays = dict(zip(stored.column_names, stored.columns, strict=True))
    columns = {
        each.name: Column(
            each.name,
            arrays[f"cells{index}"],
            each.untyped,
            each.decimal,
            arrays.get(f"numbers{index}"),
            each.absent_at,
            each.blanks,
            each.decimal_is_stated,
            each.decimal_is_open,
        )
        for index, each in enumerate(header.columns)
    }
    counted = msgspec.json.decode(header.dataset, type=_Counted)
    is_inline = counted.id == path.parent.name  # A table sent with a job is named after the job's folder.
    release = partial(mapped.madvise, mmap.MADV_DONTNEED)
    return Table(
        columns,
        counted.rows,
        header.source_warnings,
        header.first_line,
        header.positional,
        None,
        release,
        None if is_inline else counted.id,
        header.sha256,
    )
