"""What a person can decide about a request. Each decision is one entry, and repeating it changes nothing."""

from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from ...ledger import QuietusError
from ...ledger.transaction import Transaction
from ..log.entries import FenceEntry, RequestEntry, of_type, read_trail
from ..state.fence import fence_has_stood
from ..state.subject_log import SubjectLog
from ..stores.person import Person
from ..subjects import SubjectRef
from .model import Regulation, Request, RequestKind, RequestStatus, Step, kind_and_scope, require_one_of_scope
from .register import Register

Changes = dict[str, Any]


class RequestConflictError(QuietusError):
    """The reference is another request's, or the request is past this step."""

    code = "request_conflict"


@dataclass
class Decision:
    """One request in one transaction. Each method returns the changes to record, which may be none."""

    register: Register
    transaction: Transaction
    entry: RequestEntry
    request: Request
    person: Person
    """Under the request's ids, and under its email, which a store may use as an id."""

    def resolve(self, ids: tuple[str, ...]) -> Changes:
        self._require_open()
        require_one_of_scope(ids, self.request.scope)
        who = replace(self.register.who(self.transaction, self.entry), subject_ids=ids)
        return {"step": Step.RESOLVED, "who": who, "ids_fixed": True, **self._afresh()}

    def match(self, ids: tuple[str, ...]) -> Changes:
        """Take the answer of a look-up of its email. It adds no id to those that somebody has fixed."""
        request = self.request
        if request.status.closed or self.entry.has_fixed_ids:
            return {}
        if not (ids := tuple(dict.fromkeys([*request.subject_ids, *ids]))):
            is_news = (
                request.status is not RequestStatus.UNMATCHED and request.kind is not RequestKind.MENTIONS
            )
            return {"step": Step.LOOKED_UP, "status": RequestStatus.UNMATCHED} if is_news else {}
        if ids == request.subject_ids:
            return {}
        who = replace(self.register.who(self.transaction, self.entry), subject_ids=ids)
        return {"step": Step.LOOKED_UP, "who": who, "status": RequestStatus.OPEN}

    def extend(self, reason: str) -> Changes:
        request = self.request
        self._require_open()
        if request.extension == reason:
            return {}
        if request.extension:
            raise RequestConflictError("this request has had its extension")
        if not request.regulation.allows_extension(request.kind):
            raise RequestConflictError(f"the {request.regulation} allows no extension of a {request.kind}")
        if request.overdue:
            raise RequestConflictError("an extension must be made before the due date has passed")
        self.transaction.vault.put_sealed(self.entry.request, "extension", reason)
        due = request.regulation.due(request.received, extended=True, kind=request.kind)
        return {"step": Step.EXTENDED, "due": due.isoformat()}

    def close_unmatched(self) -> Changes:
        if self.request.status is RequestStatus.NO_DATA_HELD:
            return {}
        self._require_open()
        if self.request.status is not RequestStatus.UNMATCHED:
            raise RequestConflictError("only a request that matched nobody can be closed so: run it first")
        if self._log().shows_data:
            raise RequestConflictError("data has been recorded under its id or its email: run it again")
        return {"step": Step.CLOSED, "status": RequestStatus.NO_DATA_HELD}

    def close_unanswered(self, status: RequestStatus, reason: str) -> Changes:
        if self.request.status is status:
            return {}
        self._require_open()
        self._require_not_begun()
        self.transaction.vault.put_sealed(self.entry.request, "reason", reason)
        return {"step": Step(status), "status": status}

    def reopen(self, reason: str) -> Changes:
        if not self.request.status.closed:
            return {}
        self.transaction.vault.put_sealed(self.entry.request, "reason", reason)
        # The schedule must not erase on the strength of a submission that was once closed.
        return {"step": Step.REOPENED, "scheduled": False, **self._afresh()}

    def correct(
        self,
        received: date | None,
        kind: RequestKind | None,
        regulation: Regulation | None,
        scope: str | None,
    ) -> Changes:
        was = self.request
        self._require_open()
        kind = kind or was.kind
        kind, scope = kind_and_scope(kind, was.scope if scope is None and kind is was.kind else scope)
        received, regulation = received or was.received, regulation or was.regulation
        if (received, kind, scope, regulation) == (was.received, was.kind, was.scope, was.regulation):
            return {}
        changes: Changes = {"step": Step.CORRECTED, "kind": kind, "scope": scope, "regulation": regulation}
        if scope != was.scope:  # Its ids now name something else.
            require_one_of_scope(was.subject_ids, scope)
            changes["who"] = self.register.who(self.transaction, self.entry)
        if (kind, scope) != (was.kind, was.scope):
            self._require_not_begun()
            changes |= {"scheduled": False, "receipts": [], **self._afresh()}
        due = regulation.due(received, extended=bool(was.extension), kind=kind)
        return {**changes, "received": received.isoformat(), "due": due.isoformat()}

    def _afresh(self) -> Changes:
        """Make the request open. Whatever was begun for it before is not resumed, but begun anew."""
        return {"status": RequestStatus.OPEN, "resolved": self.transaction.size()}

    def _log(self) -> SubjectLog:
        refs = self.person.refs
        return SubjectLog.read(self.transaction, refs) if refs else SubjectLog((), ())

    def _require_open(self) -> None:
        if self.request.status.closed:
            raise RequestConflictError("this request is closed: reopen it first")

    def _require_not_begun(self) -> None:
        """The watch would finish an erasure that has begun, whatever became of its request."""
        view, key = self.transaction, self.entry.request
        refs = {ref for each in of_type(read_trail(view, [key]), RequestEntry) for ref in each.about["ids"]}
        log = SubjectLog.read(view, sorted(map(SubjectRef, refs))) if refs else SubjectLog((), ())
        for fence in (each for each in of_type(log.entries, FenceEntry) if each.answers == key):
            later = (e for e in log.receipts if e.index > fence.index and e.subjects == fence.subjects)
            is_over = any(each.is_of_erasure and each.verified for each in later)
            if not is_over and fence_has_stood(view, Person((), fence.subjects), fence.index):
                raise RequestConflictError(
                    "its erasure has begun, and what is deleted stays deleted. To stop it, readmit the person"
                )
