"""Waiting for the writes that were admitted before the fence.

An in-process write is settled once its call has really ended or its process is dead. A remote one
is settled by its outcome, or by a probe that followed it through the store's queue. Failing those, it is
settled once the store's `settle_after` has passed, and the receipt says so.

A write may land where no read shows it. So a probe counts only if a delete comes after it.

Nothing that is read beside an unsettled write is kept. So a poll or probe that the rate limit has turned
away takes the store's next turn: otherwise every attempt could spend it on the same reads.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from ...adapters.calls import Effect, Status
from ...adapters.copies import RateLimited
from ...adapters.http.retries import ahead_of_reads
from ...ledger.tlog.entry import timestamp
from ...ledger.transaction import Transaction, View
from ..backoff import backoff_attempts
from ..concurrency import wait_for_all
from ..gate.outcomes import append_outcome
from ..gate.queued import Poll, poll
from ..log.entries import (
    DIED,
    OutcomeEntry,
    QueueProbeEntry,
    WriteEntry,
    of_type,
    parse_as,
    parse_entry,
    read_entry,
)
from ..state.subject_log import LoggedWrite, SubjectLog
from ..stores.governed import GovernedStore
from ..stores.probes import Probes
from ..subjects import ANYBODY, SubjectRef
from ..tracing import traced
from .instances import RECENT_OF_ANYBODY

_OVERDUE_TASKS = 20
_POLLS_BEFORE_A_DELETE = 20
"""No fewer than `_OVERDUE_TASKS`, which a wait may have reopened."""
_FOLLOW_SECONDS = 1.0
_PROBE_FAILURES = 3
_EVERY_ENTRY = 2**62


class Drain:
    def __init__(
        self,
        stores: Sequence[GovernedStore],
        refs: Sequence[SubjectRef],
        *,
        ignore_adds: bool = False,
        only: Callable[[WriteEntry], bool] | None = None,
    ) -> None:
        """`ignore_adds` is for chosen memories: an add makes other memories, but any update counts.

        `only` is for a scope, and says which of anybody's writes may land in it.
        """
        self._only = only
        self._ledger = stores[0].ledger
        self._refs, self._ignore_adds = refs, ignore_adds
        self._stores = {governed.place: governed for governed in stores}
        self._drained_at: int | None = None
        self._queues = {
            each.place: Probes(each, queue)
            for each in stores
            if not ignore_adds and (queue := each.store.queue())
        }
        self._failures = Counter[Probes]()
        self._turned_away: dict[int | Probes, bool] = {}
        """By a write's index or a queue: whether the rate limit stopped the last question about it."""
        self._lock = threading.Lock()
        self.unsettled: list[WriteEntry | Probes] = []
        """The writes that no wait has seen settled before a round, and the queues not seen to pass."""
        self.relies_on_time = False
        """A write is taken to have landed only because its `settle_after` has passed."""

    @traced("drain")
    def wait(self, until: float, *, probe: bool = False) -> bool:
        """Wait until every earlier write is settled. Return whether all were in time.

        Pass `probe` only if a delete follows. Without it, a queue must have passed before an earlier delete.
        """
        first = self._drained_at is None
        self._ledger.flush()
        self._follow_tasks(until, overdue_too=True)
        if not probe:
            self._advance(self._with_open_probes(), until)
        for _ in backoff_attempts(until):
            self._ledger.flush()
            with self._ledger.read() as view:
                size, in_flight, now, log = view.size(), self._in_flight(view), timestamp(), self._log(view)
                behind = self._behind(view, log, delete_follows=probe)
            timed = list(filter(self._is_settled_by_time, self._open_writes(log)))
            queued = [write.intent for write in timed if write.open_until > now]
            unsettled: list[WriteEntry | Probes] = [*in_flight, *queued, *behind]
            if not unsettled or first:  # A later wait that fails is followed by no new read.
                with self._lock:
                    self._drained_at, self.unsettled = size, unsettled
                self.relies_on_time = len(timed) > len(queued)
            if not unsettled:
                return True
            if dead := [each for each in in_flight if not self._is_alive(each.process)]:
                self._abandon(dead)
            if queued:
                self._follow_tasks(until, overdue_too=False)
            busy = {write.place for write in (*in_flight, *queued)}
            probed = probe and self._advance([each for each in behind if each.place not in busy], until)
            if not (busy or probed):
                break
        return False

    def catch_up(self, governed: GovernedStore, deadline: float, *, delete_follows: bool) -> None:
        """Ask what the rate limit kept `wait` from asking. Call it before the round's first read of a store.

        It runs on that store's thread, so the others do not wait for this one's limit.
        """
        unsettled = [each for each in self.unsettled if each.place == governed.place]
        writes = [each for each in unsettled if isinstance(each, WriteEntry)]
        unasked = [write for write in writes if self._turned_away.get(write.index)]
        queue = self._queues.get(governed.place)
        probes = queue if delete_follows and not writes and queue in unsettled else None
        if not (unasked or (probes and self._turned_away.get(probes))):
            return
        with ahead_of_reads(deadline):
            for write in unasked[: _POLLS_BEFORE_A_DELETE if delete_follows else None]:
                if poll(governed, write) is not Poll.NO_MORE_TO_ASK:
                    break
            if probes:
                self._step(probes, deadline)
        with self._ledger.read() as view:
            log = self._log(view)
            has_passed = probes and self._has_passed(view, log, probes, delete_follows=True)
        logged = (log.writes[write.index] for write in unasked if write.index in log.writes)
        settled = [probes] if has_passed else [each.intent for each in logged if not each.open_until]
        with self._lock:
            self.unsettled = [each for each in self.unsettled if each not in settled]

    def pass_queues(self, until: float) -> None:
        """Probe the stores' queues until they have passed the writes that have ended."""
        if not self._queues:
            return
        self._ledger.flush()
        for _ in backoff_attempts(until):
            with self._ledger.read() as view:
                behind = self._behind(view, self._log(view), delete_follows=True)
            if not self._advance(behind, until):
                return

    def probe_at_once(self, until: float) -> None:
        """Follow each probe that has not shown with another, without a pause: a restart may have lost it."""
        self._advance(self._with_open_probes(), until, at_once=True)

    def let_others_report(self, until: float) -> None:
        """Wait for other processes' outcomes, which they record just after answering their callers."""
        for _ in backoff_attempts(until):
            with self._ledger.read() as view:
                writers = {write.process for write in self._in_flight(view)}
            if not any(self._is_alive(each) and each != self._ledger.liveness.name() for each in writers):
                return

    def later_writes(self, view: View) -> list[WriteEntry]:
        """Return the writes admitted since the last `wait`, unless rejected, and those that ended late."""
        if self._only and self._drained_at is not None:  # Somebody new may have written in the scope.
            log = SubjectLog(self._refs, map(parse_entry, view.entries(self._drained_at, _EVERY_ENTRY)))
        else:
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
        if self._only:
            return self._only(write)
        return not set(write.subjects).isdisjoint(self._refs)

    def _is_alive(self, process: str | None) -> bool:
        return process is not None and self._ledger.liveness.is_alive(process)

    def _in_flight(self, view: View) -> list[WriteEntry]:
        return list(filter(self._concerns, (parse_as(entry, WriteEntry) for entry in view.unsettled())))

    def _log(self, view: View) -> SubjectLog:
        trail = {e.index: e for e in view.trail(self._refs) + view.latest(ANYBODY, RECENT_OF_ANYBODY)}
        return SubjectLog(self._refs, (parse_entry(trail[index]) for index in sorted(trail)))

    def _open_writes(self, log: SubjectLog) -> list[LoggedWrite]:
        return [write for write in log.open_writes if self._concerns(write.intent)]

    def _is_settled_by_time(self, write: LoggedWrite) -> bool:
        """A write with no answer may not have reached its queue yet, so a probe alone cannot settle it."""
        return write.status is not Status.ACCEPTED or write.intent.place not in self._queues

    def _behind(self, view: View, log: SubjectLog, *, delete_follows: bool) -> list[Probes]:
        """Return the queues that have not been seen to pass."""
        queues = self._queues.values()
        return [each for each in queues if not self._has_passed(view, log, each, delete_follows)]

    def _has_passed(self, view: View, log: SubjectLog, queue: Probes, delete_follows: bool) -> bool:
        """Whether a probe has landed behind the writes at a place, and those from before the ledger."""
        writes = [write for write in self._open_writes(log) if write.intent.place == queue.place]

        def is_behind(probe: QueueProbeEntry | None) -> bool:
            return probe is not None and all(
                write.outcome
                and write.outcome.index < probe.index
                and not (self._is_settled_by_time(write) and probe.at < write.open_until)
                for write in writes
            )

        if delete_follows:
            return is_behind(queue.last_landed(view))
        if log.last_verified_at(queue.place) > max((write.intent.index for write in writes), default=-1):
            return True
        deleted_at = log.last_subject_delete(queue.place)
        return deleted_at >= 0 and is_behind(queue.last_landed(view, before=deleted_at))

    def _with_open_probes(self) -> list[Probes]:
        if not self._queues:
            return []
        with self._ledger.read() as view:
            return [each for each in self._queues.values() if each.open_probe(view)]

    def _advance(self, queues: Sequence[Probes], until: float, *, at_once: bool = False) -> bool:
        """Take the next step with each queue's probes. Return False if none is left that answers."""
        steps = {
            each: each.governed.pool.start(partial(self._step, each, until, at_once=at_once))
            for each in queues
            if self._failures[each] < _PROBE_FAILURES
        }
        wait_for_all(steps, max(until, time.monotonic() + _FOLLOW_SECONDS))
        return bool(steps)

    def _step(self, queue: Probes, until: float, *, at_once: bool = False) -> None:
        self._turned_away[queue] = False
        try:
            queue.advance(until, at_once=at_once)
        except RateLimited:
            self._turned_away[queue] = True
        except Exception:  # The queue has not been seen to pass, so nothing is verified.
            self._failures[queue] += 1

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
            now, queued = timestamp(), [e for e in self._open_writes(self._log(view)) if e.is_queued]
        due = [write for write in queued if write.open_until > now]
        overdue = [write for write in queued if write.open_until <= now and overdue_too][-_OVERDUE_TASKS:]

        def follow_all(governed: GovernedStore) -> None:
            for write in due + overdue:
                if write.intent.place == governed.place:
                    result = poll(governed, write.intent, reopen=write.open_until <= now)
                    self._turned_away[write.intent.index] = result is Poll.RATE_LIMITED

        if due or overdue:
            until = max(until, time.monotonic() + _FOLLOW_SECONDS)
            wait_for_all(
                {each: each.pool.start(partial(follow_all, each)) for each in self._stores.values()}, until
            )
