"""Composing a receipt from what an inquiry saw.

It runs in the transaction that signs, so nothing can enter the log between the last check for a
late write or a readmission and the signature.
"""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from ...ledger.tlog.entry import Entry
from ...ledger.transaction import Transaction, View
from ..receipts.filing import file_receipt
from ..receipts.receipt import Kind, Receipt, StoreReport, Verdict
from ..state.fence import fence_stands
from ..state.subject_log import Past
from ..stores import place_of
from .lineage import Descendant, judge_derived, left_out, remaining, summary
from .manifest import manifest_hash
from .store_run import Visit
from .verdict import explanation, judge, reason

if TYPE_CHECKING:
    from .run import Claim, Inquiry


def compose_receipt(
    inquiry: "Inquiry", transaction: Transaction, claim: "Claim", lineage: Sequence[Descendant]
) -> Receipt:
    person, past, now = inquiry.person, inquiry.past(transaction), datetime.now(UTC)
    fenced = claim.fenced_at is not None and fence_stands(transaction, person, claim.fenced_at)
    later = inquiry.later_writes(transaction)
    own = [
        _store_report(inquiry, transaction, past, visit, claim, fenced, later, now)
        for visit in inquiry.visits
    ]
    elsewhere = inquiry.elsewhere(transaction, past, claim.of)
    stores = own + elsewhere.reports
    derived = summary(lineage, inquiry.derived_results, requested=inquiry.with_derived or past.with_derived)
    derived_verdict, derived_error = judge_derived(derived)
    verdict = Verdict.worst([Verdict.worst(store.verdict for store in stores), derived_verdict])
    not_covered = inquiry.not_covered()
    not_covered += left_out(transaction, derived) if claim.of is Kind.ERASURE else []
    not_covered += ["retired_instances"] * elsewhere.any_retired
    last_delete = {each.governed: each.delete_ok for each in inquiry.all_visits if each.delete_called}
    earlier = [
        entry for entry in past.receipts if entry["of"] == claim.of and claim.kind != Kind.STORE_DELETE
    ]
    if fenced:  # The content key goes. The ids stay, sealed, for the rechecks.
        for ref in person.refs:
            transaction.vault.shred_content(ref)
            transaction.vault.put_sealed(ref, "aliases", person.ids)
    first_round = inquiry.all_visits[: len(inquiry.stores)]
    derived_before = remaining(lineage) if inquiry.derived is None else inquiry.derived
    return file_receipt(
        inquiry.ledger,
        transaction,
        person.ids[0],
        claim.requested_by,
        sets=person.fences + person.watches if fenced else [],
        subjects=list(person.refs),
        kind=claim.kind,
        of=claim.of,
        follows=earlier[-1]["id"] if earlier else None,
        verdict=verdict,
        data_found=past.seen or any(copy.found_before or copy.remaining for s in stores for copy in s.copies),
        downstream={
            "called": bool(last_delete),
            "ok": all(last_delete.get(each, False) for each in inquiry.stores) if last_delete else None,
            "error": "; ".join(filter(None, [explanation(stores), derived_error])) or None,
        },
        stores=[asdict(store) for store in stores],
        read=[store.instance for store in own],
        not_covered=list(dict.fromkeys(not_covered)),
        issued_at=_moment(now),
        manifest_hash=manifest_hash(
            inquiry.ledger, person.refs, past.last_added, first_round, derived_before
        ),
        **({"derived": asdict(derived)} if derived else {}),
        **{**inquiry.attribution, **claim.extra},
    )


def _store_report(
    inquiry: "Inquiry",
    view: View,
    past: Past,
    visit: Visit,
    claim: "Claim",
    fenced: bool,
    later: list[Entry],
    now: datetime,
) -> StoreReport:
    governed, store = visit.governed, visit.governed.store
    writes = inquiry.may_land(claim, later)
    disturbed = any(place_of(write["instance"]) == governed.place for write in writes)
    proven = view.fact(f"proven/{governed.place}")
    unproven = past.unproven(governed.place, proven.index if proven else -1)
    written_since = bool(later) and claim.fenced_at is None
    doubts = [
        reason(code)
        for code, holds in {
            "readmitted": claim.fenced_at is not None and not fenced,
            "unsettled_write": disturbed,
            "written_since": unproven and written_since,
            "nothing_shown": unproven,
        }.items()
        if holds
    ]
    # An earlier attempt at this erasure may have deleted what this one can no longer count.
    carried = past.found_before[governed.instance] if claim.of is Kind.ERASURE else {}
    rounds = [each for each in inquiry.all_visits if each.governed is governed]
    copies = []
    for copy in visit.classes:
        looks = [look for each in rounds if (look := each.before.get(copy.name))]
        counts = [carried.get(copy.name), *(look.sighting.count for look in looks)]
        found_before = max((count for count in counts if count is not None), default=None)
        after = visit.sighting(copy, rounds[0].older if written_since else None)
        copies.append(judge(copy.name, found_before, after, doubts))
    days = store.backup_retention_days
    return StoreReport(
        governed.name,
        store.kind,
        governed.instance,
        Verdict.worst(copy.verdict for copy in copies),
        tuple(copies),
        version=store.version,
        read_at=_moment(now),
        settle_after=store.settle_after,
        backups_expire_by=None if days is None else (now + timedelta(days=days)).date().isoformat(),
    )


def _moment(now: datetime) -> str:
    return f"{now:%Y-%m-%dT%H:%M:%SZ}"
