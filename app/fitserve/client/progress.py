"""A progress bar on standard error, for calls that turn out to be long."""

import time
from typing import Any

_PATIENCE_SECONDS = 1.0


class Display:
    def __init__(self, enabled: bool) -> None:
        self._enabled, self._started = enabled, time.monotonic()
        self._bar: Any = None

    def show(self, description: str, share: float | None) -> None:
        if not self._enabled or time.monotonic() - self._started < _PATIENCE_SECONDS:
            return
        if self._bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

            columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
            self._bar = Progress(*columns, console=Console(stderr=True), transient=True)
            self._bar.add_task("")
            self._bar.start()
        self._bar.tasks[0].total = None if share is None else 1
        self._bar.update(self._bar.task_ids[0], description=description, completed=share or 0)

    def show_job(self, job: dict[str, Any]) -> None:
        shown, spent = dict(job["progress"] or {}), time.monotonic() - self._started
        left = shown.get("seconds_left")
        parts = [
            f"{name.replace('_', ' ')} {value:.4g}" for name, value in shown.items() if isinstance(value, int | float)
        ]
        self.show(", ".join([job["status"].capitalize(), *parts]), None if left is None else spent / (spent + left))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
