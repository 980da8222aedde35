"""One erasure for one idempotency key, across threads, processes and restarts.

A key is claimed in the log, and the receipt is signed with it, so no crash can part the two. The
log holds keyed digests of the key and of the request. A claim ends if its erasure is refused, if
its process dies, or once it is long overdue.
"""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from ...ledger import Ledger, LedgerUnavailableError, QuietusError
from ...ledger.tlog.entry import Entry
from ...ledger.transaction import Transaction, View
from ..actor import acting_as
from ..concurrency import backoff_attempts
from ..errors import InvalidInputError
from ..receipts.filing import fetch_receipt
from ..receipts.receipt import Receipt, Verdict
from ..subjects import subject_ref

_OVERDUE_SECONDS = 60


class KeyReusedError(InvalidInputError):
    code = "idempotency_key_reused"


class ReceiptSupersededError(QuietusError):
    code = "receipt_superseded"


def once(
    ledger: Ledger,
    key: str,
    subject: str,
    options: Mapping[str, Any],
    timeout: float,
    erase: Callable[[], Receipt],
) -> tuple[Receipt, bool]:
    """The key's receipt, and whether an earlier call made it."""
    mark = ledger.lookup.reference("idempotency key", key)
    request = ledger.lookup.reference("request", json.dumps([key, subject, options], sort_keys=True))
    fact, ref, process = f"idempotency/{mark}", subject_ref(ledger, subject), ledger.liveness.name()

    def claim(transaction: Transaction) -> Receipt | Entry | None:
        """The receipt, or our own claim, or nothing while another's stands."""
        if earlier := transaction.fact(fact):
            if earlier["request"] != request:
                raise KeyReusedError("this Idempotency-Key was used for another request: send a new key")
            for entry in transaction.trail([ref], earlier.index):
                if entry.type == "receipt" and entry.get("idempotency") == mark:
                    _require_current(transaction, entry)
                    return fetch_receipt(ledger, transaction, entry, subject)
            overdue = datetime.now(UTC) > earlier.at + timedelta(seconds=timeout + _OVERDUE_SECONDS)
            if ledger.liveness.is_alive(earlier["process"]) and not overdue:
                return None
        return transaction.append("claim", request=request, process=process, sets=[fact])

    found = next(answer for _ in backoff_attempts(math.inf) if (answer := ledger.commit(claim)))
    if isinstance(found, Receipt):
        return found, True

    def release(transaction: Transaction) -> None:
        if transaction.fact(fact) == found:
            transaction.append("claim_end", clears=[fact])

    try:
        with acting_as(idempotency=mark):
            return erase(), False
    except Exception:
        with suppress(LedgerUnavailableError):
            ledger.commit(release)
        raise


def _require_current(view: View, receipt: Entry) -> None:
    """A replay looks at no store, so it says verified only while the log has nothing against that."""
    if receipt["verdict"] != Verdict.VERIFIED:
        return
    for later in view.trail(receipt.subjects, receipt.index + 1):
        if later.type == "readmission":
            since = "the subject was readmitted"
        elif later.type == "alert":
            since = "an alert was raised about it"
        elif later.type == "receipt" and later["verdict"] != Verdict.VERIFIED:
            since = f"receipt {later['id']} says {later['verdict']}"
        else:
            continue
        raise ReceiptSupersededError(
            f"this Idempotency-Key made receipt {receipt['id']}, but since then {since}. "
            "Nothing was touched: to erase again, send a new key"
        )
