"""The ledger's tables in one SQLite file.

One connection serves the process, and every transaction is short, so no reader holds the journal
back. SQLite's locks do not survive a fork: the connection is closed before one, and opened again
by whoever next needs it.
"""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from ...errors import LedgerDownError, LedgerUnavailableError
from ...schema import SCHEMA_VERSION, TABLES, Query, Sql

_BUSY_SECONDS = 10
_STATEMENT_CODES = (
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_CONSTRAINT,
    sqlite3.SQLITE_MISMATCH,
    sqlite3.SQLITE_TOOBIG,
)


class SqliteDatabase:
    FAULTS = (sqlite3.Error, OSError)

    def __init__(self, path: Path) -> None:
        self._path, self._name = path, str(path)
        self._inode = path.stat().st_ino
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None

    @staticmethod
    def create(path: Path, note: str, wrapped_lookup_key: bytes) -> None:
        path.touch(mode=0o600)
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.executescript(f"BEGIN; {TABLES.format(clustered='WITHOUT ROWID')}")
            connection.execute("INSERT INTO ledger VALUES (?, ?)", (SCHEMA_VERSION, wrapped_lookup_key))
            connection.execute("INSERT INTO head VALUES (?, 1)", (note,))

    @staticmethod
    def blames_statement(error: Exception) -> bool:
        code: int = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
        return isinstance(error, sqlite3.Error) and code & 0xFF in _STATEMENT_CODES

    def is_in_place(self) -> bool:
        """Return False once the file is deleted or replaced, since commits to the open file would be lost."""
        try:
            return os.stat(self._name).st_ino == self._inode
        except OSError:
            return False

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Sql]:
        with self._lock:
            if not self.is_in_place():
                raise LedgerUnavailableError(f"{self._path} was removed or replaced while in use")
            try:
                connection = self._connection or self._connect()
                if connection.in_transaction:
                    raise sqlite3.ProgrammingError("this thread already has a transaction open")
                try:
                    connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                    yield connection
                    connection.execute("COMMIT")
                finally:
                    if connection.in_transaction:
                        connection.execute("ROLLBACK")
            except self.FAULTS as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_READONLY:
                    self.close()  # A read-only connection stays so, even once the folder is writable.
                is_locked = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                kind = LedgerDownError if is_locked else LedgerUnavailableError
                raise kind(self.failure("record" if write else "be read", error)) from error

    def buffered_transaction(self, first: Sequence[Query]) -> AbstractContextManager[Sql]:
        return self.transaction(write=True)  # There are no round trips to save.

    def failure(self, action: str, error: Exception) -> str:
        return f"the ledger at {self._path.parent} cannot {action}: {error}"

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    def before_fork(self) -> None:
        self._lock.acquire()
        self.close()

    def after_fork(self) -> None:
        self._lock.release()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self._path.as_uri()}?mode=rw",
            uri=True,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")
        self._connection = connection
        return connection
