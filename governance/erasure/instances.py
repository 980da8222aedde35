"""The instances that an erasure needs to hear from, and has not been given.

Those are the ones that the subject was written to, that made its objects, or that share a place
with a given store and held data before the ledger began. Each is `unknown` until it has been read
back since its last write, or is retired.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...adapters.calls import Effect
from ...ledger import Ledger
from ...ledger.transaction import View
from ..receipts.receipt import StoreReport, Verdict
from ..state.subject_log import Past
from ..stores import GovernedStore, place_of, unwrapped
from .verdict import not_read


@dataclass
class Elsewhere:
    reports: list[StoreReport] = field(default_factory=list)
    any_retired: bool = False


def look_elsewhere(
    ledger: Ledger,
    view: View,
    past: Past,
    subjects: Sequence[str],
    given: Sequence[GovernedStore],
    *,
    all_places: bool,
) -> Elsewhere:
    places = {governed.place: governed for governed in given}
    here = {governed.instance for governed in given}
    holders = {instance for instance, found in past.found_before.items() if found}
    # An attempt at a mistyped URL, which found nothing, is made good by one under the same name.
    names = {governed.name for governed in given}
    holders.update(
        instance
        for instance, (_, report) in past.reports.items()
        if place_of(instance) in places or report["name"] not in names or report["verdict"] != Verdict.UNKNOWN
    )
    for place in (place for place, governed in places.items() if governed.store.replica):
        siblings = (entry for entry in view.facts_under("instance") if place_of(entry["instance"]) == place)
        holders.update(entry["instance"] for entry in siblings if entry["older_copies"])
        objects = (item for subject in subjects for item in view.vault.objects(subject, place))
        # A version that no given store made is put down to a recorded update elsewhere, if there is one.
        updaters = {write["instance"] for write in past.writes if write["effect"] == Effect.UPDATE} - here
        recorded = any(place_of(instance) == place for instance in updaters)
        holders.update(
            item.origin or unwrapped(place)
            for item in objects
            if item.origin or not (recorded and item.kind == "version")
        )
    last_write = dict.fromkeys(holders, -1)
    last_write.update((write["instance"], write.index) for write in past.writes)

    found = Elsewhere()
    for instance in sorted(last_write.keys() - here):
        place, known = place_of(instance), view.fact(f"instance/{instance}")
        if place not in places and not all_places:
            continue
        if place in places and known and known["process"] and ledger.liveness.has_ended(known["process"]):
            continue  # Its own copies were in the memory of a process that has ended.
        retired = view.fact(f"retired/{instance}")
        read_at, report = past.reports.get(instance, (-2, None))
        if retired and retired.index > last_write[instance]:
            found.any_retired = True
        elif report and read_at > last_write[instance]:
            found.reports.append(StoreReport.parse(report))
        elif known:
            found.reports.append(not_read(known["name"], known["kind"], instance))
        else:
            found.reports.append(not_read(places[place].name, places[place].store.kind, instance))
    return found
