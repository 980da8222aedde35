"""Waiting for the writes that were admitted before the fence.

An in-process write is settled once its call has really ended or its process is dead. A remote one
is settled by its outcome, or else once the store's `settle_after` has passed.
"""

import time
from collections.abc import Sequence
from functools import partial

from ...adapters.calls import Effect, Status
from ...ledger.tlog.entry import timestamp
from ...ledger.transaction import Transaction, View
from ..backoff import backoff_attempts
from ..concurrency import wait_for_all
from ..gate.outcomes import append_outcome
from ..gate.queued import follow
from ..log.entries import DIED, OutcomeEntry, WriteEntry, of_type, parse_as, parse_entry, read_entry
from ..state.subject_log import LoggedWrite, SubjectLog
from ..stores.governed import GovernedStore
from ..subjects import ANYBODY, SubjectRef
from ..tracing import traced
from .instances import RECENT_OF_ANYBODY

_OVERDUE_TASKS = 20
_FOLLOW_SECONDS = 1.0


class Drain:
    def __init__(
        self, stores: Sequence[GovernedStore], refs: Sequence[SubjectRef], *, ignore_adds: bool = False
    ) -> None:
        """`ignore_adds` is for chosen memories: an add makes other memories, but any update counts."""
        self._ledger = stores[0].ledger
        self._refs, self._ignore_adds = refs, ignore_adds
        self._stores = {governed.place: governed for governed in stores}
        self._drained_at: int | None = None
        self.unsettled: list[WriteEntry] = []
        """The writes that the last `wait` gave up on."""

    @traced("drain")
    def wait(self, until: float) -> bool:
        """Wait until every earlier write is settled. Return whether all were in time."""
        first = self._drained_at is None
        self._ledger.flush()
        self._follow_tasks(until, overdue_too=True)
        for _ in backoff_attempts(until):
            self._ledger.flush()
            with self._ledger.read() as view:
                size, in_flight, now = view.size(), self._in_flight(view), timestamp()
                queued = [write.intent for write in self._open_writes(view) if write.open_until > now]
            self.unsettled = in_flight + queued
            if not self.unsettled or first:  # A later wait that fails is followed by no new read.
                self._drained_at = size
            if not self.unsettled:
                return True
            if dead := [each for each in in_flight if not self._is_alive(each.process)]:
                self._abandon(dead)
            if queued:
                self._follow_tasks(until, overdue_too=False)
        return False

    def let_others_report(self, until: float) -> None:
        """Wait for other processes' outcomes, which they record just after answering their callers."""
        for _ in backoff_attempts(until):
            with self._ledger.read() as view:
                writers = {write.process for write in self._in_flight(view)}
            if not any(self._is_alive(each) and each != self._ledger.liveness.name() for each in writers):
                return

    def later_writes(self, view: View) -> list[WriteEntry]:
        """Return the writes admitted since the last `wait`, unless rejected, and those that ended late."""
        log = SubjectLog.read(view, [*self._refs, ANYBODY], self._drained_at or 0)
        late = (each.settles for each in of_type(log.entries, OutcomeEntry) if each.late)
        writes = [write.intent for write in log.writes_with_copies]
        return list(filter(self._concerns, writes + [read_entry(view, index, WriteEntry) for index in late]))

    def _concerns(self, write: WriteEntry) -> bool:
        governed = self._stores.get(write.place)
        only_adds = write.effect is Effect.WRITE and not (governed and governed.store.writes_overwrite)
        if not write.may_leave_copies or (self._ignore_adds and only_adds):
            return False
        if ANYBODY in write.subjects and write.place in self._stores:
            return True
        return not set(write.subjects).isdisjoint(self._refs)

    def _is_alive(self, process: str | None) -> bool:
        return process is not None and self._ledger.liveness.is_alive(process)

    def _in_flight(self, view: View) -> list[WriteEntry]:
        return list(filter(self._concerns, (parse_as(entry, WriteEntry) for entry in view.unsettled())))

    def _open_writes(self, view: View) -> list[LoggedWrite]:
        trail = {e.index: e for e in view.trail(self._refs) + view.latest(ANYBODY, RECENT_OF_ANYBODY)}
        log = SubjectLog(self._refs, (parse_entry(trail[index]) for index in sorted(trail)))
        return [write for write in log.open_writes if self._concerns(write.intent)]

    def _abandon(self, writes: list[WriteEntry]) -> None:
        """Settle the writes of a process that is taken for dead."""

        def record(transaction: Transaction) -> None:
            for write in writes:
                if transaction.is_unsettled(write.index):
                    append_outcome(transaction, write, Status.INDETERMINATE, error=DIED)

        self._ledger.commit(record)

    def _follow_tasks(self, until: float, *, overdue_too: bool) -> None:
        if all(governed.store.settle_after is None for governed in self._stores.values()):
            return
        with self._ledger.read() as view:
            now, queued = timestamp(), [write for write in self._open_writes(view) if write.is_queued]
        due = [write for write in queued if write.open_until > now]
        overdue = [write for write in queued if write.open_until <= now and overdue_too][-_OVERDUE_TASKS:]

        def follow_all(governed: GovernedStore) -> None:
            for write in due + overdue:
                if write.intent.place == governed.place:
                    follow(governed, write.intent, reopen=write.open_until <= now)

        if due or overdue:
            until = max(until, time.monotonic() + _FOLLOW_SECONDS)
            wait_for_all(
                {each: each.pool.start(partial(follow_all, each)) for each in self._stores.values()}, until
            )
