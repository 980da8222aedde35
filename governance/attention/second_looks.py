"""Rechecking erased subjects, alone or in a batch, and erasing again what has come back."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from ...adapters.calls import error_class
from ...ledger import QuietusError
from ..erasure.procedure import clear, conclude
from ..erasure.recheck import follow_up, recheck_run
from ..erasure.run import ErasureRun
from ..erasure.scope import Scope
from ..errors import NotFoundError
from ..log.entries import (
    place_of,
)
from ..log.reports import Verdict
from ..receipts.receipt import Receipt
from ..receipts.vendor import is_vendor_only
from ..requests.rechecked import close_answered
from ..state.fence import ReadmittedError, fence_on
from ..stores.store_set import StoreSet
from ..together import Paused, Together, alone
from ..validation import require_timeout

T = TypeVar("T")
U = TypeVar("U")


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


def look_alone(stores: StoreSet, subject: str, *, erase: bool, timeout: float) -> SecondLook:
    """Recheck a subject, and with `erase`, erase them again if their data has come back."""
    look, since = _recheck(stores, subject, require_timeout(timeout), in_batch=False).finish()
    return alone(_erase_again(stores, look, since, timeout, in_batch=False)) if erase else look


def looks_together(
    stores: StoreSet, subjects: Iterable[str], *, erase: bool, timeout: float
) -> Iterator[SecondLook]:
    """Look at all the subjects together, with any error as its `problem`. The readmitted are left out."""
    returned = list[_Looked]()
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

    def finish() -> _Looked:
        receipt = close_answered(stores.ledger, follow_up(run, conclude(run)))
        return SecondLook(subject, (stores.announce(receipt),)), since

    return Paused(run, finish)


def _erase_again(
    stores: StoreSet, look: SecondLook, since: int, timeout: float, *, in_batch: bool
) -> SecondLook | Paused[SecondLook]:
    person = stores.person([look.subject])
    with stores.ledger.read() as view:
        # With no fence, nobody asked for an erasure, or the person has come back.
        if look.verdict is not Verdict.STILL_PRESENT or not fence_on(view, person.refs[0]):
            return look
    if _is_beyond_erasure(stores, look.receipts[-1]):
        return look
    scope = Scope.erasure(person, look.receipts[0].certificate.requested_by or "system", resumes=since)
    run = ErasureRun(stores, scope, timeout, in_batch=in_batch)

    def begin() -> Paused[SecondLook]:
        clear(run)
        return Paused(run, finish)

    def finish() -> SecondLook:
        receipt = close_answered(stores.ledger, conclude(run))
        return replace(look, receipts=(*look.receipts, stores.announce(receipt)))

    return _guarded(begin, partial(_failed, look), QuietusError)


def _is_beyond_erasure(stores: StoreSet, receipt: Receipt) -> bool:
    """Whether all that remains waits for a scrub or for a vendor, so that no erasure can remove it."""
    beyond = {
        (e.place, copy.name) for e in stores for copy in e.store.copies() if copy.residue and copy.remedy
    }
    present = {
        (place_of(store.instance), copy.name)
        for store in receipt.stores
        for copy in store.copies
        if copy.verdict is Verdict.STILL_PRESENT and not is_vendor_only(store, copy)
    }
    remains = bool(present or receipt.vendor_only)
    return remains and present <= beyond and not (receipt.derived and receipt.derived.remaining)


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
