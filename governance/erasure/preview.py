"""A dry run: what an erasure would find now. It changes nothing, has no verdict, and is not signed."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ...ledger import Ledger
from ..fields.holds import people_within
from ..log.reports import Derived
from ..receipts.ids import IdReport, unseen_ids_warning
from ..state.holds import holds_on
from ..state.pending import Shown
from ..stores.person import Person
from ..subjects import subject_ref
from .lineage import descendants, remaining, summary
from .reasons import sentence
from .run import ErasureRun
from .signing import report_of
from .verdict import decide


@dataclass(frozen=True)
class CopyPreview:
    name: str
    found: int | None
    """None if the class could not be read."""
    reason: str | None
    """What would keep the class from being verified."""


@dataclass(frozen=True)
class StorePreview:
    name: str
    kind: str
    instance: str
    copies: tuple[CopyPreview, ...]


@dataclass(frozen=True)
class Preview:
    dry_run: Literal[True] = field(default=True, kw_only=True, repr=False)
    manifest_hash: str
    """Pass it as `expected_manifest` to erase only if nothing has changed."""
    data_found: bool
    stores: tuple[StorePreview, ...]
    holds: tuple[str, ...] = ()
    """The legal holds that would refuse the erasure."""
    derived: Derived | None = None
    ids: tuple[IdReport, ...] = ()
    """Each id that would be erased, and whether it has data."""
    scope: str | None = None
    """The field whose value the id is, if that is not the user."""
    people: tuple[str, ...] | None = field(default=None, repr=False)
    """Of a scope: the users whose data is in it. They keep the rest of their data."""

    @property
    def warning(self) -> str | None:
        """A sentence for people, if only some of the ids have data."""
        return unseen_ids_warning(self.ids)

    def to_dict(self) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(self.to_json())
        return document

    def to_json(self) -> str:
        return json.dumps(
            {name: value for name, value in asdict(self).items() if value is not None}, indent=2
        )


def preview(run: ErasureRun, *, every_class: bool = True) -> Preview:
    """Read every store, and note on the run which derived memories the preview showed."""
    refs = run.person.refs
    run.ledger.flush()
    shares = run.run_round(lambda share: share.look(every_class=every_class), may_write=False)
    touched, scope = run.touched, run.person.scope
    others = touched.named() if touched else people_within(run.stores, run.person.ids, run.deadline)
    run.ledger.flush()
    with run.ledger.read() as view:
        log, within = run.subject_log(view), touched.holds(view) if touched else []
        holds = tuple(dict.fromkeys(holds_on(view, refs) + holds_on(view, others, ()) + within))
        listed = (each for share in shares for seen in share.before.values() for each in seen.objects)
        lineage = descendants(view, refs, {view.vault.reference(*each) for each in listed})
        unread = decide(run.observations(view, log, lineage)).other_instances
    stores = [
        StorePreview(
            share.governed.name,
            share.governed.store.kind,
            share.governed.instance,
            tuple(
                CopyPreview(name, e.count, sentence(e.doubt))
                for name, e in share.before.items()
                if all(name != each.name for each in share.left_to_batch)
            ),
        )
        for share in shares
    ]
    for report in map(report_of, unread):
        copies = tuple(CopyPreview(copy.name, copy.remaining, copy.reason) for copy in report.copies)
        stores.append(StorePreview(report.name, report.kind, report.instance, copies))
    run.derived_before = remaining(lineage)
    data_found = log.shows_data or any(copy.found for store in stores for copy in store.copies)
    data_found |= bool(touched and touched.members.writes)
    ids = (scope.value,) if scope else run.person.ids
    found_by_id = run.found_by_id(log) if len(ids) > 1 else dict.fromkeys(ids, data_found)
    return Preview(
        run.manifest_hash(log, run.derived_before),
        data_found,
        tuple(stores),
        holds,
        summary(lineage, {}, requested=run.scope.with_derived),
        tuple(IdReport(*each) for each in found_by_id.items()),
        scope.field if scope else None,
        tuple(touched.ids) if touched else None,
    )


def shown_to_approver(
    ledger: Ledger,
    person: Person,
    found: Preview,
    requested_by: str | None = None,
    *,
    with_derived: bool = False,
) -> Shown:
    """Return a dry run as a second person sees it. Its terms are the ids and the manifest."""
    lines = [(found.scope or "Person", each.id or "") for each in found.ids]
    lines += [("Has data in it", each) for each in found.people or ()]
    lines += [("Requested by", requested_by)] if requested_by else []
    for store in found.stores:
        counts = (f"{e.name}: {'not read' if e.found is None else f'{e.found:,}'}" for e in store.copies)
        lines.append((f"Store {store.name}", ", ".join(counts).replace("_", " ")))
    if with_derived:
        count = found.derived.remaining if found.derived else 0
        lines.append(("Derived memories", f"{count:,} erased too, though they are filed under other people"))
    lines += [("Warning", found.warning)] if found.warning else []
    terms = {"refs": sorted(person.refs), "manifest": found.manifest_hash, "people": found.people}
    return Shown(lines, terms, [*person.refs, *(subject_ref(ledger, each) for each in found.people or ())])
