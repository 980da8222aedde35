"""Telling which processes on other hosts are alive: a live process keeps renewing a lease.

Only the server's clock is compared, so hosts' clocks may disagree. Unlike a file's lock, a lease can
lapse while its process is merely paused. The process then carries on under its name, and whatever it
finishes late is recorded as late.

Closing the ledger stops the renewals, but not while the log relies on this process. Governors share a
ledger, and an erasure does not wait for a dead process's writes or copies. Only an exit marks a
process as ended.
"""

import secrets
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from ...errors import LedgerUnavailableError
from .database import PostgresDatabase

_RENEWALS_PER_LEASE = 4
_EXIT_SECONDS = 0.4
"""The last lease of a process that is exiting. No other lease is this short, so it marks the exit."""
_RENEW = """
INSERT INTO leases VALUES (?, clock_timestamp(), make_interval(secs => ?))
ON CONFLICT (process) DO UPDATE SET renewed = excluded.renewed, length = excluded.length
"""
# A lease counts from the server's start at the earliest, since nobody could renew while it was down.
_STANDS = "greatest(renewed, pg_postmaster_start_time()) + length > clock_timestamp()"
_ALIVE = f"SELECT 1 FROM leases WHERE process = ? AND {_STANDS}"
_HAS_LEFT = f"length <= interval '{_EXIT_SECONDS} seconds' AND renewed + length < clock_timestamp()"
_MAY_WAKE = f"SELECT 1 FROM leases WHERE process = ? AND NOT ({_HAS_LEFT})"
_SWEEP = f"DELETE FROM leases WHERE {_HAS_LEFT}"
# A write in flight, copies in a client's memory, a replica that erasures wait for, or a job's lease.
_RELIED_ON = """
SELECT 1 FROM entries WHERE idx IN (
    SELECT idx FROM unsettled
    UNION SELECT idx FROM standing WHERE (name >= 'instance/' AND name < 'instance0')
        OR (name >= 'fork/' AND name < 'fork0') OR (name >= 'ephemeral/' AND name < 'ephemeral0')
        OR (name >= 'listener/' AND name < 'listener0') OR (name >= 'lease/' AND name < 'lease0')
) AND position(? IN body) > 0 LIMIT 1
"""


class Leases:
    def __init__(self, database: PostgresDatabase) -> None:
        self._database, self._length = database, database.url.lease
        self.after_fork()

    def after_fork(self) -> None:
        self._name, self._lock = secrets.token_hex(6), threading.Lock()
        self._renewed: float | None = None
        self._left = self._closed = False
        self._renewer_lock = threading.Lock()  # Never held during I/O.
        self._renewer: _Renewer | None = None
        self._uses = 0
        self._blocks: set[object] = set()

    def name(self) -> str:
        self._closed = False  # The caller may put the name on record, so the ledger is in use again.
        if not self._database.current:  # Inside a commit, the lease has just been renewed.
            self.renew()
        return self._name

    def is_alive(self, name: str) -> bool:
        return name == self._name or self._finds(_ALIVE, name)

    def alive(self) -> list[str]:
        with self._database.transaction(write=False) as sql:
            return [name for (name,) in sql.execute(f"SELECT process FROM leases WHERE {_STANDS}").fetchall()]

    def has_ended(self, name: str) -> bool:
        return name != self._name and not self._finds(_MAY_WAKE, name)

    def renew(self) -> None:
        self._renew_if_older(self._length / 2)
        self.keep_renewing()

    def keep_renewing(self) -> None:
        with self._renewer_lock, suppress(RuntimeError):  # The interpreter is shutting down.
            self._uses += 1
            if not (self._renewer or self._left):
                renewer = _Renewer(self, self._length / _RENEWALS_PER_LEASE)
                renewer.start()
                self._renewer = renewer

    def has_lapsed(self) -> bool:
        return self._age() >= self._length

    @contextmanager
    def kept_alive(self) -> Iterator[None]:
        self._blocks.add(block := object())
        try:
            self.renew()
            yield
        finally:
            self._blocks.discard(block)

    def close(self) -> None:
        self._closed = True
        with suppress(LedgerUnavailableError):  # The renewer asks again once the server answers.
            if renewer := self._stop_if_idle():
                renewer.join()

    def leave(self) -> None:
        """Shorten the lease, so that others need not wait for it. A later write takes a whole one again."""
        with self._renewer_lock:
            self._left = True
            self._stop_renewer()
        if not self.has_lapsed():
            with suppress(LedgerUnavailableError), self._lock, self._database.side_transaction() as sql:
                sql.execute(_RENEW, (self._name, _EXIT_SECONDS))
                self._renewed = -self._length

    def tick(self, pause: float) -> None:
        """Take one of the renewer's turns."""
        self._renew_if_older(pause / 2)
        if self._closed and self._stop_if_idle():
            self._database.close()

    def _stop_if_idle(self) -> "_Renewer | None":
        """Stop and return the renewer, unless the log relies on this process.

        The query may miss a commit that is under way. That commit then calls `keep_renewing`, which
        either changes `_uses` before the check below or starts a new renewer after it.
        """
        uses = self._uses
        mention = f'"process":"{self._name}"'.encode()
        if not self._renewer or self._blocks or self._finds(_RELIED_ON, mention):
            return None
        with self._renewer_lock:
            return self._stop_renewer() if self._closed and self._uses == uses else None

    def _stop_renewer(self) -> "_Renewer | None":
        renewer, self._renewer = self._renewer, None
        if renewer:
            renewer.stopped.set()
        return renewer

    def _finds(self, query: str, parameter: str | bytes) -> bool:
        current = self._database.current
        with nullcontext(current) if current else self._database.transaction(write=False) as sql:
            return bool(sql.execute(query, (parameter,)).fetchone())

    def _age(self) -> float:
        return self._length if self._renewed is None else time.monotonic() - self._renewed

    def _renew_if_older(self, seconds: float) -> None:
        if self._age() < seconds:
            return
        with self._lock:
            if self._age() < seconds:
                return
            asked = time.monotonic()
            with self._database.side_transaction() as sql:
                sql.execute(_RENEW, (self._name, self._length))
                if self._renewed is None:
                    sql.execute(_SWEEP)
            self._renewed = asked


class _Renewer(threading.Thread):
    """Renews a lease until it is stopped, or until its ledger is freed without having been closed."""

    def __init__(self, leases: Leases, pause: float) -> None:
        super().__init__(name="quietus-lease", daemon=True)
        self._leases, self._pause, self.stopped = weakref.ref(leases), pause, threading.Event()

    def run(self) -> None:
        while not self.stopped.wait(self._pause) and (leases := self._leases()):
            with suppress(LedgerUnavailableError):
                leases.tick(self._pause)
            del leases
