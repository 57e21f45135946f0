"""One version's folder: model.json, weights.safetensors for every array in it, and the hashes of its training rows.

Nothing in them can run. The hashes serve promotion alone, so a version is whole without them, and no export has them.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
from msgspec import Raw
from safetensors import SafetensorError

from fitserve.data.row_hashes import RowHashes
from fitserve.errors import CorruptStore
from fitserve.model.model import Model
from fitserve.model.version import Version
from fitserve.store import format_1, format_3, format_4
from fitserve.store.encoders import ENCODER_SUFFIX
from fitserve.store.files import FORMAT, Formatted, require_known_format
from fitserve.store.records import model_from, model_record, version_from, version_record

MANIFEST, WEIGHTS, ROW_HASHES = "model.json", "weights.safetensors", "rows.safetensors"
_DAMAGE = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    SafetensorError,
    msgspec.MsgspecError,
)


class _Manifest(Formatted):
    job: str
    checksums: dict[str, str]  # SHA-256 of the weights file, and of the next two fields as written.
    version: Raw
    model: Raw


def write_version(folder: Path, model: Model, version: Version, job: str, rows: RowHashes | None = None) -> None:
    record, arrays = model_record(model)
    parts = {"version": msgspec.json.encode(version_record(version)), "model": msgspec.json.encode(record)}
    parts[WEIGHTS] = safetensors.numpy.save(arrays)
    checksums = {name: sha256(content).hexdigest() for name, content in parts.items()}
    folder.mkdir()
    (folder / WEIGHTS).write_bytes(parts[WEIGHTS])
    manifest = _Manifest(FORMAT, job, checksums, Raw(parts["version"]), Raw(parts["model"]))
    (folder / MANIFEST).write_bytes(msgspec.json.encode(manifest))
    for pin in model.encoders:
        (folder / f"{pin.checksum}{ENCODER_SUFFIX}").touch()
    if rows is not None:
        arrays = {"hashes": rows.hashes, "columns": np.array([rows.columns]), "bits": np.array([rows.bits])}
        (folder / ROW_HASHES).write_bytes(safetensors.numpy.save(arrays))


def read_row_hashes(folder: Path) -> RowHashes | None:
    with suppress(*_DAMAGE):
        arrays = safetensors.numpy.load((folder / ROW_HASHES).read_bytes())
        return RowHashes(arrays["hashes"], arrays["columns"].item(), arrays["bits"].item())
    return None


def read_job(folder: Path) -> str | None:
    """Names the job that wrote the version, unless it is damaged."""
    with suppress(CorruptStore), _reading(folder, None) as manifest:
        return manifest.job
    return None


def read_version(folder: Path, called: str | None = None) -> Version:
    with _reading(folder, called) as manifest:
        version = _decoded(manifest, "version")
        if manifest.format == 1:
            version = format_1.upgrade_version(version, _decoded(manifest, "model"))
        if manifest.format <= 3:
            version = format_4.upgrade_version(version)
        return version_from(msgspec.convert(version, format_4.Version))


def read_model(folder: Path, called: str | None = None) -> tuple[Model, int]:
    """The model, and its size on disk."""
    with _reading(folder, called) as manifest:
        weights = _checked(manifest, WEIGHTS, (folder / WEIGHTS).read_bytes())
        arrays, model = safetensors.numpy.load(weights), _decoded(manifest, "model")
        if manifest.format == 1:
            model = format_1.upgrade_model(model, _decoded(manifest, "version"), arrays)
        if manifest.format <= 2:
            model = format_3.upgrade_model(model)
        if manifest.format <= 3:
            model = format_4.upgrade_model(model)
        return model_from(msgspec.convert(model, format_4.Model), arrays), len(weights) + len(manifest.model)


@contextmanager
def _reading(folder: Path, called: str | None) -> Iterator[_Manifest]:
    name = called or f"{folder.parent.name}@{folder.name}"
    try:
        text = (folder / MANIFEST).read_bytes()
        require_known_format(msgspec.json.decode(text, type=Formatted).format, name)
        yield msgspec.json.decode(text, type=_Manifest)
    except _DAMAGE as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise CorruptStore(
            f"{name} is damaged ({reason}); restore it from a backup, or delete it and fit again."
        ) from None


def _decoded(manifest: _Manifest, name: str) -> Any:
    return msgspec.json.decode(_checked(manifest, name, getattr(manifest, name)))


def _checked(manifest: _Manifest, name: str, content: Any) -> Any:
    if sha256(content).hexdigest() != manifest.checksums[name]:
        raise ValueError(f"the checksum of {name} does not match")
    return content
