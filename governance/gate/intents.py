"""A write's two entries: the intent, durable before the store is called, and the outcome.

Nothing here retries or changes the call. An intent is unsettled until its outcome is recorded, and
an erasure does not say "verified" past an unsettled write.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from ...adapters.calls import Call, Effect, ObjectId, Outcome, Status, as_minted
from ...ledger import LedgerUnavailableError, QuietusError
from ...ledger.errors import CommitInDoubtError
from ...ledger.tlog.entry import Entry, canonical, timestamp
from ...ledger.transaction import Transaction
from ...ledger.vault.vault import StoredObject
from ..errors import SubjectForgottenError
from ..state.declarations import NOTHING, Declared, declared, record_declared
from ..state.holds import all_holds, holds_on, refuse_under_hold
from ..state.kept_content import KeepingStore, drop_bodies, keep_body, keep_texts
from ..stores import GovernedStore, place_of
from ..subjects import ANYBODY, NOBODY, subject_ref, wildcard_refused
from .late_writes import doubt_receipts, was_buried

_RETRY_WINDOW = 50
"""How many of its subject's entries a retry may come after, and still count as the same write."""


@dataclass(slots=True)
class Write:
    """An admitted call, which must be settled however it ends."""

    governed: GovernedStore
    call: Call
    intent: Entry
    may_have_landed: bool = False
    """This is a retry, and the store did not reject every earlier try."""

    def settle(self, outcome: Outcome) -> None:
        """What waits for the next commit does not refer to the store, which may be freed meanwhile."""
        if self.may_have_landed and outcome.status is not Status.APPLIED and not outcome.task:
            outcome = Outcome(Status.INDETERMINATE, outcome.objects, error=outcome.error)
        self.governed.ledger.defer(partial(_record, self.intent, outcome))


def _record(intent: Entry, outcome: Outcome, transaction: Transaction) -> None:
    fields = outcome_fields(transaction, intent, outcome)
    if intent.get("kept"):
        fields |= keep_texts(transaction, intent, outcome)
    elif intent["effect"] != Effect.WRITE and outcome.status is not Status.REJECTED:
        drop_bodies(transaction, intent)
    if intent["effect"] == Effect.RESET and outcome.status is Status.APPLIED:
        # All that was written before is accounted for.
        fields["sets"] = [f"proven/{place_of(intent['instance'])}"]
    if outcome.task:
        transaction.vault.put_sealed(intent.subjects[0], f"task/{intent.index}", outcome.task)
        fields["task"] = True
    if late := outcome.status is not Status.REJECTED and was_buried(transaction, intent):
        fields["late"] = True
    record_outcome(transaction, intent, outcome.status, ended=outcome.ended, **fields)
    if late:
        doubt_receipts(transaction, intent)


def outcome_fields(transaction: Transaction, intent: Entry, outcome: Outcome) -> dict[str, Any]:
    """Seals the ids of what the write made, and returns what its outcome's entry says of them."""
    fields: dict[str, Any] = {"error": outcome.error} if outcome.error else {}
    if outcome.objects is not None:
        instance, index = intent["instance"], transaction.vault.index
        made = [StoredObject(ref.kind, ref.id, instance) for ref in outcome.objects]
        references: set[str] = set()
        for subject in intent.subjects:
            if subject != ANYBODY:
                references.update(index(subject, place_of(instance), made))
        fields["objects"] = sorted(references)
    return fields


def record_outcome(
    transaction: Transaction, intent: Entry, status: Status, *, ended: bool = False, **fields: Any
) -> None:
    """A remote write that is queued, or lost on the way, may land until `open_until`."""
    may_land = status in (Status.ACCEPTED, Status.INDETERMINATE) and not ended
    if may_land and (wait := intent.get("settle_after")) is not None:
        fields["open_until"] = timestamp(datetime.now(UTC) + timedelta(seconds=wait))
    transaction.append("outcome", settles=intent.index, subjects=intent.subjects, status=status, **fields)


def admit(governed: GovernedStore, call: Call, actor: str | None = None) -> Write:
    """Record the intent, or raise why the call must not reach the store."""
    if call.wildcard:
        raise wildcard_refused()
    governed.register()
    touched, blind = _touched(governed, call)
    ledger, said = governed.ledger, declared()
    answers: list[tuple[Entry, bool] | QuietusError] = []

    def intend(transaction: Transaction) -> None:
        answers[:] = [_intend(governed, call, touched, blind, actor, said, transaction)]

    try:
        ledger.commit(intend)
    except CommitInDoubtError:
        if answers and isinstance(answers[0], tuple):
            ledger.defer(partial(_withdraw, answers[0][0]))
        raise
    answer = answers.pop()
    if isinstance(answer, QuietusError):
        try:
            raise answer
        finally:
            del answer  # Its traceback holds this frame, and with it the client.
    write = Write(governed, call, *answer)
    if ledger.liveness.has_lapsed():  # An erasure may have stopped waiting for this write.
        write.settle(Outcome(Status.REJECTED, error="lease_lapsed"))
        raise LedgerUnavailableError("this process was paused for longer than its lease: write again")
    return write


def _withdraw(intent: Entry, transaction: Transaction) -> None:
    """The write was refused. If its intent was recorded all the same, erasures would wait for it."""
    recorded = [canonical(entry.fields) for entry in transaction.entries(intent.index, 1)]
    if recorded == [canonical(intent.fields)] and transaction.is_unsettled(intent.index):
        record_outcome(transaction, intent, Status.REJECTED, error="commit_in_doubt")


def _touched(governed: GovernedStore, call: Call) -> tuple[Mapping[str, list[StoredObject]], bool]:
    """Each subject of the call with the objects that it addresses, and whether it may reach others."""
    ledger, store = governed.ledger, governed.store
    named: dict[str, list[StoredObject]] = {subject_ref(ledger, subject): [] for subject in call.subjects}
    if named and not (call.objects or call.anybody or call.selection is not None):
        return named, False
    touched = defaultdict(list, named)
    strangers = set(call.objects)
    if strangers:
        ledger.flush()
        with ledger.read() as view:
            for ref in call.objects:
                for subject in view.vault.owners(ref.kind, [ref.id], governed.place).get(ref.id, ()):
                    touched[subject].append(StoredObject(ref.kind, ref.id))
                    strangers.discard(ref)
    unsure = call.selection is not None
    blind = bool(strangers) or unsure or call.anybody
    if strangers or unsure:
        with suppress(Exception):  # The call itself will tell its caller what is wrong with the store.
            owners: dict[ObjectId, str | None] = {
                **store.owners(strangers),
                **(store.reach(call) if unsure else {}),
            }
            for item in governed.with_origins(owners):
                owner = owners[ObjectId(item.kind, item.id)]
                touched[NOBODY if owner is None else subject_ref(ledger, owner)].append(item)
            strangers = strangers - owners.keys()
            blind = (bool(strangers) and not store.knows_owners) or (call.anybody and not unsure)
            unsure = False
    if call.anybody or ((strangers or unsure) and not call.subjects):
        touched[ANYBODY] = []
    return touched or {NOBODY: []}, blind and not call.subjects


def _intend(
    governed: GovernedStore,
    call: Call,
    touched: Mapping[str, list[StoredObject]],
    blind: bool,
    actor: str | None,
    said: Declared,
    transaction: Transaction,
) -> tuple[Entry, bool] | QuietusError:
    store, subjects = governed.store, list(touched)
    fields: dict[str, Any] = {"subjects": subjects, "instance": governed.instance, "op": call.operation}
    if actor:
        fields["actor"] = actor
    if holds := _holds_against(transaction, call, touched, blind):
        return refuse_under_hold(transaction, holds, **fields)
    if refusal := _refusal(transaction, call, subjects):
        transaction.append("refusal", code=refusal.code, **fields)
        return refusal
    if call.retry_key and store.settle_after and ANYBODY not in subjects:
        same = f"{governed.instance}\0{call.operation}\0{call.retry_key}\0{call.objects}\0{call.content!r}"
        fields["retry_key"] = governed.ledger.lookup.reference("retry", same)
        if retried := _retried(transaction, subjects, fields["retry_key"]):
            return retried
    if any(touched.values()) and (objects := governed.index(transaction, touched)):
        fields["objects"] = objects
    if call.effect is Effect.WRITE:
        # The named subjects come first. Retention lists a subject's memories by the id.
        for subject, ref in zip(dict.fromkeys(call.subjects), subjects, strict=False):
            if not transaction.vault.has_sealed(ref, "id"):
                transaction.vault.put_sealed(ref, "id", subject.encode(errors="replace").decode())
    if said is not NOTHING:
        fields |= record_declared(governed.ledger, transaction, said, subjects, adds=call.effect.adds)
    if call.content:
        fields["content"] = [transaction.vault.commit_to(subject, call.content) for subject in subjects]
    if isinstance(governed, KeepingStore):
        fields |= keep_body(transaction, call, subjects)
    if store.settle_after is not None:
        fields["settle_after"] = store.settle_after
    if store.delete_leaves_copies and call.effect in (Effect.DELETE, Effect.DELETE_SUBJECT):
        fields["leaves_copies"] = True
    process = governed.ledger.liveness.name()
    return transaction.append("write", effect=call.effect, process=process, **fields), False


def _retried(transaction: Transaction, subjects: list[str], retry_key: str) -> tuple[Entry, bool] | None:
    """The write that this call tries again, reopened. After an erasure has begun, a call is a new one."""
    outcomes: dict[int, Entry] = {}
    for entry in reversed(transaction.latest(subjects[0], _RETRY_WINDOW)):
        if entry.type in ("fence", "receipt"):
            break
        if entry.type == "outcome":
            outcomes.setdefault(entry["settles"], entry)
        elif entry.get("retry_key") == retry_key and entry.subjects == subjects and entry.index in outcomes:
            if outcomes[entry.index].get("retried"):  # That try is under way, and needs its own outcome.
                break
            record_outcome(transaction, entry, Status.INDETERMINATE, retried=True)
            return entry, outcomes[entry.index]["status"] != Status.REJECTED
    return None


def _holds_against(
    transaction: Transaction, call: Call, touched: Mapping[str, list[StoredObject]], blind: bool
) -> list[str]:
    if not call.effect.destroys:
        return []
    if blind or call.effect is Effect.RESET:
        return all_holds(transaction)
    reference = transaction.vault.reference
    items = [item for each in touched.values() for item in each]
    objects = {reference(item.kind, key) for item in items for key in (item.id, as_minted(item.id))}
    by_object = objects and call.effect is not Effect.DELETE_SUBJECT
    return holds_on(transaction, list(touched), objects if by_object else None)


def _refusal(transaction: Transaction, call: Call, subjects: list[str]) -> QuietusError | None:
    if call.effect.adds:
        for subject in subjects:
            if fence := transaction.fact(f"fence/{subject}"):
                return SubjectForgottenError(fence.at, fence.get("id"))
    return None
