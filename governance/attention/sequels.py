"""What followed a receipt: the later receipts about the same data, and whether they replace it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...ledger import Ledger
from ...ledger.transaction import View
from ..log.entries import (
    FenceLifted,
    LogEntry,
    ReadmissionEntry,
    ReceiptEntry,
    of_type,
    read_trail,
)
from ..log.reports import Kind
from ..receipts.filing import fetch_receipt, receipt_entry
from ..receipts.receipt import Receipt
from ..receipts.succession import is_replaced, later_receipts
from ..receipts.succession import objects_of as objects_of
from ..state.fence import fence_on
from ..state.holds import holds_on


@dataclass(frozen=True)
class Sequel:
    entry: ReceiptEntry
    later: tuple[Receipt, ...]
    """The later receipts about the same data, oldest first."""
    replaced: bool
    """A later receipt has reported on all that this one doubts."""
    readmitted: bool
    """It is about an erasure, and the person has been readmitted since that began."""
    fenced: bool
    holds: tuple[str, ...]
    request: str | None
    """The reference of the request that it answers, or that began its erasure."""


def sequel_of(ledger: Ledger, certificate_id: str) -> Sequel:
    with ledger.read() as view:
        entry = receipt_entry(view, certificate_id)
        trail = read_trail(view, entry.subjects)
        later, asked = later_receipts(entry, trail), _answer_to_request(entry, trail)
        request = fetch_receipt(ledger, view, asked).request if asked else None
        return Sequel(
            entry,
            tuple(fetch_receipt(ledger, view, each) for each in later),
            is_replaced(entry, later),
            _was_readmitted(view, entry, trail),
            bool(fence_on(view, entry.subjects[0])),
            tuple(holds_on(view, entry.subjects)),
            request["reference"] if request else None,
        )


def open_receipts_of(view: View, subjects: tuple[str, ...]) -> tuple[list[ReceiptEntry], bool]:
    """Return the receipts for just these subjects that are not verified, and that nothing has replaced.

    Also return whether one was left out only for want of a fence, which may yet be raised again.
    """
    trail = read_trail(view, subjects)
    receipts = of_type(trail, ReceiptEntry)
    if any(each.probe for each in receipts):
        return [], False
    found: list[ReceiptEntry] = []
    newer, may_reopen = None, False
    for entry in reversed([each for each in receipts if each.subjects == subjects and not each.verified]):
        if newer and newer.is_of_erasure and entry.of != Kind.REVIEW and is_replaced(entry, [newer]):
            continue  # The watch may have filed hundreds for one person.
        newer = entry
        if is_replaced(entry, later_receipts(entry, trail)):
            continue
        if not _was_readmitted(view, entry, trail):
            found.append(entry)
        elif not any(each.index > entry.index for each in of_type(trail, ReadmissionEntry)):
            may_reopen = True
    return found, may_reopen


def _was_readmitted(view: View, entry: ReceiptEntry, trail: Sequence[LogEntry]) -> bool:
    since = any(each.index > entry.index for each in of_type(trail, ReadmissionEntry))
    return entry.is_of_erasure and (since or not all(fence_on(view, ref) for ref in entry.subjects))


def _answer_to_request(entry: ReceiptEntry, trail: Sequence[LogEntry]) -> ReceiptEntry | None:
    if not entry.is_of_erasure:
        return entry if entry.request else None
    for each in reversed([each for each in trail if each.index <= entry.index]):
        if isinstance(each, FenceLifted):
            break
        if isinstance(each, ReceiptEntry) and each.is_of_erasure and each.request:
            return each
    return None
