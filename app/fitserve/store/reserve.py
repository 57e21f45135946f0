"""Some space that is held back, so that an index can be replaced on a full disk. Users can then delete to make room."""

from contextlib import suppress
from pathlib import Path

from fitserve.store.files import StorePaths, sync

_FILES, _FILE_BYTES = 8, 2**15


def fill_reserve(paths: StorePaths) -> None:
    for number in range(_FILES):
        if not (spare := paths.reserve / str(number)).exists():
            with suppress(OSError), paths.scratch() as path:
                path.write_bytes(b" " * _FILE_BYTES)
                path.replace(spare)


def write_from_reserve(paths: StorePaths, final: Path, content: bytes) -> bool:
    """Writes over a spare file's own blocks, which no other writer can take first. It is false if none is left."""
    for spare in paths.reserve.iterdir():
        with suppress(FileNotFoundError), paths.scratch() as path:
            with spare.replace(path).open("r+b") as file:
                file.write(content)
                file.truncate()
            sync(path)
            path.replace(final)
            sync(final.parent)
            return True
    return False
