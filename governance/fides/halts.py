"""The requests that Fides has halted for us. Each change is a `fides` entry with the whole state.

Fides may go on for one of two reasons: the erasure is verified, or an officer has waived that, with a reason.
A reply token is a credential. It is sealed under a key of its own, which is destroyed when the wait ends.
"""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any

from ...ledger import Ledger
from ...ledger.transaction import Transaction, View
from ..actor import actor_fields
from ..errors import NotFoundError
from ..gate.late_writes import LATE_WRITE
from ..log.entries import (
    AlertEntry,
    FidesEntry,
    ReceiptEntry,
    RequestEntry,
    read_fact,
    read_facts,
    read_trail,
)
from ..receipts.filing import receipt_entry
from ..requests.decisions import RequestConflictError
from ..requests.model import RequestKind, RequestStatus, reference_text
from ..requests.register import Register, status_of
from ..validation import require_text

_PATIENCE = timedelta(minutes=10)
"""How long a request may take its course before it needs attention."""
_WAIVER, _TOKEN = "fides waiver", "token"


class HaltState(StrEnum):
    WAITING = "waiting"
    EXPIRED = "expired"
    """Fides waits, but its token is of no more use. Only a new call from Fides can end that."""
    RESUMED = "resumed"
    ENDED = "ended"
    """Fides has stopped waiting by itself, or an officer has given up an expired wait."""


@dataclass(frozen=True)
class Waiver:
    reason: str
    at: str
    actor: str | None


@dataclass(frozen=True)
class Halt:
    reference: str
    state: HaltState
    status: RequestStatus
    """Of the request at the desk."""
    verified: bool
    waiver: Waiver | None
    since: str
    expires: str
    needs_attention: bool

    @property
    def may_go_on(self) -> bool:
        return self.verified or self.waiver is not None

    @property
    def can_be_waived(self) -> bool:
        return self.state is HaltState.EXPIRED or (self.state is HaltState.WAITING and not self.may_go_on)

    def to_dict(self) -> dict[str, object]:
        return asdict(self)


class Halts:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._register = ledger, Register(ledger)

    def get(self, reference: str) -> Halt | None:
        """Return what Fides's wait for this request has come to, or None if Fides never halted for it."""
        with self._ledger.read() as view:
            entry = _entry(view, self._key(reference))
            return self._halt(view, entry) if entry else None

    def outstanding(self) -> list[tuple[FidesEntry, Halt | None]]:
        """Return the waits that are not over, oldest first. A request that left the register has no halt."""
        with self._ledger.read() as view:
            return [(each, self._halt(view, each)) for each in read_facts(view, "fides_open", FidesEntry)]

    def begin(self, reference: str, token: str, lifetime: timedelta) -> bool:
        """Record a call from Fides, and return whether Fides must halt. A later call replaces the token."""
        key, by, now = self._key(reference), actor_fields(), datetime.now(UTC)
        times = {"since": _text(now), "expires": _text(now + lifetime)}

        def work(transaction: Transaction) -> bool:
            transaction.vault.put_sealed(_keeper(key), _TOKEN, token)
            earlier = _entry(transaction, key)
            halt = earlier and self._halt(transaction, earlier)
            state = HaltState.RESUMED if halt and halt.may_go_on else HaltState.WAITING
            _append(transaction, key, state, waived=bool(halt and halt.waiver), **times, **by)
            return state is HaltState.WAITING

        return self._ledger.commit(work)

    def waive(self, reference: str, *, reason: str) -> Halt:
        """Let Fides go on without a verified erasure. The request and its receipts stay as they are."""
        require_text("reason", reason)
        key, by = self._key(reference), actor_fields()

        def work(transaction: Transaction) -> Halt:
            entry = _entry(transaction, key)
            if not (entry and (halt := self._halt(transaction, entry))):
                raise NotFoundError("Fides has halted for no request with this reference")
            if not halt.can_be_waived:
                if halt.waiver:
                    return halt
                raise RequestConflictError("Fides needs no word from you on this request")
            waiver = Waiver(reason, _text(datetime.now(UTC)), by.get("actor"))
            transaction.vault.put_sealed(key, _WAIVER, asdict(waiver))
            state = HaltState.ENDED if halt.state is HaltState.EXPIRED else HaltState.WAITING
            _append(transaction, key, state, waived=True, since=entry.since, expires=entry.expires, **by)
            waived = self._halt(transaction, _entry(transaction, key) or entry)
            assert waived
            return waived

        return self._ledger.commit(work)

    def token(self, entry: FidesEntry) -> str | None:
        with self._ledger.read() as view:
            token: str | None = view.vault.get_sealed(_keeper(entry.request), _TOKEN)
        return token

    def end(self, entry: FidesEntry, state: HaltState) -> None:
        """End a wait and destroy its token, unless Fides has called again since this entry."""
        by = actor_fields()

        def work(transaction: Transaction) -> None:
            if _entry(transaction, entry.request) == entry:
                times = {"since": entry.since, "expires": entry.expires}
                _append(transaction, entry.request, state, waived=entry.waived, **times, **by)

        self._ledger.commit(work)

    def _key(self, reference: str) -> str:
        return self._register.key(reference_text(reference))

    def _halt(self, view: View, entry: FidesEntry) -> Halt | None:
        if not (request := self._register.entry(view, entry.request)):
            return None
        state, status, now = HaltState(entry.state), status_of(view, request), datetime.now(UTC)
        if state is HaltState.WAITING and now >= datetime.fromisoformat(entry.expires):
            state = HaltState.EXPIRED
        sealed = view.vault.get_sealed(entry.request, _WAIVER) if entry.waived else None
        verified = status is RequestStatus.DONE and _has_certificate(view, request)
        is_under_way = verified or bool(sealed) or (status is RequestStatus.OPEN and request.scheduled)
        is_stuck = not is_under_way or now - datetime.fromisoformat(entry.since) > _PATIENCE
        return Halt(
            reference=view.vault.get_sealed(entry.request, "reference"),
            state=state,
            status=status,
            verified=verified,
            waiver=Waiver(**sealed) if sealed else None,
            since=entry.since,
            expires=entry.expires,
            needs_attention=state is HaltState.EXPIRED or (state is HaltState.WAITING and is_stuck),
        )


def _has_certificate(view: View, request: RequestEntry) -> bool:
    """Whether it was answered by a person's verified erasure. An officer may have changed its kind."""
    if request.kind != RequestKind.ERASURE or not request.receipts:
        return False
    receipt = receipt_entry(view, request.receipts[-1])
    return receipt.is_of_erasure and receipt.verified and not _is_in_doubt(view, receipt)


def _is_in_doubt(view: View, receipt: ReceiptEntry) -> bool:
    """Whether a write ended after the receipt, and no verified look at its subject has followed."""
    doubted = set[str]()
    for entry in read_trail(view, receipt.subjects, receipt.index):
        if isinstance(entry, AlertEntry) and entry.code == LATE_WRITE:
            doubted.update(entry.subjects)
        elif isinstance(entry, ReceiptEntry) and entry.is_of_erasure and entry.verified:
            doubted.difference_update(entry.subjects)
    return not doubted.isdisjoint(receipt.subjects)


def _entry(view: View, key: str) -> FidesEntry | None:
    return read_fact(view, f"fides/{key}", FidesEntry)


def _keeper(key: str) -> str:
    return f"{key}.fides"


def _text(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%S.%fZ}"


def _append(transaction: Transaction, key: str, state: HaltState, **fields: Any) -> None:
    if state is not HaltState.WAITING:
        transaction.vault.shred_locator(_keeper(key))
    latest, is_open = f"fides/{key}", f"fides_open/{key}"
    facts: dict[str, Any] = {"sets": [latest], "clears": [is_open]}
    if state in (HaltState.WAITING, HaltState.EXPIRED):
        facts = {"sets": [latest, is_open]}
    transaction.append("fides", request=key, state=state, **fields, **facts)
