"""A SQLite connection that lives in a child process.

Chroma has a SQLite library of its own, and file locks do not keep two libraries in one process apart.
Python's would take Chroma's open transaction for a crashed one, and roll it back. If the parent dies, the
child sees its input end, and its own transaction is rolled back.
"""

import marshal
import sqlite3
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Execute = Callable[..., list[tuple[Any, ...]]]
"""Takes a statement and its parameters, and returns every row."""

_CHILD = """
import marshal, sqlite3, sys
connection = None
while request := marshal.load(sys.stdin.buffer):
    try:
        connection = connection or sqlite3.connect(sys.argv[1], timeout=60, isolation_level=None, uri=True)
        answer = connection.execute(*request).fetchall()
    except sqlite3.Error as error:
        answer = str(error)
    sys.stdout.buffer.write(marshal.dumps(answer))
    sys.stdout.buffer.flush()
"""


@contextmanager
def connect(path: Path) -> Iterator[Execute]:
    """Open a file that must exist. A transaction that is still open at the end is rolled back."""
    command = [sys.executable, "-I", "-S", "-c", _CHILD, f"{path.as_uri()}?mode=rw"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as child:
        requests, answers = child.stdin, child.stdout
        assert requests
        assert answers

        def send(request: Any) -> None:
            requests.write(marshal.dumps(request))
            requests.flush()

        def execute(statement: str, *parameters: object) -> list[tuple[Any, ...]]:
            send((statement, parameters))
            if isinstance(answer := marshal.load(answers), str):
                raise sqlite3.OperationalError(answer)
            return list(answer)

        try:
            yield execute
        finally:
            if child.poll() is None:
                send(None)  # A fork of this process may hold the pipe open.
