"""Answering one request. Whatever happens, it ends in a status, and asking again repeats nothing.

A request that matches nobody is never erased: a misspelt id would be fenced, and "verified".
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import takewhile
from typing import Any, TypeVar

from ...ledger import Ledger, QuietusError
from ...ledger.transaction import Transaction
from ..actor import actor_fields
from ..erasure.preview import Preview, preview
from ..erasure.run import ErasureRun
from ..erasure.scope import Scope
from ..errors import NotFoundError
from ..log.entries import RequestEntry
from ..reads import reads_of
from ..state.holds import holds_on
from ..state.lease import Lease
from ..stores.store_set import StoreSet
from ..subjects import SubjectRef, alias_texts
from ..together import Paused, Together, alone
from ..validation import require_timeout
from .answers import Answer as Answer
from .answers import Obstacle
from .kinds.documents import hand_over, has_read_log
from .kinds.erasure import erase
from .kinds.mentions import person_of
from .kinds.receipts import answer_in_log
from .kinds.restriction import place_restriction
from .model import Request, RequestKind, RequestStatus, Step
from .model import Resolver as Resolver
from .register import Register, Who
from .waiting import OwedDocuments

T = TypeVar("T")

_TO_DECIDE = {
    RequestKind.CORRECTION: Obstacle.NEEDS_CORRECTION,
    RequestKind.MEMORIES: Obstacle.NEEDS_MEMORIES,
    RequestKind.MENTIONS: Obstacle.NEEDS_REVIEW,
}


def desk_lease(ledger: Ledger) -> AbstractContextManager[None]:
    """Wait for the turn to answer a request. A ledger's requests are worked on one at a time."""
    return Lease(ledger, "desk").held()


@dataclass(frozen=True)
class Oversight:
    """How a door follows and steers a list that is run together."""

    on_pause: Callable[[int], object] | None = None
    """Is told how many people are deleted, and wait for the stores' files to be rewritten."""
    is_stopped: Callable[[], bool] = lambda: False
    """Once it is true no request is begun. Those that are begun are finished."""
    may_run: Callable[[Request], bool] = lambda _: True
    """Is asked under the desk's lease. A request that may not be run is left as it is."""
    on_error: Callable[[Exception], object] | None = None
    """If given, it takes a request's error, and the other requests go on."""


class Run:
    """The answering of some requests, with one set of options."""

    def __init__(
        self,
        stores: StoreSet,
        register: Register,
        resolver: Resolver | None,
        dry_run: bool,
        timeout: float,
        deliver: Callable[[Answer], None] | None,
        together: Oversight | None = None,
    ) -> None:
        self._in_batch, self._oversight = together is not None, together or Oversight()
        self._busy: set[SubjectRef] = set()
        """The people with a request that is paused or put off. Their later requests keep their turn."""
        self._stores, self._register, self._dry_run = stores, register, dry_run
        self._resolver = cache(partial(_checked_ids, resolver)) if resolver else None
        self._timeout, self._deliver = timeout, deliver
        self._owed = OwedDocuments(stores, register, self._resolver)

    def answers(self, keys: Sequence[str], expected: Mapping[str, str] | None) -> Iterator[Answer]:
        """Answer each request, unless its `confirmation` is not the one expected."""

        def steps(keys: Sequence[str], put_off: list[str]) -> Iterator[Answer | Paused[Answer | None] | None]:
            for key in takewhile(lambda _: not self._oversight.is_stopped(), keys):
                confirmation = None if expected is None else expected.get(key, "")
                yield self._guarded(partial(self._begin, key, confirmation, put_off))

        while keys:
            put_off: list[str] = []
            together = Together[Answer | None](self._stores.ledger, self._oversight.on_pause)
            yield from filter(None, together.results(steps(keys, put_off)))
            keys, self._busy = put_off, set()

    def _guarded(self, step: Callable[[], T]) -> T | None:
        try:
            return step()
        except Exception as error:
            if not self._oversight.on_error:
                raise
            self._oversight.on_error(error)
            return None

    def _begin(
        self, key: str, expected: str | None, put_off: list[str]
    ) -> Answer | Paused[Answer | None] | None:
        with nullcontext() if self._dry_run else desk_lease(self._stores.ledger):
            entry, request = self._read(key)
            if request.status.closed or not self._oversight.may_run(request):
                return Answer(request)
            if begun := self._answered_so_far(entry, request):
                confirmation = self._confirmation(begun)
                return (
                    replace(begun, confirmation=confirmation, request=request)
                    if self._dry_run
                    else record(self._register, key, request, begun)
                )
            found = self._identify(request, entry.has_fixed_ids)
            ids = found.request.subjects
            refs = self._stores.person(ids).refs if ids else ()
            if not self._busy.isdisjoint(refs):
                self._busy.update(refs)
                put_off.append(key)
                return None
            found = found if found.obstacle else self._look_up(found.request)
            confirmation = self._confirmation(found)
            if self._dry_run:
                return replace(found, confirmation=confirmation)
            if expected not in (None, confirmation):
                failed = found.obstacle is Obstacle.RESOLVER_FAILED
                return (
                    replace(found, request=request)
                    if failed
                    else Answer(request).stopped_by(Obstacle.CHANGED)
                )
            step = found if found.obstacle else self._act(found, entry.resolved)
            if not (isinstance(step, Paused) and step.run.waits_for_batch):
                return record(self._register, key, request, alone(step))
            self._busy.update(refs)
            return Paused(
                step.run, partial(self._guarded, partial(self._finish, entry, request, step.finish))
            )

    def _finish(self, begun: RequestEntry, before: Request, finish: Callable[[], Answer]) -> Answer:
        """End a paused erasure. The desk's lease was free meanwhile, so the request may have changed."""
        with desk_lease(self._stores.ledger):
            entry, now = self._read(begun.request)
            if entry.resolved != begun.resolved:  # The erasure gets its receipt, but answers nothing.
                finish()
                return Answer(now) if now.status.closed else Answer(now).stopped_by(Obstacle.CHANGED)
            if now.status.closed:  # Another run has answered it, or its person was readmitted and withdrew.
                return Answer(now)
            return record(self._register, begun.request, before, finish())

    def _read(self, key: str) -> tuple[RequestEntry, Request]:
        with self._stores.ledger.read() as view:
            if not (entry := self._register.entry(view, key)):
                raise NotFoundError("the register has no request with this reference")
            return entry, self._register.request(view, entry)

    def _answered_so_far(self, entry: RequestEntry, request: Request) -> Answer | None:
        """Return what somebody's answers have come to, if a request of such a kind has had any."""
        if not request.kind.needs_decisions:
            return None
        refs = person_of(self._stores, request).refs
        found = answer_in_log(self._stores.ledger, request, refs, entry.resolved)
        is_open = found and found.request.status is RequestStatus.OPEN
        return found.stopped_by(_TO_DECIDE[request.kind]) if found and is_open else found

    def _identify(self, request: Request, has_fixed_ids: bool) -> Answer:
        """Return the request as open, with all of its person's ids, or why there are none."""
        request, looked_up = replace(request, status=RequestStatus.OPEN), False
        if (email := request.email_to_look_up) and self._resolver and not has_fixed_ids:
            try:
                ids = [*request.subject_ids, *self._resolver(email.casefold())]
            except QuietusError as error:
                return Answer(request).stopped_by(Obstacle.RESOLVER_FAILED, error)
            request, looked_up = replace(request, subject_ids=tuple(dict.fromkeys(ids))), True
        if request.subject_ids:
            return Answer(request)
        needs_no_id = request.kind is RequestKind.MENTIONS  # Others may speak of one who has no account.
        if not request.email_to_look_up:
            return Answer(request) if needs_no_id else Answer(request).stopped_by(Obstacle.NOT_NAMED)
        if (found := self._preview(request.email_as_ids)).data_found:
            return Answer(request, preview=found).stopped_by(Obstacle.EMAIL_IS_ID)
        if needs_no_id:
            return Answer(request)
        return _matches_nobody(request, found, Obstacle.NO_MATCH if looked_up else Obstacle.NO_MAP)

    def _look_up(self, request: Request) -> Answer:
        """Return what running the request would act on, or what stands in its way."""
        kind, stores = request.kind, self._stores
        if kind is RequestKind.MENTIONS:
            return Answer(request).stopped_by(Obstacle.NEEDS_REVIEW)
        if kind is RequestKind.READS and not has_read_log(stores.ledger):
            return Answer(request).stopped_by(Obstacle.READS_NOT_LOGGED)
        if kind is RequestKind.SCOPE:
            return self._look_at_scope(request)
        person = stores.person(request.subject_ids)
        if kind is RequestKind.ERASURE:
            with stores.ledger.read() as view:
                holds = holds_on(view, person.refs)
            if holds:
                shown = self._preview(request.subject_ids) if self._dry_run else None
                return Answer(request, preview=shown).stopped_by(Obstacle.HELD, ", ".join(holds))
            if owed := self._owed.before(request):
                return _waits(Answer(request), owed)
        found = Answer(request, preview=(seen := self._preview(request.subject_ids)))
        if not (seen.data_found or (kind is RequestKind.READS and reads_of(stores, person, wait=False))):
            return _matches_nobody(request, seen, Obstacle.NEVER_HELD)
        return found.stopped_by(_TO_DECIDE[kind]) if kind.needs_decisions else found

    def _look_at_scope(self, request: Request) -> Answer:
        """Only the preview shows whom a scope touches, and so whose holds and requests it must wait for."""
        found = Answer(request, preview=(seen := self._preview(request.subjects)))
        if seen.holds:
            return found.stopped_by(Obstacle.HELD, ", ".join(seen.holds))
        if not seen.data_found:
            return _matches_nobody(request, seen, Obstacle.NEVER_HELD)
        return _waits(found, owed) if (owed := self._owed.before(request, seen.people or ())) else found

    def _confirmation(self, found: Answer) -> str:
        """Return a keyed digest of what running the request would do, and to whom."""
        request = found.request
        refs = sorted(self._stores.person(request.subjects).refs) if request.subject_ids else []
        is_unmatched = request.status is RequestStatus.UNMATCHED
        terms: list[object] = [request.key, request.kind, refs, request.receipts, is_unmatched]
        if request.scope:  # Its reference covers its field and its value.
            terms.append(found.preview.people if found.preview else None)
        return self._stores.ledger.lookup.reference("confirmation", json.dumps(terms))

    def _act(self, found: Answer, since: int) -> Answer | Paused[Answer]:
        if found.request.kind.is_delivered:
            return hand_over(self._stores, found, self._timeout, self._deliver)
        if found.request.kind is RequestKind.RESTRICTION:
            return place_restriction(self._stores, found, since)
        assert found.request.kind.erases_all
        return erase(self._stores, found, since, self._timeout, self._in_batch)

    def _preview(self, ids: Sequence[str]) -> Preview:
        stores = self._stores
        stores.require_readable()
        run = partial(ErasureRun, stores, Scope.erasure(stores.person(ids)), require_timeout(self._timeout))
        found = preview(first := run(in_batch=self._in_batch))
        # To say that nothing is held, the residue must be read too.
        return preview(run()) if first.waits_for_batch and not found.data_found else found


def _checked_ids(resolver: Resolver, email: str) -> list[str]:
    return alias_texts(resolver(email))


def _waits(found: Answer, owed: Request) -> Answer:
    return replace(found, waits_for=owed.reference).stopped_by(
        Obstacle.WAITS, f"{owed.kind} request {owed.reference}"
    )


def _matches_nobody(request: Request, found: Preview, obstacle: Obstacle) -> Answer:
    """Call a request unmatched only if every store was read."""
    doubt = next((copy.reason for store in found.stores for copy in store.copies if copy.reason), None)
    return Answer(request, preview=found).stopped_by(Obstacle.NOT_ALL_READ if doubt else obstacle, doubt)


def record(register: Register, key: str, before: Request, result: Answer) -> Answer:
    """Put an answer in the register."""
    after, by = result.request, actor_fields()

    def work(transaction: Transaction) -> Request:
        entry = register.entry(transaction, key)
        assert entry
        now = register.request(transaction, entry)
        if now.status.closed or after == before or now.subject_ids != before.subject_ids:
            return now  # There is nothing new, or someone else has decided it meanwhile.
        changes: dict[str, Any] = {"step": Step.RUN, "status": after.status, "receipts": after.receipts, **by}
        who = Who(after.subject_ids, now.email, now.name)
        return register.request(transaction, register.change(transaction, entry, who, **changes))

    return replace(result, request=register.ledger.commit(work))
