"""Logs as a JSON object a line, or as plain lines on a terminal."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

_FIELDS = ("request_id", "method", "route", "status", "seconds", "job", "worker")


_FRAMES, _MESSAGE_CHARACTERS = 12, 2000


def _cut(message: str) -> str:
    """Keeps both ends, since a message from another process is a traceback that ends in its cause."""
    half = _MESSAGE_CHARACTERS // 2
    return message if len(message) <= _MESSAGE_CHARACTERS else f"{message[:half]} … {message[-half:]}"


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = {name: getattr(record, name) for name in _FIELDS if hasattr(record, name)}
        if record.exc_info and (error := record.exc_info[1]):
            frames = [
                f"{frame.filename}:{frame.lineno} {frame.name}" for frame in traceback.extract_tb(error.__traceback__)
            ]
            fields |= {"error": type(error).__name__, "detail": _cut(str(error)), "frames": frames[-_FRAMES:]}
            if error.__cause__ is not None:
                fields["cause"] = f"{type(error.__cause__).__name__}: {_cut(str(error.__cause__))}"
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        if sys.stderr.isatty():
            return " ".join([time[11:19], record.getMessage(), *(f"{name}={value}" for name, value in fields.items())])
        return json.dumps({"time": time, "level": record.levelname.lower(), "message": record.getMessage()} | fields)


def set_up_logs() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for name in ("fitserve", "uvicorn.error"):
        logging.getLogger(name).setLevel(logging.INFO)
    logging.getLogger("dbos").addHandler(handler)
    logging.getLogger("dbos").propagate = False
