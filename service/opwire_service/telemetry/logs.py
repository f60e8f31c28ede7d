"""The log: one JSON object a line, on standard error."""

import json
import logging
import sys
import traceback
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime

import orjson


def log(level: str, event: str, **fields: object) -> None:
    write([{"time": datetime.now(UTC), "level": level, "event": event, **fields}])


def write(records: Iterable[Mapping[str, object]]) -> None:
    """Write to the stream itself, as `logging` would take a tenth of a small request's time."""
    with suppress(OSError):  # a full disk or a closed pipe must not fail a request
        sys.stderr.write("".join(map(_line, records)))


def _line(record: Mapping[str, object]) -> str:
    """ASCII, so that nothing that a caller sends can start a line or steer a terminal."""
    try:
        return orjson.dumps(record).decode("ascii") + "\n"
    except (TypeError, UnicodeDecodeError):  # `json` is slower, but can escape any text
        return json.dumps(record, default=datetime.isoformat, separators=(",", ":")) + "\n"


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
