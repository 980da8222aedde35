"""Finding the instances that may hold a subject's data, and that an erasure was not given.

Those are the ones that the subject was written to, that made the subject's objects, or that share a
place with a given store and held data before the ledger began.
"""

from collections.abc import Iterator, Sequence

from ...adapters.calls import Effect
from ...ledger.transaction import View
from ..log.entries import InstanceEntry, place_of, read_facts
from ..log.reports import Verdict
from ..state.subject_log import SubjectLog
from ..stores.governed import GovernedStore, known_instance, unwrapped_instance
from .observations import OtherInstance


def unread_instances(
    view: View, log: SubjectLog, given: Sequence[GovernedStore], *, all_places: bool
) -> Iterator[OtherInstance]:
    """Yield what the log knows of each. Without `all_places`, only those at the given stores' places."""
    places = {governed.place: governed for governed in given}
    holders = {*log.last_writes, *_found_earlier(log, given)}
    for governed in (each for each in places.values() if each.store.replica):
        holders.update(_replicas_with_copies(view, log, governed.place, given))
    for instance in sorted(holders - {governed.instance for governed in given}):
        sibling, known = places.get(place_of(instance)), known_instance(view, instance)
        if not (sibling or all_places):
            continue
        process = known.process if known and sibling else None
        name, kind = (
            (known.name, known.kind) if known else (sibling.name, sibling.store.kind) if sibling else ("", "")
        )
        retirement = view.fact(f"retired/{instance}")
        reported_at, report = log.last_reports.get(instance, (-1, None))
        yield OtherInstance(
            name,
            kind,
            instance,
            log.last_writes.get(instance, -1),
            report,
            reported_at,
            retirement.index if retirement else -1,
            memory_ended=process is not None and given[0].ledger.liveness.has_ended(process),
        )


def _found_earlier(log: SubjectLog, given: Sequence[GovernedStore]) -> Iterator[str]:
    """Yield the instances that an earlier attempt or receipt read."""
    yield from log.found_so_far
    places, names = {each.place for each in given}, {each.name for each in given}
    for instance, (_, report) in log.last_reports.items():
        # An attempt at a mistyped URL, which found nothing, is made good by one under the same name.
        if place_of(instance) in places or report.name not in names or report.verdict is not Verdict.UNKNOWN:
            yield instance


def _replicas_with_copies(
    view: View, log: SubjectLog, place: str, given: Sequence[GovernedStore]
) -> Iterator[str]:
    for known in read_facts(view, "instance", InstanceEntry):
        if known.place == place and known.older_copies:
            yield known.instance
    updates = (write.intent for write in log.writes_with_copies if write.intent.effect is Effect.UPDATE)
    updaters = {each.instance for each in updates if each.place == place} - {each.instance for each in given}
    for item in (item for ref in log.refs for item in view.vault.objects(ref, place)):
        # A version that no given store made is put down to a recorded update elsewhere, if there is one.
        if item.origin or not (updaters and item.kind == "version"):
            yield item.origin or unwrapped_instance(place)
