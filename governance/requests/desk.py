"""`governor.requests`: taking requests in, and what a person decides about them."""

import builtins
import hashlib
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Any

from dateutil.relativedelta import relativedelta

from ...ledger import QuietusError
from ...ledger.transaction import Transaction, View
from ..actor import actor_fields
from ..errors import InvalidInputError, NotFoundError
from ..log.entries import RequestEntry
from ..stores.store_set import StoreSet
from ..subjects import SubjectId, alias_texts
from ..validation import require_text
from .model import Request, RequestKind, RequestStatus, Submission, reference_text
from .processing import Answer, Resolver, answer
from .register import Register

MAX_ROWS = 100_000
_PART = 500


class RequestConflictError(QuietusError):
    """The reference is another request's, or the request is past this step."""

    code = "request_conflict"


@dataclass(frozen=True)
class Intake:
    new: int
    known: int
    """Handed in before, and left as they are."""


class Desk:
    def __init__(self, stores: StoreSet) -> None:
        self._stores, self._ledger = stores, stores.ledger
        self._register = Register(stores.ledger)

    def submit(
        self,
        reference: str,
        subject_id: SubjectId | None = None,
        *,
        email: str | None = None,
        name: str | None = None,
        received: date | None = None,
        kind: str = "erasure",
        regulation: str = "GDPR",
        scheduled: bool = False,
    ) -> Request:
        """Enter a request. Entering the same request again returns it as it now stands.

        If `scheduled`, the sidecar runs it with nobody's confirmation.
        """
        if received is None:
            with self._ledger.read() as view:
                earlier = self._register.entry(view, self._register.key(reference_text(reference)))
            received = date.fromisoformat(earlier.received) if earlier else date.today()
        ids = () if subject_id is None else [subject_id]
        self.submit_all(
            [
                Submission.checked(
                    reference,
                    received=received,
                    subject_ids=ids,
                    email=email,
                    name=name,
                    kind=kind,
                    regulation=regulation,
                )
            ],
            scheduled=scheduled,
        )
        return self.get(reference)

    def reference_for(self, submission: Submission) -> str:
        """Make a reference for a request that has none. It is keyed, since it outlives the erasure."""
        digest = hashlib.sha256(self._register.fingerprint(submission).encode()).hexdigest()
        return f"Q-{submission.received:%Y%m%d}-{digest[:12]}"

    def conflicts(self, submissions: Sequence[Submission]) -> builtins.list[int]:
        """Return the positions of the submissions whose reference belongs to a different request."""
        register, origins, found = self._register, dict[str, str](), []
        for start in range(0, len(submissions), _PART):
            with self._ledger.read() as view:
                for position, submission in enumerate(submissions[start : start + _PART], start):
                    key, origin = register.key(submission.reference), register.fingerprint(submission)
                    entry = register.entry(view, key)
                    if origins.setdefault(key, entry.origin if entry else origin) != origin:
                        found.append(position)
        return found

    def submit_all(
        self,
        submissions: Sequence[Submission],
        progress: Callable[[int, int], None] | None = None,
        *,
        scheduled: bool = False,
    ) -> Intake:
        """Enter all the requests or none. A long list goes in parts, so that other writers do not wait."""
        if len(submissions) > MAX_ROWS:
            raise InvalidInputError(f"a list has at most {MAX_ROWS:,} requests")
        if self.conflicts(submissions):
            raise _taken()
        fields: dict[str, Any] = {**actor_fields(), "scheduled": scheduled}
        if len(submissions) > _PART:
            fields["list"] = secrets.token_hex(8)
        distinct = [*{self._register.key(each.reference): each for each in submissions}.values()]
        new = 0
        for start in range(0, len(distinct), _PART):
            new += self._ledger.commit(partial(self._enter, distinct[start : start + _PART], fields))
            if progress:
                progress(min(start + _PART, len(distinct)), len(distinct))
        if new and (name := fields.get("list")):
            self._ledger.commit(
                lambda transaction: transaction.append("list", id=name, sets=[f"list/{name}"])
            )
        return Intake(new, len(submissions) - new)

    def get(self, reference: str) -> Request:
        with self._ledger.read() as view:
            return self._register.request(view, self._find(view, reference))

    def list(self) -> builtins.list[Request]:
        """Return every request, by due date."""
        requests = (request for _, request in self._register.entries())
        return sorted(requests, key=lambda request: (request.due, request.reference))

    def resolve(self, reference: str, *subject_ids: SubjectId) -> Request:
        """Say who a request is about, by every id that the stores know them by."""
        if not (ids := tuple(dict.fromkeys(alias_texts(subject_ids)))):
            raise InvalidInputError("give at least one subject id")

        def change(transaction: Transaction, entry: RequestEntry) -> dict[str, Any]:
            who = replace(self._register.who(transaction, entry), subject_ids=ids)
            return {"who": who, "status": RequestStatus.OPEN, "resolved": transaction.size()}

        return self._decide(reference, change)

    def extend(self, reference: str, *, reason: str) -> Request:
        """Record the one extension that the regulation allows. Telling the person is yours to do."""
        require_text("reason", reason)

        def change(transaction: Transaction, entry: RequestEntry) -> dict[str, Any]:
            request = self._register.request(transaction, entry)
            if request.extension:
                raise RequestConflictError("this request has had its extension")
            if request.overdue:
                raise RequestConflictError("an extension must be made before the due date has passed")
            transaction.vault.put_sealed(entry.request, "extension", reason)
            return {"due": request.regulation.due(request.received, extended=True).isoformat()}

        return self._decide(reference, change)

    def close_unmatched(self, reference: str) -> Request:
        """Close a request as "no data held". That is a person's word, so it has no certificate."""

        def change(transaction: Transaction, entry: RequestEntry) -> dict[str, Any]:
            if entry.status != RequestStatus.UNMATCHED:
                raise RequestConflictError(
                    "only a request that matched nobody can be closed so: run it first"
                )
            return {"status": RequestStatus.NO_DATA_HELD}

        return self._decide(reference, change)

    def run(
        self,
        references: Iterable[str] | None = None,
        *,
        resolver: Resolver | None = None,
        dry_run: bool = False,
        timeout: float = 30,
        deliver: Callable[[Answer], None] | None = None,
    ) -> Iterator[Answer]:
        """Answer each open request, in the order received, as the result is read.

        `deliver` hands an access request's export over. Until it has, that request stays open, and an
        erasure of the same person that was received no earlier waits.
        """
        requests = self.list() if references is None else [self.get(reference) for reference in references]
        owed: builtins.list[Request] = []
        for request in sorted(requests, key=lambda each: (each.received, each.kind is RequestKind.ERASURE)):
            if request.status.closed:
                continue
            result = answer(
                self._stores, self._register, request.reference, resolver, dry_run, timeout, deliver, owed
            )
            if request.kind is RequestKind.ACCESS and not result.request.status.closed:
                owed.append(result.request)
            yield result

    def expire(self, months: int) -> int:
        """Forget the references of requests that were closed longer ago than that, and count them."""
        cutoff = date.today() - relativedelta(months=months)
        old = [
            entry
            for entry, request in self._register.entries()
            if request.closed and request.closed <= cutoff
        ]
        for entry in old:
            self._ledger.commit(partial(self._register.strike_out, entry=entry))
        return len(old)

    def _enter(
        self, submissions: Sequence[Submission], fields: dict[str, Any], transaction: Transaction
    ) -> int:
        register, new = self._register, 0
        for submission in submissions:
            origin = register.fingerprint(submission)
            if not (entry := register.entry(transaction, register.key(submission.reference))):
                register.enter(transaction, submission, origin, **fields)
                new += 1
            elif entry.origin != origin:
                raise _taken()
        return new

    def _find(self, view: View, reference: str) -> RequestEntry:
        if entry := self._register.entry(view, self._register.key(reference_text(reference))):
            return entry
        raise NotFoundError("the register has no request with this reference")

    def _decide(
        self, reference: str, change: Callable[[Transaction, RequestEntry], dict[str, Any]]
    ) -> Request:
        by = actor_fields()

        def work(transaction: Transaction) -> Request:
            if (entry := self._find(transaction, reference)).closed:
                raise RequestConflictError("this request is closed")
            changed = self._register.change(transaction, entry, **{**change(transaction, entry), **by})
            return self._register.request(transaction, changed)

        return self._ledger.commit(work)


def _taken() -> RequestConflictError:
    return RequestConflictError("this reference belongs to a different request: give each its own")
