"""The one procedure behind every receipt: fence, drain, inventory, delete, read back, sign.

Its `Scope` says which of those steps may change anything. It keeps no state but the ledger's, so it
resumes after a crash or a time-out, and asking again is always safe. In a batch, `governance/together.py`
comes between `clear` and `conclude`.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...adapters.calls import Outcome, Status
from ...adapters.copies import CopyClass, RowForm
from ...ledger import QuietusError
from ...ledger.transaction import Transaction, View
from ..concurrency import wait_for_all
from ..errors import LegalHoldError, ManifestChangedError
from ..fields.holds import people_within
from ..gate.scope_holds import survey_held_scopes, unsurveyed_holds
from ..log.reports import Kind, Verdict
from ..receipts.receipt import Receipt
from ..state.fence import ReadmittedError, fence_on, lift_fence, raise_fence, was_readmitted
from ..state.holds import EarlyTags, holds_on, refuse_under_hold
from ..state.pending import memory_key, void_about
from ..state.scopes import facts_to_record, index_in_scope
from ..state.subject_log import SubjectLog
from ..stores.governed import GovernedStore
from ..stores.older_writers import refuse_beside_older_writer
from ..subjects import SubjectRef
from ..tracing import note, traced
from ..two_people import caller, clearance, excused, takes_two
from .chosen.adds import OverlappingAdds
from .lineage import Descendant
from .memories import select_derived
from .preview import preview
from .replicas import await_replicas
from .run import ErasureRun
from .scope import Delete, Purge, Scope
from .scoped.people import Touched
from .signing import sign, sign_unless_derived
from .store_run import StoreErasure

_ROUNDS = 3
_REPORT_SECONDS = 2


@traced("erasure")
def erase(run: ErasureRun) -> Receipt:
    """Take the steps, and return a signed receipt whatever the stores do."""
    _clear(run)
    return _conclude(run)


@traced("erasure")
def clear(run: ErasureRun) -> None:
    """Take the steps up to the read-back. `conclude` takes the rest."""
    _clear(run)


@traced("erasure")
def conclude(run: ErasureRun) -> Receipt:
    """Sign. A run that has waited for its batch reads back again first, since data may have come back."""
    if run.waits_for_batch:
        run.deadline = time.monotonic() + run.timeout
        for share in run.rounds[-1]:
            if not share.cancelled:
                share.discard_read_back(run.deadline)
        run.continue_round(lambda share: share.read_back(lambda _: False, wait_for_delete=False))
        _require_still_wanted(run)
    return _conclude(run)


def _clear(run: ErasureRun) -> None:
    is_erasure, chosen = run.scope.raises_fence, run.scope.selection
    adds = OverlappingAdds(chosen.with_turns, chosen.owner) if chosen and chosen.with_turns else None
    if run.scope.delete is Delete.ALWAYS and not is_erasure:  # An erasure is cleared with its fence.
        run.actor |= clearance(run.ledger)
    if is_erasure:
        _fence_and_drain(run)
    elif not run.callers_delete:  # That run was drained before the caller's delete.
        run.drain.wait(run.halfway())
    for rounds_left in reversed(
        range(_ROUNDS if is_erasure or run.scope.delete is Delete.WHILE_FENCED else 1)
    ):
        shares = run.run_round(partial(_clear_store, run))
        for share in shares:
            if all(write.place != share.governed.place for write in run.drain.unsettled):
                share.keep_progress()
        disturbed = rounds_left and (run.drain.unsettled or run.was_written_to())
        if not (disturbed and run.drain.wait(run.deadline, probe=is_erasure)):
            break
    _raise_if_refused(run)
    if adds and adds.wait(run.halfway()):
        run.drain.unsettled += adds.drain.unsettled
        run.continue_round(partial(_clear_turns_again, run))


def _clear_turns_again(run: ErasureRun, share: StoreErasure) -> None:
    if share.governed.store.clears_turns:
        share.discard_read_back(run.deadline)
        share.reader.load()  # A hold may have come meanwhile.
        share.read_back(partial(may_purge, run, share), wait_for_delete=False)


def _conclude(run: ErasureRun) -> Receipt:
    _void_askings(run)
    receipt = _sign(run)
    note(kind=receipt.kind, verdict=receipt.verdict)
    if run.scope.raises_fence and await_replicas(run, receipt):
        # Other processes have cleared the copies that only they can read, so a new receipt can say more.
        run.scope = replace(run.scope, raises_fence=False, delete=Delete.NEVER, purge=Purge.NEVER)
        run.in_batch = False
        return erase(run)
    return receipt


def _void_askings(run: ErasureRun) -> None:
    """End what waits for approval and names or quotes the erased data, whose details would outlive it."""
    if run.scope.delete not in (Delete.ALWAYS, Delete.BY_CALLER) or not takes_two(run.ledger):
        return
    if chosen := run.scope.selection:
        keys = [memory_key(run.ledger, each.id) for objects in chosen.objects.values() for each in objects]
    else:
        keys = [*run.person.refs, *(run.members.people if run.members else ())]
    run.ledger.commit(lambda transaction: void_about(transaction, keys))


def only_finishes(run: ErasureRun, view: View) -> bool:
    """Whether the erasure takes nothing but what a standing fence has already given up."""
    if not all(fence_on(view, ref) for ref in run.person.refs):
        return False
    # Ids that were erased apart may have been erased on different terms.
    logs = (SubjectLog.read(view, [ref]) for ref in run.person.refs)
    return not run.scope.with_derived or all(each.erases_derived for each in logs)


def prepare_for_callers_delete(run: ErasureRun, of: Kind) -> None:
    """Drain and take the inventory. The application's delete waits for a probe, but for no slow write."""
    run.drain.let_others_report(time.monotonic() + min(_REPORT_SECONDS, run.timeout / 2))
    run.drain.pass_queues(run.halfway())
    run.drain.wait(time.monotonic(), probe=True)
    for share in run.run_round(lambda share: share.take_inventory(of)):
        if share.kept_out:  # The delete would outwait the rebuild, and destroy ids that nobody has read.
            raise share.kept_out


def finish_callers_delete(run: ErasureRun, write: int, outcome: Outcome) -> Receipt:
    """Take the steps that remain once the application's delete has ended."""
    run.callers_delete, run.deadline = (write, outcome), time.monotonic() + run.timeout
    return erase(run)


def _clear_store(run: ErasureRun, share: StoreErasure) -> None:
    if run.callers_delete:
        outcome = run.callers_delete[1]
        share.reader = run.rounds[0][0].reader.continued(run.deadline)
        share.delete_called, share.delete_outcomes = True, [outcome]
        share.inventory_failure = run.rounds[0][0].unlisted_ids
        may_run_late = outcome.status is Status.ACCEPTED
    else:
        run.drain.catch_up(share.governed, run.deadline, delete_follows=run.scope.raises_fence)
        share.take_inventory(run.scope.of)
        if _may_delete(run, share):
            share.delete(run.actor.get("actor"))
        # A replica's purge does not wait, since its poller tries again.
        may_run_late = share.delete_called and run.scope.delete is Delete.ALWAYS
    share.residue_held = run.scope.purge is Purge.RESIDUE and run.is_held()
    if run.scope.purge is Purge.RESIDUE and run.scope.fenced_at is not None:
        share.purges_dark_rows = share.forms == {RowForm.DARK} and not share.residue_held
    if run.scope.purge is Purge.RESIDUE and share.leaves_all_residue and not share.purges_dark_rows:
        return  # Nothing is deleted or purged here, and `conclude` reads back.
    share.read_back(partial(may_purge, run, share), wait_for_delete=may_run_late)


def _may_delete(run: ErasureRun, share: StoreErasure) -> bool:
    if run.scope.delete is Delete.WHILE_FENCED:
        # A needless delete would count as a write, and cast doubt on the other replicas' receipts.
        memories = share.classes[: share.governed.store.live_classes]
        return any(share.before[copy.name].count != 0 for copy in memories) and _is_still_wanted(run)
    return run.scope.delete is Delete.ALWAYS


def may_purge(run: ErasureRun, share: StoreErasure, copy: CopyClass) -> bool:
    match run.scope.purge:
        case Purge.AFTER_DELETE:
            return share.delete_called
        case Purge.WHILE_FENCED:
            return _is_still_wanted(run)
        case Purge.UNLESS_WRITTEN_SINCE:
            return share.delete_ok and (copy.residue or not run.was_written_to())
        case Purge.RESIDUE:
            return (
                not share.residue_held if copy.residue else share.purges_dark_rows and _is_still_wanted(run)
            )
        case Purge.NEVER:
            return False


def _is_still_wanted(run: ErasureRun) -> bool:
    """Whether the erasure that a replica is answering still stands: fenced, and under no hold."""
    with run.ledger.read() as view:
        return run.is_fenced(view) and not holds_on(view, run.person.refs)


def _raise_if_refused(run: ErasureRun) -> None:
    """Sign nothing if a hold refused every delete, or if the erasure that a replica answers is over."""
    if not run.own_writes and (refusal := next((e.refusal for e in run.shares if e.refusal), None)):
        raise refusal
    if run.scope.delete is Delete.WHILE_FENCED and not _is_still_wanted(run):
        raise ReadmittedError


def _require_still_wanted(run: ErasureRun) -> None:
    """Sign nothing for a person who was readmitted or, in an erasure, held while the run waited."""
    with run.ledger.read() as view:
        if run.scope.fenced_at is not None and not run.is_fenced(view):
            raise ReadmittedError
        holds = holds_on(view, run.person.refs) if run.scope.raises_fence else ()
    if holds:  # Signing would destroy the content key.
        raise run.ledger.commit(
            lambda each: refuse_under_hold(each, holds, subjects=run.person.refs, op="forget", **run.actor)
        )


@traced("fence")
def _fence_and_drain(run: ErasureRun) -> None:
    scope, refs = run.scope, run.person.refs
    _require_manifest(run)
    for governed in run.stores:
        governed.use()
    tags = EarlyTags.read_if_needed(run.ledger, refs)
    unsurveyed = [hold for governed in run.stores for hold in _survey_in_time(run, governed)]
    if run.members and scope.resumes is None:
        refuse_beside_older_writer(run.ledger, "a scope's fence")
    touched = _look_at_scope(run)
    others = touched.named() if touched else people_within(run.stores, run.person.ids, run.halfway())
    found, asker = touched.stored_objects() if touched else {}, caller()

    def fence(transaction: Transaction) -> tuple[Scope, list[SubjectRef]] | QuietusError:
        """A refusal is returned, and raised later, so that the entry which records it is committed."""
        if scope.resumes is not None and was_readmitted(transaction, run.person, scope.resumes):
            return ReadmittedError()
        holds = holds_on(transaction, refs, early=tags) or holds_on(transaction, others, ())
        if holds := holds or (touched and touched.holds(transaction)) or unsurveyed:
            return refuse_under_hold(transaction, holds, subjects=refs, op="forget", **run.actor)
        cleared = asker.clearance(transaction)
        if cleared and not (scope.extra.get("probe") or only_finishes(run, transaction)):
            if isinstance(cleared, QuietusError):
                return cleared
            run.actor |= cleared
        new = [ref for ref in refs if not fence_on(transaction, ref)]
        fields: dict[str, object] = {**run.actor}
        if request := scope.extra.get("request"):
            fields["answers"] = request["key"]
        if scope.with_derived or (scope.resumes is not None and run.subject_log(transaction).erases_derived):
            fields["derived"] = True
        if touched:
            fields["people"] = touched.refs
        for place, objects in found.items():  # The gate refuses their updates from now on.
            index_in_scope(transaction, refs[0], place, objects)
        sets = facts_to_record(transaction, run.person.ids[0])
        index = raise_fence(transaction, run.person, scope.requested_by, sets, **fields)
        return replace(scope, fenced_at=index, with_derived="derived" in fields), new

    if isinstance(answer := run.ledger.commit(fence), QuietusError):
        raise answer
    run.scope, newly_fenced = answer
    if touched:
        run.drain = touched.drain(run.stores)
    run.drain.wait(run.halfway(), probe=True)
    if touched:
        touched.record_sightings(run.ledger)
    _require_manifest(run, newly_fenced)


def _survey_in_time(run: ErasureRun, governed: GovernedStore) -> list[str]:
    """Return the holds on scopes of which the store has not said whose data it has in them."""
    if due := unsurveyed_holds(governed):
        survey = governed.pool.start(partial(survey_held_scopes, governed))
        if not wait_for_all({governed: survey}, run.halfway()):
            return survey.result()
    return [each.id for each in due]


def _look_at_scope(run: ErasureRun) -> Touched | None:
    """Find out whom a scope touches, before its fence: a hold on any of them must stop the erasure."""
    if not run.members:
        return None
    look = ErasureRun(
        run.store_set, run.scope, (run.deadline - time.monotonic()) / 3, run.stores, members=run.members
    )
    look.run_round(lambda share: share.look(every_class=False), may_write=False)
    return look.touched


def _require_manifest(run: ErasureRun, newly_fenced: list[SubjectRef] | None = None) -> None:
    """Compare the data with its dry run. A difference found behind the fence lifts the new fences again.

    A store that has failed since cannot be compared. It is left alone, so the receipt will be `unknown`.
    """
    if run.scope.expected_manifest is None:
        return
    seconds = (run.deadline - time.monotonic()) / (3 if newly_fenced is None else 2)
    dry_run = ErasureRun(run.store_set, run.scope, seconds, run.stores)
    dry_run.left_alone = run.left_alone
    differing = dry_run.differing(
        preview(dry_run, every_class=False).manifest_hash, run.scope.expected_manifest
    )
    if differing is None and dry_run.version_1_manifest_hash() == run.scope.expected_manifest:
        differing = []
    failures = {share.governed: reason for share in differing or () if (reason := share.failure)}
    if differing is not None and len(failures) == len(differing):
        run.derived_before, run.left_alone = dry_run.derived_before, run.left_alone | failures
        return
    if newly_fenced is not None:
        refs, actor = run.person.refs, run.actor
        run.ledger.commit(
            lambda transaction: lift_fence(transaction, "abandonment", newly_fenced, refs, **actor)
        )
    raise ManifestChangedError(
        "the subject's data is not what that dry run showed: make a new one, and review it"
    )


@traced("sign")
def _sign(run: ErasureRun) -> Receipt:
    """Sign the receipt, after erasing the derived memories if those were asked for and remain."""
    derived_receipts: list[Receipt] = []
    if run.scope.with_derived and run.scope.raises_fence:
        if isinstance(answer := sign_unless_derived(run), Receipt):
            return answer
        derived_receipts += _erase_derived(run, answer)
    receipt = sign(run)
    for each in derived_receipts:
        run.store_set.announce(each)
    return receipt


def _erase_derived(run: ErasureRun, found: list[Descendant]) -> Iterator[Receipt]:
    """Erase each owner's under a receipt of its own. After a dry run, only those that it showed."""
    if run.derived_before is None:
        run.derived_before = found
    reviewed, deadline = {each.key for each in run.derived_before}, time.monotonic() + run.timeout
    due = [each for each in found if each.state == "not_read" and each.key in reviewed]
    for selection, members in select_derived(run.stores, due):
        if (left := deadline - time.monotonic()) <= 0:
            return
        try:
            with excused(**{name: run.actor[name] for name in ("approval", "alone") if name in run.actor}):
                receipt = erase(
                    ErasureRun(run.store_set, Scope.memories(selection, Kind.MEMORY, "lineage"), left)
                )
        except LegalHoldError:  # Placed a moment ago. The signing will see it.
            continue
        yield receipt
        if receipt.verdict is not Verdict.VERIFIED:  # A verified one is read from the log.
            state, certificate_id = str(receipt.verdict), receipt.certificate.certificate_id
            run.derived_attempts |= {e.key: replace(e, state=state, receipt=certificate_id) for e in members}
