"""An access or reads request's export: a review changes nothing, and a fetch closes the request.

A closed request's export is made anew each time, so a download that was lost can be repeated.
"""

import json
from dataclasses import dataclass

from ..export import Export
from ..receipts.printing import Issuer
from ..stores.store_set import StoreSet
from ..validation import require_timeout
from .answers import Answer, Obstacle
from .desk import Desk, RequestConflictError
from .kinds.documents import document_for
from .model import Request, RequestStatus, Resolver
from .reads_report import ReadsReport


@dataclass(frozen=True)
class Exported:
    request: Request
    export: Export | ReadsReport
    confirmation: str
    """A keyed digest of whose data the export has, and of whether it has any."""

    def page(self, issuer: Issuer | None) -> str:
        return self.export.to_html(issuer=issuer, name=self.request.name, reference=self.request.reference)


@dataclass(frozen=True)
class RequestExport:
    stores: StoreSet
    reference: str
    resolver: Resolver | None
    timeout: float

    def review(self) -> Exported:
        """Return the export as it would be now, even if it is not complete."""
        request = self._request()
        for answer in Desk(self.stores).run(
            [self.reference], resolver=self.resolver, dry_run=True, timeout=self.timeout
        ):
            request = answer.request
            has_nobody = request.status is RequestStatus.UNMATCHED or not request.subject_ids
            if answer.problem and (has_nobody or answer.obstacle is Obstacle.READS_NOT_LOGGED):
                raise _not_yet(answer)
        self._require_answerable(request)
        return self._exported(request, document_for(self.stores, request, self.timeout, for_review=True))

    def fetch(self, expected: str | None = None) -> Exported:
        """Return the export, and close the request. `expected` is the `confirmation` of a review."""

        def deliver(answer: Answer) -> None:
            assert answer.export
            self._require_as_reviewed(self._exported(answer.request, answer.export), expected)

        self._request()
        if expected is not None:  # Before an export of the wrong person is put on their record.
            self._require_as_reviewed(self.review(), expected)
        for answer in Desk(self.stores).run(
            [self.reference], resolver=self.resolver, timeout=self.timeout, deliver=deliver
        ):
            if answer.export and answer.request.status is RequestStatus.DONE:
                return self._exported(answer.request, answer.export)
            if not answer.request.status.closed:
                raise _not_yet(answer)
        request = self._request()  # It was closed, perhaps by the first click of a double click.
        self._require_answerable(request)
        made = document_for(self.stores, request, self.timeout)
        return self._require_as_reviewed(self._exported(request, made), expected)

    def _request(self) -> Request:
        request = Desk(self.stores).get(self.reference)
        if not request.kind.is_delivered:
            raise RequestConflictError("only an access request or a reads request has an export")
        return request

    def _require_answerable(self, request: Request) -> None:
        if request.status in (RequestStatus.WITHDRAWN, RequestStatus.REFUSED):
            raise RequestConflictError(f"this request was {request.status}: reopen it to answer it")
        if not request.subject_ids:
            raise RequestConflictError("this request is closed, and names nobody")
        require_timeout(self.timeout)
        self.stores.require_readable()

    def _exported(self, request: Request, made: Export | ReadsReport) -> Exported:
        terms = json.dumps([request.key, sorted(made.subject_ids), made.has_data])
        return Exported(request, made, self.stores.ledger.lookup.reference("export confirmation", terms))

    def _require_as_reviewed(self, found: Exported, expected: str | None) -> Exported:
        if expected is not None and not found.export.complete:
            raise RequestConflictError("there is no export yet: a store could not be read in full")
        if expected not in (None, found.confirmation):
            raise RequestConflictError(
                "the request's ids or its data have changed since the export was reviewed: review it again"
            )
        return found


def _not_yet(answer: Answer) -> RequestConflictError:
    return RequestConflictError(f"there is no export yet: {answer.problem or 'the request has just changed'}")
