"""An access export: what each store holds on a person now, and what the ledger says happened to it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..ledger.tlog.entry import timestamp
from ..ledger.transaction import Transaction
from .erasure.preview import preview
from .erasure.run import ErasureRun
from .erasure.scope import Scope
from .history.timeline import Timeline
from .log.reports import ReasonCode
from .state.sightings import record_sighting
from .stores.person import Person
from .stores.store_set import StoreSet

EXPORT_VERSION = 1


@dataclass(frozen=True)
class Export:
    """A person's data, in the clear."""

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


def export(store_set: StoreSet, person: Person, timeout: float) -> Export:
    run = ErasureRun(store_set, Scope.erasure(person), timeout)
    previewed = preview(run).stores
    shares = {share.governed.instance: share for share in run.shares}
    stores, complete = [], True
    for store in previewed:
        share = shares.get(store.instance)
        residue = {copy.name for copy in share.classes if copy.residue} if share else ()
        copies = []
        for copy in (copy for copy in store.copies if copy.name not in residue):
            seen = share.before[copy.name] if share else None
            copies.append({"name": copy.name, "rows": list(seen.rows if seen else ()), "reason": copy.reason})
            complete &= not seen or seen.code not in (ReasonCode.FAILED, ReasonCode.TIMED_OUT)
        if share:
            found = {
                each.name: each.found for each in store.copies if each.found and each.name not in residue
            }
            record_sighting(share.governed, person.refs, found)
        stores.append({"name": store.name, "kind": store.kind, "instance": store.instance, "copies": copies})

    def record(transaction: Transaction) -> list[dict[str, Any]]:
        transaction.append("export", subjects=list(person.refs), complete=complete, **run.actor)
        timeline = Timeline(transaction, person.refs)
        events = timeline.events(store_set.ledger)
        return [event.to_dict() | _kept_content(timeline, event.entry) for event in events]

    not_covered = dict.fromkeys(name for each in store_set for name in each.store.not_covered)
    return Export(
        person.ids, timestamp(), complete, stores, list(not_covered), store_set.ledger.commit(record)
    )


def _kept_content(timeline: Timeline, index: int) -> dict[str, Any]:
    if not ((write := timeline.log.writes.get(index)) and write.intent.kept):
        return {}
    texts = (timeline.text(write, each) for each in (write.outcome and write.outcome.texts) or ())
    return {"body": timeline.body(write), "texts": [text for text in texts if text is not None]}
