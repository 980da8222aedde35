"""One process's session with one store: the reads that wait in memory, and the thread that commits them.

`add` is on a read's path, so it never waits for the ledger. The thread ends when nothing waits. What does not
fit in the buffer is counted, and becomes a gap.
"""

import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...adapters.calls import error_class
from ...ledger import Ledger
from ...ledger.commit.prefetch import Prefetching
from ...ledger.location import PostgresUrl
from ...ledger.transaction import Transaction
from ..log.entries import ReaderEntry, read_fact
from ..state.fence import fence_fact
from .batches import Records, Seen, append_batch, by_person, in_parts, log_time
from .expiry import expire_reads
from .markers import Marker
from .sessions import (
    BUFFER_FULL,
    LOGGING_OFF,
    append_gap,
    begin_logging,
    close_abandoned,
    end_session,
    gap_fact,
    session_fact,
)

BATCH_SECONDS = 1.0
BUFFER_SIZE = 200_000
"""How many reads and returned rows, together, may wait."""
_UPKEEP_SECONDS = 60

logger = logging.getLogger("quietus")


@dataclass(frozen=True)
class Target:
    """Where a session is recorded."""

    ledger: Ledger
    place: str
    reads_unlogged: bool
    """This process also has a client of the place with logging off."""


@dataclass
class _Dropped:
    first: float
    last: float
    count: int = 0


class Recorder:
    def __init__(
        self,
        location: Path | PostgresUrl,
        store: str,
        days: float | None,
        since: float,
        find: Callable[[], Target],
    ) -> None:
        """With no `days`, record only that this process reads. `find` may wait for the ledger, or raise."""
        self.location, self.days, self._store = location, days, store
        self._find: Callable[[], Target] | Target = find
        self._session, self._through = secrets.token_hex(8), log_time(since)
        self._lock = threading.Lock()
        """Guards the buffer, the marker and the thread. It is never held while the ledger is used."""
        self._buffer: list[Seen] = []
        self._size, self._dropped = 0, list[_Dropped]()
        self._marker: Marker | None = None
        self._thread: threading.Thread | None = None
        self._ended = threading.Event()
        self._committing = threading.RLock()
        """Guards all that follows."""
        self.has_begun, self._number = False, 0
        self._waiting: deque[Callable[[Transaction], None]] = deque()
        self._taken_until = self._through
        self._alive = ExitStack()
        self._upkeep_due, self._is_failing = 0.0, False

    def add(self, read: Seen | None) -> bool:
        """Buffer a read, and see that the session gets recorded. Return False if the session has ended.

        None is a read that is not logged.
        """
        with self._lock:
            if self._ended.is_set():
                return False
            if read and self._size < BUFFER_SIZE:
                self._buffer.append(read)
                self._size += 1 + len(read.rows)
            elif read:
                self._dropped = self._dropped or [_Dropped(read.time, read.time)]
                self._dropped[0].last, self._dropped[0].count = read.time, self._dropped[0].count + 1
            if self._thread or (self.has_begun and not read):
                return True
            if not self.has_begun:
                self._mark()
            with suppress(RuntimeError):  # The interpreter is shutting down, and `end` is yet to come.
                thread = threading.Thread(target=self._run, name="quietus-reads", daemon=True)
                thread.start()
                self._thread = thread
        return True

    def flush(self) -> bool:
        """Commit the session and all that waits, and return whether that worked. What fails is kept."""
        with self._committing:
            try:
                self._flush()
            except Exception as error:
                if not self._is_failing:
                    logger.warning("reads wait in memory: the ledger cannot record (%s)", error_class(error))
                self._is_failing = True
                with self._lock:
                    self._mark()
                return False
            self._is_failing = False
            with self._lock:
                if self._marker:
                    self._marker.remove()
                self._marker = None
            return True

    def end(self) -> None:
        """Commit what waits, and end the session. If that fails, the marker stays and tells of the gap."""
        with self._lock:
            self._ended.set()
        if (thread := self._thread) and thread is not threading.current_thread():
            thread.join()
        with self._committing, self._alive:
            if self.flush() and self.has_begun:
                self._waiting.append(self._end)
                self.flush()
        self.abandon()

    def abandon(self) -> None:
        if self._marker:
            self._marker.let_go()

    def _run(self) -> None:
        while not self._ended.wait(BATCH_SECONDS if self.has_begun or self._is_failing else 0):
            is_done = self.flush()
            if is_done and self.days and time.monotonic() >= self._upkeep_due:
                self._upkeep()
            with self._lock:
                if is_done and not self._buffer:
                    self._thread = None
                    return

    def _upkeep(self) -> None:
        self._upkeep_due, ledger = time.monotonic() + _UPKEEP_SECONDS, self._target().ledger
        try:
            close_abandoned(ledger)
            expire_reads(ledger, stop=lambda: self._ended.is_set() or self._size > BUFFER_SIZE / 2)
        except Exception as error:
            logger.warning("expired records of reads were not deleted yet (%s)", error_class(error))

    def _mark(self) -> None:
        self._marker = self._marker or Marker.make(
            self.location, self._session, self._store, self._through, bool(self.days)
        )

    def _target(self) -> Target:
        if not isinstance(self._find, Target):
            self._find = self._find()
        return self._find

    def _flush(self) -> None:
        target = self._target()
        ledger = target.ledger
        if self.has_begun and not (self._waiting or self._buffer):
            return
        ledger.refuse_if_down()
        if not self.has_begun:
            ledger.commit(partial(self._begin, target))
            self._alive.enter_context(ledger.liveness.kept_alive())
            self.has_begun = True
        self._commit_waiting(ledger)
        self._take_buffer(ledger)
        self._commit_waiting(ledger)

    def _commit_waiting(self, ledger: Ledger) -> None:
        while self._waiting:
            ledger.commit(self._waiting[0])
            self._waiting.popleft()
        self._through = self._taken_until

    def _take_buffer(self, ledger: Ledger) -> None:
        """Turn the buffer into work for commits. A read leaves the buffer only once that has worked."""
        with self._lock:
            reads, size, now = self._buffer[:], self._size, log_time(time.time())
        parts = in_parts(by_person(ledger, reads))
        with self._lock:
            del self._buffer[: len(reads)]
            self._size -= size
            dropped, self._dropped = self._dropped, []
        for each in dropped:
            self._number += 1
            name, start, end = f"{self._session}.{self._number}", log_time(each.first), log_time(each.last)
            gap = partial(append_gap, name=name, reason=BUFFER_FULL, store=self._store, start=start, end=end)
            self._waiting.append(partial(gap, count=each.count))
        for part in parts:
            self._number += 1
            through = now if part is parts[-1] else self._through
            work = partial(self._append, ledger, part, self._number, through)
            facts = [*map(fence_fact, part), session_fact(self._session)]
            self._waiting.append(Prefetching(work, list(part), facts))
        if self.days:
            self._taken_until = now

    def _fields(self, ledger: Ledger, through: str) -> dict[str, Any]:
        process = ledger.liveness.name()
        return {"session": self._session, "process": process, "store": self._store, "through": through}

    def _begin(self, target: Target, transaction: Transaction) -> None:
        ledger, facts, since = target.ledger, [session_fact(self._session)], self._through
        fields = self._fields(ledger, since)
        if self.days:
            unlogged = target.reads_unlogged
            began = begin_logging(
                ledger, transaction, target.place, self._store, since, reads_unlogged=unlogged
            )
            fields |= {"place": target.place, "began": began, "days": f"{self.days:g}"}
            facts.append(f"read_log/{target.place}")
        transaction.append("reader", logs=bool(self.days), sets=facts, **fields)

    def _append(
        self, ledger: Ledger, part: Records, number: int, through: str, transaction: Transaction
    ) -> None:
        assert self.days
        last = read_fact(transaction, fact := session_fact(self._session), ReaderEntry)
        if last and last.number >= number:  # A commit that was in doubt had gone through.
            return
        # A process that was taken for dead has kept its reads, so that gap is none.
        revived = {} if last else {"clears": [gap_fact(self._session)]}
        fields = self._fields(ledger, through) | revived
        append_batch(ledger, transaction, part, self.days, number=number, sets=[fact], **fields)

    def _end(self, transaction: Transaction) -> None:
        if last := read_fact(transaction, session_fact(self._session), ReaderEntry):
            end_session(transaction, last, None if self.days else LOGGING_OFF)
