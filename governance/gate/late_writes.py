"""Writes that end after their process was taken for dead, as a paused host's may.

An erasure does not wait for a dead process. So if one wakes and its write lands, a receipt that
was signed meanwhile may be false. That receipt gets an alert, and its subject is due a recheck at once.
"""

import logging

from ...ledger.transaction import Transaction, View
from ..log.entries import DIED, FenceEntry, ReceiptEntry, WriteEntry, of_type, read_facts
from ..state.subject_log import SubjectLog
from ..stores.governed import known_instance
from ..subjects import ANYBODY

LATE_WRITE = "late_write"

logger = logging.getLogger("quietus")


def was_abandoned(view: View, intent: WriteEntry) -> bool:
    """Whether an erasure may have stopped waiting for the write, as it does for a retry that runs long."""
    if view.is_unsettled(intent.index) or not intent.may_leave_copies:
        return False
    log = SubjectLog.read(view, intent.subjects, intent.index)
    outcome = log.writes[intent.index].outcome
    if outcome and outcome.retried:
        return bool(log.receipts or of_type(log.entries, FenceEntry))
    return bool(outcome and outcome.error == DIED)


def alert_on_receipts(transaction: Transaction, intent: WriteEntry) -> None:
    """Raise an alert for each verified receipt that was signed while the write was under way."""
    if ANYBODY in intent.subjects:
        receipts = read_facts(transaction, "receipt", ReceiptEntry)
    else:
        receipts = SubjectLog.read(transaction, intent.subjects, intent.index).receipts
    store = known_instance(transaction, intent.instance)
    for receipt in receipts:
        if receipt.verified and receipt.index > intent.index:
            logger.warning("alert: a write has ended after receipt %s. Run `quietus recheck`", receipt.id)
            transaction.append(
                "alert",
                code=LATE_WRITE,
                id=receipt.id,
                verified_by=receipt.id,
                write=intent.index,
                stores=[store.name] if store else [],
                subjects=receipt.subjects,
                sets=[f"alert/{receipt.id}"],
            )
