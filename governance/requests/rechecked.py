"""What a later look means for a request whose erasure was not verified."""

from ...ledger import Ledger
from ...ledger.transaction import Transaction, View
from ..actor import actor_fields
from ..log.entries import FenceLifted, ReceiptEntry, RequestEntry, of_type, read_facts, read_trail
from ..receipts.filing import receipt_entry
from ..receipts.receipt import Receipt
from ..receipts.vendor import awaits_vendor
from .kinds.receipts import awaits_review
from .model import RequestKind, RequestStatus, Step
from .register import Register

_UNVERIFIED = (RequestStatus.UNKNOWN, RequestStatus.STILL_PRESENT)


def close_answered(ledger: Ledger, receipt: Receipt) -> Receipt:
    """Mark as done each request whose erasure this recheck has verified. Return the receipt."""
    number, register, by = receipt.certificate.certificate_id, Register(ledger), actor_fields()

    def answered(view: View) -> list[RequestEntry]:
        refs = receipt_entry(view, number).subjects
        asked = {e.request: e for ref in refs for e in read_facts(view, f"asked/{ref}", RequestEntry)}
        return [
            entry
            for key in asked
            if (entry := register.entry(view, key))
            and (last := _last_look(view, entry))
            and last.id == number
        ]

    def close(transaction: Transaction) -> None:
        for entry in answered(transaction):
            receipts = list(dict.fromkeys([*entry.receipts, number]))
            changes = {"step": Step.RUN, "status": RequestStatus.DONE, "receipts": receipts, **by}
            register.change(transaction, entry, None, **changes)

    if receipt.complete:
        with ledger.read() as view:
            any_answered = bool(answered(view))
        if any_answered:
            ledger.commit(close)
    return receipt


def awaits_somebody(view: View, entry: RequestEntry) -> bool:
    """Return whether all that is left of a request's erasure is for a vendor or a reviewer to do."""
    last = _last_look(view, entry)
    return last is not None and (awaits_vendor(last.stores, last.derived) or awaits_review(last.stores))


def _last_look(view: View, entry: RequestEntry) -> ReceiptEntry | None:
    """Return the latest receipt of an unverified request's erasure, if that was of all its present ids."""
    if not RequestKind(entry.kind).erases_all or entry.status not in _UNVERIFIED:
        return None
    refs = entry.about["ids"]
    trail = [each for each in read_trail(view, refs) if each.index >= entry.resolved]
    looks = [each for each in of_type(trail, ReceiptEntry) if each.is_of_erasure]
    own = [each for each in looks if each.request and each.request.key == entry.request]
    if not own or any(isinstance(each, FenceLifted) and each.index > own[-1].index for each in trail):
        return None
    return looks[-1] if {*refs, *own[-1].subjects} <= set(looks[-1].subjects) else None
