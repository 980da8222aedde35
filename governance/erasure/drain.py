"""Waiting for the writes that were admitted before the fence.

An in-process write is settled once its call has really ended or its process is dead. A remote one
is settled by its outcome, or else once the store's `settle_after` has passed.
"""

import time
from collections.abc import Sequence
from contextlib import suppress

from ...adapters.calls import Status
from ...ledger import Ledger
from ...ledger.tlog.entry import Entry, timestamp
from ...ledger.transaction import Transaction, View
from ..concurrency import backoff_attempts, run_concurrently
from ..gate.intents import outcome_fields, record_outcome
from ..gate.late_writes import DIED
from ..state.subject_log import Past, leaves_copies
from ..stores import GovernedStore, place_of
from ..subjects import ANYBODY

_RECENT_OF_ANYBODY = 2000
_OVERDUE_TASKS = 20
_FOLLOW_SECONDS = 1.0


class Drain:
    def __init__(self, ledger: Ledger, subjects: Sequence[str], stores: Sequence[GovernedStore]) -> None:
        self._ledger, self._subjects = ledger, subjects
        self._stores = {governed.place: governed for governed in stores}
        self._mark: int | None = None
        self.unsettled: list[Entry] = []
        """Those that the last `wait` gave up on."""

    def wait(self, until: float) -> bool:
        """Whether all were settled in time."""
        first = self._mark is None
        self._ledger.flush()
        self._follow_tasks(until, overdue_too=True)
        for _ in backoff_attempts(until):
            self._ledger.flush()
            with self._ledger.read() as view:
                size, unsettled = view.size(), [w for w in view.unsettled() if self._concerns(w)]
                now = timestamp()
                queued = [write for write, outcome in self._open(view) if outcome["open_until"] > now]
            self.unsettled = unsettled + queued
            if not self.unsettled or first:  # A later wait that fails is followed by no new look.
                self._mark = size
            if not self.unsettled:
                return True
            if dead := [write for write in unsettled if not self._ledger.liveness.is_alive(write["process"])]:
                self._bury(dead)
            if queued:
                self._follow_tasks(until, overdue_too=False)
        return False

    def let_others_report(self, until: float) -> None:
        """Another process records an outcome just after it has answered its caller, who may be ours now."""
        liveness = self._ledger.liveness
        for _ in backoff_attempts(until):
            with self._ledger.read() as view:
                writers = {write["process"] for write in view.unsettled() if self._concerns(write)}
            if not any(liveness.is_alive(each) and each != liveness.name() for each in writers):
                return

    def later(self, view: View) -> list[Entry]:
        """The writes admitted since the last `wait`, unless rejected, and those that ended late since."""
        trail = view.trail([*self._subjects, ANYBODY], self._mark or 0)
        late = [write for each in trail if each.get("late") for write in view.entries(each["settles"], 1)]
        return [write for write in Past(self._subjects, trail).writes + late if self._concerns(write)]

    def _concerns(self, write: Entry) -> bool:
        if not leaves_copies(write):
            return False
        if ANYBODY in write.subjects and place_of(write["instance"]) in self._stores:
            return True
        return not set(write.subjects).isdisjoint(self._subjects)

    def _open(self, view: View) -> list[tuple[Entry, Entry]]:
        trail = {e.index: e for e in view.trail(self._subjects) + view.latest(ANYBODY, _RECENT_OF_ANYBODY)}
        past = Past(self._subjects, (trail[index] for index in sorted(trail)))
        return [(write, outcome) for write, outcome in past.open_outcomes() if self._concerns(write)]

    def _bury(self, writes: list[Entry]) -> None:
        def record(transaction: Transaction) -> None:
            for write in writes:
                if transaction.is_unsettled(write.index):
                    record_outcome(transaction, write, Status.INDETERMINATE, error=DIED)

        self._ledger.commit(record)

    def _follow_tasks(self, until: float, *, overdue_too: bool) -> None:
        if all(governed.store.settle_after is None for governed in self._stores.values()):
            return
        with self._ledger.read() as view:
            now, tasks = timestamp(), [pair for pair in self._open(view) if pair[1].get("task")]
        due = [pair for pair in tasks if pair[1]["open_until"] > now]
        overdue = [pair for pair in tasks if pair[1]["open_until"] <= now and overdue_too][-_OVERDUE_TASKS:]

        def follow_all(governed: GovernedStore) -> None:
            for write, outcome in due + overdue:
                if place_of(write["instance"]) == governed.place:
                    follow(governed, write, reopen=outcome["open_until"] <= now)

        if due or overdue:
            run_concurrently(
                follow_all, self._stores.values(), max(until, time.monotonic() + _FOLLOW_SECONDS)
            )


def follow(governed: GovernedStore, write: Entry, *, reopen: bool = True) -> bool:
    """Ask the store about a queued write, and record its end. Returns whether there is no more to ask.

    With `reopen`, one that is still running gets another `settle_after`.
    """
    ledger, name = governed.ledger, f"task/{write.index}"
    ledger.flush()
    with ledger.read() as view:
        task = view.vault.get_sealed(write.subjects[0], name)
    if task is None:
        return True
    outcome = None
    with suppress(Exception):  # Without an answer, `settle_after` decides.
        outcome = governed.store.follow(task)
    if outcome is None:
        return False
    running = outcome.status is Status.ACCEPTED

    def record(transaction: Transaction) -> None:
        if transaction.vault.get_sealed(write.subjects[0], name) is None:
            return
        if running:
            record_outcome(transaction, write, Status.ACCEPTED, task=True)
            return
        transaction.vault.drop(write.subjects[0], name)
        fields = outcome_fields(transaction, write, outcome)
        record_outcome(transaction, write, outcome.status, ended=True, **fields)

    if reopen or not running:
        ledger.commit(record)
    return not running
