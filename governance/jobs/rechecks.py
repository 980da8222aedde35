"""The watch's rounds: who is due a recheck, and what follows from it. No subject stops the rest."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile

from ...ledger.transaction import View
from ..attention.second_looks import SecondLook, look_alone, looks_together
from ..backoff import backoff_pause
from ..config.model import ScheduleSettings
from ..gate.late_writes import LATE_WRITE
from ..governor import Governor
from ..log.entries import (
    AlertEntry,
    FenceEntry,
    LogEntry,
    ReceiptEntry,
    of_type,
    parse_entry,
    read_fact,
    read_facts,
)
from ..log.reports import Kind, Verdict
from ..log.tail import Tail
from ..receipts.filing import sealed_openings
from ..receipts.vendor import is_vendor_only, vendor_only
from ..state.fence import fenced_ids
from ..state.subject_log import SubjectLog
from ..stores.store_set import StoreSet
from ..subjects import SubjectRef
from ..together import batch_lease
from ..validation import DEFAULT_TIMEOUT

_RECENT = 200
_ASK_AGAIN_SECONDS = 5
_UNFINISHED_PER_DOUBLING = 20
"""Unfinished work goes on soon. Its pause grows slowly all the same, in case the store refuses for good."""
_CHANGES = ("fence", "receipt", "alert")
"""The types of entry that can put a subject on watch, or bring their next look forward."""


@dataclass(frozen=True)
class _Wait:
    since: datetime
    seconds: float

    @property
    def is_over(self) -> bool:
        """A clock that stepped back leaves the last look in the future. The watch does not wait for it."""
        return abs(datetime.now(UTC) - self.since).total_seconds() >= self.seconds


def due(governor: Governor, pace: ScheduleSettings | None = None) -> list[str]:
    """Return who is on watch, or has an open delete in a store. With a `pace`, only who is due now."""
    return Watch(governor.store_set, pace).due()


class Watch:
    """Who is due a recheck. After its first round it reads only the new entries, and those who are due."""

    def __init__(self, stores: StoreSet, pace: ScheduleSettings | None) -> None:
        self._stores, self._ledger, self._pace = stores, stores.ledger, pace
        self._tail: Tail | None = None
        self._waits: dict[SubjectRef, _Wait | None] = {}
        """By subject: the wait for the next look, or None if the log must be asked."""

    def due(self) -> list[str]:
        self._catch_up()
        subjects: dict[str, None] = {}
        for ref in [ref for ref, wait in self._waits.items() if not wait or wait.is_over]:
            with self._ledger.read() as view:
                subject = _watched_id(view, ref) or self._id_of_open_delete(view, ref)
            if not subject:
                del self._waits[ref]
                continue
            self._waits[ref] = wait = self._wait(subject)
            if not wait or wait.is_over:
                subjects[subject] = None
        return list(subjects)

    def _catch_up(self) -> None:
        if not self._tail:
            tail = Tail(self._ledger)
            with self._ledger.read() as view:
                watches, receipts = (
                    read_facts(view, "watch", LogEntry),
                    read_facts(view, "receipt", ReceiptEntry),
                )
            last = {each.subjects[0]: each for each in receipts if each.is_of_subject}
            entries = (*watches, *filter(_is_open_delete, last.values()))
            self._waits, self._tail = dict.fromkeys(each.subjects[0] for each in entries), tail
        for entry in self._tail:
            if entry.type in _CHANGES:
                self._waits.update(dict.fromkeys(map(SubjectRef, entry.subjects)))

    def _id_of_open_delete(self, view: View, ref: SubjectRef) -> str | None:
        receipts = (log := SubjectLog.read(view, [ref])).receipts
        last = [each for each in receipts if each.is_of_subject and each.subjects[0] == ref][-1:]
        if not last or (log.last_added or 0) > last[0].index:
            return None  # What a look would find now may be the new data.
        since = datetime.now(UTC) - self._stores.policy.watch
        is_recent = any(each.kind == Kind.STORE_DELETE and each.time > since for each in receipts)
        openings = sealed_openings(view, last[0]) if _is_open_delete(last[0]) and is_recent else None
        return last[0].subject_named(openings.subject_id) if openings else None

    def _wait(self, subject: str) -> _Wait | None:
        if not self._pace:
            return None
        ref = self._stores.person([subject]).refs[0]
        with self._ledger.read() as view:
            recent = list(map(parse_entry, view.latest(ref, _RECENT)))
            steps = [
                e
                for e in recent
                if isinstance(e, FenceEntry) or (isinstance(e, ReceiptEntry) and e.is_of_subject)
            ]
            if steps and isinstance(steps[-1], FenceEntry) and batch_lease(self._ledger).holder(view):
                return _Wait(datetime.now(UTC), _ASK_AGAIN_SECONDS)  # It may only be waiting for its batch.
        if not steps or any(
            e.code == LATE_WRITE and e.index > steps[-1].index for e in of_type(recent, AlertEntry)
        ):
            return None
        return _Wait(steps[-1].time, _pause(steps, self._pace))


def _watched_id(view: View, ref: SubjectRef) -> str | None:
    entry = read_fact(view, f"watch/{ref}", LogEntry)
    ids = fenced_ids(view, entry.subjects[0]) if entry else None
    return ids[0] if ids else None


def _is_open_delete(receipt: ReceiptEntry) -> bool:
    """Whether it is about the store's own delete, and a later look may yet verify that."""
    return receipt.of == Kind.STORE_DELETE and (_is_unsettled(receipt) or bool(vendor_only(receipt.stores)))


def second_look(governor: Governor, subject: str, *, erase: bool, timeout: float) -> SecondLook:
    return look_alone(governor.store_set, subject, erase=erase, timeout=timeout)


def second_looks(
    governor: Governor, subjects: Iterable[str], *, erase: bool, timeout: float = DEFAULT_TIMEOUT
) -> Iterator[SecondLook]:
    return looks_together(governor.store_set, subjects, erase=erase, timeout=timeout)


def _pause(steps: Sequence[LogEntry], pace: ScheduleSettings) -> float:
    """Return the wait before the next recheck. A fence with no receipt after it counts as `unknown`."""
    unsettled = list(takewhile(_is_unsettled, reversed(steps)))
    if not (unsettled and pace.unknown_seconds):
        return pace.recheck_seconds
    attempts = len(of_type(unsettled, ReceiptEntry))
    if isinstance(steps[-1], ReceiptEntry) and steps[-1].is_unfinished:
        attempts = 1 + attempts // _UNFINISHED_PER_DOUBLING
    return backoff_pause(max(attempts, 1), pace.unknown_seconds, pace.recheck_seconds)


def _is_unsettled(step: LogEntry) -> bool:
    if not isinstance(step, ReceiptEntry) or step.verdict is Verdict.UNKNOWN or step.is_unfinished:
        return True
    # What waits for a vendor makes a receipt `still_present`, and must not hide that the rest is unknown.
    rest = {copy.verdict for store in step.stores for copy in store.copies if not is_vendor_only(store, copy)}
    return Verdict.UNKNOWN in rest and Verdict.STILL_PRESENT not in rest
