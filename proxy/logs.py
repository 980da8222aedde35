"""The sidecar's log: one JSON object a line, on standard error.

A path, a query, an error's message and a library's log line can each hold an id, a memory or a
key. So a request is logged by its route's template, an error by its class and place, and a
library's line by its source alone.
"""

import logging
import os
import sys
import traceback
from contextlib import suppress
from datetime import UTC, datetime

import orjson

from ..adapters.calls import error_class

_logger = logging.getLogger("quietus")
_logs_requests = False


def start_logging(*, requests: bool) -> None:
    """Take over this process's logging."""
    global _logs_requests
    _logs_requests = requests
    for logger in logging.root.manager.loggerDict.values():
        if isinstance(logger, logging.Logger):
            logger.handlers, logger.propagate = [], True
    logging.basicConfig(handlers=[_JsonLines()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)


def log_request(store: str, method: str, route: str, status: int, seconds: float) -> None:
    """Log one request. This bypasses `logging`, which costs several times as much."""
    if _logs_requests:
        milliseconds = int(seconds * 1e6) / 1e3
        _write("info", "request", store=store, method=method, route=route, status=status, ms=milliseconds)


def log_fault(error: BaseException) -> None:
    _logger.error("unexpected %s at %s", error_class(error), _place(error))


class _JsonLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields = {"logger": record.name}
        if record.name.partition(".")[0] == "quietus":
            fields["message"] = record.getMessage().encode(errors="replace").decode()
        else:
            fields["source"] = f"{record.filename}:{record.lineno}"
        if record.exc_info and (error := record.exc_info[1]):
            fields["error"] = f"{error_class(error)} at {_place(error)}"
        _write(record.levelname.lower(), "log", **fields)


def _place(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    return " < ".join(f"{os.path.basename(frame.filename)}:{frame.lineno}" for frame in reversed(frames))


def _write(level: str, event: str, **fields: object) -> None:
    """Write a line in one system call, so that workers' lines never mix. A closed log stops no request."""
    line = {"time": datetime.now(UTC), "level": level, "event": event, **fields}
    with suppress(OSError):
        os.write(sys.stderr.fileno(), orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z))
