"""The erasure, and the two looks that change nothing: the dry run and the recheck.

An erasure keeps no state but the log's, so it resumes after a crash, and asking again is safe.
"""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ...adapters.calls import ObjectId
from ...ledger import QuietusError
from ...ledger.transaction import Transaction
from ..errors import LegalHoldError, ManifestChangedError
from ..receipts.receipt import Kind, Receipt, Verdict
from ..state.fence import ReadmittedError, lift_fence, raise_fence, readmitted
from ..state.holds import holds_on, refuse_under_hold
from ..state.subject_log import Past
from .lineage import Descendant
from .memories import Part, erase_part
from .one_memory import subject_behind
from .preview import Preview, preview_of
from .replicas import await_answers
from .run import Claim, Inquiry
from .store_run import Visit

_ROUNDS = 3


def erase(
    inquiry: Inquiry,
    requested_by: str,
    expected_manifest: str | None = None,
    extra: Mapping[str, Any] | None = None,
    *,
    since: int | None = None,
) -> Receipt:
    """Fence, drain, clear each store, and sign.

    `since` is a log index, given when this repeats or resumes an erasure. If the person has been
    readmitted since then, nothing is erased and `ReadmittedError` is raised.
    """
    _require_manifest(inquiry, expected_manifest)
    if since is not None:
        with inquiry.ledger.read() as view:
            inquiry.with_derived |= Past(inquiry.person.refs, view.trail(inquiry.person.refs)).with_derived
    fenced_at, newly_fenced = _fence(inquiry, requested_by, since, (extra or {}).get("request"))
    inquiry.drain.wait(inquiry.halfway())
    _require_manifest(inquiry, expected_manifest, undo=newly_fenced)
    for rounds_left in reversed(range(_ROUNDS)):
        inquiry.begin_round()
        inquiry.in_each_store(_clear)
        if not (rounds_left and inquiry.disturbed() and inquiry.drain.wait(inquiry.deadline)):
            break
    claim = Claim(Kind.ERASURE, Kind.ERASURE, requested_by, fenced_at, extra or {})
    receipt = _sign(inquiry, claim)
    own = (store for store in receipt.stores if store.instance in {each.instance for each in inquiry.stores})
    if any(store.verdict is not Verdict.VERIFIED for store in own) or not await_answers(inquiry, receipt):
        return receipt
    # Other processes have now cleared the copies that only they can read, so a new receipt can say more.
    inquiry.drain.wait(inquiry.halfway())
    inquiry.begin_round()
    inquiry.in_each_store(_read_again)
    return inquiry.sign(claim)


def _sign(inquiry: Inquiry, claim: Claim) -> Receipt:
    if isinstance(answer := inquiry.sign_unless_derived(claim), Receipt):
        return answer
    _erase_derived(inquiry, answer)
    return inquiry.sign(claim)


def _read_again(visit: Visit) -> None:
    visit.read_back(purges=lambda copy: False, patient=False)


def _clear(visit: Visit) -> None:
    visit.take_inventory(Kind.ERASURE)
    visit.delete()
    visit.read_back(purges=lambda copy: True, patient=True)


def _erase_derived(inquiry: Inquiry, found: list[Descendant]) -> None:
    """Each owner's under a receipt of its own. After a dry run, only those that it showed."""
    if inquiry.derived is None:
        inquiry.derived = found
    reviewed, deadline = {each.key for each in inquiry.derived}, time.monotonic() + inquiry.timeout
    groups: dict[tuple[str, str], list[Descendant]] = defaultdict(list)
    for each in found:
        if each.state == "not_read" and each.key in reviewed:
            groups[each.owner, each.place].append(each)
    for (owner, place), group in groups.items():
        with inquiry.ledger.read() as view:
            known = (ObjectId(item.kind, item.id) for item in view.vault.objects(owner, place))
            ids = {view.vault.reference(*ref): ref for ref in known}
        due = {each.key: ids[each.reference] for each in group if each.reference in ids}
        stores, refs = [each for each in inquiry.stores if each.place == place], list(due.values())
        if not (due and stores) or (left := deadline - time.monotonic()) <= 0:
            continue
        part = Part(owner, subject_behind(stores[0], owner, refs), dict.fromkeys(stores, refs))
        try:
            receipt = erase_part(inquiry.ledger, part, Kind.MEMORY, "lineage", left)
        except LegalHoldError:  # Placed a moment ago. The signing will see it.
            continue
        inquiry.derived_receipts.append(receipt)
        if receipt.verdict is not Verdict.VERIFIED:  # A verified one is read from the log.
            result = str(receipt.verdict), receipt.certificate.certificate_id
            inquiry.derived_results.update(dict.fromkeys(due, result))


def dry_run(inquiry: Inquiry) -> Preview:
    inquiry.ledger.flush()
    inquiry.begin_round(may_write=False)
    inquiry.in_each_store(Visit.look)
    return preview_of(inquiry)


def look_again(inquiry: Inquiry, claim: Claim) -> Receipt:
    """Scrubs the bytes of deleted rows as it goes, unless a hold keeps them."""
    with inquiry.ledger.read() as view:
        held = bool(holds_on(view, inquiry.person.refs))

    def look(visit: Visit) -> None:
        visit.take_inventory(claim.of)
        if held:
            visit.spare_residue()
        visit.read_back(purges=lambda copy: copy.residue and not held, patient=False)

    inquiry.drain.wait(inquiry.halfway())
    inquiry.begin_round()
    inquiry.in_each_store(look)
    return inquiry.sign(claim)


def _fence(
    inquiry: Inquiry, requested_by: str, since: int | None, request: Mapping[str, str] | None
) -> tuple[int, list[str]]:
    """Returns the fence's log index, and the references that were not fenced before."""
    fields: dict[str, Any] = inquiry.attribution | ({"answers": request["key"]} if request else {})
    if inquiry.with_derived:
        fields["derived"] = True

    def work(transaction: Transaction) -> tuple[int, list[str]] | QuietusError:
        if since is not None and readmitted(transaction, inquiry.person, since):
            return ReadmittedError()
        if holds := holds_on(transaction, refs := inquiry.person.refs):
            return refuse_under_hold(transaction, holds, subjects=refs, op="forget", **inquiry.attribution)
        new = [ref for ref in inquiry.person.refs if not transaction.fact(f"fence/{ref}")]
        return raise_fence(transaction, inquiry.person, requested_by, **fields).index, new

    for governed in inquiry.stores:
        governed.register()
    # A refusal is returned and then raised, so that the entry which records it is committed.
    if isinstance(answer := inquiry.ledger.commit(work), QuietusError):
        raise answer
    return answer


def _require_manifest(inquiry: Inquiry, expected: str | None, undo: list[str] | None = None) -> None:
    """Checked before the fence, and again behind it. If it fails there, the fences in `undo` are lifted."""
    if expected is None:
        return
    look = Inquiry(inquiry.ledger, inquiry.stores, inquiry.person, inquiry.time_left())
    if dry_run(look).manifest_hash == expected:
        inquiry.derived = look.derived
        return
    if undo is not None:
        inquiry.ledger.commit(
            lambda transaction: lift_fence(
                transaction, "abandonment", undo, inquiry.person.refs, **inquiry.attribution
            )
        )
    raise ManifestChangedError(
        "the subject's data is not what that dry run showed: make a new one, and review it"
    )
