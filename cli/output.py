"""All that a command prints, and how it ends.

Results go to standard output, and everything else to standard error. With `--json` the result is
exactly one document, even on an error. Text is never markup, and never reaches the terminal raw.
"""

import json
import logging
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..adapters.calls import error_class
from ..ledger import QuietusError
from .status import Status

_FIRST_REPORT, _LATER_REPORTS = 2, 5
_UNWRAPPED = 10_000


def printable(value: object) -> str:
    """Return the value's text, with control characters, line breaks and direction marks escaped."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(value))


def styled(value: object, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text(printable("-" if value is None else value), style)


class Output:
    """`line` and `table` print only without `--json`, and `document` and `array` only with it."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.status = Status.OK
        self.stream = sys.stdout
        self._documented = False
        self._console = Console(file=self.stream, width=None if self.stream.isatty() else _UNWRAPPED)

    def line(self, *parts: object) -> None:
        if not self.as_json:
            self._console.print(Text.assemble(*map(styled, parts)), soft_wrap=True)

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        if self.as_json:
            return
        columns = (Column(styled(header), overflow="fold") for header in headers)
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
        for row in rows:
            table.add_row(*map(styled, row))
        self._console.print(table)

    def document(self, value: Any) -> None:
        if self.as_json and not self._documented:
            self._documented = True
            print(json.dumps(value, indent=2), file=self.stream)

    def array(self, items: Iterable[Any]) -> None:
        """Print a JSON array of any length. It is spooled first, so that an error prints no partial array."""
        if not self.as_json:
            return
        with tempfile.SpooledTemporaryFile(2**24, "w+") as spool:
            for index, item in enumerate(items):
                spool.write(f"{',' if index else ''}\n{json.dumps(item)}")
            spool.seek(0)
            self._documented = True
            self.stream.write("[")
            shutil.copyfileobj(spool, self.stream)
            self.stream.write("\n]\n")

    def note(self, text: str) -> None:
        print(printable(text), file=sys.stderr)

    def error(self, code: str, message: str) -> None:
        self.note(f"quietus: {message}")
        self.document({"error": {"code": code, "message": message}})

    @contextmanager
    def progress(self, doing: str) -> Iterator[Callable[[int, int], None]]:
        """Report on work that takes a while. Call the yielded function with the count done and the total."""
        began, ended, count = time.monotonic(), threading.Event(), ""

        def advance(done: int, total: int) -> None:
            nonlocal count
            count = f" {done:,} of {total:,}"

        def report() -> None:
            pause = _FIRST_REPORT
            while not ended.wait(pause):
                self.note(f"{doing}...{count} ({time.monotonic() - began:.0f} s)")
                pause = _LATER_REPORTS

        reporter = threading.Thread(target=report, daemon=True)
        reporter.start()
        try:
            yield advance
        finally:
            ended.set()
            reporter.join()


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


@contextmanager
def reporting(as_json: bool) -> Iterator[Output]:
    """Run a command's body, then exit with the output's `status`. An error is printed as one line."""
    out, logger, notes = Output(as_json), logging.getLogger("quietus"), _Notes(logging.WARNING)
    logger.addHandler(notes)
    try:
        with redirect_stdout(sys.stderr):
            yield out
        out.stream.flush()
    except BrokenPipeError:  # As under `| head`. What is still buffered has nowhere to go.
        os.dup2(os.open(os.devnull, os.O_WRONLY), out.stream.fileno())
        out.status = out.status or Status.REFUSED
    except Exception as error:
        if os.environ.get("QUIETUS_DEBUG"):
            raise
        out.error(*describe(error))
        out.status = Status.of_error(error)
    finally:
        logger.removeHandler(notes)
    raise typer.Exit(out.status)


def describe(error: Exception) -> tuple[str, str]:
    if isinstance(error, QuietusError):
        return error.code, str(error)
    if isinstance(error, OSError):
        return "system_error", str(error)
    # Its message may hold a memory's text or a credential.
    return "unexpected", f"unexpected {error_class(error)}: set QUIETUS_DEBUG=1 to see where"
