"""Open transactions that accept the ledger's SQL, which is written in SQLite's dialect.

Statements that travel together go as one query, with their values written out. In a pipeline, the
server would wait for ever for a paused writer.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import psycopg
from psycopg.adapt import Transformer

from ...schema import Fetched, Query, Rows
from ..protocol import BufferedWriteError
from .write_buffer import WriteBuffer

Connection = psycopg.Connection[Any]
STATEMENT_ERRORS = (psycopg.DataError, psycopg.IntegrityError, psycopg.ProgrammingError)


class Session:
    """Sends each statement at once."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._literal = Transformer(connection).as_literal

    def begin(self, begin: str) -> None:
        self.connection.execute(begin)

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Rows:
        return self.connection.execute(_dialect(statement), parameters)

    def executemany(self, statement: str, parameters: Iterable[Sequence[Any]], /) -> None:
        if statements := [self._written_out(statement, row) for row in parameters]:
            self.connection.execute(b";".join(statements))

    def commit(self) -> None:
        self.connection.commit()

    def _literals(self, parameters: Sequence[Any]) -> tuple[bytes, ...]:
        return tuple([b"NULL" if each is None else self._literal(each) for each in parameters])

    def _written_out(self, statement: str, parameters: Sequence[Any]) -> bytes:
        return _dialect(statement) % self._literals(parameters)


class BufferedSession(Session):
    """Sends the first queries with the `BEGIN`, and writes with the next read or with the `COMMIT`.

    So a read sees every earlier write, and work that reads nothing else takes two round trips.
    """

    def __init__(self, connection: Connection, first: Sequence[Query]) -> None:
        super().__init__(connection)
        self._first, self._buffer = first, WriteBuffer()
        self._answers: dict[Query, Fetched] = {}

    def begin(self, begin: str) -> None:
        queries = [self._written_out(*query) for query in self._first]
        cursor = self.connection.execute(b";".join([begin.encode(), *queries]))
        for _ in range(begin.count(";")):
            cursor.nextset()
        for query in self._first:
            cursor.nextset()
            self._answers[query] = Fetched(cursor.fetchall())

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Rows:
        if self._answers and statement.startswith("SELECT"):
            if answer := self._answers.pop((statement, tuple(parameters)), None):
                return answer
        else:
            self._answers.clear()
        if self._buffer.accepts(template := _dialect(statement)):
            self._buffer.add(template, self._literals(parameters))
            return Fetched([])
        if self._buffer and statement.startswith("SELECT"):
            return self._flush(self._written_out(statement, parameters))
        if self._buffer:  # Keys go as parameters, which the server does not show as a query's text.
            self._flush()
        return super().execute(statement, parameters)

    def executemany(self, statement: str, parameters: Iterable[Sequence[Any]], /) -> None:
        for row in parameters:
            self.execute(statement, row)

    def commit(self) -> None:
        self._flush(b"COMMIT")

    def _flush(self, *then: bytes) -> Rows:
        """Send the buffered writes and one more statement, and return the rows of the last."""
        try:
            cursor = self.connection.execute(b";".join([*self._buffer.take(), *then]))
        except STATEMENT_ERRORS:
            raise BufferedWriteError from None
        while cursor.nextset():
            pass
        return cursor


@functools.lru_cache(1024)
def _dialect(statement: str) -> bytes:
    for ours, theirs in (("%", "%%"), ("?", "%s"), (" AS BLOB)", " AS BYTEA)"), (" IN ()", " IN (NULL)")):
        statement = statement.replace(ours, theirs)
    return statement.encode()
