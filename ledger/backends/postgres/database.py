"""Transactions on PostgreSQL. Writers take turns at the row in `head`, so each tenant has its own lock.

Nothing outlives a transaction: no session setting, prepared statement or advisory lock. That is what
lets it run behind PgBouncer in transaction mode.
"""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from ...errors import CommitInDoubtError, LedgerUnavailableError
from ...location import PostgresUrl
from ...schema import Query
from .session import STATEMENT_ERRORS, BufferedSession, Connection, Session

_POOL_SIZE = 8
_WAIT_SECONDS = 5
_DEFAULTS = {
    "connect_timeout": _WAIT_SECONDS,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "tcp_user_timeout": 20_000,
    "application_name": "quietus",
}
_DURABLY = (
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)

_inherited: list[object] = []
"""The pools of a parent process.

They are kept, since closing one in a child would end the parent's sessions.
"""


class PostgresDatabase:
    FAULTS = (psycopg.Error,)

    def __init__(self, url: PostgresUrl) -> None:
        self.url = url
        try:
            self._options: dict[str, Any] = {**_DEFAULTS, **conninfo_to_dict(url.conninfo)}
        except psycopg.Error:  # Its message quotes the URL.
            raise LedgerUnavailableError(
                f"the URL of {url} is malformed, or has an unknown parameter"
            ) from None
        self._options.update(autocommit=True, prepare_threshold=None, client_encoding="UTF8")
        self._lock, self._thread = threading.Lock(), threading.local()
        self._pool: ConnectionPool[Connection] | None = None
        self._owner = os.getpid()
        place, silence = f'SET LOCAL search_path = "{url.schema}", pg_temp', math.ceil(url.lease * 1000)
        self._begin_read = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {place}"
        # A writer that is paused loses the lock with its lease, even in the midst of a long answer.
        self._begin_side = (
            f"BEGIN ISOLATION LEVEL READ COMMITTED; {place}; "
            f"SET LOCAL idle_in_transaction_session_timeout = {silence}; "
            f"SET LOCAL tcp_user_timeout = {silence}; "
            f"SET LOCAL lock_timeout = {silence + 15_000}"
        )
        self._begin_write = f"{self._begin_side}; {_DURABLY}; SELECT FROM head FOR UPDATE"

    @staticmethod
    def blames_statement(error: Exception) -> bool:
        return isinstance(error, STATEMENT_ERRORS)

    @property
    def current(self) -> Session | None:
        """This thread's open transaction."""
        return getattr(self._thread, "session", None)

    def transaction(self, *, write: bool) -> AbstractContextManager[Session]:
        if write:
            return self._transaction(self._begin_write, "record")
        return self._transaction(self._begin_read, "be read")

    def buffered_transaction(self, first: Sequence[Query]) -> AbstractContextManager[Session]:
        return self._transaction(self._begin_write, "record", lambda each: BufferedSession(each, first))

    def side_transaction(self) -> AbstractContextManager[Session]:
        """Open a transaction that does not take the log's write lock, for a change outside the log."""
        return self._transaction(self._begin_side, "be reached")

    def connect(self) -> Connection:
        """Open a connection outside the pool, which would hide why connecting failed."""
        return psycopg.connect(**self._options)

    def failure(self, action: str, error: Exception) -> str:
        """Return a message with only the error's first line, since later lines may quote a row."""
        why = (
            "the server does not answer" if isinstance(error, PoolTimeout) else str(error).partition("\n")[0]
        )
        return f"the ledger at {self.url} cannot {action}: {why}"

    def close(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def before_fork(self) -> None:
        self._lock.acquire()

    def after_fork(self) -> None:
        if self._owner != os.getpid():
            _inherited.append(self._pool)
            self._pool, self._owner = None, os.getpid()
        self._lock.release()

    @contextmanager
    def _transaction(
        self, begin: str, action: str, kind_of_session: Callable[[Connection], Session] = Session
    ) -> Iterator[Session]:
        if self.current:
            raise LedgerUnavailableError(f"the ledger at {self.url} has a transaction open on this thread")
        committing = False
        try:
            with self._begun(begin, kind_of_session) as session:
                self._thread.session = session
                try:
                    yield session
                    committing = begin is self._begin_write
                    session.commit()
                finally:
                    self._thread.session = None
        except psycopg.Error as error:
            kind = CommitInDoubtError if committing else LedgerUnavailableError
            raise kind(self.failure(action, error)) from None

    @contextmanager
    def _begun(self, begin: str, kind_of_session: Callable[[Connection], Session]) -> Iterator[Session]:
        """Yield a session with its transaction begun.

        After a server restart, each pooled connection fails once.
        """
        for tries_left in reversed(range(_POOL_SIZE + 1)):
            with ExitStack() as stack:
                try:
                    connection = stack.enter_context(self._connection())
                except PoolClosed:  # By another thread, just now.
                    continue
                session = kind_of_session(connection)
                try:
                    session.begin(begin)
                except psycopg.Error:
                    if connection.closed and tries_left:
                        continue
                    raise
                yield session
                return
        raise psycopg.OperationalError("its connections keep being closed")

    def _connection(self) -> AbstractContextManager[Connection]:
        """Return a connection that rolls back any transaction left open.

        An exiting process gets an unpooled connection, because it cannot start a pool's threads.
        """
        with self._lock:
            if not self._pool and threading.main_thread().is_alive():
                self._pool = ConnectionPool(
                    kwargs=self._options,
                    min_size=0,
                    max_size=_POOL_SIZE,
                    num_workers=1,
                    timeout=_WAIT_SECONDS,
                    reconnect_timeout=0.5,
                    open=True,
                )
            pool = self._pool
        return pool.connection() if pool else self.connect()
