"""The watch's rounds: who is due a recheck, and what follows from it. No subject stops the rest."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import takewhile
from typing import TypeVar

from ...adapters.calls import error_class
from ...ledger import QuietusError
from ..backoff import backoff_pause
from ..config.model import ScheduleSettings
from ..erasure.procedure import clear, conclude
from ..erasure.recheck import follow_up, recheck_run
from ..erasure.run import ErasureRun
from ..erasure.scope import Scope
from ..errors import NotFoundError
from ..gate.late_writes import LATE_WRITE
from ..governor import Governor
from ..log.entries import AlertEntry, FenceEntry, LogEntry, ReceiptEntry, of_type, parse_entry, read_facts
from ..log.reports import Kind, Verdict
from ..receipts.filing import sealed_openings
from ..receipts.receipt import Receipt
from ..state.fence import ReadmittedError, fence_on
from ..state.subject_log import SubjectLog
from ..stores.store_set import StoreSet
from ..together import Paused, Together, alone
from ..validation import DEFAULT_TIMEOUT, require_timeout

T = TypeVar("T")
U = TypeVar("U")

_RECENT = 200


@dataclass(frozen=True)
class SecondLook:
    subject: str
    receipts: tuple[Receipt, ...]
    """The recheck's, then that of a new erasure."""
    problem: str | None = None

    @property
    def verdict(self) -> Verdict:
        return self.receipts[-1].verdict if self.receipts else Verdict.UNKNOWN


_Looked = tuple[SecondLook, int]
"""A recheck, and the size of the log when it began."""


def due(governor: Governor, pace: ScheduleSettings | None = None) -> list[str]:
    """Return who is on watch, or has an `unknown` delete in a store. With a `pace`, only who is due now."""
    subjects = list(dict.fromkeys([*governor.watched(), *_unknown_store_deletes(governor.store_set)]))
    return [subject for subject in subjects if not pace or _is_due(governor.store_set, subject, pace)]


def second_look(governor: Governor, subject: str, *, erase: bool, timeout: float) -> SecondLook:
    """Recheck a subject, and with `erase`, erase them again if their data has come back."""
    stores = governor.store_set
    look, since = _recheck(stores, subject, require_timeout(timeout), in_batch=False).finish()
    return alone(_erase_again(stores, look, since, timeout, in_batch=False)) if erase else look


def second_looks(
    governor: Governor,
    subjects: Iterable[str],
    *,
    erase: bool,
    timeout: float = DEFAULT_TIMEOUT,
) -> Iterator[SecondLook]:
    """Take a `second_look` at all together, with any error as its `problem`. The readmitted are left out."""
    stores, returned = governor.store_set, list[_Looked]()
    require_timeout(timeout)
    rechecks = (
        _guarded(partial(_recheck, stores, each, timeout, in_batch=True), partial(_failed_recheck, each))
        for each in subjects
    )
    for look, since in filter(None, Together[_Looked | None](stores.ledger).results(rechecks)):
        if erase and look.verdict is Verdict.STILL_PRESENT:
            returned.append((look, since))
        else:
            yield look
    erasures = (
        _guarded(partial(_erase_again, stores, look, since, timeout, in_batch=True), partial(_failed, look))
        for look, since in returned
    )
    yield from Together[SecondLook](stores.ledger).results(erasures)


def _recheck(stores: StoreSet, subject: str, timeout: float, *, in_batch: bool) -> Paused[_Looked]:
    ids = stores.ids(subject)
    stores.require_readable()
    with stores.ledger.read() as view:
        since = view.size()
    clear(run := recheck_run(stores, stores.person(ids), timeout, in_batch=in_batch))
    return Paused(
        run, lambda: (SecondLook(subject, (stores.announce(follow_up(run, conclude(run))),)), since)
    )


def _erase_again(
    stores: StoreSet, look: SecondLook, since: int, timeout: float, *, in_batch: bool
) -> SecondLook | Paused[SecondLook]:
    person = stores.person([look.subject])
    with stores.ledger.read() as view:
        # With no fence, nobody asked for an erasure, or the person has come back.
        if look.verdict is not Verdict.STILL_PRESENT or not fence_on(view, person.refs[0]):
            return look
    scope = Scope.erasure(person, look.receipts[0].certificate.requested_by or "system", resumes=since)
    run = ErasureRun(stores, scope, timeout, in_batch=in_batch)

    def begin() -> Paused[SecondLook]:
        clear(run)
        return Paused(run, lambda: replace(look, receipts=(*look.receipts, stores.announce(conclude(run)))))

    return _guarded(begin, partial(_failed, look), QuietusError)


def _guarded(
    begin: Callable[[], T | Paused[T]], failed: Callable[[Exception], U], caught: type[Exception] = Exception
) -> T | U | Paused[T | U]:
    """Take a step. An error, before or after its pause, becomes its result."""

    def finish(paused: Paused[T]) -> T | U:
        try:
            return paused.finish()
        except caught as error:
            return failed(error)

    try:
        step = begin()
    except caught as error:
        return failed(error)
    return Paused(step.run, partial(finish, step)) if isinstance(step, Paused) else step


def _failed_recheck(subject: str, error: Exception) -> _Looked | None:
    return None if isinstance(error, NotFoundError) else (_failed(SecondLook(subject, ()), error), 0)


def _failed(look: SecondLook, error: Exception) -> SecondLook:
    if isinstance(error, ReadmittedError):
        return look
    return replace(
        look, problem=str(error) if isinstance(error, QuietusError) else f"unexpected {error_class(error)}"
    )


def _unknown_store_deletes(stores: StoreSet) -> list[str]:
    since = datetime.now(UTC) - stores.policy.watch
    with stores.ledger.read() as view:
        last = {
            each.subjects[0]: each for each in read_facts(view, "receipt", ReceiptEntry) if each.is_of_subject
        }
        openings = [
            sealed_openings(view, entry)
            for ref, entry in last.items()
            if entry.of == Kind.STORE_DELETE
            and entry.verdict is Verdict.UNKNOWN
            and any(
                e.kind == Kind.STORE_DELETE and e.time > since for e in SubjectLog.read(view, [ref]).receipts
            )
        ]
    return [each.subject_id for each in openings if each and each.subject_id]


def _is_due(stores: StoreSet, subject: str, pace: ScheduleSettings) -> bool:
    ref = stores.person([subject]).refs[0]
    with stores.ledger.read() as view:
        recent = list(map(parse_entry, view.latest(ref, _RECENT)))
    steps = [
        e for e in recent if isinstance(e, FenceEntry) or (isinstance(e, ReceiptEntry) and e.is_of_subject)
    ]
    if not steps or any(
        e.code == LATE_WRITE and e.index > steps[-1].index for e in of_type(recent, AlertEntry)
    ):
        return True
    # A clock that stepped back leaves the last look in the future. The watch does not wait for it.
    return abs(datetime.now(UTC) - steps[-1].time).total_seconds() >= _pause(steps, pace)


def _pause(steps: Sequence[LogEntry], pace: ScheduleSettings) -> float:
    """Return the wait before the next recheck. A fence with no receipt after it counts as `unknown`."""
    unknown = list(
        takewhile(lambda e: not isinstance(e, ReceiptEntry) or e.verdict is Verdict.UNKNOWN, reversed(steps))
    )
    if not (unknown and pace.unknown_seconds):
        return pace.recheck_seconds
    return backoff_pause(
        max(len(of_type(unknown, ReceiptEntry)), 1), pace.unknown_seconds, pace.recheck_seconds
    )
