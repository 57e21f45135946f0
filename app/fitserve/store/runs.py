"""One run of a job. Its folder, inside the job's input, is its leave to publish.

Whatever the run publishes is written in that folder and then moved into place. So once the folder is withdrawn, by a
cancel or by another worker, the run can change nothing, even if it was frozen and has not heard.
"""

import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from fitserve.store.files import StorePaths, waiting_for_space

_PROGRESS = "progress.json"


class RunFolder:
    def __init__(self, paths: StorePaths, held: str) -> None:
        self._paths, self.path = paths, paths.inputs / held / f"run.{uuid.uuid4().hex}"
        self._has_begun = False

    def begin(self) -> None:
        with suppress(FileNotFoundError):  # The job was cancelled.
            waiting_for_space(self.path.mkdir)
        self._has_begun = True

    @property
    def was_withdrawn(self) -> bool:
        return self._has_begun and not self.path.exists()

    @property
    def has_input(self) -> bool:
        return self.path.parent.exists()

    def withdraw(self) -> None:
        self._paths.withdraw(self.path)

    def withdraw_others(self) -> None:
        withdraw_runs(self._paths, self.path.parent.name, self.path)

    def show(self, progress: dict[str, Any]) -> None:
        with suppress(OSError), self._paths.scratch(self.path) as path:
            path.write_bytes(msgspec.json.encode(progress))
            path.replace(self.path / _PROGRESS)


def withdraw_runs(paths: StorePaths, held: str, spared: Path | None = None) -> None:
    for folder in _runs(paths, held):
        if folder != spared:
            paths.withdraw(folder)


def progress_of(paths: StorePaths, held: str) -> dict[str, Any] | None:
    for folder in _runs(paths, held):
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((folder / _PROGRESS).read_bytes())
    return None


def _runs(paths: StorePaths, held: str) -> list[Path]:
    with suppress(FileNotFoundError):
        return list((paths.inputs / held).glob("run.*"))
    return []
