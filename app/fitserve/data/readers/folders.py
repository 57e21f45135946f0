"""A zip of pictures in a folder for each class. Nothing is extracted to disk."""

import zlib
from pathlib import PurePosixPath
from typing import IO
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from fitserve.data.readers.limits import Limits
from fitserve.data.table import Column, Table
from fitserve.errors import UnreadableData
from fitserve.notices import Notice
from fitserve.wording import counted, listed
from fitserve.workload import claim

_PICTURES = (".png", ".jpg", ".jpeg")


def read_folders(file: IO[bytes], limits: Limits) -> Table:
    """The columns are `file`, `image` and `label`, the name of the picture's own folder."""
    try:
        with ZipFile(file) as archive:
            entries = {
                PurePosixPath(entry.filename.replace("\\", "/")): entry
                for entry in archive.infolist()
                if not entry.is_dir()
            }
            visible = sorted(
                path for path in entries if not any(part.startswith((".", "__MACOSX")) for part in path.parts)
            )
            paths = [path for path in visible if path.suffix.lower() in _PICTURES]
            limits.require_shape(len(paths), 3)
            limits.require_bytes(size := sum(entries[path].file_size for path in paths))
            claim("pictures", 2 * size)  # They are held as bytes, and then as a column.
            images = [archive.read(entries[path]) for path in paths]
    except (BadZipFile, zlib.error, RuntimeError, EOFError, ValueError) as error:
        raise UnreadableData(f"The body is not a whole, unencrypted zip file: {error}") from None
    if not paths:
        raise UnreadableData("The zip file holds no PNG or JPEG; give it a folder of pictures for each class.")
    cells = {"file": list(map(str, paths)), "image": images, "label": [path.parent.name or None for path in paths]}
    others = [str(path) for path in visible if path.suffix.lower() not in _PICTURES]
    notices = [
        Notice("rows_skipped", f"Skipped {counted(len(others), 'file')} that is no PNG or JPEG: {listed(others)}.")
    ]
    types = {"file": pa.large_string(), "image": pa.large_binary(), "label": pa.large_string()}
    columns = {name: Column(name, pa.chunked_array([values], types[name])) for name, values in cells.items()}
    return Table(columns, len(paths), notices if others else [])
