"""When a replica owes a purge for an erasure made elsewhere, and the erasure's wait for that purge.

A replica is a client with copies that no other can read, such as its own Mem0 history file. It
answers an erasure by purging those copies and filing a recheck receipt.

Whether a purge is owed follows from the log alone. A purge raises no fence, so it calls for no other
purge, and one instance files only a few receipts for each fence, however they turn out.
"""

import time

from ...ledger.transaction import View
from ..backoff import backoff_attempts
from ..gate.late_writes import LATE_WRITE
from ..log.entries import (
    AlertEntry,
    FenceEntry,
    LogEntry,
    ReceiptEntry,
    WriteEntry,
    base_of,
    place_of,
    read_entry,
    read_fact,
)
from ..log.reports import Kind, Verdict
from ..receipts.receipt import Receipt
from ..state.fence import fence_has_stood, fence_on
from ..state.forks import is_answered_for
from ..state.holds import holds_on
from ..state.storage.scrubs import was_scrubbed_since
from ..state.subject_log import SubjectLog
from ..stores.governed import known_instance, unwrapped_instance
from ..subjects import SubjectRef
from .run import ErasureRun

_MOST_RECEIPTS = 4
_WAIT_SECONDS = 5.0


def may_purge(log: SubjectLog, place: str) -> bool:
    """Whether the erasure is shown to be meant for this place. Elsewhere the id may be another person's."""
    erasures = [each for each in log.receipts if each.kind == Kind.ERASURE]
    if erasures and place in erasures[-1].left_alone:
        return False
    return place in map(
        place_of, [*log.last_writes, *(instance for each in erasures for instance in each.read)]
    )


def owes_purge(view: View, instance: str, ref: SubjectRef, *, retry: bool = False) -> bool:
    """Whether the instance has yet to answer the subject's erasure, or with `retry` to verify its answer."""
    if not (fence := fence_on(view, ref)):
        return False
    log = SubjectLog.read(view, fence.subjects)
    cause = next(
        e for e in reversed(log.entries) if isinstance(e, FenceEntry) or _is_late_write(view, e, instance)
    )
    receipts = [each for each in log.receipts if each.index > cause.index and each.is_of_erasure]
    own = [each for each in receipts if instance in each.read]
    if own and not own[-1].verified and was_scrubbed_since(view, instance, own[-1].index):
        reported = (each for each in own[-1].stores if each.instance == base_of(instance))
        if any(each.verdict is not Verdict.VERIFIED for each in reported):
            return True  # What it found may be gone now, and later receipts repeat its last word.
    if len(own) >= _MOST_RECEIPTS:
        return False
    if own:
        reports = (each for each in own[-1].stores if each.instance == base_of(instance))
        retried = {Verdict.UNKNOWN, *[Verdict.STILL_PRESENT] * may_purge(log, place_of(instance))}
        failed = retry and any(each.verdict in retried for each in reports)
        return failed or instance in receipts[-1].unread_instances
    if isinstance(cause, AlertEntry):
        return True
    if not receipts:  # The erasure is under way, or is the watch's to resume.
        return False
    if {instance, unwrapped_instance(place_of(instance))} & receipts[-1].unread_instances:
        return True
    if any(instance in each.taken_for_dead for each in receipts):
        return True
    return _was_passed_over(view, instance, log, receipts[-1])


def await_replicas(run: ErasureRun, receipt: Receipt) -> bool:
    """Wait for the live replicas that are all that this receipt lacks. Return whether any has answered."""
    own = receipt.stores[: len(run.stores)]
    if receipt.verdict is not Verdict.UNKNOWN or any(store.verdict is not Verdict.VERIFIED for store in own):
        return False
    ledger, refs = run.ledger, run.person.refs
    with ledger.read() as view:
        entry = read_fact(view, f"receipt/{receipt.certificate.certificate_id}", ReceiptEntry)
    if not (entry and entry.unread_instances):
        return False
    read: set[str] = set()
    for _ in backoff_attempts(min(run.halfway(), time.monotonic() + _WAIT_SECONDS)):
        with ledger.read() as view:
            if not fence_has_stood(view, run.person, entry.index) or holds_on(view, refs):
                return False
            later = SubjectLog.read(view, refs, entry.index).receipts
            read = {instance for each in later if each.is_of_erasure for instance in each.read}
            if not any(is_answered_for(view, ledger, each) for each in entry.unread_instances - read):
                break
    return not read.isdisjoint(entry.unread_instances)


def _was_passed_over(view: View, instance: str, log: SubjectLog, receipt: ReceiptEntry) -> bool:
    """Whether the instance was taken for dead or destroyed, or was not known yet, and may hold copies."""
    read_at, _ = log.last_reports.get(instance, (-1, None))
    if log.last_writes.get(instance, -1) > read_at:
        return True
    known = known_instance(view, instance)
    sibling_was_read = any(place_of(each) == place_of(instance) for each in receipt.read)
    return bool(known and known.older_copies and sibling_was_read and read_at < 0)


def _is_late_write(view: View, entry: LogEntry, instance: str) -> bool:
    if not (isinstance(entry, AlertEntry) and entry.code == LATE_WRITE and entry.write is not None):
        return False
    return read_entry(view, entry.write, WriteEntry).instance == instance
