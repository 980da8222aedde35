"""The buttons on a receipt that is not verified.

A form names only the receipt. What may be erased, retired or purged is worked out again from that.
"""

from contextlib import suppress
from functools import cached_property

from fastapi import Response

from ...governance import InvalidInputError, LegalHoldError, NotFoundError, Receipt
from ...governance.approvals.actions import PurgeOrphans, Retire
from ...governance.attention.again import erase_again, look_again, repetition
from ...governance.attention.health import failing_stores
from ...governance.attention.sequels import sequel_of
from ...governance.doctor import check_up
from ...governance.erasure.remedies import purge_orphans
from ...governance.log.reports import Kind, StoreReport, Verdict
from ...governance.requests.model import Request, RequestStatus
from ...governance.stores.governed import GovernedStore
from ...governance.stores.roster import retire
from ...governance.subjects import ScopeId
from ...governance.validation import DEFAULT_TIMEOUT
from .pages import Pages, Visit
from .reasons import Remedy, explanation

_LONGER_SECONDS = 120
_CHECK_SECONDS = 15
_MUST_WAIT = "A legal hold keeps this data, so nothing was deleted. This must wait until the hold has ended"

pages = Pages()


class Case:
    """The receipt that a page or a form is about, what followed it, and what can be done about it."""

    def __init__(self, visit: Visit) -> None:
        self._visit, self._stores, self.id = visit, visit.governor.store_set, visit.text("id")
        given = visit.fields if visit.request.method == "POST" else visit.handed_on
        self.subject_id: str | None = given.get("subject_id") or None
        self.receipt = visit.governor.receipt(self.id, self.subject_id)
        self.sequel = sequel_of(visit.governor.ledger, self.id)

    @cached_property
    def request(self) -> Request | None:
        with suppress(NotFoundError):  # It has expired.
            if reference := self.sequel.request or (self.receipt.request or {}).get("reference"):
                return self._visit.governor.requests.get(reference)
        return None

    @property
    def about(self) -> dict[str, str | None]:
        """The receipt's person or scope, as a link hands it on."""
        if isinstance(subject := self.receipt.subject, ScopeId):
            return {"subject_id": subject.value, "scope": subject.field}
        return {"subject_id": subject or ""}

    @property
    def is_the_requests_turn(self) -> bool:
        """Whether erasing again is done by running the request, so that its status follows."""
        return bool(self.sequel.request and self.request and not self.request.status.closed)

    @property
    def is_open(self) -> bool:
        is_over = self.sequel.replaced or self.sequel.readmitted or self.receipt.probe
        return self.receipt.verdict is not Verdict.VERIFIED and not is_over

    @property
    def can_erase(self) -> bool:
        called_off = self.request and self.request.status in (RequestStatus.WITHDRAWN, RequestStatus.REFUSED)
        if called_off or self.sequel.holds or not self.is_open:
            return False
        return bool(repetition(self._stores, self.receipt, self.sequel.entry))

    @property
    def can_look(self) -> bool:
        return self.is_open and self.sequel.entry.is_of_subject and bool(self.receipt.certificate.subject_id)

    @property
    def is_of_person(self) -> bool:
        return self.sequel.entry.of == Kind.ERASURE

    def needing(self, remedy: str) -> list[StoreReport]:
        """Return the reports that have a reason which this remedy may put right."""
        return [
            store
            for store in self.receipt.stores
            if any(remedy in explanation(copy.reason).remedies for copy in store.copies if copy.reason)
            and (remedy not in (Remedy.CHECK_STORE, Remedy.PURGE) or self.reachable(store))
        ]

    def reachable(self, report: StoreReport) -> GovernedStore | None:
        return next((each for each in self._stores if each.instance == report.instance), None)

    def chosen(self, remedy: Remedy) -> StoreReport:
        """Return the report that the form names, if the remedy is still called for there."""
        wanted = self._visit.text("store")
        if self.is_open and (found := [e for e in self.needing(remedy) if e.instance == wanted]):
            return found[0]
        raise InvalidInputError("this receipt no longer calls for that")

    def page(self, receipt: Receipt | None = None, **values: str) -> Response:
        shown = receipt.certificate.certificate_id if receipt else self.id
        return self._visit.go("/receipt", id=shown, subject_id=self.subject_id, **values)


@pages.post("/receipt/erase", form="/receipt")
def erase(visit: Visit) -> Response:
    case = Case(visit)
    if case.is_the_requests_turn and not case.sequel.replaced:
        return visit.go("/request", reference=case.sequel.request)
    if case.is_open and not case.can_erase:
        raise InvalidInputError(_MUST_WAIT if case.sequel.holds else "this cannot be erased again from here")
    try:
        return case.page(erase_again(visit.governor.store_set, case.receipt, _timeout(visit)))
    except LegalHoldError:
        raise LegalHoldError(_MUST_WAIT) from None


@pages.post("/receipt/look", form="/receipt")
def look(visit: Visit) -> Response:
    case = Case(visit)
    try:
        return case.page(look_again(visit.governor.store_set, case.receipt, _timeout(visit)))
    except LegalHoldError:
        raise LegalHoldError(_MUST_WAIT) from None


def _timeout(visit: Visit) -> float:
    return _LONGER_SECONDS if visit.text("longer") else DEFAULT_TIMEOUT


@pages.post("/receipt/check", form="/receipt")
def check(visit: Visit) -> Response:
    case = Case(visit)
    store = case.reachable(case.chosen(Remedy.CHECK_STORE))
    assert store
    if failing_stores([store]):
        found = "still fails, or does not answer. Ask whoever runs it."
    elif check_up(visit.governor.store_set, store, _CHECK_SECONDS).problem:
        found = "answers, but test data could not be saved, seen and erased there. Ask whoever runs it."
    else:
        found = "works: test data was saved, seen and erased there. Now try again."
    return case.page(notice=f"The store “{store.name}” {found}")


@pages.get("/receipt/retire")
def retire_form(visit: Visit) -> Response:
    case = Case(visit)
    return visit.show("retire", case=case, store=case.chosen(Remedy.RETIRE))


@pages.post("/receipt/retire", form="/receipt")
def retire_copy(visit: Visit) -> Response:
    case = Case(visit)
    store = case.chosen(Remedy.RETIRE)
    _require_confirmation(visit)
    visit.governor.approvals.ask_if_needed(lambda: Retire(store.instance))
    retire(visit.governor.ledger, store.instance, since=case.sequel.entry.index)
    return case.page(notice=f"That copy of “{store.name}” is retired. Now look again, for a new receipt.")


@pages.get("/receipt/purge")
def purge_form(visit: Visit) -> Response:
    case = Case(visit)
    return visit.show("purge", case=case, store=case.chosen(Remedy.PURGE), held=visit.governor.holds.list())


@pages.post("/receipt/purge", form="/receipt")
def purge(visit: Visit) -> Response:
    case = Case(visit)
    store = case.reachable(case.chosen(Remedy.PURGE))
    assert store
    _require_confirmation(visit)
    visit.governor.approvals.ask_if_needed(lambda: PurgeOrphans([store.instance]))
    try:
        purge_orphans(store)
    except LegalHoldError:
        raise LegalHoldError(_MUST_WAIT) from None
    return case.page(notice=f"The ownerless history in “{store.name}” is purged. Now try again.")


def _require_confirmation(visit: Visit) -> None:
    if not visit.text("confirmed"):
        raise InvalidInputError("nothing was done, since the box that confirms it was not ticked")
