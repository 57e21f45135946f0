"""A zip of pictures in a folder for each class, or of one table. Nothing is extracted under a name of its own."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO
from zipfile import BadZipFile, ZipFile, ZipInfo

import pyarrow as pa

from fitserve.data.pictures import FORMAT_NAMES, SUFFIXES
from fitserve.data.readers.limits import Limits
from fitserve.data.table import Column, Table
from fitserve.errors import UnreadableData
from fitserve.notices import Notice
from fitserve.wording import counted, listed
from fitserve.workload import claim

FILE_COLUMN = "file"
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}


@contextmanager
def opened(file: IO[bytes]) -> Iterator[tuple[ZipFile, dict[PurePosixPath, ZipInfo]]]:
    """Also gives its files in order, without those that systems hide."""
    try:
        with ZipFile(file) as archive:
            entries = {
                PurePosixPath(each.filename.replace("\\", "/")): each
                for each in archive.infolist()
                if not each.is_dir()
            }
            visible = (
                path for path in sorted(entries) if not any(part.startswith((".", "__MACOSX")) for part in path.parts)
            )
            yield archive, {path: entries[path] for path in visible}
    except (BadZipFile, zlib.error, RuntimeError, EOFError, ValueError) as error:
        raise UnreadableData(f"The body is not a whole, unencrypted zip file: {error}") from None


def is_picture_file(path: PurePosixPath) -> bool:
    return path.suffix.lower() in SUFFIXES


def read_folders(file: IO[bytes], limits: Limits) -> Table:
    """The columns are `file`, `image` and `label`."""
    with opened(file) as (archive, entries):
        paths = list(filter(is_picture_file, entries))
        limits.require_shape(len(paths), 3)
        limits.require_bytes(size := sum(entries[path].file_size for path in paths))
        claim("pictures", 2 * size)  # They are held as bytes, and then as a column.
        images = [archive.read(entries[path]) for path in paths]
    if not paths:
        raise UnreadableData(f"The zip file holds neither one table nor a folder of {FORMAT_NAMES} for each class.")
    cells = {
        FILE_COLUMN: list(map(str, paths)),
        "image": images,
        "label": _labels([path.parent.parts for path in paths]),
    }
    others = [str(path) for path in entries if not is_picture_file(path)]
    notices = [Notice("rows_skipped", f"Skipped {counted(len(others), 'file')} that is no picture: {listed(others)}.")]
    types = {FILE_COLUMN: pa.large_string(), "image": pa.large_binary(), "label": pa.large_string()}
    columns = {name: Column(name, pa.chunked_array([values], types[name])) for name, values in cells.items()}
    return Table(columns, len(paths), notices if others else [])


def _labels(folders: list[tuple[str, ...]]) -> list[str | None]:
    """The classes are the top folders, under any that holds them all and any that part train from test."""
    depth, deepest = 0, max(map(len, folders))
    while depth < deepest - 1:
        names = {each[depth].lower() for each in folders if len(each) > depth}
        if len(names) > 1 and not names <= _SPLITS:
            break
        depth += 1
    return [each[depth] if len(each) > depth else None for each in folders]
