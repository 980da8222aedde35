"""A replica's answer to an erasure made elsewhere, and the wait for it.

A replica is a client with copies that no other can read, such as its own Mem0 history file. It
answers by clearing them and filing a recheck receipt.

Whether an answer is owed follows from the log alone. An answer raises no fence, so it calls for no
other answer, and one instance files only a few for each fence, however they turn out.
"""

import time
from collections.abc import Sequence
from typing import Any

from ...ledger.tlog.entry import Entry
from ...ledger.transaction import View
from ..concurrency import backoff_attempts
from ..gate.late_writes import LATE_WRITE
from ..receipts.receipt import Kind, Receipt, Verdict
from ..state.fence import Person, fence_stands
from ..state.holds import holds_on
from ..state.subject_log import Past
from ..stores import GovernedStore, place_of, unwrapped
from .run import Claim, Inquiry
from .store_run import Visit

_MOST_RECEIPTS = 4
_WAIT_SECONDS = 5.0


def owes_answer(view: View, instance: str, ref: str, *, retry: bool = False) -> bool:
    """With `retry`, also if its last answer was not verified."""
    if not (fence := view.fact(f"fence/{ref}")):
        return False
    trail = view.trail(fence.subjects)
    marks = (e for e in trail if e.type == "fence" or _is_late_write_to(view, e, instance))
    mark = max(marks, key=lambda entry: entry.index)
    receipts = [each for each in trail if each.index > mark.index and _is_of_erasure(each)]
    own = [each for each in receipts if instance in each["read"]]
    if len(own) >= _MOST_RECEIPTS:
        return False
    if own:
        reports = (each for each in own[-1]["stores"] if each["instance"] == instance)
        failed = retry and any(each["verdict"] != Verdict.VERIFIED for each in reports)
        return failed or instance in _unread(receipts[-1])
    if mark.type == "alert":
        return True
    if not receipts:  # The erasure is under way, or is the watch's to resume.
        return False
    if {instance, unwrapped(place_of(instance))} & _unread(receipts[-1]):
        return True
    return _was_passed_over(view, instance, Past(fence.subjects, trail), receipts[-1])


def answer(stores: Sequence[GovernedStore], ref: str, timeout: float) -> Receipt | None:
    """Purge, read back and sign. None if the person is no longer fenced as these stores spell them."""
    ledger = stores[0].ledger
    with ledger.read() as view:
        fence, ids = view.fact(f"fence/{ref}"), view.vault.get_sealed(ref, "aliases")
        asker = fence and view.vault.get_sealed(fence.subjects[0], "requested_by")
    if not (fence and ids) or not set(Person.named(ledger, stores, ids).refs) <= set(fence.subjects):
        return None
    person, fenced_at = Person(tuple(ids), tuple(fence.subjects)), fence.index

    def may_delete(*_: object) -> bool:
        with ledger.read() as view:
            return fence_stands(view, person, fenced_at) and not holds_on(view, person.refs)

    def clear(visit: Visit) -> None:
        visit.take_inventory(Kind.ERASURE)
        live = (visit.before.get(copy.name) for copy in visit.classes[: visit.governed.store.live_classes])
        # A delete counts as a write, which would cast doubt on the other replicas' answers.
        if any(not look or look.sighting.count != 0 for look in live) and may_delete():
            visit.delete()
        visit.read_back(purges=may_delete, patient=False)

    inquiry = Inquiry(ledger, stores, person, timeout)
    inquiry.drain.wait(inquiry.halfway())
    inquiry.begin_round()
    inquiry.in_each_store(clear)
    if not may_delete():
        return None
    return inquiry.sign(Claim(Kind.RECHECK, Kind.ERASURE, asker or "system", fenced_at))


def await_answers(inquiry: Inquiry, receipt: Receipt) -> bool:
    """Wait for the live replicas that this receipt lacks. Returns whether any has answered."""
    if receipt.verdict is not Verdict.UNKNOWN:
        return False
    ledger, refs = inquiry.ledger, inquiry.person.refs
    with ledger.read() as view:
        entry = view.fact(f"receipt/{receipt.certificate.certificate_id}")
        listeners = [view.fact(f"listener/{instance}") for instance in _unread(entry)] if entry else []
    awaited = {each["instance"]: each["process"] for each in listeners if each}
    if not (entry and awaited):
        return False
    read: set[str] = set()
    for _ in backoff_attempts(min(inquiry.halfway(), time.monotonic() + _WAIT_SECONDS)):
        with ledger.read() as view:
            if not fence_stands(view, inquiry.person, entry.index) or holds_on(view, refs):
                return False
            read = {one for e in view.trail(refs, entry.index) if _is_of_erasure(e) for one in e["read"]}
        if not any(ledger.liveness.is_alive(awaited[instance]) for instance in awaited.keys() - read):
            break
    return not read.isdisjoint(awaited)


def _was_passed_over(view: View, instance: str, past: Past, receipt: Entry) -> bool:
    """It was taken for dead or destroyed, or was not known yet, and may hold copies all the same."""
    read_at, _ = past.reports.get(instance, (-1, None))
    if any(write["instance"] == instance and write.index > read_at for write in past.writes):
        return True
    known = view.fact(f"instance/{instance}")
    sibling = any(place_of(each) == place_of(instance) for each in receipt["read"])
    return bool(known and known["older_copies"] and sibling and read_at < 0)


def _is_of_erasure(entry: Entry) -> bool:
    return entry.type == "receipt" and entry["of"] == Kind.ERASURE


def _is_late_write_to(view: View, entry: Entry, instance: str) -> bool:
    writes = view.entries(entry["write"], 1) if entry.get("code") == LATE_WRITE else []
    return any(write["instance"] == instance for write in writes)


def _unread(receipt: Entry) -> set[str]:
    def is_unread(report: dict[str, Any]) -> bool:
        return any(str(copy["reason"]).startswith("not_read:") for copy in report["copies"])

    return {report["instance"] for report in receipt["stores"] if is_unread(report)}
