"""The encoders that the operator allows, and how each is had."""

from dataclasses import dataclass, field
from hashlib import file_digest
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from safetensors import SafetensorError

from fitserve.errors import EncoderUnavailable, InvalidRequest
from fitserve.pretrained.encoder import Encoder
from fitserve.wording import listed, quoted

_FILES = [
    "config.json",
    "model.safetensors",
    "tokenizer.json",
    "preprocessor_config.json",
    "sentence_bert_config.json",
    "modules.json",
    "1_Pooling/config.json",
]


@dataclass(frozen=True)
class Catalogue:
    sources: dict[str, str] = field(default_factory=dict)  # For each name, a Hugging Face id or a folder.
    scratch: Path | None = None

    def name_for(self, asked: str) -> str:
        """A request may also give an allowed encoder's Hugging Face id. It can never name a folder."""
        names = {source: name for name, source in self.sources.items() if not _is_folder(source)}
        if (name := asked if asked in self.sources else names.get(asked)) is None:
            allowed = f"only {listed(self.sources)}" if self.sources else "none"
            detail = f"The encoder {quoted(asked)} is not allowed: this service has {allowed}."
            raise InvalidRequest(f"{detail} Its operator can add one to FITSERVE_ENCODERS.")
        return name

    def fetch(self, name: str) -> Path:
        """Gives the encoder's folder. The network is used only if Hugging Face's cache lacks it."""
        if _is_folder(source := self.sources[name]):
            return Path(source).expanduser()
        from huggingface_hub import snapshot_download

        try:
            folder = Path(snapshot_download(source, allow_patterns=_FILES, local_files_only=True))
            if (folder / "model.safetensors").exists():
                return folder
        except OSError:
            pass
        try:
            return Path(snapshot_download(source, allow_patterns=_FILES))
        except Exception as error:  # The hub's client has many kinds.
            raise EncoderUnavailable(
                f"The encoder {name} could not be downloaded from Hugging Face ({type(error).__name__}). Run `fitserve "
                "fetch` where there is internet and copy its cache to the workers, or give FITSERVE_ENCODERS a folder."
            ) from None

    def open(self, name: str) -> Encoder:
        """The packed file has no name on disk until a model is stored with it."""
        from fitserve.pretrained.packing import pack

        folder = self.fetch(name)
        with TemporaryDirectory(dir=self.scratch) as scratch:
            try:
                pack(folder, path := Path(scratch, "encoder"))
            except (FileNotFoundError, NotADirectoryError):
                detail = "config.json, model.safetensors, and tokenizer.json or preprocessor_config.json"
                raise EncoderUnavailable(f"The encoder {name} lacks a file. Its source must hold {detail}.") from None
            except (ValueError, LookupError, TypeError, RuntimeError, SafetensorError, msgspec.MsgspecError) as error:
                reason = f"it has no {error}" if isinstance(error, KeyError) else error
                raise EncoderUnavailable(f"The encoder {name} cannot be used: {reason}. Choose another.") from None
            return Encoder(path, checksum_of(path))


def checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _is_folder(source: str) -> bool:
    return source.startswith(("/", ".", "~"))
