"""Turning a run's observations into a signed receipt.

Nothing can enter the log between the last check for a late write or a readmission and the signature.
`_read_findings` runs in the transaction that signs. For a long log it runs before, and that transaction
checks that all it read still stands.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TypeVar

from msgspec import to_builtins

from ...adapters.copies import RowForm
from ...adapters.http.store import RoutedStore
from ...adapters.store import InMemory, Store
from ...ledger.early_view import commit_after_reading
from ...ledger.transaction import Transaction, View
from ..log.entries import CitedScrub, ReceiptEntry, ScrubEntry, SignedCorrection
from ..log.reports import CopyReport, Derived, Kind, SealedStore, StoreReport, Verdict
from ..log.seals import last_key_of
from ..receipts.filing import file_receipt, receipt_entry, require_signed
from ..receipts.receipt import Receipt
from ..state.corrections import correction_fact
from ..state.fence import fence_facts
from ..state.holds import holds_on
from ..state.storage.scrubs import last_scrub, shows_rows_gone, was_gone_by
from ..state.storage.seals import sealed_stores, sealing_report
from ..state.subject_log import SubjectLog
from ..state.vendor_ids import keep_vendor_ids
from ..stores.governed import GovernedStore
from ..stores.key_cache import destroy_key, refresh_caches
from ..subjects import ANYBODY
from .instances import stores_not_read
from .lineage import Descendant, descendants, remaining
from .memories import Correction
from .observations import Observations
from .reasons import sentence
from .run import ErasureRun
from .scope import Delete
from .verdict import Decision, StoreVerdict, decide

T = TypeVar("T")


@dataclass(frozen=True)
class _Findings:
    """All that a receipt takes from the person's log."""

    seen: Observations
    decision: Decision
    receipts: Sequence[ReceiptEntry]
    found_by_id: dict[str, bool]
    manifest_hash: str
    derived_to_erase: list[Descendant]
    scrubs: dict[GovernedStore, ScrubEntry]
    sealed_stores: tuple[SealedStore, ...]


def sign(run: ErasureRun) -> Receipt:
    return _commit(run, partial(_file, run))


def sign_unless_derived(run: ErasureRun) -> Receipt | list[Descendant]:
    """Sign, or return the derived memories that remain while the person is fenced."""
    return _commit(run, lambda transaction, found: found.derived_to_erase or _file(run, transaction, found))


def _commit(run: ErasureRun, work: Callable[[Transaction, _Findings], T]) -> T:
    result = commit_after_reading(run.ledger, [*run.person.refs, ANYBODY], partial(_read_findings, run), work)
    refresh_caches()
    return result


def _read_findings(run: ErasureRun, view: View) -> _Findings:
    is_erasure, log = run.scope.of is Kind.ERASURE, run.subject_log(view)
    filed = {each for share in run.shares for each in share.reader.filed.references(view)}
    lineage = descendants(view, run.person.refs, filed) if is_erasure else []
    seen, derived = run.observations(view, log, lineage), remaining(lineage)
    return _Findings(
        seen,
        decision := decide(seen),
        log.receipts,
        run.found_by_id(log) if len(run.person.ids) > 1 and is_erasure else {},
        run.manifest_hash(log, derived if run.derived_before is None else run.derived_before),
        derived if derived and run.is_fenced(view) else [],
        {} if run.scope.selection else dict(_scrubs(run, view, log, decision)),
        _sealed_stores(run, view, log, decision) if is_erasure and not run.members else (),
    )


def _sealed_stores(
    run: ErasureRun, view: View, log: SubjectLog, decision: Decision
) -> tuple[SealedStore, ...]:
    in_clear = {share.governed.place for share in run.shares if RowForm.CLEAR in share.forms}
    surely_read = {
        governed.place
        for governed, verdict in zip(run.stores, decision.stores, strict=True)
        if not governed.store.untested and all(copy.verdict is not Verdict.UNKNOWN for copy in verdict.copies)
    }
    return sealed_stores(view, log, {each.place for each in run.stores}, in_clear, surely_read)


def _destroy_sealing_keys(run: ErasureRun, transaction: Transaction) -> None:
    """Destroy them whatever the stores said, unless a hold has been placed since the fence."""
    refs = run.person.refs
    keys = (last_key_of(transaction, ref) for ref in refs)
    if any(key and not key.is_end for key in keys) and not holds_on(transaction, refs):
        for ref in refs:
            destroy_key(transaction, ref)


def _scrubs(
    run: ErasureRun, view: View, log: SubjectLog, decision: Decision
) -> Iterator[tuple[GovernedStore, ScrubEntry]]:
    """Yield each store's last scrub, if it began after the person's last row there was deleted."""
    for governed, verdict in zip(run.stores, decision.stores, strict=True):
        if (
            (scrub := last_scrub(view, governed))
            and shows_rows_gone(governed, report_of(verdict))
            and was_gone_by(view, log, governed, scrub.since)
        ):
            yield governed, scrub


def _file(run: ErasureRun, transaction: Transaction, found: _Findings) -> Receipt:
    scope, person, seen, decision, now = run.scope, run.person, found.seen, found.decision, datetime.now(UTC)
    touched = run.touched
    require_signed(run.ledger, transaction, _cited_receipts(transaction, seen))
    stores = [
        _as_read(report_of(each), at.store, now) for each, at in zip(decision.stores, run.stores, strict=True)
    ]
    stores += map(report_of, decision.other_instances)
    deletes = {share.governed: share.delete_ok for share in run.shares if share.delete_called}
    earlier = [
        each.id for each in found.receipts if each.of == scope.of and scope.kind is not Kind.STORE_DELETE
    ]
    cited = [CitedScrub(each.id, at.name, each.at, each.removed) for at, each in found.scrubs.items()]
    if fenced := scope.fenced_at is not None and not seen.fence_lifted:
        for ref in person.refs:  # The content key goes. The ids stay, sealed, for the rechecks.
            transaction.vault.shred_content(ref)
            transaction.vault.put_sealed(ref, "aliases", person.ids)
        _destroy_sealing_keys(run, transaction)
    sealing = (
        sealing_report(transaction, person.refs, found.sealed_stores) if fenced and not touched else None
    )
    receipt = file_receipt(
        run.ledger,
        transaction,
        person.ids[0],
        scope.requested_by,
        sets=fence_facts(person.refs) if fenced else [],
        found_by_id=found.found_by_id,
        subjects=list(person.refs),
        kind=scope.kind,
        of=scope.of,
        follows=earlier[-1] if earlier else None,
        verdict=decision.verdict,
        data_found=decision.data_found,
        downstream={
            "called": bool(deletes),
            "ok": all(deletes.get(each, False) for each in run.stores) if deletes else None,
            "error": "; ".join(_explanations(stores, seen.derived, decision)) or None,
        },
        stores=to_builtins(stores),
        read=[instance for governed in run.stores for instance in governed.instances],
        not_covered=list(dict.fromkeys(_not_covered(run, transaction, found))),
        issued_at=_to_the_second(now),
        manifest_hash=found.manifest_hash,
        **({"derived": to_builtins(seen.derived)} if seen.derived else {}),
        **({"sealing": to_builtins(sealing)} if sealing else {}),
        **({"scope": touched.block(found.receipts)} if touched else {}),
        **({"scrubs": to_builtins(cited)} if cited else {}),
        **_of_chosen_memories(run, transaction),
        **({"left_alone": sorted(each.place for each in run.left_alone)} if run.left_alone else {}),
        **({"taken_for_dead": list(decision.taken_for_dead)} if decision.taken_for_dead else {}),
        **({"found_again": names} if (names := _purged_stores(run)) else {}),
        **{**run.actor, **({"probe": True} if any(e.probe for e in found.receipts) else {}), **scope.extra},
    )
    _keep_vendor_ids(run, transaction, receipt)
    if touched:
        touched.tell_people(transaction, receipt, run.own_writes)
    return receipt


def _of_chosen_memories(run: ErasureRun, view: View) -> dict[str, object]:
    """Return the fields that name the run's own writes. A correction's is no delete: the memory lives on."""
    if not isinstance(chosen := run.scope.selection, Correction):
        return {"deletes": sorted(run.own_writes)} if chosen else {}
    share = run.rounds[-1][0]
    [memory], replacement = chosen.objects[share.governed], share.reader.queries[chosen.owner].replacement
    was_read = share.after[share.classes[0].name].count is not None
    found = replacement.found if replacement and was_read else None
    signed = SignedCorrection(view.vault.reference(*memory), max(run.own_writes, default=None), found)
    ended = {"clears": [correction_fact(share.governed.place, signed.memory)]} if run.own_writes else {}
    return {"correction": to_builtins(signed), **ended}


def _beside_chosen_memories(run: ErasureRun, governed: GovernedStore) -> Iterator[str]:
    """Yield what a receipt for some of a subject's memories leaves uncovered in one store."""
    if not (chosen := run.scope.selection):
        return
    yield from governed.store.memory_not_covered
    if isinstance(chosen, Correction):
        yield from ("memory_metadata", "other_memories")
    if governed.store.clears_turns and (chosen.spares_turns or not chosen.subject):
        yield "raw_chat_turns"  # Or those of a user that nobody can name may hold it.


def _keep_vendor_ids(run: ErasureRun, transaction: Transaction, receipt: Receipt) -> None:
    """Seal the ids of what only a vendor can erase, for the request that is sent to them."""
    shares, chosen = {each.governed.instance: each for each in run.shares}, run.scope.selection
    for part in receipt.vendor_only:
        if share := shares.get(part.instance):
            objects = {
                copy.name: chosen.objects[share.governed] if chosen else share.after[copy.name].objects
                for copy in part.remaining
            }
            store = share.governed.store
            project = store.known_project if isinstance(store, RoutedStore) else None
            entry = receipt_entry(transaction, receipt.certificate.certificate_id)
            keep_vendor_ids(transaction, entry, part.instance, project, objects)


def report_of(store: StoreVerdict | StoreReport) -> StoreReport:
    """Return a store's verdict as it is signed and shown. Here each reason becomes a sentence."""
    if isinstance(store, StoreReport):
        return store
    copies = tuple(
        CopyReport(each.name, each.found_before, each.remaining, each.verdict, sentence(each.reason))
        for each in store.copies
    )
    return StoreReport(store.name, store.kind, store.instance, store.verdict, copies)


def _purged_stores(run: ErasureRun) -> list[str]:
    """Return the stores in which a later purge found data, and not just the bytes of deleted rows."""
    return [
        share.governed.name
        for share in run.rounds[0]
        if (run.scope.delete is Delete.WHILE_FENCED or share.purges_dark_rows)
        and any(share.before[copy.name].shows_data for copy in share.classes if not copy.residue)
    ]


def _cited_receipts(view: View, seen: Observations) -> set[int]:
    """Return the indexes of the earlier receipts whose word this one would sign as its own."""
    reports = {each.reported_at for each in seen.other_instances if each.reported_at >= 0}
    derived = {each.receipt for each in seen.derived.memories if each.receipt} if seen.derived else ()
    return reports | {entry.index for each in derived if (entry := view.fact(f"receipt/{each}"))}


def _as_read(report: StoreReport, store: Store, now: datetime) -> StoreReport:
    days = store.backup_retention_days
    return replace(
        report,
        version=store.version,
        read_at=_to_the_second(now),
        settle_after=store.settle_after,
        backups_expire_by=None if days is None else (now + timedelta(days=days)).date().isoformat(),
    )


def _explanations(
    stores: Sequence[StoreReport], derived: Derived | None, decision: Decision
) -> Iterator[str]:
    """Yield why the receipt is not verified, the worst first."""
    classes: dict[tuple[str, str | None], list[str]] = {}
    for verdict in (Verdict.STILL_PRESENT, Verdict.UNKNOWN):
        for store in stores:
            for copy in (each for each in store.copies if each.verdict is verdict):
                classes.setdefault((store.name, copy.reason), []).append(copy.name)
    for (name, reason), names in classes.items():
        yield f"{name} ({', '.join(names)}) {reason}"
    if derived and decision.derived is not Verdict.VERIFIED:
        states = ", ".join(sorted({each.state for each in derived.memories} - {"erased"}))
        yield (
            f"derived memories ({states}) derived_remains: not verified gone: {derived.remaining}. "
            "Wait for their holds to end or see their receipts, then forget again with `derived`"
        )


def _not_covered(run: ErasureRun, view: View, found: _Findings) -> Iterator[str]:
    derived, decision = found.seen.derived, found.decision
    for governed in run.stores:
        removed = found.scrubs[governed].removed if governed in found.scrubs else ()
        names = run.touched.not_covered(governed) if run.touched else governed.store.not_covered
        yield from (name for name in names if name not in removed)
        yield from ["rows_declared_to_expire"] * governed.store.rows_expire
        if governed.store.in_memory is InMemory.UNKNOWN and governed.process_copy.instance:
            yield "older_rows_in_forks"
        yield from _beside_chosen_memories(run, governed)
    for share in run.shares:
        yield from share.reader.filed.not_covered
    if derived and derived.remaining and not derived.requested:
        yield "derived_memories"
    if run.scope.of is Kind.ERASURE and view.facts_under("restore"):
        yield "lineage_lost_in_restore"  # A restore loses writes, and with them what they declared.
    if run.drain.relies_on_time:
        yield "writes_later_than_settle_after"
    if decision.relies_on_retirement:
        yield "retired_instances"
    if decision.relies_on_ephemeral:
        yield "ephemeral_instances"
    if run.scope.covers_every_store:
        accounted_for = [each.instance for each in (*decision.stores, *decision.other_instances)]
        yield from (f"store:{name}" for name in stores_not_read(view, accounted_for))


def _to_the_second(now: datetime) -> str:
    return f"{now:%Y-%m-%dT%H:%M:%SZ}"
