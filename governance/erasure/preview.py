"""A dry run: what an erasure would find now. It has no verdict, and is signed by nobody."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from ..receipts.receipt import Derived, Kind
from ..state.holds import holds_on
from .lineage import descendants, remaining, summary
from .manifest import manifest_hash
from .run import Inquiry
from .verdict import NO_SIGHTING


@dataclass(frozen=True)
class CopyPreview:
    name: str
    found: int | None
    """None if the class could not be read."""
    reason: str | None
    """What would keep it from being verified."""


@dataclass(frozen=True)
class StorePreview:
    name: str
    kind: str
    instance: str
    copies: tuple[CopyPreview, ...]


@dataclass(frozen=True)
class Preview:
    manifest_hash: str
    """Pass it as `expected_manifest` to erase only if nothing has changed."""
    data_found: bool
    stores: tuple[StorePreview, ...]
    holds: tuple[str, ...] = ()
    """The legal holds that would refuse the erasure."""
    derived: Derived | None = None

    def to_dict(self) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(self.to_json())
        return document

    def to_json(self) -> str:
        fields = {name: value for name, value in asdict(self).items() if value is not None}
        return json.dumps({"dry_run": True, **fields}, indent=2)


def preview_of(inquiry: Inquiry) -> Preview:
    """From a round of looks that has been made. Notes on the inquiry which derived memories it showed."""
    inquiry.ledger.flush()
    with inquiry.ledger.read() as view:
        past = inquiry.past(view)
        holds = tuple(holds_on(view, inquiry.person.refs))
        unread = inquiry.elsewhere(view, past, Kind.ERASURE).reports
        shown = (ref for visit in inquiry.visits for look in visit.before.values() for ref in look.objects)
        lineage = descendants(view, inquiry.person.refs, {view.vault.reference(*ref) for ref in shown})
    inquiry.derived = remaining(lineage)
    stores = []
    for visit in inquiry.visits:
        looks = ((copy.name, visit.before.get(copy.name)) for copy in visit.classes)
        sightings = ((name, look.sighting if look else NO_SIGHTING) for name, look in looks)
        copies = tuple(CopyPreview(name, seen.count, seen.doubt) for name, seen in sightings)
        stores.append(
            StorePreview(visit.governed.name, visit.governed.store.kind, visit.governed.instance, copies)
        )
    for report in unread:
        copies = tuple(CopyPreview(copy.name, copy.remaining, copy.reason) for copy in report.copies)
        stores.append(StorePreview(report.name, report.kind, report.instance, copies))
    found = past.seen or any(copy.found for store in stores for copy in store.copies)
    manifest = manifest_hash(
        inquiry.ledger, inquiry.person.refs, past.last_added, inquiry.visits, inquiry.derived
    )
    derived = summary(lineage, {}, requested=inquiry.with_derived)
    return Preview(manifest, found, tuple(stores), holds, derived)
