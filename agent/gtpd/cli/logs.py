"""Structured logs: an event and its fields, as one line of JSON. No neighbour can make them grow quickly."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from logging.handlers import RotatingFileHandler
from pathlib import Path

from gtpd.files import writing

MAX_LOG_BYTES = 1 << 20
# An event about one neighbour is logged this many times in a window; the next one says how many were not.
BURST, WINDOW_SECONDS = 3, 60.0
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def _fields(record: logging.LogRecord) -> dict[str, object]:
    return {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "event": record.getMessage()}
        trace = {"traceback": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps(line | _fields(record) | trace, default=str)


class ForPeople(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = (f"{name}={json.dumps(value, default=str)}" for name, value in _fields(record).items())
        return " ".join([self.formatTime(record, "%H:%M:%S"), record.getMessage(), *fields])


class Throttle(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._windows: dict[object, tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        fields = vars(record)
        if not record.name.startswith("gtpd."):
            # A library's complaints may be any caller's doing.
            key: object = record.name
        elif "neighbour" in fields or "reason" in fields:
            key = (record.msg, fields.get("neighbour"), fields.get("reason"))
        else:
            return True
        began, seen = self._windows.get(key, (record.created, 0))
        if record.created - began > WINDOW_SECONDS:
            if seen > BURST:
                record.not_logged = seen - BURST
            began, seen = record.created, 0
        self._windows[key] = began, seen + 1
        return seen < BURST


def _not_for_file_only(record: logging.LogRecord) -> bool:
    # The command line prints the fatal error itself, and it should appear once.
    return record.levelno < logging.CRITICAL


@contextmanager
def logging_to(path: Path, *, quiet: bool) -> Iterator[None]:
    """Logs to `path` and, unless quiet, to standard error: readably on a terminal, else as JSON too."""
    with writing(path):
        handlers: list[logging.Handler] = [RotatingFileHandler(path, maxBytes=MAX_LOG_BYTES, backupCount=1)]
    handlers[0].setFormatter(JsonLines())
    if not quiet:
        handlers.append(logging.StreamHandler())
        handlers[1].setFormatter(ForPeople() if sys.stderr.isatty() else JsonLines())
        handlers[1].addFilter(_not_for_file_only)
    # A full disk is reported once, by the write that it stops, and not by every log line.
    logging.raiseExceptions = False
    logging.getLogger("gtpd").setLevel(logging.INFO)
    for handler in handlers:
        handler.addFilter(Throttle())
        logging.root.addHandler(handler)
    try:
        yield
    finally:
        for handler in handlers:
            logging.root.removeHandler(handler)
            handler.close()
