"""Looking again at erased subjects, until they have stayed gone for the whole watch."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from ...ledger import Ledger
from ...ledger.tlog.entry import Entry
from ...ledger.transaction import Transaction
from ..errors import NotFoundError
from ..receipts.receipt import Kind, Receipt, Verdict
from ..state.fence import Person, end_watch
from ..state.subject_log import Past
from ..stores import GovernedStore
from .procedure import erase, look_again
from .run import Claim, Inquiry

logger = logging.getLogger("quietus")


def count_alerts(ledger: Ledger) -> int:
    with ledger.read() as view:
        return len(view.facts_under("alert"))


def watched(ledger: Ledger) -> list[str]:
    """One id of each person on watch."""
    with ledger.read() as view:
        groups = [view.vault.get_sealed(entry.subjects[0], "aliases") for entry in view.facts_under("watch")]
    return list(dict.fromkeys(ids[0] for ids in groups if ids))


def recheck(
    ledger: Ledger, stores: Sequence[GovernedStore], person: Person, timeout: float, watch: timedelta
) -> Receipt:
    """Deletes nothing, except to finish an erasure that a crash, a failed call or a slow write cut short."""
    ledger.flush()
    with ledger.read() as view:
        past, now = Past(person.refs, view.trail(person.refs)), view.size()
        fenced = [ref for ref in person.refs if view.fact(f"fence/{ref}")]
        askers = [asker for ref in fenced if (asker := view.vault.get_sealed(ref, "requested_by"))]
    if person.refs[0] not in fenced:
        return _recheck_store_delete(ledger, stores, person, timeout, past)
    # A spelling that no erasure has fenced is no part of what is looked at again.
    person = Person(person.ids, tuple(fenced))
    inquiry, requested_by = Inquiry(ledger, stores, person, timeout), next(iter(askers), "system")
    if past.interrupted:
        return erase(inquiry, requested_by, since=now)
    receipt = look_again(inquiry, Claim(Kind.RECHECK, Kind.ERASURE, requested_by, fenced_at=now))
    if alert := ledger.commit(lambda transaction: _alert_if_back(transaction, person)):
        logger.warning("alert: erased data has come back. See receipt %s", alert["id"])
    ledger.commit(lambda transaction: _end_if_due(transaction, person, watch))
    return receipt


def _recheck_store_delete(
    ledger: Ledger, stores: Sequence[GovernedStore], person: Person, timeout: float, past: Past
) -> Receipt:
    last = next((each for each in reversed(past.receipts) if is_of_subject(each)), None)
    if not last or last["of"] != Kind.STORE_DELETE or (past.last_added or 0) > last.index:
        raise NotFoundError(
            "there is nothing to look at again: this subject is not erased. To erase it, forget it"
        )
    inquiry = Inquiry(
        ledger, [each for each in stores if each.instance in last["read"]] or stores, person, timeout
    )
    return look_again(inquiry, Claim(Kind.RECHECK, Kind.STORE_DELETE, "system"))


def is_of_subject(entry: Entry) -> bool:
    """Whether it is a receipt about all of a subject's data."""
    return entry.type == "receipt" and entry["of"] in (Kind.ERASURE, Kind.STORE_DELETE)


def _alert_if_back(transaction: Transaction, person: Person) -> Entry | None:
    """Once for each return. It follows from the log, so one that a crash left out is raised next time."""
    gone = back = None
    for entry in transaction.trail(person.refs):
        if entry.type == "readmission" or entry.get("code") == "data_returned":
            gone = back = None
        elif entry.type == "receipt" and entry["of"] == Kind.ERASURE:
            if entry["verdict"] == Verdict.VERIFIED and not back:
                gone = entry
            elif entry["verdict"] == Verdict.STILL_PRESENT and entry["kind"] == Kind.RECHECK and gone:
                back = entry
    if not (gone and back):
        return None
    return transaction.append(
        "alert",
        code="data_returned",
        id=back["id"],
        verified_by=gone["id"],
        stores=[store["name"] for store in back["stores"] if store["verdict"] == Verdict.STILL_PRESENT],
        subjects=list(person.refs),
        sets=[f"alert/{back['id']}"],
    )


def _end_if_due(transaction: Transaction, person: Person, watch: timedelta) -> None:
    clean_since: Entry | None = None
    for entry in transaction.trail(person.refs):
        if entry.type == "receipt" and entry["of"] == Kind.ERASURE and entry["verdict"] == Verdict.VERIFIED:
            clean_since = clean_since or entry
        elif entry.type in ("receipt", "fence", "readmission", "alert"):
            clean_since = None
    if clean_since and datetime.now(UTC) >= clean_since.at + watch:
        end_watch(transaction, person.refs)
