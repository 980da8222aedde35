"""Looking again at erased subjects, until they have stayed gone for the whole watch."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from ...ledger import Ledger
from ...ledger.transaction import Transaction
from ..errors import NotFoundError
from ..log.entries import (
    AlertEntry,
    FenceEntry,
    LogEntry,
    ReadmissionEntry,
    ReceiptEntry,
    read_facts,
    read_trail,
)
from ..log.reports import Kind, Verdict
from ..receipts.receipt import Receipt
from ..state.fence import ReadmittedError, fence_on, fenced_ids
from ..state.request_links import unname_requests
from ..state.restrictions import lift_restrictions, restrictions_on
from ..state.subject_log import SubjectLog
from ..stores.governed import GovernedStore
from ..stores.person import Person
from ..stores.store_set import StoreSet
from ..subjects import SubjectRef
from .procedure import erase
from .replicas import may_purge
from .run import ErasureRun
from .scope import Scope

DATA_RETURNED = "data_returned"

logger = logging.getLogger("quietus")


def count_alerts(ledger: Ledger) -> int:
    with ledger.read() as view:
        return len(view.facts_under("alert"))


def watched(ledger: Ledger) -> list[str]:
    """Return one id of each person on watch."""
    with ledger.read() as view:
        watches = read_facts(view, "watch", LogEntry)
        people = [fenced_ids(view, entry.subjects[0]) for entry in watches]
    return list(dict.fromkeys(ids[0] for ids in people if ids))


def recheck(stores: StoreSet, person: Person, timeout: float) -> Receipt:
    """Read the person back. Delete nothing, except to finish an erasure that was cut short."""
    run = recheck_run(stores, person, timeout)
    return follow_up(run, erase(run))


def recheck_run(stores: StoreSet, person: Person, timeout: float, *, in_batch: bool = False) -> ErasureRun:
    """Return the run that looks at the person again, or that finishes their erasure."""
    ledger = stores.ledger
    ledger.flush()
    with ledger.read() as view:
        log, now = SubjectLog.read(view, person.refs), view.size()
        fenced = [ref for ref in person.refs if fence_on(view, ref)]
        askers = [asker for ref in fenced if (asker := view.vault.get_sealed(ref, "requested_by"))]
    if person.refs[0] not in fenced:
        scope = Scope.recheck(person, Kind.STORE_DELETE, "system", None)
        return ErasureRun(stores, scope, timeout, _stores_deleted_from(stores, log), in_batch=in_batch)
    # A spelling that no erasure has fenced is no part of what is looked at again.
    person, requested_by = Person(person.ids, tuple(fenced)), next(iter(askers), "system")
    if log.erasure_interrupted:
        scope = Scope.erasure(person, requested_by, resumes=now)
    else:
        scope = Scope.recheck(person, Kind.ERASURE, requested_by, now)
    return ErasureRun(stores, scope, timeout, in_batch=in_batch)


def follow_up(run: ErasureRun, receipt: Receipt) -> Receipt:
    """Raise an alert or end the watch, if a recheck's receipt calls for that. Return the receipt."""
    watch = run.store_set.policy.watch
    if run.scope.kind is Kind.RECHECK and run.scope.of is Kind.ERASURE:
        _raise_alert(run.ledger, run.person)
        run.ledger.commit(lambda transaction: _end_watch_if_due(transaction, run.person, watch))
    return receipt


def purge_replica(
    stores: StoreSet, replica: GovernedStore, ref: SubjectRef, timeout: float
) -> Receipt | None:
    """Answer an erasure made elsewhere. None if the person is not fenced as this store spells them."""
    with stores.ledger.read() as view:
        fence, ids = fence_on(view, ref), fenced_ids(view, ref)
        asker = view.vault.get_sealed(fence.subjects[0], "requested_by") if fence else None
    if not (fence and ids) or not set(Person.named(stores.ledger, [replica], ids).refs) <= set(
        fence.subjects
    ):
        return None
    with stores.ledger.read() as view:
        purges = may_purge(SubjectLog.read(view, fence.subjects), replica.place)
    person = Person(tuple(ids), fence.subjects)
    scope = (Scope.replica_purge if purges else Scope.replica_read)(person, asker or "system", fence.index)
    try:
        receipt = erase(ErasureRun(stores, scope, timeout, [replica]))
    except ReadmittedError:
        return None
    _raise_alert(stores.ledger, person)
    return receipt


def end_watch(transaction: Transaction, refs: Sequence[SubjectRef]) -> None:
    """Destroy the keys by which the subject could be looked for again. The fence stays."""
    unname_requests(transaction, refs)
    lift_restrictions(transaction, restrictions_on(transaction, refs))
    for ref in refs:
        transaction.vault.shred_locator(ref)
    transaction.append("watch_end", subjects=list(refs), clears=[f"watch/{ref}" for ref in refs])


def _stores_deleted_from(stores: StoreSet, log: SubjectLog) -> list[GovernedStore]:
    last = next((each for each in reversed(log.receipts) if each.is_of_subject), None)
    if not last or last.of != Kind.STORE_DELETE or (log.last_added or 0) > last.index:
        raise NotFoundError(
            "there is nothing to look at again: this subject is not erased. To erase it, forget it"
        )
    return [each for each in stores if each.instance in last.read]


def _raise_alert(ledger: Ledger, person: Person) -> None:
    if returned := ledger.commit(lambda transaction: _alert_if_returned(transaction, person)):
        logger.warning("alert: erased data has come back. See receipt %s", returned)


def _alert_if_returned(transaction: Transaction, person: Person) -> str | None:
    """Raise one alert for each return of the data, and return the id of the receipt that found it.

    It follows from the log, so an alert that a crash left out is raised next time.
    """
    gone: ReceiptEntry | None = None
    back: ReceiptEntry | None = None
    for entry in read_trail(transaction, person.refs):
        if isinstance(entry, ReadmissionEntry):
            gone = back = None
        elif isinstance(entry, AlertEntry) and entry.code == DATA_RETURNED:
            gone, back = back if back and back.verified else None, None  # A purge has removed it again.
        elif isinstance(entry, ReceiptEntry) and entry.is_of_erasure:
            remains = entry.verdict is Verdict.STILL_PRESENT and entry.kind == Kind.RECHECK
            if gone and (remains or entry.found_again):
                back = entry
            elif entry.verified and not back:
                gone = entry
    if not (gone and back):
        return None
    transaction.append(
        "alert",
        code=DATA_RETURNED,
        id=back.id,
        verified_by=gone.id,
        stores=[e.name for e in back.stores if e.verdict is Verdict.STILL_PRESENT] or back.found_again,
        subjects=list(person.refs),
        sets=[f"alert/{back.id}"],
    )
    return back.id


def _end_watch_if_due(transaction: Transaction, person: Person, watch: timedelta) -> None:
    clean_since: LogEntry | None = None
    is_clean = False
    for entry in read_trail(transaction, person.refs):
        if isinstance(entry, ReceiptEntry) and entry.is_of_erasure and entry.verified:
            clean_since, is_clean = clean_since or entry, True
        elif isinstance(entry, ReceiptEntry) and entry.is_unfinished and entry.verdict is Verdict.UNKNOWN:
            is_clean = False  # A large store's recheck may take several attempts.
        elif isinstance(entry, ReceiptEntry | FenceEntry | ReadmissionEntry | AlertEntry):
            clean_since = None
    if clean_since and is_clean and datetime.now(UTC) >= clean_since.time + watch:
        end_watch(transaction, person.refs)
