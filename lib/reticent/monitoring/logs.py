"""One JSON object a line, on stderr."""

import json
import logging
import traceback
from datetime import UTC, datetime
from pathlib import Path


class _JsonFormatter(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": self._service,
            "logger": record.name,
            "message": record.getMessage(),
        }
        return json.dumps(entry)


def log_as_json(service: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter(service))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("reticent", f"reticent_{service}"):
        logging.getLogger(package).setLevel(logging.INFO)


def log_fault(log: logging.Logger, error: BaseException) -> str:
    """Logs where an unforeseen error arose, and returns its name. Its text could quote a record."""
    summary = f"internal error ({type(error).__name__})"
    log.error("%s at %s", summary, where_raised(error))
    return summary


def where_raised(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    return " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
