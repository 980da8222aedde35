"""Which processes on other hosts are alive: those that keep renewing a lease.

Only the server's clock is compared, so hosts' clocks may disagree. Unlike a file's lock, a lease can
lapse while its process is merely paused. The process then carries on under its name, and whatever it
finishes late is recorded as late.
"""

import secrets
import threading
import time
import weakref
from contextlib import nullcontext, suppress

from ...errors import LedgerUnavailableError
from .database import PostgresDatabase

_RENEWALS_PER_LEASE = 4
_EXIT_SECONDS = 0.4
"""Shorter than any lease, so it also marks a process that said it was exiting."""
_RENEW = """
INSERT INTO leases VALUES (?, clock_timestamp(), make_interval(secs => ?))
ON CONFLICT (process) DO UPDATE SET renewed = excluded.renewed, length = excluded.length
"""
# Nobody could renew while the server was down.
_ALIVE = """
SELECT 1 FROM leases
WHERE process = ? AND greatest(renewed, pg_postmaster_start_time()) + length > clock_timestamp()
"""
_HAS_LEFT = f"length <= interval '{_EXIT_SECONDS} seconds' AND renewed + length < clock_timestamp()"
_MAY_WAKE = f"SELECT 1 FROM leases WHERE process = ? AND NOT ({_HAS_LEFT})"
_SWEEP = f"DELETE FROM leases WHERE {_HAS_LEFT}"


class Leases:
    def __init__(self, database: PostgresDatabase) -> None:
        self._database, self._length = database, database.url.lease
        self.after_fork()

    def after_fork(self) -> None:
        self._name, self._lock = secrets.token_hex(6), threading.Lock()
        self._renewed: float | None = None
        self._left = False

    def name(self) -> str:
        if not self._database.current:  # Every commit has attended first.
            self.attend()
        return self._name

    def is_alive(self, name: str) -> bool:
        return name == self._name or self._finds(_ALIVE, name)

    def has_ended(self, name: str) -> bool:
        return name != self._name and not self._finds(_MAY_WAKE, name)

    def attend(self) -> None:
        self._renew_if_older(self._length / 2)

    def has_lapsed(self) -> bool:
        return self._age() >= self._length

    def leave(self) -> None:
        """Others need not wait for the whole lease. A later exit handler that writes takes it again."""
        self._left = True
        if not self.has_lapsed():
            with suppress(LedgerUnavailableError), self._lock, self._database.aside() as sql:
                sql.execute(_RENEW, (self._name, _EXIT_SECONDS))
                self._renewed = -self._length

    def _finds(self, query: str, name: str) -> bool:
        current = self._database.current
        with nullcontext(current) if current else self._database.transaction(write=False) as sql:
            return bool(sql.execute(query, (name,)).fetchone())

    def _age(self) -> float:
        return self._length if self._renewed is None else time.monotonic() - self._renewed

    def _renew_if_older(self, seconds: float) -> None:
        if self._age() < seconds:
            return
        with self._lock:
            if self._age() < seconds:
                return
            first, asked = self._renewed is None, time.monotonic()
            with self._database.aside() as sql:
                sql.execute(_RENEW, (self._name, self._length))
                if first:
                    sql.execute(_SWEEP)
            self._renewed = asked
        if first:
            beat = weakref.ref(self), self._length / _RENEWALS_PER_LEASE
            with suppress(RuntimeError):  # The interpreter is shutting down.
                threading.Thread(target=_keep_renewing, args=beat, name="quietus-lease", daemon=True).start()


def _keep_renewing(reference: weakref.ref[Leases], pause: float) -> None:
    while True:
        time.sleep(pause)
        if not (leases := reference()) or leases._left:
            return
        with suppress(LedgerUnavailableError):
            leases._renew_if_older(pause / 2)
        del leases
