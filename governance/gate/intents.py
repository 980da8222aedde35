"""Admitting a write: its intent is durable before the store is called, or the call is refused.

The fence, the holds and any rebuild of the store are checked in the transaction that appends the intent.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ...adapters.calls import Call, Effect, ObjectId, Status, as_minted
from ...adapters.http.retries import looking_up
from ...adapters.sealing import SealState
from ...ledger import LedgerUnavailableError, QuietusError
from ...ledger.commit.prefetch import Prefetching
from ...ledger.early_view import EarlyView
from ...ledger.errors import CommitInDoubtError
from ...ledger.transaction import Transaction, View
from ...ledger.vault.vault import StoredObject
from ..errors import SealedStoreError, SubjectForgottenError
from ..log.entries import FenceEntry, ReceiptEntry, WriteEntry, parse_as, parse_entry
from ..log.seals import seal_fact, seal_of
from ..state.corrections import correction_fact
from ..state.declarations import NOTHING, Declared, declared, record_declared
from ..state.fence import fence_fact, fence_on
from ..state.holds import EarlyTags, all_holds, holds_on, refuse_under_hold
from ..state.kept_content import keep_body
from ..state.restrictions import LAST_CHANGE
from ..state.scopes import CallScopes
from ..state.storage.conversions import batch_under_way, conflicts, conversion_fact
from ..state.storage.rebuilds import catch_up, last_rebuild, rebuild_fact, write_deadline
from ..state.subject_log import CORRECTION, MEMORY_ERASURES, SubjectLog
from ..stores.fields import fields_fact, fields_of, open_fields
from ..stores.governed import GovernedStore, replaced_instance
from ..stores.seal_keys import NEEDS_SEAL
from ..stores.sealing import is_sealing
from ..subjects import ANYBODY, NOBODY, SubjectRef, is_scope, subject_ref, wildcard_refused
from .outcomes import append_outcome
from .parts import Named, Part, append_parts, named_by
from .restricted import refuse_if_restricted
from .scope_holds import survey_held_scopes
from .write import Write

_ERASURES = ("forget", *MEMORY_ERASURES.values())
_RETRY_WINDOW = 50
"""How many of its subject's entries a retry may come after, and still count as the same write."""

_OTHER_FIELDS = QuietusError("another process has changed the store's subject fields")
"""Never raised: the call is read again, with those fields."""

Targets = Mapping[SubjectRef, list[StoredObject]]
"""Each subject of a call, with the objects of theirs that it addresses."""


def admit(
    governed: GovernedStore,
    call: Call,
    actor: str | None = None,
    *,
    has_turn: bool = False,
    is_use: bool = False,
) -> Write:
    """Record the intent, or raise why the call must not reach the store.

    It waits for a rebuild, unless the caller has a turn, for which the rebuild is waiting.
    A restriction stops only a call that `is_use`: an application's, and not an erasure's or a correction's.
    """
    if call.wildcard:
        raise wildcard_refused()
    governed.use()
    until = None
    while not (write := _try_to_admit(governed, call, actor, has_turn=has_turn, is_use=is_use)):
        catch_up(governed, until := until or write_deadline())
    return write


def _try_to_admit(
    governed: GovernedStore, call: Call, actor: str | None, *, has_turn: bool, is_use: bool
) -> Write | None:
    """Return None, with nothing recorded, if the write must first catch up with a rebuild or a conversion."""
    renewed_after = governed.handles.renewed_after  # Before the store is asked who owns the call's objects.
    targets, may_reach_anyone = _targets(governed, call)
    ledger, said, named = governed.ledger, declared(), named_by(governed, call)
    may_reach_anyone |= named.is_unsure
    parts: list[tuple[WriteEntry, Part]] = []
    answers: list[tuple[WriteEntry, bool] | QuietusError | None] = []

    refs, tags = list(targets), None
    scopes = CallScopes(governed, call)
    unsurveyed = survey_held_scopes(governed) if _destroys(governed, call) else []

    def intend(transaction: Transaction) -> None:
        answers.clear()
        parts.clear()
        if fields_of(transaction, governed.place) != named.fields:
            answers.append(_OTHER_FIELDS)
            return
        if not has_turn and last_rebuild(transaction, governed.place) != renewed_after:
            answers.append(None)
            return
        seal = seal_of(transaction, governed.place) if governed.store.sealing else None
        if seal and seal.state is not SealState.UNSEALED:
            if not (is_sealing(governed.store) or call.operation in _ERASURES):
                answers.append(SealedStoreError(NEEDS_SEAL))
                return
            if not has_turn and conflicts(batch_under_way(transaction, governed), refs):
                answers.append(None)
                return
        if _destroys(governed, call) and not tags and EarlyTags.are_needed(transaction, refs):
            return
        holds = _holds_against(transaction, governed, call, targets, may_reach_anyone, tags) or unsurveyed
        if named.at_risk:
            holds = list(dict.fromkeys([*holds, *holds_on(transaction, named.at_risk, ())]))
        if is_use and not holds:
            everyone = {**named.targets, **targets}
            if refusal := refuse_if_restricted(
                transaction, governed, call, everyone, may_reach_anyone, actor
            ):
                answers.append(refusal)
                return
        answer = _append_intent(governed, call, targets, named, scopes, holds, actor, said, transaction)
        answers.append(answer)
        if isinstance(answer, tuple) and named.parts and call.operation not in _ERASURES:
            parts.extend(append_parts(transaction, named, answer[0], refs))

    facts = [fact(governed.place) for fact in (rebuild_fact, seal_fact, conversion_fact, fields_fact)]
    work = Prefetching(intend, refs, [*facts, LAST_CHANGE, *map(fence_fact, refs), *scopes.facts])
    try:
        ledger.commit(work)
        if not answers:
            view = EarlyView(ledger)
            tags = EarlyTags(view, refs, _objects_at_risk(view, call, targets))
            ledger.commit(work)
    except CommitInDoubtError:
        if answers and isinstance(answers[0], tuple):
            for intent in (answers[0][0], *(each for each, _ in parts)):
                ledger.defer(partial(_withdraw, intent))
        raise
    if (answer := answers.pop()) is None:
        return None
    if answer is _OTHER_FIELDS:
        open_fields(ledger, governed.store, governed.instance)
        return None
    if isinstance(answer, QuietusError):
        try:
            raise answer
        finally:
            del answer  # Its traceback holds this frame, and with it the client.
    write = Write(governed, call, *answer, named=named, parts=parts)
    governed.process_copy.last_write = max(governed.process_copy.last_write, write.intent.index)
    if ledger.liveness.has_lapsed():  # An erasure may have stopped waiting for this write.
        write.abandon(Status.REJECTED, "lease_lapsed")
        raise LedgerUnavailableError("this process was paused for longer than its lease: write again")
    return write


def _withdraw(intent: WriteEntry, transaction: Transaction) -> None:
    """Settle a refused write whose intent was recorded all the same, so that erasures do not wait for it."""
    recorded = list(map(parse_entry, transaction.entries(intent.index, 1)))
    if recorded == [intent] and transaction.is_unsettled(intent.index):
        append_outcome(transaction, intent, Status.REJECTED, error="commit_in_doubt")


def _targets(governed: GovernedStore, call: Call) -> tuple[Targets, bool]:
    """Return the call's targets, and whether it may reach other subjects too."""
    ledger, store = governed.ledger, governed.store
    named: dict[SubjectRef, list[StoredObject]] = {subject_ref(ledger, each): [] for each in call.subjects}
    if named and not (call.objects or call.anybody or call.selection is not None):
        return named, False
    targets = defaultdict(list, named)
    unowned = set(call.objects)
    if unowned:
        ledger.flush()
        with ledger.read() as view:
            known = {e: view.vault.owners(e.kind, [e.id], governed.place).get(e.id, ()) for e in call.objects}
        for each, past_owners in known.items():
            for owner in _present_owners(governed, each, past_owners) if call.effect.adds else past_owners:
                targets[SubjectRef(owner)].append(StoredObject(*each))
                unowned.discard(each)
    by_filter = call.selection is not None
    may_reach_anyone = bool(unowned) or by_filter or call.anybody
    if unowned or by_filter:
        with looking_up(), suppress(Exception):  # The call itself will show what is wrong with the store.
            owners = {**store.owners(unowned), **(store.reach(call) if by_filter else {})}
            for item in governed.with_origins(owners):
                subject = owners[ObjectId(item.kind, item.id)]
                targets[NOBODY if subject is None else subject_ref(ledger, subject)].append(item)
            unowned = unowned - owners.keys()
            may_reach_anyone = (bool(unowned) and not store.knows_owners) or (call.anybody and not by_filter)
            by_filter = False
    if call.anybody or ((unowned or by_filter) and not call.subjects):
        targets[ANYBODY] = []
    return targets or {NOBODY: []}, may_reach_anyone and (call.anybody or not call.subjects)


def _present_owners(governed: GovernedStore, each: ObjectId, owners: Sequence[str]) -> Sequence[str]:
    """Return the one of an id's owners whom the store names, so that what is added is not the others' too."""
    if len(owners) > 1:
        with looking_up(), suppress(Exception):  # The call itself will show what is wrong with the store.
            subject = governed.store.owners([each]).get(each)
            if subject and (ref := subject_ref(governed.ledger, subject)) in owners:
                return [ref]
    return owners


def _append_intent(
    governed: GovernedStore,
    call: Call,
    targets: Targets,
    named: Named,
    scopes: CallScopes,
    holds: Sequence[str],
    actor: str | None,
    said: Declared,
    transaction: Transaction,
) -> tuple[WriteEntry, bool] | QuietusError:
    """Return the intent and whether an earlier try of it may have landed, or a recorded refusal."""
    store, refs = governed.store, list(targets)
    fields: dict[str, Any] = {"subjects": refs, "instance": governed.instance, "op": call.operation}
    if actor:
        fields["actor"] = actor
    if holds:
        return refuse_under_hold(transaction, holds, **fields)
    people = [*refs, *(ref for ref in named.parts if ref not in targets)]
    recorded = scopes.recorded(transaction)
    for ref in [*people, *recorded, *scopes.of_objects(transaction)] if call.effect.adds else ():
        if fence := fence_on(transaction, ref):
            fields["subjects"] = refs if ref in targets else [*refs, ref]
            transaction.append("refusal", code=SubjectForgottenError.code, **fields)
            receipt = fence.id if isinstance(fence, ReceiptEntry) else None
            return SubjectForgottenError(fence.time, receipt, is_scope(ref))
    if call.effect.adds and call.scopes is not None:
        fields["scopes"] = recorded
    if call.retry_key and store.settle_after and ANYBODY not in refs:
        # The log stores this digest, so the objects keep the spelling that version 1 gave them.
        addressed = repr(call.objects).replace("ObjectId(kind=", "Ref(kind=")
        same = f"{governed.instance}\0{call.operation}\0{call.retry_key}\0{addressed}\0{call.content!r}"
        fields["retry_key"] = governed.ledger.lookup.reference("retry", same)
        if retried := _reopen_earlier_try(transaction, refs, fields["retry_key"]):
            return retried
    if any(targets.values()) and (references := governed.index(transaction, targets)):
        fields["objects"] = references
        if call.operation == CORRECTION and store.corrects:
            fields["sets"] = [correction_fact(governed.place, references[0])]
    if call.effect is Effect.WRITE:
        # The named subjects come first. Retention lists a subject's memories by the id.
        for subject, ref in zip(dict.fromkeys(call.subjects), refs, strict=False):
            if not transaction.vault.has_sealed(ref, "id"):
                transaction.vault.put_sealed(ref, "id", subject.encode(errors="replace").decode())
    if said is not NOTHING:
        fields |= record_declared(governed.ledger, transaction, said, refs, adds=call.effect.adds)
    if call.content:
        fields["content"] = [transaction.vault.commit_to(ref, call.content) for ref in refs]
    if governed.keeps_content:
        fields |= keep_body(transaction, call, refs)
    if client := governed.client:
        fields["via"] = client
    if store.settle_after is not None:
        fields["settle_after"] = store.settle_after
    # A reset with a selection deletes that first.
    deletes = call.effect in (Effect.DELETE, Effect.DELETE_SUBJECT) or call.selection is not None
    if store.delete_leaves_copies and deletes:
        fields["leaves_copies"] = True
    if call.operation not in _ERASURES and store.has_moved():
        fields["instance"] = replaced_instance(governed.place)  # No erasure reads where its copies go.
    process = governed.ledger.liveness.name()
    return parse_as(
        transaction.append("write", effect=call.effect, process=process, **fields), WriteEntry
    ), False


def _reopen_earlier_try(
    transaction: Transaction, refs: list[SubjectRef], retry_key: str
) -> tuple[WriteEntry, bool] | None:
    """Reopen the write that this call tries again. Once an erasure has begun, a call is a new write."""
    log = SubjectLog(refs, map(parse_entry, transaction.latest(refs[0], _RETRY_WINDOW)))
    for entry in reversed(log.entries):
        if isinstance(entry, FenceEntry | ReceiptEntry):
            break
        same = isinstance(entry, WriteEntry) and entry.retry_key == retry_key and list(entry.subjects) == refs
        if same and (write := log.writes[entry.index]).outcome:
            if write.outcome.retried:  # That try is under way, and needs its own outcome.
                break
            append_outcome(transaction, write.intent, Status.INDETERMINATE, retried=True)
            return write.intent, write.status is not Status.REJECTED
    return None


def _destroys(governed: GovernedStore, call: Call) -> bool:
    return call.effect.destroys or (call.effect.adds and governed.store.writes_overwrite)


def _holds_against(
    transaction: Transaction,
    governed: GovernedStore,
    call: Call,
    targets: Targets,
    may_reach_anyone: bool,
    tags: EarlyTags | None,
) -> list[str]:
    if not _destroys(governed, call):
        return []
    if may_reach_anyone or call.effect is Effect.RESET:
        return all_holds(transaction)
    at_risk = None if governed.store.writes_overwrite else _objects_at_risk(transaction, call, targets)
    return holds_on(transaction, list(targets), at_risk, tags)


def _objects_at_risk(view: View, call: Call, targets: Targets) -> set[str] | None:
    """Return the references of the objects that the call may destroy, or None if it may destroy any."""
    reference = view.vault.reference
    items = [item for each in targets.values() for item in each]
    objects = {reference(item.kind, key) for item in items for key in (item.id, as_minted(item.id))}
    return objects if objects and call.effect is not Effect.DELETE_SUBJECT else None
