"""Answering one request. Whatever happens, it ends in a status, and asking again repeats nothing.

A request that matches nobody is never erased: a misspelt id would be fenced, and "verified".
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from ...ledger import Ledger, QuietusError
from ...ledger.transaction import Transaction
from ..actor import actor_fields
from ..erasure.preview import Preview, preview
from ..erasure.procedure import erase
from ..erasure.run import ErasureRun
from ..erasure.scope import Scope
from ..errors import LegalHoldError, NotFoundError
from ..export import Export, export
from ..log.entries import FenceEntry, of_type
from ..log.reports import Verdict
from ..receipts.filing import receipt_by_id
from ..receipts.ids import IdReport
from ..receipts.receipt import Receipt
from ..state.fence import ReadmittedError
from ..state.holds import holds_on
from ..state.lease import Lease
from ..state.subject_log import SubjectLog
from ..stores.store_set import StoreSet
from ..subjects import alias_texts
from ..validation import require_timeout
from .model import Request, RequestKind, RequestStatus
from .register import Register, Who

Resolver = Callable[[str], Sequence[str]]
"""From an email, in lower case, to the ids that it has. Raises a `QuietusError` if it cannot tell."""

_STATUS_OF = {
    Verdict.VERIFIED: RequestStatus.DONE,
    Verdict.UNKNOWN: RequestStatus.UNKNOWN,
    Verdict.STILL_PRESENT: RequestStatus.STILL_PRESENT,
}


@dataclass(frozen=True)
class Answer:
    request: Request
    """After a dry run: as it would stand before anything is erased."""
    problem: str | None = None
    preview: Preview | None = None
    receipt: Receipt | None = None
    export: Export | None = None

    @property
    def ids(self) -> tuple[IdReport, ...]:
        """Whether each of the person's ids had data. Empty if no store was read."""
        return found.ids if (found := self.receipt or self.preview) else ()


def desk_lease(ledger: Ledger) -> AbstractContextManager[None]:
    """Wait for the turn to answer a request. A ledger's requests are answered one at a time."""
    return Lease(ledger, "desk").held()


def answer(
    stores: StoreSet,
    register: Register,
    reference: str,
    resolver: Resolver | None,
    dry_run: bool,
    timeout: float,
    deliver: Callable[[Answer], None] | None,
    owed: Sequence[Request] = (),
) -> Answer:
    """Answer one request. An erasure waits for the access requests in `owed`, or it would empty them."""
    key = register.key(reference)
    with nullcontext() if dry_run else desk_lease(stores.ledger):
        request = _current(register, key)
        if request.status.closed:
            return Answer(request)
        result = _look_up(stores, request, resolver, timeout)
        if result.request.status is RequestStatus.OPEN and not dry_run:
            if request.kind is RequestKind.ACCESS:
                result = _export(stores, result, timeout, deliver)
            elif access := next((each for each in owed if _same_person(stores, each, result.request)), None):
                result = replace(result, problem=f"it waits for the access request {access.reference}")
            else:
                result = _erase(stores, register, key, result, timeout)
        return result if dry_run else _record(register, key, request, result)


def _same_person(stores: StoreSet, one: Request, other: Request) -> bool:
    if one.email and other.email and one.email.casefold() == other.email.casefold():
        return True
    ones, others = (stores.person(each.subject_ids).refs for each in (one, other))
    return not set(ones).isdisjoint(others)


def _current(register: Register, key: str) -> Request:
    with register.ledger.read() as view:
        if not (entry := register.entry(view, key)):
            raise NotFoundError("the register has no request with this reference")
        return register.request(view, entry)


def _look_up(stores: StoreSet, request: Request, resolver: Resolver | None, timeout: float) -> Answer:
    def stands(status: RequestStatus, problem: str | None = None, preview: Preview | None = None) -> Answer:
        return Answer(replace(request, status=status), problem, preview)

    if request.email and resolver:
        try:
            ids = [*request.subject_ids, *alias_texts(resolver(request.email.casefold()))]
        except QuietusError as error:
            return stands(RequestStatus.UNKNOWN, f"its email could not be resolved: {error}")
        request = replace(request, subject_ids=tuple(dict.fromkeys(ids)))
    if not request.subject_ids:
        why = "its email matches no id" if request.email else "its person was erased, and is no longer named"
        return stands(RequestStatus.UNMATCHED, f"{why}: resolve it, or close it")
    person = stores.person(request.subject_ids)
    with stores.ledger.read() as view:
        holds = holds_on(view, person.refs) if request.kind is RequestKind.ERASURE else []
    if holds:
        return stands(RequestStatus.HELD, f"it waits for the release of {', '.join(holds)}")
    stores.require_readable()
    found = preview(ErasureRun(stores, Scope.erasure(person), require_timeout(timeout)))
    if found.data_found:
        return stands(RequestStatus.OPEN, None, found)
    if doubts := [copy.reason for store in found.stores for copy in store.copies if copy.reason]:
        return stands(RequestStatus.UNKNOWN, f"nothing was found, but not all was read. {doubts[0]}", found)
    return stands(RequestStatus.UNMATCHED, "no store has ever held this id: resolve it, or close it", found)


def _erase(stores: StoreSet, register: Register, key: str, found: Answer, timeout: float) -> Answer:
    request, person = found.request, stores.person(found.request.subject_ids)
    with stores.ledger.read() as view:
        log, entry = SubjectLog.read(view, person.refs), register.entry(view, key)
    assert entry
    fences = (each.index for each in of_type(log.entries, FenceEntry) if each.answers == key)
    begun = next((index for index in fences if index >= entry.resolved), None)
    own = [each for each in log.receipts if each.request and each.request.key == key]
    # A run that was killed between the receipt and the register has left its answer in the log.
    if (
        own
        and all(each.verified for each in log.receipts if each.index >= own[-1].index)
        and set(person.refs) <= set(own[-1].subjects)
    ):
        receipt = receipt_by_id(stores.ledger, own[-1].id)
    else:
        dates = {"received": request.received.isoformat(), "due": request.due.isoformat()}
        signed = {"key": key, "reference": request.reference, "regulation": request.regulation, **dates}
        requested_by = actor_fields().get("actor", "request desk")
        scope = Scope.erasure(person, requested_by, resumes=begun, extra={"request": signed})
        try:
            receipt = stores.announce(erase(ErasureRun(stores, scope, timeout)))
        except ReadmittedError as error:
            request = replace(request, status=RequestStatus.UNKNOWN)
            return replace(found, request=request, problem=f"{error}: resolve it to erase them again")
        except LegalHoldError as error:
            return replace(found, request=replace(request, status=RequestStatus.HELD), problem=str(error))
    receipts = (*request.receipts, *(each.id for each in own), receipt.certificate.certificate_id)
    request = replace(request, status=_STATUS_OF[receipt.verdict], receipts=tuple(dict.fromkeys(receipts)))
    return replace(found, request=request, problem=receipt.downstream_error, receipt=receipt)


def _export(
    stores: StoreSet, found: Answer, timeout: float, deliver: Callable[[Answer], None] | None
) -> Answer:
    found = replace(found, export=(made := export(stores, stores.person(found.request.subject_ids), timeout)))
    if not made.complete:
        request = replace(found.request, status=RequestStatus.UNKNOWN)
        return replace(found, request=request, problem="a store could not be read in full")
    if not deliver:
        return replace(found, problem="its export waits to be fetched")
    done = replace(found, request=replace(found.request, status=RequestStatus.DONE))
    deliver(done)
    return done


def _record(register: Register, key: str, before: Request, result: Answer) -> Answer:
    after, by = result.request, actor_fields()

    def work(transaction: Transaction) -> Request:
        entry = register.entry(transaction, key)
        assert entry
        now = register.request(transaction, entry)
        if now.status.closed or after == before or now.subject_ids != before.subject_ids:
            return now  # There is nothing new, or someone else has decided it meanwhile.
        changes: dict[str, Any] = {"status": after.status, "receipts": after.receipts, **by}
        who = Who(after.subject_ids, now.email, now.name)
        return register.request(transaction, register.change(transaction, entry, who, **changes))

    return replace(result, request=register.ledger.commit(work))
