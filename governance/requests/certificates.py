"""A receipt's page with all that the ledger knows around it: who asked, and what later looks have found."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from ...ledger import Ledger
from ...ledger.transaction import View
from ..log.entries import FenceLifted, LogEntry, ReceiptEntry, of_type, read_fact, read_trail
from ..log.reports import Verdict
from ..receipts.certificate import Setting, certificate_page
from ..receipts.filing import require_signed
from ..receipts.printing import Issuer
from ..receipts.receipt import Receipt
from .register import Register

_NOBODY = ("system", "console", "request desk", "the person")
"""What Quietus's own doors put in `requested_by`."""


def page_of(ledger: Ledger, receipt: Receipt, issuer: Issuer | None) -> str:
    return certificate_page(ledger, receipt, setting_of(ledger, receipt), issuer)


def setting_of(ledger: Ledger, receipt: Receipt) -> Setting:
    with ledger.read() as view:
        entry = read_fact(view, f"receipt/{receipt.certificate.certificate_id}", ReceiptEntry)
        assert entry
        trail = read_trail(view, entry.subjects)
        asker = receipt.certificate.requested_by
        setting = Setting(None if asker in {*_NOBODY, *(each.actor for each in trail)} else asker)
        if not entry.is_of_erasure:
            return _with_person(setting, Register(ledger), view, entry) if entry.request else setting
        earlier = _looks([each for each in reversed(trail) if each.index <= entry.index])
        answering = next((each for each in earlier if each.request), None)
        later = _looks([each for each in trail if each.index > entry.index]) if receipt.complete else []
        telling = _telling(later)
        require_signed(ledger, view, {each.index for each in (answering, telling, *later[-1:]) if each})
        if answering:
            setting = _with_person(setting, Register(ledger), view, answering)
    came_back = telling is not None and telling.verdict is Verdict.STILL_PRESENT
    return replace(setting, later=telling, came_back=came_back)


def _looks(entries: Sequence[LogEntry]) -> list[ReceiptEntry]:
    """Return the erasure's receipts up to a readmission, beyond which the data is another matter."""
    while_erased = list(takewhile(lambda each: not isinstance(each, FenceLifted), entries))
    return [each for each in of_type(while_erased, ReceiptEntry) if each.is_of_erasure]


def _telling(later: Sequence[ReceiptEntry]) -> ReceiptEntry | None:
    """Return the later look that qualifies a verified receipt, if any does."""
    sure = [each for each in later if each.verdict is not Verdict.UNKNOWN]
    if sure and not sure[-1].verified:
        return sure[-1]
    if later and not later[-1].verified:
        return later[-1]
    returns = [number for number, each in enumerate(sure) if not each.verified]
    return sure[returns[-1] + 1] if returns else None


def _with_person(setting: Setting, register: Register, view: View, answering: ReceiptEntry) -> Setting:
    """Add who made the request, unless it has since been resolved to somebody else."""
    assert answering.request
    entry = register.entry(view, answering.request.key)
    if not entry or set(entry.about["ids"]).isdisjoint(answering.subjects):
        return setting
    request = register.request(view, entry)
    return replace(setting, reference=request.reference, name=request.name, email=request.email)
