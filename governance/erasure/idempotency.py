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
from ...ledger.transaction import Transaction, View
from ..actor import acting_as
from ..backoff import backoff_attempts
from ..errors import InvalidInputError
from ..log.entries import (
    AlertEntry,
    ClaimEntry,
    ReadmissionEntry,
    ReceiptEntry,
    of_type,
    parse_as,
    read_fact,
    read_trail,
)
from ..receipts.filing import fetch_receipt
from ..receipts.receipt import Receipt
from ..subjects import ScopeId, subject_ref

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
    """Return the key's receipt, and whether an earlier call made it."""
    mark = ledger.lookup.reference("idempotency key", key)
    asked = [key, subject, options, *([subject.field] if isinstance(subject, ScopeId) else [])]
    request = ledger.lookup.reference("request", json.dumps(asked, sort_keys=True))
    fact, ref, process = f"idempotency/{mark}", subject_ref(ledger, subject), ledger.liveness.name()

    def claim(transaction: Transaction) -> Receipt | ClaimEntry | None:
        """Return the key's receipt, or our own new claim, or None while another claim is live."""
        if earlier := read_fact(transaction, fact, ClaimEntry):
            if earlier.request != request:
                raise KeyReusedError("this Idempotency-Key was used for another request: send a new key")
            for entry in of_type(read_trail(transaction, [ref], earlier.index), ReceiptEntry):
                if entry.idempotency == mark:
                    _require_current(transaction, entry)
                    return fetch_receipt(ledger, transaction, entry, subject)
            overdue = datetime.now(UTC) > earlier.time + timedelta(seconds=timeout + _OVERDUE_SECONDS)
            if ledger.liveness.is_alive(earlier.process) and not overdue:
                return None
        return parse_as(
            transaction.append("claim", request=request, process=process, sets=[fact]), ClaimEntry
        )

    found = next(answer for _ in backoff_attempts(math.inf) if (answer := ledger.commit(claim)))
    if isinstance(found, Receipt):
        return found, True

    def release(transaction: Transaction) -> None:
        if read_fact(transaction, fact, ClaimEntry) == found:
            transaction.append("claim_end", clears=[fact])

    try:
        with acting_as(idempotency=mark), ledger.liveness.kept_alive():
            return erase(), False
    except Exception:
        with suppress(LedgerUnavailableError):
            ledger.commit(release)
        raise


def _require_current(view: View, receipt: ReceiptEntry) -> None:
    """Raise if the log casts doubt on a verified receipt, since repeating an answer reads no store."""
    if not receipt.verified:
        return
    for later in read_trail(view, receipt.subjects, receipt.index + 1):
        if isinstance(later, ReadmissionEntry):
            since = "the subject was readmitted"
        elif isinstance(later, AlertEntry):
            since = "an alert was raised about it"
        elif isinstance(later, ReceiptEntry) and not later.verified:
            since = f"receipt {later.id} says {later.verdict}"
        else:
            continue
        raise ReceiptSupersededError(
            f"this Idempotency-Key made receipt {receipt.id}, but since then {since}. "
            "Nothing was touched: to erase again, send a new key"
        )
