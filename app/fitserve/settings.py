"""Every setting. Each is also a FITSERVE_* variable."""

from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

Device = Literal["auto", "cpu", "cuda"]

DEFAULT_ENCODERS = (
    "english=sentence-transformers/all-MiniLM-L6-v2,"
    "english-large=sentence-transformers/all-mpnet-base-v2,"
    "multilingual=sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2,"
    "image=facebook/dinov2-small"
)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FITSERVE_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    models: Path = Path("models")
    workers: int = Field(1, ge=0)
    device: Device = "auto"
    api_key: SecretStr | None = None
    predict_key: SecretStr | None = None
    api_key_file: Path | None = None
    queue_url: SecretStr | None = None
    queue_password_file: Path | None = None
    max_job_seconds: float = Field(6 * 3600, gt=0)
    max_job_bytes: int | None = Field(None, gt=0)
    small_job_seconds: float = Field(15, gt=0)
    keep_jobs_days: float = Field(30, gt=0, le=36_500)
    max_requests: int = Field(1000, gt=0)
    max_request_memory_bytes: int | None = Field(None, gt=0)
    stall_seconds: float = Field(60, gt=0)
    max_body_bytes: int = Field(2 * 2**30, gt=0)
    max_rows: int = Field(50_000_000, gt=0)
    max_columns: int = Field(50_000, gt=0)
    max_cells: int = Field(500_000_000, gt=0)
    max_json_bytes: int = Field(2**29, gt=0)
    max_nesting: int = Field(8, gt=0, le=100)
    max_levels: int = Field(2_000_000, gt=1)
    max_queued_jobs: int = Field(1000, gt=0)
    cache_bytes: int = Field(2**29, ge=0)
    encoders: str = DEFAULT_ENCODERS

    @property
    def encoder_sources(self) -> dict[str, str]:
        """Reads a list of `name=source`, in which a source may stand alone. `none` is the empty list."""
        entries = [
            each.strip().rpartition("=") for each in self.encoders.split(",") if each.strip() not in ("", "none")
        ]
        return {name.strip() or Path(source).name: source.strip() for name, _, source in entries}

    def read_keys(self) -> tuple[str | None, str | None]:
        """The one that may do everything, and the one that may only predict."""
        full, limited = (key.get_secret_value() if key else None for key in (self.api_key, self.predict_key))
        return full or (self.api_key_file and self.api_key_file.read_text().strip()) or None, limited
