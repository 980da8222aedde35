"""Writes that end after their process was taken for dead, as a paused host's may.

An erasure does not wait for a dead process. So if one wakes and its write lands, a receipt that
was signed meanwhile may be false. That receipt gets an alert, and its subject is due a recheck at once.
"""

import logging

from ...ledger.tlog.entry import Entry
from ...ledger.transaction import Transaction, View
from ..receipts.receipt import Verdict
from ..state.subject_log import leaves_copies
from ..subjects import ANYBODY

DIED = "process_died"
LATE_WRITE = "late_write"

logger = logging.getLogger("quietus")


def was_buried(view: View, write: Entry) -> bool:
    """Whether an erasure may have stopped waiting. It waits for a retry only for `settle_after`."""
    if view.is_unsettled(write.index) or not leaves_copies(write):
        return False
    trail = view.trail(write.subjects, write.index)
    last = next((each for each in reversed(trail) if each.get("settles") == write.index), None)
    if last and last.get("retried"):
        return any(each.type in ("fence", "receipt") for each in trail)
    return bool(last and last.get("error") == DIED)


def doubt_receipts(transaction: Transaction, write: Entry) -> None:
    if ANYBODY in write.subjects:
        since = [each for each in transaction.facts_under("receipt") if each.index > write.index]
    else:
        since = [each for each in transaction.trail(write.subjects, write.index) if each.type == "receipt"]
    store = transaction.fact(f"instance/{write['instance']}")
    for receipt in since:
        if receipt["verdict"] == Verdict.VERIFIED:
            logger.warning("alert: a write has ended after receipt %s. Run `quietus recheck`", receipt["id"])
            transaction.append(
                "alert",
                code=LATE_WRITE,
                id=receipt["id"],
                verified_by=receipt["id"],
                write=write.index,
                stores=[store["name"]] if store else [],
                subjects=receipt.subjects,
                sets=[f"alert/{receipt['id']}"],
            )
