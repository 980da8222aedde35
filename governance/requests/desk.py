"""`governor.requests`: taking requests in, and what a person decides about them."""

import builtins
import hashlib
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

from dateutil.relativedelta import relativedelta

from ...ledger.transaction import Transaction, View
from ..actor import actor_fields
from ..correction import FoundMemory
from ..errors import InvalidInputError, LegalHoldError, NotFoundError
from ..log.entries import RequestEntry
from ..mentions.inferred import inferred
from ..mentions.model import Mentions, Review
from ..mentions.scan import SCAN_TIMEOUT
from ..state.declarations import MemoryId
from ..state.pending import void_about
from ..stores.person import Person
from ..stores.store_set import StoreSet
from ..subjects import SubjectId, alias_texts
from ..two_people import caller, clearance, require_named
from ..validation import DEFAULT_TIMEOUT, require_page, require_text, require_timeout
from .answers import Answer, Obstacle
from .decisions import Changes, Decision
from .decisions import RequestConflictError as RequestConflictError
from .kinds import memories, mentions
from .kinds.erasure import finish_after_review, refused
from .kinds.receipts import answer_in_log
from .listing import Filter, count, select
from .model import (
    WAITING,
    PastStep,
    Regulation,
    Request,
    RequestKind,
    RequestStatus,
    Resolver,
    Submission,
    one_of,
    reference_text,
    require_received,
)
from .processing import Oversight, Run, desk_lease, record
from .register import Register, status_of

MAX_ROWS = 100_000
_PART = 500


@dataclass(frozen=True)
class Matches:
    """How many of the open requests with an email have an id after a look-up, and how many have none."""

    matched: int
    unmatched: int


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
        scope: str | None = None,
    ) -> Request:
        """Enter a request. Entering the same request again returns it as it now stands.

        If `scheduled`, the sidecar runs it with nobody's confirmation. With a `scope`, such as `run_id`,
        `subject_id` is a value of that field, and the request is of the kind `scope`.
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
                    scope=scope,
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
        require_named(self._ledger)
        if self.conflicts(submissions):
            raise _taken()
        fields: dict[str, Any] = {**actor_fields(), "scheduled": scheduled}
        if not caller().at_door:
            fields |= clearance(self._ledger)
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

    def open_of_kind(self, reference: str, kind: RequestKind) -> Request:
        """Return a request, which must be open and of this kind."""
        return _open_of_kind(self.get(reference), kind)

    def open_about_a_person(self, reference: str, kind: RequestKind) -> Request:
        return _about_a_person(self.open_of_kind(reference, kind))

    def list(
        self,
        *,
        status: str | Iterable[str] | None = None,
        kind: str | None = None,
        received_from: date | None = None,
        received_to: date | None = None,
        overdue: bool | None = None,
        search: str | None = None,
        offset: int = 0,
        limit: int | None = None,
    ) -> builtins.list[Request]:
        """Return the requests by due date: all of them, or those that pass every filter that is given.

        `search` is a part of a reference, a name, an email, an id or a certificate's id.
        """
        require_page(offset, limit)
        wanted = _filter(status, kind, received_from, received_to, overdue, search)
        return select(self._register, wanted, offset, limit)

    def count(self, **filters: Any) -> int:
        """Return how many requests `list` has for these filters."""
        return count(self._register, _filter(**filters))

    def history(self, reference: str) -> builtins.list[PastStep]:
        """Return what was done to a request, oldest first."""
        with self._ledger.read() as view:
            return self._register.history(view, self._find(view, reference))

    def resolve(self, reference: str, *subject_ids: SubjectId) -> Request:
        """Say who a request is about, by every id that the stores know them by. No look-up adds to these."""
        if not (ids := tuple(dict.fromkeys(alias_texts(subject_ids)))):
            raise InvalidInputError("give at least one subject id")
        return self._decide(reference, lambda decision: decision.resolve(ids))

    def match_emails(self, resolver: Resolver, references: Iterable[str] | None = None) -> Matches:
        """Look up the email of each open request, or of these, and add the ids that it has."""
        require_named(self._ledger)
        waiting = self._waiting(references)
        emails = {each.reference: email for each in waiting if (email := each.email_to_look_up)}
        found = [(name, tuple(alias_texts(resolver(email.casefold())))) for name, email in emails.items()]
        by, matched = actor_fields(), 0

        def match(part: Sequence[tuple[str, tuple[str, ...]]], transaction: Transaction) -> int:
            decided = (
                self._apply(name, partial(Decision.match, ids=ids), by, transaction) for name, ids in part
            )
            return sum(bool(each.subject_ids) for each in decided)

        for start in range(0, len(found), _PART):
            matched += self._ledger.commit(partial(match, found[start : start + _PART]))
        return Matches(matched, len(found) - matched)

    def extend(self, reference: str, *, reason: str) -> Request:
        """Record the one extension that the regulation allows. Telling the person is yours to do."""
        require_text("reason", reason)
        return self._decide(reference, lambda decision: decision.extend(reason))

    def correct(
        self,
        reference: str,
        *,
        received: date | None = None,
        kind: str | None = None,
        regulation: str | None = None,
        scope: str | None = None,
    ) -> Request:
        """Correct what was entered wrongly. The due date follows."""
        if (received, kind, regulation, scope) == (None, None, None, None):
            raise InvalidInputError("give the right date of receipt, kind, scope or regulation")
        day = None if received is None else require_received(received)
        right = None if kind is None else one_of(RequestKind, "kind", kind)
        law = None if regulation is None else one_of(Regulation, "regulation", regulation)
        return self._decide(reference, lambda decision: decision.correct(day, right, law, scope))

    def close_unmatched(self, reference: str) -> Request:
        """Close a request as "no data held". That is a person's word, so it has no certificate."""
        self._ledger.flush()
        return self._decide(reference, Decision.close_unmatched)

    def withdraw(self, reference: str, *, reason: str) -> Request:
        """Close a request that its person has taken back."""
        require_text("reason", reason)
        return self._decide(reference, lambda each: each.close_unanswered(RequestStatus.WITHDRAWN, reason))

    def refuse(self, reference: str, *, reason: str) -> Request:
        """Close a request that will not be answered, with the ground. Telling the person is yours to do."""
        require_text("reason", reason)
        return self._decide(reference, lambda each: each.close_unanswered(RequestStatus.REFUSED, reason))

    def reopen(self, reference: str, *, reason: str) -> Request:
        """Open a closed request again, with its old due date. It waits until somebody runs it."""
        require_text("reason", reason)
        return self._decide(reference, lambda decision: decision.reopen(reason))

    def run(
        self,
        references: Iterable[str] | None = None,
        *,
        resolver: Resolver | None = None,
        dry_run: bool = False,
        timeout: float = 30,
        deliver: Callable[[Answer], None] | None = None,
        expected: Mapping[str, str] | None = None,
    ) -> Iterator[Answer]:
        """Answer each open request, in the order received, as the result is read.

        `deliver` hands an access or reads request's export over. Until it has, that request stays open, and
        an erasure of the same person that was received no earlier waits. `expected` gives, by reference, the
        `confirmation` of a dry run's answer: only those requests are run, and each only if it is unchanged.
        """
        run = Run(self._stores, self._register, resolver, dry_run, timeout, deliver)
        yield from self._answers(run, references, expected)

    def run_together(
        self,
        references: Iterable[str] | None = None,
        *,
        resolver: Resolver | None = None,
        dry_run: bool = False,
        timeout: float = 30,
        deliver: Callable[[Answer], None] | None = None,
        expected: Mapping[str, str] | None = None,
        oversight: Oversight | None = None,
    ) -> Iterator[Answer]:
        """`run`, for a caller that reads every answer. The stores' files are rewritten and searched once.

        So many people may be deleted before the first answer, and erasures are answered after the rest.
        """
        run = Run(self._stores, self._register, resolver, dry_run, timeout, deliver, oversight or Oversight())
        yield from self._answers(run, references, expected)

    def memories(
        self,
        reference: str,
        query: str | None = None,
        *,
        limit: int | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> builtins.list[FoundMemory]:
        """Return the memories of a request's person, to choose from: all, or those that match the query."""
        return memories.memories_of(self._stores, _about_a_person(self.get(reference)), query, limit, timeout)

    def answer_correction(
        self,
        reference: str,
        memory_id: MemoryId,
        text: str,
        expected: str | None = None,
        *,
        store: str | None = None,
        more: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Answer:
        """Correct one of the person's memories. With `more`, the request stays open for another."""

        def act(request: Request) -> None:
            options: dict[str, Any] = {"store": store, "more": more, "timeout": timeout}
            memories.correct_for(self._stores, _about_a_person(request), memory_id, text, expected, **options)

        return self._answer(reference, RequestKind.CORRECTION, timeout, act)

    def answer_memories(
        self,
        reference: str,
        memory_ids: Iterable[MemoryId],
        *,
        store: str | None = None,
        more: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Answer:
        """Erase these of the person's memories. With `more`, the request stays open for others."""

        def act(request: Request) -> None:
            options: dict[str, Any] = {"store": store, "more": more, "timeout": timeout}
            memories.erase_for(self._stores, _about_a_person(request), memory_ids, **options)

        return self._answer(reference, RequestKind.MEMORIES, timeout, act)

    def mentions(
        self, references: Iterable[str], terms: Iterable[str] = (), *, timeout: float = SCAN_TIMEOUT
    ) -> dict[str, Mentions]:
        """Return, by reference, the hits for each request's name and email and for the terms, in one pass."""
        if isinstance(references, str) or not isinstance(references, Iterable):
            raise InvalidInputError("references is a list, even if there is only one")
        requests = [_not_of_a_scope(self.get(each)) for each in references]
        self._stores.require_readable()
        return mentions.scan(self._stores, requests, terms, require_timeout(timeout))

    def answer_mentions(
        self,
        reference: str,
        terms: Iterable[str],
        decisions: Mapping[str, Review],
        *,
        timeout: float = SCAN_TIMEOUT,
    ) -> Answer:
        """Carry out the decisions on the hits that `mentions` gave for the same terms."""
        act = partial(mentions.review_for, self._stores, terms=terms, decisions=decisions, timeout=timeout)
        return self._answer(reference, RequestKind.MENTIONS, timeout, act)

    def inferred(self, reference: str, *, timeout: float = DEFAULT_TIMEOUT) -> Mentions:
        """Return the undecided memories that were inferred from calls in which a request's person spoke."""
        subject = _about_a_person(self.get(reference)).subject_ids[0]
        self._stores.require_readable()
        return inferred(self._stores, subject, timeout=require_timeout(timeout))

    def answer_inferred(
        self, reference: str, decisions: Mapping[str, Review], *, timeout: float = DEFAULT_TIMEOUT
    ) -> Answer:
        """Erase or keep each of those memories, and finish the erasure that waits for this."""
        with self._answering(reference, RequestKind.ERASURE, timeout) as (entry, request):
            answer = finish_after_review(
                self._stores, _about_a_person(request), entry.resolved, decisions, timeout
            )
            return record(self._register, entry.request, request, answer)

    def expire(self, months: int) -> int:
        """Forget the references of requests that were closed longer ago than that, and count them."""
        register, cutoff = self._register, (date.today() - relativedelta(months=months)).isoformat()
        closed = [each for each in register.entries() if each.closed and each.closed <= cutoff]
        old = [
            e for e, status in register.each(closed, status_of) if status is not RequestStatus.DATA_RETURNED
        ]

        def strike_out(entry: RequestEntry, transaction: Transaction) -> bool:
            if unchanged := register.entry(transaction, entry.request) == entry:
                register.strike_out(transaction, entry)
            return unchanged

        return sum(self._ledger.commit(partial(strike_out, entry)) for entry in old)

    def _answers(
        self, run: Run, references: Iterable[str] | None, expected: Mapping[str, str] | None
    ) -> Iterator[Answer]:
        confirmations = None if expected is None else {self.get(name).key: e for name, e in expected.items()}
        waiting = self._waiting(expected if references is None else references)
        waiting.sort(key=lambda each: (each.received, each.kind.erases_all))
        return run.answers([each.key for each in waiting], confirmations)

    def _answer(
        self, reference: str, kind: RequestKind, timeout: float, act: Callable[[Request], None]
    ) -> Answer:
        """Do what somebody has decided for a request, and record what the log's receipts then make of it."""
        with self._answering(reference, kind, timeout) as (entry, request):
            refs = mentions.person_of(self._stores, request).refs
            so_far = partial(answer_in_log, self._ledger, request, refs, entry.resolved)
            if (answer := so_far()) and answer.request.status is RequestStatus.DONE:
                answer = answer.stopped_by(Obstacle.ANSWERED_BEFORE)
            else:
                try:
                    act(request)
                    answer = so_far()
                except LegalHoldError as error:
                    answer = refused(Answer(request), error)
            assert answer
            return record(self._register, entry.request, request, answer)

    @contextmanager
    def _answering(
        self, reference: str, kind: RequestKind, timeout: float
    ) -> Iterator[tuple[RequestEntry, Request]]:
        """Take the desk's lease for an open request of this kind."""
        require_timeout(timeout)
        self._stores.require_readable()
        with desk_lease(self._ledger):
            with self._ledger.read() as view:
                request = self._register.request(view, entry := self._find(view, reference))
            yield entry, _open_of_kind(request, kind)

    def _waiting(self, references: Iterable[str] | None) -> builtins.list[Request]:
        if references is None:
            return self.list(status=WAITING)
        return [each for each in map(self.get, references) if not each.status.closed]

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

    def _decide(self, reference: str, decide: Callable[[Decision], Changes]) -> Request:
        """Record a decision, but not while the request is being answered on its earlier terms."""
        require_named(self._ledger)
        with desk_lease(self._ledger):
            return self._ledger.commit(partial(self._apply, reference, decide, actor_fields()))

    def _apply(
        self,
        reference: str,
        decide: Callable[[Decision], Changes],
        by: dict[str, str],
        transaction: Transaction,
    ) -> Request:
        register, entry = self._register, self._find(transaction, reference)
        request = register.request(transaction, entry)
        person = Person.named(self._ledger, self._stores, [*request.subjects, *request.email_as_ids])
        if changes := decide(Decision(register, transaction, entry, request, person)):
            changed = register.change(transaction, entry, **dict[str, Any](changes | by))
            after = register.request(transaction, changed)
            if after.status.closed or (after.kind, after.subjects) != (request.kind, request.subjects):
                void_about(transaction, [request.key])
            return after
        return request


def _filter(
    status: str | Iterable[str] | None = None,
    kind: str | None = None,
    received_from: date | None = None,
    received_to: date | None = None,
    overdue: bool | None = None,
    search: str | None = None,
) -> Filter:
    if not all(each is None or type(each) is date for each in (received_from, received_to)):
        raise InvalidInputError("received_from and received_to must be dates")
    names = RequestStatus if status is None else [status] if isinstance(status, str) else status
    return Filter(
        frozenset(one_of(RequestStatus, "status", name) for name in names),
        None if kind is None else one_of(RequestKind, "kind", kind),
        received_from,
        received_to,
        overdue,
        None if search is None else require_text("search", search),
    )


def _open_of_kind(request: Request, kind: RequestKind) -> Request:
    if request.kind is not kind:
        raise RequestConflictError(f"this request's kind is {request.kind}, and not {kind}")
    if request.status.closed:
        raise RequestConflictError("this request is closed: reopen it first")
    return request


def _not_of_a_scope(request: Request) -> Request:
    if request.scope:
        raise RequestConflictError(f"the request {request.reference} is about a scope, and no person")
    return request


def _about_a_person(request: Request) -> Request:
    if not _not_of_a_scope(request).subject_ids:
        raise RequestConflictError("this request has no id for its person: resolve it first")
    return request


def _taken() -> RequestConflictError:
    return RequestConflictError("this reference belongs to a different request: give each its own")
