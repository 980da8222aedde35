"""Finding the instances that may hold a subject's data, and that an erasure was not given.

| the ledger knows that | so an erasure needs to hear from |
|---|---|
| the subject was written or found there, or a delete there was not verified | that instance |
| a write there named no subject | that instance |
| a replica made one of the subject's objects, or had copies before the ledger | that replica |
| a baseline found the subject at a place | any instance at that place |
| a place had rows before the ledger, and no full baseline since | any instance at that place |
| an instance had rows before its place had `subject_fields` | that instance |
| a live process has a copy of a client's memory that the subject may be in | that process |

The ledger's other stores are only named in the receipt, as not covered.
"""

from collections.abc import Iterator, Mapping, Sequence

from ...adapters.calls import Effect
from ...ledger.transaction import View
from ..log.entries import (
    FenceEntry,
    InstanceEntry,
    OutcomeEntry,
    RetirementEntry,
    SubjectFieldsEntry,
    WriteEntry,
    base_of,
    of_type,
    parse_entry,
    place_of,
    read_entry,
    read_fact,
    read_facts,
)
from ..log.reports import ReasonCode, StoreReport, Verdict
from ..state.forks import last_signs_in_forks
from ..state.lease import poller_lease
from ..state.subject_log import SubjectLog, places_with_older_data
from ..stores.ephemeral import declarations, has_gone
from ..stores.governed import GovernedStore, unwrapped_instance
from ..stores.roster import is_in_use
from ..subjects import ANYBODY
from .observations import OtherInstance

RECENT_OF_ANYBODY = 2000
Reports = Mapping[str, tuple[int, StoreReport]]
"""By instance: what an earlier receipt has reported of it, after that receipt's index."""


def unread_instances(
    view: View,
    log: SubjectLog,
    given: Sequence[GovernedStore],
    *,
    all_places: bool,
    reports: Reports | None = None,
    more_signs: Mapping[str, int] | None = None,
) -> Iterator[OtherInstance]:
    """Yield what the log knows of each. Without `all_places`, only those at the given stores' places.

    Work on less than a whole person brings its own `reports`, and may know of more instances.
    """
    places, ledger = {governed.place: governed for governed in given}, given[0].ledger
    known = {each.instance: each for each in read_facts(view, "instance", InstanceEntry)}
    here = {instance for governed in given for instance in governed.instances}
    # The facts reach back for good. The recent entries add unsettled writes, and version 1 ledgers.
    anybodys = SubjectLog([ANYBODY], map(parse_entry, view.latest(ANYBODY, RECENT_OF_ANYBODY)))

    def describe(instance: str, last_sign: int) -> OtherInstance:
        sibling, entry = places.get(place_of(instance)), known.get(base_of(instance))
        named = (
            (entry.name, entry.kind) if entry else (sibling.name, sibling.store.kind) if sibling else ("", "")
        )
        retirement = read_fact(view, f"retired/{instance}", RetirementEntry)
        if retirement and retirement.dead and is_in_use(view, ledger, instance):
            retirement = None
        reported_at, report = (reports or log.last_reports).get(instance, (-1, None))
        is_fork = instance != base_of(instance)
        process = entry.process if entry and sibling and not is_fork else None
        ended = process is not None and ledger.liveness.has_ended(process)
        retired_at = retirement.index if retirement else -1
        declared = declarations(view, base_of(instance))
        if is_fork:
            gone = bool(declared) and not is_in_use(view, ledger, instance)
        else:
            gone = has_gone(ledger, declared, last_sign)
        if report and reported_at > last_sign and report.verdict is Verdict.VERIFIED:
            gone = False  # It has answered for itself, so nothing need rest on the setting.
        # A folder that only one client can open may be a copy, with the same id and other memories.
        is_shared = sibling is not None and sibling.store.sole_opening is None
        if declared and not is_shared:  # Processes that come and go are the likeliest to have such copies.
            ended = False
        return OtherInstance(
            *named,
            instance,
            last_sign,
            report,
            reported_at,
            retired_at,
            ended,
            is_fork,
            retired_as_dead=bool(retirement and retirement.dead),
            ephemeral_gone=gone,
            rest_was_read=bool(is_shared or is_fork or (declared and declared[-1].whole_store)),
        )

    def readiness(other: OtherInstance) -> tuple[bool, bool, bool, int]:
        """Order a place's instances by how well each can answer for that place."""
        answered = other.reported_at > other.last_write
        listening = bool(poller_lease(ledger, other.instance).holder(view))
        return (
            answered,
            listening,
            other.retired_at <= other.last_write and not other.ephemeral_gone,
            known[other.instance].index,
        )

    signs = [
        *_signs(view, log, given, list(known.values())),
        *(more_signs or {}).items(),
        *anybodys.last_writes.items(),
        *_overtaken_reports(log),
        *(_before_subject_fields(view) if all_places else ()),
        *last_signs_in_forks(view, given, log, anybodys),
    ]
    last_signs = dict(sorted(signs, key=lambda sign: sign[1]))
    others = {
        instance: describe(instance, index)
        for instance, index in last_signs.items()
        if instance not in here and (all_places or place_of(instance) in places)
    }
    for place, index in places_with_older_data(view, log).items() if all_places else ():
        there = [
            describe(each, max(index, last_signs.get(each, -1))) for each in known if place_of(each) == place
        ]
        if there and place not in places:
            best = max(there, key=readiness)
            others[best.instance] = best
    yield from (others[instance] for instance in sorted(others))


def every_unread_instance(
    view: View, given: Sequence[GovernedStore], reports: Reports, *, all_places: bool
) -> Iterator[OtherInstance]:
    """As `unread_instances`, for a look at everyone's data, which any instance may hold."""
    signs = {each.instance: each.index for each in read_facts(view, "instance", InstanceEntry)}
    nobodys = SubjectLog([], [])
    return unread_instances(view, nobodys, given, all_places=all_places, reports=reports, more_signs=signs)


def stores_not_read(view: View, accounted_for: Sequence[str]) -> list[str]:
    """Return the names of the ledger's stores, but for those at the places of these instances, or retired."""
    places = set(map(place_of, accounted_for))
    others = (each for each in read_facts(view, "instance", InstanceEntry) if each.place not in places)
    retired = {each.instance for each in read_facts(view, "retired", RetirementEntry) if not each.dead}
    return list(dict.fromkeys(each.name for each in others if each.instance not in retired))


def _signs(
    view: View, log: SubjectLog, given: Sequence[GovernedStore], known: Sequence[InstanceEntry]
) -> Iterator[tuple[str, int]]:
    """Yield each instance that may hold the subject, with the index of an entry that says so, or -1."""
    yield from log.last_writes.items()
    yield from log.last_sightings.items()
    for outcome in read_facts(view, "unattributed", OutcomeEntry):
        yield read_entry(view, outcome.settles, WriteEntry).instance, outcome.settles
    places, names = {each.place for each in given}, {each.name for each in given}
    for instance, (_, report) in log.last_reports.items():
        if instance != base_of(instance):  # A process's copy ends with the process.
            continue
        # An attempt at a mistyped URL, which found nothing, is made good by one under the same name.
        if place_of(instance) in places or report.name not in names or report.verdict is not Verdict.UNKNOWN:
            yield instance, -1
    for each in known:
        if each.older_copies and (each.place in places or not view.fact(f"baseline/{each.place}")):
            yield each.instance, -1
    for place in {each.place for each in given if each.store.replica}:
        yield from ((instance, -1) for instance in _makers(view, log, place, given))


def _overtaken_reports(log: SubjectLog) -> Iterator[tuple[str, int]]:
    """Yield the instances whose last word a review or a hold's end may have outdated. They answer anew."""
    last_fence = max((each.index for each in of_type(log.entries, FenceEntry)), default=-1)
    was_reviewed = any(each.type == "inferred_review" for each in log.entries)
    for instance, (_, report) in log.last_reports.items():
        waited = report.reason_codes & {ReasonCode.AWAITS_REVIEW, ReasonCode.HELD_FOR_ANOTHER}
        if waited or (was_reviewed and report.verdict is not Verdict.VERIFIED):
            yield instance, last_fence


def _before_subject_fields(view: View) -> Iterator[tuple[str, int]]:
    """Yield the instances whose rows may name anyone in a field that no write was then checked for."""
    for setting in read_facts(view, "subject_fields", SubjectFieldsEntry):
        yield from ((instance, setting.index) for instance in setting.older)


def _makers(view: View, log: SubjectLog, place: str, given: Sequence[GovernedStore]) -> Iterator[str]:
    """Yield the replicas that made the subject's objects, and so have the first copies of those."""
    updates = (write.intent for write in log.writes_with_copies if write.intent.effect is Effect.UPDATE)
    updaters = {each.instance for each in updates if each.place == place} - {each.instance for each in given}
    for item in (item for ref in log.refs for item in view.vault.objects(ref, place)):
        # A version that no given store made is put down to a recorded update elsewhere, if there is one.
        if item.origin or not (updaters and item.kind == "version"):
            yield item.origin or unwrapped_instance(place)
