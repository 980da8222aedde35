"""An access export: what each store holds on a person now, and what the ledger says happened to it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..ledger.tlog.entry import timestamp
from ..ledger.transaction import Transaction
from .erasure.preview import preview_of
from .erasure.run import Inquiry
from .erasure.store_run import Visit
from .history.timeline import Trail, events

EXPORT_VERSION = 1


@dataclass(frozen=True)
class Export:
    """It holds the person's data in the clear."""

    subject_ids: Sequence[str] = field(repr=False)
    made_at: str
    complete: bool
    """No read failed. What cannot be read at all is named by a class's `reason`, or in `not_covered`."""
    stores: Sequence[dict[str, Any]] = field(repr=False)
    not_covered: Sequence[str]
    history: Sequence[dict[str, Any]] = field(repr=False)
    """The timeline. A write has its `body` and its `texts` too, if the ledger keeps them."""

    def to_json(self) -> str:
        return json.dumps({"version": EXPORT_VERSION, **vars(self)}, indent=2, default=str, skipkeys=True)


def export(inquiry: Inquiry) -> Export:
    ledger, refs = inquiry.ledger, list(inquiry.person.refs)
    inquiry.begin_round(may_write=False)
    inquiry.in_each_store(Visit.look)
    visits = {visit.governed.instance: visit for visit in inquiry.visits}
    stores, complete = [], True
    for store in preview_of(inquiry).stores:
        visit = visits.get(store.instance)
        residue = {copy.name for copy in visit.classes if copy.residue} if visit else ()
        copies = []
        for copy in (copy for copy in store.copies if copy.name not in residue):
            look = visit.before.get(copy.name) if visit else None
            rows = [row for finding in look.findings for row in finding.rows] if look else []
            copies.append({"name": copy.name, "rows": rows, "reason": copy.reason})
            complete &= not visit or (look is not None and len(look.findings) == visit.searches)
        stores.append({"name": store.name, "kind": store.kind, "instance": store.instance, "copies": copies})

    def record(transaction: Transaction) -> list[dict[str, Any]]:
        transaction.append("export", subjects=refs, complete=complete, **inquiry.attribution)
        kept = _kept(Trail(transaction, refs))
        return [event.to_dict() | kept.get(event.entry, {}) for event in events(transaction, refs)]

    not_covered = dict.fromkeys(name for each in inquiry.stores for name in each.store.not_covered)
    return Export(inquiry.person.ids, timestamp(), complete, stores, list(not_covered), ledger.commit(record))


def _kept(trail: Trail) -> dict[int, dict[str, Any]]:
    kept = {}
    for write in (entry for entry in trail.entries if entry.type == "write" and entry.get("kept")):
        outcome = trail.outcomes.get(write.index)
        texts = (trail.text(write, reference) for reference in (outcome.get("texts", ()) if outcome else ()))
        kept[write.index] = {"body": trail.body(write), "texts": [text for text in texts if text is not None]}
    return kept
