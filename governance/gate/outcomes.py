"""Recording how a write ended."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from ...adapters.calls import Effect, ObjectId, Outcome, Status
from ...ledger.tlog.entry import timestamp
from ...ledger.transaction import Transaction
from ...ledger.vault.vault import StoredObject
from ..log.entries import WriteEntry
from ..state.kept_content import drop_bodies, keep_texts
from ..state.restrictions import as_restriction_change
from ..state.ties import Tie, tie
from ..subjects import ANYBODY
from .late_writes import alert_on_receipts, was_abandoned


def record_answer(
    intent: WriteEntry, outcome: Outcome, texts: Mapping[ObjectId, str], transaction: Transaction
) -> None:
    """Record the outcome that the call itself had, with all that follows from it."""
    fields = outcome_fields(transaction, intent, outcome)
    if intent.kept:
        fields |= keep_texts(transaction, intent, outcome.status, texts)
    if intent.effect is not Effect.WRITE and outcome.status is not Status.REJECTED:
        drop_bodies(transaction, intent)
    if intent.effect is Effect.RESET and outcome.status is Status.APPLIED:
        # All that was written before is accounted for.
        fields["sets"] = [f"proven/{intent.place}", f"reset/{intent.place}"]
    if outcome.task:
        transaction.vault.put_sealed(intent.subjects[0], task_name(intent), outcome.task)
        fields["task"] = True
    if late := outcome.status is not Status.REJECTED and was_abandoned(transaction, intent):
        fields["late"] = True
    append_outcome(transaction, intent, outcome.status, ended=outcome.ended, **fields)
    if late:
        alert_on_receipts(transaction, intent)


def outcome_fields(transaction: Transaction, intent: WriteEntry, outcome: Outcome) -> dict[str, Any]:
    """Seal the ids of what the write made, and return the fields of its outcome's entry."""
    fields: dict[str, Any] = {"error": outcome.error} if outcome.error else {}
    if outcome.objects is not None and intent.tie:
        tie(transaction, intent.subjects[0], intent.place, outcome.objects, Tie(intent.tie))
        if outcome.status is not Status.ACCEPTED:  # Its memories are not known yet.
            fields["objects"] = []
    elif outcome.objects is not None:
        made = [StoredObject(each.kind, each.id, intent.instance) for each in outcome.objects]
        references: set[str] = set()
        for ref in intent.subjects:
            if ref != ANYBODY:
                references.update(transaction.vault.index(ref, intent.place, made))
        fields["objects"] = sorted(references)
    return fields


def append_outcome(
    transaction: Transaction, intent: WriteEntry, status: Status, *, ended: bool = False, **fields: Any
) -> None:
    """Append an outcome. A remote write that is queued, or got no answer, may land until `open_until`."""
    if intent.settle_after is not None and status in (Status.ACCEPTED, Status.INDETERMINATE) and not ended:
        fields["open_until"] = timestamp(datetime.now(UTC) + timedelta(seconds=intent.settle_after))
    if ANYBODY in intent.subjects and intent.may_leave_copies and status is not Status.REJECTED:
        fields["sets"] = [f"unattributed/{intent.instance}"]  # The instance may now hold anyone's data.
    if intent.tie:  # A restriction may have begun while the call ran.
        fields |= as_restriction_change(transaction, intent.subjects)
    transaction.append("outcome", settles=intent.index, subjects=intent.subjects, status=status, **fields)


def task_name(intent: WriteEntry) -> str:
    return f"task/{intent.index}"
