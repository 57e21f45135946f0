"""A version as one zip file, to move it between stores."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

from fitserve.errors import CorruptStore, UnreadableData
from fitserve.model.model import Model
from fitserve.model.version import Version
from fitserve.store.encoders import EncoderStore, checked, copy_encoder
from fitserve.store.files import StorePaths, remove
from fitserve.store.model_files import MANIFEST, WEIGHTS, read_model, read_version


def write_archive(folder: Path, file: IO[bytes], encoders: EncoderStore | None) -> None:
    """With `encoders`, it carries those that the model needs."""
    model, _ = read_model(folder)  # Damage is found here, and not after it has been copied elsewhere.
    with ZipFile(file, "w") as archive:
        for name in (MANIFEST, WEIGHTS):
            archive.write(folder / name, name)
        for pin in {pin.checksum: pin for pin in model.encoders}.values():
            if encoders is not None:
                encoders.attach(pin)
                with archive.open(encoders.path(pin).name, "w", force_zip64=True) as member:
                    copy_encoder(pin, member)


def read_archive(
    file: IO[bytes], paths: StorePaths, encoders: EncoderStore, require_bytes: Callable[[int], None]
) -> tuple[Model, Version]:
    """Only the members that a model has are read, so no name in the archive ever becomes a path."""
    with paths.scratch() as folder:
        folder.mkdir()
        try:
            with ZipFile(file) as archive:
                require_bytes(sum(archive.getinfo(name).file_size for name in (MANIFEST, WEIGHTS)))
                for name in (MANIFEST, WEIGHTS):
                    (folder / name).write_bytes(archive.read(name))
                model, _ = read_model(folder, "The archive")
                for pin in model.encoders:
                    if (name := encoders.path(pin).name) not in archive.namelist():
                        encoders.attach(pin)
                        continue
                    require_bytes(archive.getinfo(name).file_size)
                    remove(folder / name)  # Another column may have this file open already.
                    pin.holding(checked(Path(archive.extract(name, folder)), pin))
            return model, read_version(folder, "The archive")
        except (BadZipFile, KeyError, zlib.error, RuntimeError, EOFError, ValueError):
            raise UnreadableData(f"The body is not a whole export: a zip file of {MANIFEST} and {WEIGHTS}.") from None
        except CorruptStore as error:
            raise UnreadableData(error.detail) from None
