"""The log: one JSON object a line, on standard error."""

import json
import logging
import sys
import traceback
from contextlib import suppress
from datetime import UTC, datetime

import orjson


def log(level: str, event: str, **fields: object) -> None:
    """Written directly, since `logging` would take a tenth of a small request's time.

    The JSON is ASCII, so nothing that a caller sends can start a line or steer a terminal.
    """
    record = {"time": datetime.now(UTC), "level": level, "event": event, **fields}
    try:
        line = orjson.dumps(record).decode("ascii")
    except (TypeError, UnicodeDecodeError):  # the slower one can escape any text
        line = json.dumps(record, default=datetime.isoformat, separators=(",", ":"))
    with suppress(OSError):  # a full disk or a closed pipe must not fail the request
        sys.stderr.write(line + "\n")


def capture_libraries() -> None:
    """Give warnings, and what libraries log, the same form."""
    logging.basicConfig(level=logging.WARNING, handlers=[_Handler()], force=True)
    logging.captureWarnings(True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields = {"logger": record.name, "message": record.getMessage()}
        if record.exc_info:
            fields["traceback"] = "".join(traceback.format_exception(*record.exc_info))
        log(record.levelname.lower(), "message", **fields)
