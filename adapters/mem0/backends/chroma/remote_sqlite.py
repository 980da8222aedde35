"""A SQLite connection that lives in a child process.

Chroma has a SQLite library of its own, and file locks do not keep two libraries in one process apart.
Python's would take Chroma's open transaction for a crashed one, and roll it back.

The child holds no lock between requests, so a transaction is one request. Chroma keeps the GIL while it
waits for a lock, and this process could then never send the commit. If this process has died or given up
by the end of the transaction, the child rolls it back.
"""

import marshal
import sqlite3
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

Rows = list[tuple[Any, ...]]
Statement = tuple[str, *tuple[object, ...]]
"""The SQL, and its parameters."""

_CHILD = """
import marshal, select, sqlite3, sys

def execute(statement):
    return connection.execute(statement[0], statement[1:]).fetchall()

def commit(changes, provided):
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if is_unchanged := all(execute(statement) == rows for statement, rows in provided):
            for statement in changes:
                execute(statement)
        if select.select([sys.stdin], [], [], 0)[0]:
            sys.exit()
    return is_unchanged

connection = None
while request := marshal.load(sys.stdin.buffer):
    try:
        connection = connection or sqlite3.connect(sys.argv[1], timeout=60, isolation_level=None, uri=True)
        answer = {"execute": execute, "commit": commit}[request[0]](*request[1:])
    except sqlite3.Error as error:
        answer = str(error)
    sys.stdout.buffer.write(marshal.dumps(answer))
    sys.stdout.buffer.flush()
"""


class Connection:
    def __init__(self, requests: IO[bytes], answers: IO[bytes]) -> None:
        self._requests, self._answers = requests, answers
        self._noted: list[tuple[Statement, Rows]] | None = None

    def execute(self, statement: str, *parameters: object) -> Rows:
        """Run one statement by itself, and return every row."""
        rows: Rows = self._ask("execute", (statement, *parameters))
        if self._noted is not None:
            self._noted.append(((statement, *parameters), rows))
        return rows

    @contextmanager
    def noting(self) -> Iterator[list[tuple[Statement, Rows]]]:
        """Collect the statements that are run within, each with its rows, for `commit`."""
        self._noted = []
        try:
            yield self._noted
        finally:
            self._noted = None

    def commit(self, changes: Sequence[Statement], provided: Sequence[tuple[Statement, Rows]] = ()) -> bool:
        """Make the changes in one transaction, or return False if a `provided` read now gives other rows."""
        return bool(self._ask("commit", changes, provided))

    def _ask(self, *request: Any) -> Any:
        _send(self._requests, request)
        if isinstance(answer := marshal.load(self._answers), str):
            raise sqlite3.OperationalError(answer)
        return answer


@contextmanager
def connect(path: Path) -> Iterator[Connection]:
    """Open a file that must exist."""
    command = [sys.executable, "-I", "-S", "-c", _CHILD, f"{path.as_uri()}?mode=rw"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as child:
        assert child.stdin
        assert child.stdout
        try:
            yield Connection(child.stdin, child.stdout)
        finally:
            if child.poll() is None:
                _send(child.stdin, None)  # A fork of this process may hold the pipe open.


def _send(requests: IO[bytes], request: Any) -> None:
    requests.write(marshal.dumps(request))
    requests.flush()
