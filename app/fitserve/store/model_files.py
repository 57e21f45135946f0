"""One version's folder: model.json, and weights.safetensors for every array in it. Nothing in either can run."""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any, Union

import msgspec
import numpy as np
import safetensors.numpy
from msgspec import Raw
from safetensors import SafetensorError

from fitserve.data.arrays import Array
from fitserve.errors import CorruptStore
from fitserve.estimators.registry import ESTIMATORS
from fitserve.model.model import Model
from fitserve.model.version import Version
from fitserve.store.files import FORMAT, Formatted, require_known_format

MANIFEST, WEIGHTS = "model.json", "weights.safetensors"

_PREDICTORS: Any = Union[tuple({kind.predictor for kind in ESTIMATORS.values()})]  # noqa: UP007
_StoredModel: Any = msgspec.defstruct("StoredModel", [("predictor", _PREDICTORS)], bases=(Model,))


class _Manifest(Formatted):
    job: str
    checksums: dict[str, str]  # SHA-256 of the weights file, and of the next two fields as written.
    version: Raw
    model: Raw


def write_version(folder: Path, model: Model, version: Version, job: str) -> None:
    arrays: dict[str, Array] = {}

    def set_aside(value: Any) -> str:
        if not isinstance(value, np.ndarray):
            raise NotImplementedError(type(value))
        arrays[name := str(len(arrays))] = np.require(value, requirements="C")
        return name

    parts = {"version": msgspec.json.encode(version), "model": msgspec.json.encode(model, enc_hook=set_aside)}
    parts[WEIGHTS] = safetensors.numpy.save(arrays)
    checksums = {name: sha256(content).hexdigest() for name, content in parts.items()}
    folder.mkdir()
    (folder / WEIGHTS).write_bytes(parts[WEIGHTS])
    manifest = _Manifest(FORMAT, job, checksums, Raw(parts["version"]), Raw(parts["model"]))
    (folder / MANIFEST).write_bytes(msgspec.json.encode(manifest))


def read_version(folder: Path, called: str | None = None) -> Version:
    with _reading(folder, called) as manifest:
        return msgspec.json.decode(_checked(manifest, "version", manifest.version), type=Version)


def read_model(folder: Path, called: str | None = None) -> tuple[Model, int]:
    """The model, and its size on disk."""
    with _reading(folder, called) as manifest:
        weights = _checked(manifest, WEIGHTS, (folder / WEIGHTS).read_bytes())
        arrays = safetensors.numpy.load(weights)
        described = _checked(manifest, "model", manifest.model)
        model = msgspec.json.decode(described, type=_StoredModel, dec_hook=lambda _, name: arrays[name])
        return model, len(weights) + len(described)


@contextmanager
def _reading(folder: Path, called: str | None) -> Iterator[_Manifest]:
    name = called or f"{folder.parent.name}@{folder.name}"
    try:
        text = (folder / MANIFEST).read_bytes()
        require_known_format(msgspec.json.decode(text, type=Formatted).format, name)
        yield msgspec.json.decode(text, type=_Manifest)
    except (OSError, ValueError, KeyError, TypeError, RecursionError, SafetensorError, msgspec.MsgspecError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise CorruptStore(
            f"{name} is damaged ({reason}); restore it from a backup, or delete it and fit again."
        ) from None


def _checked(manifest: _Manifest, name: str, content: Any) -> Any:
    if sha256(content).hexdigest() != manifest.checksums[name]:
        raise ValueError(f"the checksum of {name} does not match")
    return content
