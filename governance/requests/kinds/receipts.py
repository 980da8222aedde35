"""What the log's receipts make of a request.

A receipt names its request in the signed entry. So the log, and not the register, knows what has been done,
and a process that was killed between the two repeats nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ....ledger import Ledger
from ...log.entries import ReceiptEntry, of_type, read_trail
from ...log.reports import Kind, ReasonCode, StoreReport, Verdict
from ...receipts.filing import receipt_by_id
from ...receipts.receipt import Receipt
from ...receipts.succession import is_replaced, later_receipts
from ...subjects import SubjectRef
from ..answers import Answer, Obstacle
from ..model import Request, RequestStatus

_STATUS_OF = {
    Verdict.VERIFIED: RequestStatus.DONE,
    Verdict.UNKNOWN: RequestStatus.UNKNOWN,
    Verdict.STILL_PRESENT: RequestStatus.STILL_PRESENT,
}


def signed(request: Request, *, more: bool = False) -> dict[str, Any]:
    """Return the fields by which a receipt names its request. With `more`, it is not the whole answer."""
    dates = {"received": request.received.isoformat(), "due": request.due.isoformat()}
    named = {"key": request.key, "reference": request.reference, "regulation": request.regulation, **dates}
    return {"request": {**named, "more": True} if more else named}


def answered(found: Answer, earlier: Sequence[str], receipt: Receipt) -> Answer:
    """Return the answer that this receipt gives. `earlier` are the ids of the request's other receipts."""
    request, last = found.request, receipt.certificate.certificate_id
    receipts = (*dict.fromkeys(each for each in (*request.receipts, *earlier) if each != last), last)
    request = replace(request, status=_STATUS_OF[receipt.verdict], receipts=receipts)
    done = replace(found, request=request, receipt=receipt)
    if awaits_review(receipt.stores):
        return done.stopped_by(Obstacle.NEEDS_INFERRED_REVIEW)
    return (
        done.stopped_by(Obstacle.NOT_VERIFIED, receipt.downstream_error) if receipt.downstream_error else done
    )


def awaits_review(stores: Sequence[StoreReport]) -> bool:
    """Return whether an erasure lacks only the review of inferred memories."""
    return {code for each in stores for code in each.reason_codes} == {ReasonCode.AWAITS_REVIEW}


def answer_in_log(ledger: Ledger, request: Request, refs: Sequence[SubjectRef], since: int) -> Answer | None:
    """Return what the receipts since that log index make of a correction, chosen memories or mentions.

    The worst receipt counts, unless a later one about the same memories has replaced it. So a verified
    answer about one memory never hides another that is still there.
    """
    with ledger.read() as view:
        trail = [each for each in read_trail(view, refs) if each.index >= since]
    own = [e for e in of_type(trail, ReceiptEntry) if e.request and e.request.key == request.key]
    if not own:
        return None

    def standing(entry: ReceiptEntry) -> ReceiptEntry:
        if entry.of == Kind.REVIEW:  # Each review speaks of every hit that there is.
            return own[-1]
        later = later_receipts(entry, trail)
        return later[-1] if not entry.verified and is_replaced(entry, later) else entry

    stand = sorted({each.index: each for each in map(standing, own)}.values(), key=lambda each: each.index)
    worst = Verdict.worst(each.verdict for each in stand)
    telling = [each for each in stand if each.verdict is worst][-1]
    ids = [each.id for each in (*own, *stand)]
    answer = answered(Answer(request), ids, receipt_by_id(ledger, telling.id))
    if worst is Verdict.VERIFIED and own[-1].request and own[-1].request.more:
        return replace(answer, request=replace(answer.request, status=RequestStatus.OPEN))
    return answer
