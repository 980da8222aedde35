"""Making an export: what each store holds on a person now, and what the ledger says happened to it."""

from dataclasses import replace
from typing import Any

from ...ledger import Ledger
from ...ledger.tlog.entry import timestamp
from ...ledger.transaction import Transaction, View
from ..erasure.observations import Observation
from ..erasure.preview import preview
from ..erasure.run import ErasureRun
from ..erasure.scope import Scope
from ..history.timeline import Timeline
from ..log.entries import place_of
from ..log.reports import ReasonCode
from ..reads import record_own_read
from ..state.sightings import record_sighting
from ..stores.governed import GovernedStore
from ..stores.person import Person
from ..stores.store_set import StoreSet
from .document import Export

_UNSOUND = (
    ReasonCode.STRANGE_ANSWER,
    ReasonCode.HIDDEN_ERRORS,
    ReasonCode.NOT_LISTED,
    ReasonCode.REPLACED_PARTS,
    ReasonCode.UNREADABLE,
)
"""The read returned, but may have missed rows."""


def export(store_set: StoreSet, person: Person, timeout: float) -> Export:
    """Return an export, and record that it was made."""
    run = ErasureRun(store_set, Scope.erasure(person), timeout)
    made, sightings = _read_stores(store_set, run)
    for governed, found in sightings.items():
        record_sighting(governed, person.refs, found)

    def record(transaction: Transaction) -> list[dict[str, Any]]:
        transaction.append("export", subjects=list(person.refs), complete=made.complete, **run.actor)
        return _history(store_set.ledger, transaction, person)

    return replace(made, history=store_set.ledger.commit(record))


def read_export(store_set: StoreSet, person: Person, timeout: float) -> Export:
    """Return an export for review, and record nothing."""
    made, _ = _read_stores(store_set, ErasureRun(store_set, Scope.erasure(person), timeout))
    with store_set.ledger.read() as view:
        return replace(made, history=_history(store_set.ledger, view, person))


def _read_stores(store_set: StoreSet, run: ErasureRun) -> tuple[Export, dict[GovernedStore, dict[str, int]]]:
    """Return an export that lacks its history, and each store's count of each class that had data."""
    previewed = preview(run).stores
    shares = {share.governed.instance: share for share in run.shares}
    places = {share.governed.place for share in run.shares}
    stores, sightings, complete = [], {}, True
    for store in previewed:
        share = shares.get(store.instance)
        residue = {copy.name for copy in share.classes if copy.residue} if share else ()
        copies = []
        for copy in (copy for copy in store.copies if copy.name not in residue):
            seen = share.before[copy.name] if share else None
            copies.append({"name": copy.name, "rows": list(seen.rows if seen else ()), "reason": copy.reason})
            complete &= _is_whole(seen) if seen else not copy.reason or place_of(store.instance) in places
        if share:
            ids = dict.fromkeys(each.id for seen in share.before.values() for each in seen.objects)
            record_own_read(share.governed, run.person.ids[:1], [(each, run.person.ids[:1]) for each in ids])
            sightings[share.governed] = {
                each.name: each.found for each in store.copies if each.found and each.name not in residue
            }
        stores.append({"name": store.name, "kind": store.kind, "instance": store.instance, "copies": copies})
    not_covered = dict.fromkeys(name for each in store_set for name in each.store.not_covered)
    return Export(run.person.ids, timestamp(), complete, stores, list(not_covered), ()), sightings


def _is_whole(seen: Observation) -> bool:
    """Whether a read gave all that the store lets anyone read of a class, and named nothing more."""
    withheld = seen.code is ReasonCode.NO_READ_BACK and len(seen.objects) > len(seen.rows)
    return not (seen.count is None or seen.has_failed or seen.code in _UNSOUND or withheld)


def _history(ledger: Ledger, view: View, person: Person) -> list[dict[str, Any]]:
    timeline = Timeline(view, person.refs)
    return [event.to_dict() | _kept_content(timeline, event.entry) for event in timeline.events(ledger)]


def _kept_content(timeline: Timeline, index: int) -> dict[str, Any]:
    if not ((write := timeline.log.writes.get(index)) and write.intent.kept):
        return {}
    texts = (timeline.text(write, each) for each in (write.outcome and write.outcome.texts) or ())
    return {"body": timeline.body(write), "texts": [text for text in texts if text is not None]}
