"""The schedule's requests: which are its to run, and when to try again one that is stuck."""

import time
from collections.abc import Callable

from ..backoff import backoff_pause
from ..log.entries import RequestEntry, parse_as, read_facts
from ..log.tail import Tail
from ..requests.answers import Obstacle
from ..requests.desk import Desk
from ..requests.kinds.approval import is_with_an_approver
from ..requests.model import Request, RequestStatus, Resolver
from ..requests.processing import Oversight
from ..requests.rechecked import awaits_somebody
from ..requests.register import Register
from ..stores.store_set import StoreSet

_LONGEST_PAUSE = 24 * 3600
_BEGUN = (RequestStatus.HELD, RequestStatus.UNKNOWN, RequestStatus.STILL_PRESENT)
"""Only a run leaves a request so."""

_State = tuple[str, RequestStatus, tuple[str, ...]]


class ScheduledRequests:
    def __init__(self, stores: StoreSet, resolver: Resolver | None, seconds: float) -> None:
        """`seconds` is the time between rounds."""
        self._desk, self._register = Desk(stores), Register(stores.ledger)
        self._resolver, self._seconds = resolver, seconds
        self._tail: Tail | None = None
        self._open: dict[str, RequestEntry] = {}
        """By key: the last entry of each open request that was scheduled or has been run."""
        self._tried: dict[_State, tuple[int, float]] = {}

    def run(self, is_stopped: Callable[[], bool], on_error: Callable[[Exception], object]) -> None:
        """Run the requests together. One that is stuck is tried less often: each try may file a receipt."""
        now, waiting = time.monotonic(), {each.key: each for each in self._waiting()}
        tried = self._tried = {_state(e): self._tried.get(_state(e), (0, now)) for e in waiting.values()}
        due = {
            k: e for k, e in waiting.items() if now >= tried[_state(e)][1] or e.status is RequestStatus.HELD
        }
        with self._register.ledger.read() as view:
            due = {key: each for key, each in due.items() if not is_with_an_approver(view, key)}
        if not due:
            return
        references = [each.reference for each in due.values() if not self._awaits_somebody(each)]
        oversight = Oversight(is_stopped=is_stopped, may_run=self._can_advance, on_error=on_error)
        answers = (
            self._desk.run_together(references, resolver=self._resolver, oversight=oversight)
            if references
            else ()
        )
        for answer in answers:
            if answer.waits_for or answer.obstacle is Obstacle.AWAITS_APPROVAL:  # It filed no receipt.
                del due[answer.request.key]
        for state in map(_state, due.values()):
            tries = tried[state][0] + 1
            tried[state] = tries, now + backoff_pause(tries, self._seconds, _LONGEST_PAUSE)

    def _can_advance(self, request: Request) -> bool:
        """A document waits for someone to fetch it, a decision for someone to make it, a list to be run."""
        if request.status.closed or not (request.scheduled or request.status in _BEGUN):
            return False
        if request.status is RequestStatus.UNMATCHED or not request.subject_ids:
            return bool(request.email_to_look_up and self._resolver)
        return request.kind.runs_unattended

    def _waiting(self) -> list[Request]:
        register = self._register
        if not self._tail:
            tail = Tail(register.ledger)
            with register.ledger.read() as view:
                for each in read_facts(view, "request", RequestEntry):
                    self._note(each)
            self._tail = tail
        for entry in self._tail:
            if entry.type == "request":
                self._note(parse_as(entry, RequestEntry))
        # A request in a list that is not yet whole has no entry.
        pairs = register.each(
            [*self._open.values()],
            lambda view, last: (
                register.request(view, now) if (now := register.entry(view, last.request)) else None
            ),
        )
        return [request for _, request in pairs if request and self._can_advance(request)]

    def _awaits_somebody(self, request: Request) -> bool:
        """Erasing again would change nothing. The watch's recheck, or the review, closes such a request."""
        with self._register.ledger.read() as view:
            entry = self._register.entry(view, request.key)
            return entry is not None and awaits_somebody(view, entry)

    def _note(self, entry: RequestEntry) -> None:
        if not entry.closed and (entry.scheduled or entry.status in _BEGUN):
            self._open[entry.request] = entry
        else:
            self._open.pop(entry.request, None)


def _state(request: Request) -> _State:
    return request.reference, request.status, request.subject_ids
