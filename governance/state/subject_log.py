"""What the log says about one person. It is derived from the entries each time, and stored nowhere.

This is the only place where a write is joined to its outcome, and where a receipt is taken to have
erased something. Erasure, retention, lineage, drift and the timeline all ask it.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple, Self

from msgspec.structs import replace

from ...adapters.calls import Effect, Status
from ...ledger.transaction import View
from ..log.entries import (
    DIED,
    BaselineEntry,
    ControlEntry,
    FenceEntry,
    FenceLifted,
    InventoryEntry,
    LogEntry,
    OutcomeEntry,
    ReadmissionEntry,
    ReceiptEntry,
    ScopeErasureEntry,
    SurveyEntry,
    WriteEntry,
    base_of,
    of_type,
    place_of,
    read_facts,
    read_trail,
)
from ..log.reports import Kind, ReasonCode, StoreReport, Verdict
from ..subjects import SubjectRef

MEMORY_ERASURES = {Kind.MEMORY: "forget_memory", Kind.RETENTION: "retention"}
"""The operations under which Quietus records its own deletes of chosen memories."""
CLOCK_STEP = timedelta(milliseconds=1)
"""The log rounds its times down to this."""
CORRECTION = "correction"
"""The operation under which it records a correction's write of the new text."""
_Proof = ReceiptEntry | ScopeErasureEntry
_LEFT_UNDONE = {ReasonCode.UNSETTLED_WRITE, ReasonCode.TIMED_OUT, ReasonCode.FAILED}


class LoggedWrite(NamedTuple):
    """A write's intent, and the last outcome recorded for it."""

    intent: WriteEntry
    outcome: OutcomeEntry | None

    @property
    def status(self) -> Status | None:
        """None while the write is unsettled."""
        return self.outcome.status if self.outcome else None

    @property
    def made(self) -> tuple[str, ...] | None:
        """The references of the objects that it made. None if the store has not said."""
        if self.intent.tie:  # What a call makes is its user's.
            return ()
        return self.outcome.objects if self.outcome else None

    @property
    def objects(self) -> list[str]:
        """The references of the objects that it addressed or made."""
        return list(dict.fromkeys([*self.intent.objects, *(self.made or ())]))

    @property
    def open_until(self) -> str:
        """Until when it may still land, if a remote store queued it or gave no answer. Otherwise empty."""
        return (self.outcome and self.outcome.open_until) or ""

    @property
    def has_no_answer(self) -> bool:
        """Whether its process has not said how it ended, or died before it could."""
        return not self.outcome or self.outcome.error == DIED

    @property
    def is_queued(self) -> bool:
        """Whether the store queued it under a task that has not been seen to end."""
        return bool(self.outcome and self.outcome.task)


@dataclass
class LiveMemory:
    """A memory that no receipt has verified gone."""

    reference: str | None
    """None if the store did not say what the write made."""
    first_write: LoggedWrite
    tags: set[str]


@dataclass(frozen=True)
class RecordedObject:
    """An object that an applied add made or a baseline saw, and that no recorded delete has named."""

    reference: str | None
    """None if the store did not say what the add made."""
    index: int
    """Of the entry from which on a read should show it."""
    subjects: tuple[SubjectRef, ...]
    client: str | None
    process: str | None = None
    write: int = -1
    """The index of its add's intent."""
    deleted_by_another: bool = False
    """Another client has deleted its id, which may have been a row of another store's."""
    may_be_deleted: bool = False
    """A delete that names no object came after it, in a version 1 ledger, which read nothing first."""


class SubjectLog:
    def __init__(self, refs: Sequence[SubjectRef], entries: Iterable[LogEntry]) -> None:
        self.refs, self.entries = refs, list(entries)
        outcomes: dict[int, OutcomeEntry] = {}
        for entry in of_type(self.entries, OutcomeEntry):
            earlier = outcomes.get(entry.settles)
            # A store may name a write's objects when it queues it, and not again when it has ended.
            if earlier and earlier.status is Status.ACCEPTED and entry.objects is None:
                entry = replace(entry, objects=earlier.objects)
            outcomes[entry.settles] = entry
        self.writes = {
            intent.index: LoggedWrite(intent, outcomes.get(intent.index))
            for intent in of_type(self.entries, WriteEntry)
        }
        """By the intent's index, oldest first."""
        self.receipts = of_type(self.entries, ReceiptEntry)

    @classmethod
    def read(cls, view: View, refs: Sequence[SubjectRef], start: int = 0) -> Self:
        return cls(refs, read_trail(view, refs, start))

    def about(self, objects: set[str]) -> "SubjectLog":
        """Return the log as if the subject had these objects alone. Our own deletes prove nothing gone."""
        chosen = {index for index, write in self.writes.items() if not objects.isdisjoint(write.objects)}
        baselines = (e.index for e in of_type(self.entries, BaselineEntry) if objects & dict(e.held).keys())
        first, entries = min([*chosen, *baselines], default=None), list[LogEntry]()
        for entry in self.entries:
            match entry:
                case WriteEntry() if entry.index in chosen:
                    named = () if entry.op in MEMORY_ERASURES.values() else entry.objects
                    entries.append(replace(entry, objects=tuple(objects.intersection(named))))
                case OutcomeEntry() if entry.settles in chosen:
                    entries.append(replace(entry, objects=tuple(objects.intersection(entry.objects or ()))))
                case ReceiptEntry() if not chosen.isdisjoint(entry.deletes):
                    entries.append(entry)
                case ReceiptEntry() if entry.correction and entry.correction.write in chosen:
                    entries.append(entry)
                case BaselineEntry() if held := [each for each in entry.held if each[0] in objects]:
                    entries.append(replace(entry, held=tuple(held)))
                case InventoryEntry() if first is not None and entry.index > first:
                    entries.append(entry)
        return SubjectLog(self.refs, entries)

    # What was written.

    @cached_property
    def writes_with_copies(self) -> list[LoggedWrite]:
        """The writes that may have left a copy in a store."""
        writes = self.writes.values()
        return [
            each for each in writes if each.intent.may_leave_copies and each.status is not Status.REJECTED
        ]

    @cached_property
    def last_added(self) -> int | None:
        """The index of the last write that may have added data."""
        intents = (write.intent for write in reversed(self.writes_with_copies))
        return next((intent.index for intent in intents if intent.effect.adds), None)

    @property
    def shows_data(self) -> bool:
        """Whether a write, an inventory or a baseline has ever shown data of the subject's."""
        return (
            self.last_added is not None
            or any(entry.shown for entry in of_type(self.entries, InventoryEntry))
            or any(entry.held for entry in of_type(self.entries, BaselineEntry))
        )

    def shows_data_of(self, ref: SubjectRef) -> bool:
        """As `shows_data`, for one of the person's ids."""
        adds = (write.intent for write in self.writes_with_copies if write.intent.effect.adds)
        return (
            any(ref in intent.subjects for intent in adds)
            or any(entry.held and ref in entry.subjects for entry in of_type(self.entries, BaselineEntry))
            or any(
                entry.shown and ref in (entry.subjects if entry.found_for is None else entry.found_for)
                for entry in of_type(self.entries, InventoryEntry)
            )
        )

    @cached_property
    def last_verified_erasure(self) -> ReceiptEntry | None:
        return next((each for each in reversed(self.receipts) if each.is_of_erasure and each.verified), None)

    def was_adding_at(self, place: str, at: datetime | None) -> bool:
        """Whether an add to this place, which has since ended, was under way at that time."""
        return any(
            at and outcome and intent.time <= at <= outcome.time + CLOCK_STEP
            for intent, outcome in self.writes.values()
            if intent.effect is Effect.WRITE and intent.place == place
        )

    def writes_in(self, scope: SubjectRef) -> list[LoggedWrite]:
        return [write for write in self.writes_with_copies if scope in (write.intent.scopes or ())]

    def tags_on(self, objects: Collection[str] | None) -> set[str]:
        """Return the labels written since the last verified erasure: all, or those on these objects."""
        return {tag for intent in self.tagging_writes(objects) for tag in intent.labels}

    def tagging_writes(self, objects: Collection[str] | None) -> Iterator[WriteEntry]:
        """Yield the writes whose tags `tags_on` returns."""
        since = self.last_verified_erasure.index if self.last_verified_erasure else -1
        for write in (
            each for each in self.writes_with_copies if each.intent.labels and each.intent.index > since
        ):
            unnamed = write.made is None and write.intent.effect is not Effect.UPDATE
            if objects is None or unnamed or any(each in objects for each in write.objects):
                yield write.intent

    # What is live.

    def was_erased(self, place: str, reference: str | None, write: int) -> bool:
        """Whether any receipt verified an object gone from its place, after the write at this index."""
        attempts = self._erasures[place, reference] + self._erasures[place, None]
        return any(index > write and receipt.places.get(place) for index, receipt in attempts)

    def proof_of_erasure(self, place: str, reference: str | None, write: int) -> _Proof | None:
        """Return a receipt that another can cite for that: wholly verified, and not since contradicted."""
        for index, receipt in self._erasures[place, reference][-1:] + self._erasures[place, None][-1:]:
            if index > write and receipt.verified:
                return receipt
        return None

    def last_maker(self, reference: str, before: float = math.inf) -> WriteEntry | None:
        """Return the last add before an index whose answer named an object."""
        adds = (each for each in reversed(self.writes.values()) if each.intent.effect is Effect.WRITE)
        return next((e.intent for e in adds if e.intent.index < before and reference in (e.made or ())), None)

    def live_memories(self, numbered: Container[str] = ()) -> list[LiveMemory]:
        """Return what adds have made and no receipt has verified gone. A plain delete leaves a history.

        An add that is given one of the `numbered` references again has made a new memory.
        """
        named: dict[tuple[str, str], LiveMemory] = {}
        nameless = []
        for index, write in self.writes.items():
            intent, place = write.intent, write.intent.place
            if write.status is Status.REJECTED:
                continue
            if intent.effect is Effect.WRITE:
                if write.made is None and not self.was_erased(place, None, index):
                    nameless.append(LiveMemory(None, write, set(intent.labels)))
                for reference in write.made or ():
                    if reference in numbered:
                        named.pop((place, reference), None)
                    if not self.was_erased(place, reference, index):
                        named.setdefault((place, reference), LiveMemory(reference, write, set()))
            for reference in write.objects if intent.labels else ():
                if memory := named.get((place, reference)):
                    memory.tags.update(intent.labels)
        return [*named.values(), *nameless]

    def recorded_objects(self, place: str) -> list[RecordedObject]:
        """Return the objects that a store at this place should have, unless an erasure has removed them."""
        found: dict[object, dict[str | None, RecordedObject]] = defaultdict(dict)
        last_unnamed_delete = -1
        for entry in self.entries:
            if isinstance(entry, BaselineEntry) and entry.place == place:
                for key in (key for key, text in entry.held if text):
                    if key not in found:
                        found[key][entry.client] = RecordedObject(
                            key, entry.index, entry.subjects, entry.client
                        )
            elif (write := self.writes.get(entry.index)) and write.intent.place == place:
                intent, status = write.intent, write.status
                if intent.effect is Effect.WRITE and write.outcome and status is Status.APPLIED:
                    made = write.made if len(intent.subjects) == 1 else None  # Or they may be others'.
                    for reference in [None] if made is None else made:
                        each = RecordedObject(
                            reference,
                            write.outcome.index,
                            intent.subjects,
                            intent.client,
                            intent.process,
                            intent.index,
                        )
                        found[reference or intent.index][intent.client] = each
                elif (
                    intent.effect is Effect.DELETE
                    and intent.objects
                    and (status is Status.APPLIED or write.has_no_answer)
                ):
                    for reference in intent.objects:
                        # With several owners, another client's delete may be of another store's row.
                        if not found[reference].pop(intent.client, None) and len(intent.subjects) == 1:
                            found[reference].clear()
                        for client, each in found[reference].items():
                            found[reference][client] = dataclasses.replace(each, deleted_by_another=True)
                        if not found[reference]:
                            del found[reference]
                elif intent.effect is Effect.DELETE and status is not Status.REJECTED and not intent.client:
                    last_unnamed_delete = intent.index
        return [
            dataclasses.replace(each, may_be_deleted=True) if each.index < last_unnamed_delete else each
            for by_client in found.values()
            for each in by_client.values()
        ]

    def last_subject_delete(self, place: str) -> int:
        """Return the index of the last applied delete of the whole subject at a place, or -1."""
        applied = (each.intent for each in self.writes.values() if each.status is Status.APPLIED)
        deletes = (each for each in applied if each.effect is Effect.DELETE_SUBJECT and each.place == place)
        return max((each.index for each in deletes), default=-1)

    def inventories(self, place: str) -> list[InventoryEntry]:
        return [each for each in of_type(self.entries, InventoryEntry) if each.place == place]

    def visible_classes(self, place: str) -> dict[SubjectRef, set[str]]:
        """Return, for each id, the copy classes at a place whose listing has shown a row with that id."""
        visible: dict[SubjectRef, set[str]] = defaultdict(set)
        for each in self.inventories(place):
            only_id = {each.subjects[0]: tuple(each.found)} if len(each.subjects) == 1 else {}
            for ref, names in (only_id if each.visible is None else each.visible).items():
                visible[ref].update(names)
        return visible

    def since_last_add(self, place: str) -> list[ControlEntry | InventoryEntry]:
        """Return the control rows and inventories at a place that came after every add there had ended."""
        adds = [each for each in self.writes_with_copies if each.intent.effect.adds]
        outcomes = [each.outcome for each in adds if each.intent.place == place]
        if None in outcomes:
            return []
        last = max((each.index for each in outcomes if each), default=-1)
        readings = (each for each in self.entries if isinstance(each, ControlEntry | InventoryEntry))
        return [each for each in readings if each.index > last and each.place == place]

    def last_verified_at(self, place: str) -> int:
        """Return the index of the last erasure receipt that read this place and verified it, or -1."""
        for receipt in reversed(self.receipts):
            own = [each for each in receipt.stores if each.instance in receipt.read]
            there = {each.verdict for each in own if place_of(each.instance) == place}
            if (
                receipt.is_of_erasure
                and there == {Verdict.VERIFIED}
                and set(self.refs) <= set(receipt.subjects)
            ):
                return receipt.index
        return -1

    def has_unseen_objects(self, place: str, proven_at: int, listings: set[str] | None = None) -> bool:
        """Whether the log shows live objects at a place that no read of that place has ever shown.

        `proven_at` is the index since which the place is known to show what is written to it. With
        `listings`, only a read of those copy classes counts.
        """
        shown = (
            each
            for each in self.inventories(place)
            if each.shown and (not listings or listings & each.found.keys())
        )
        since = max([proven_at, *(each.index for each in shown)])
        baselines = (each for each in of_type(self.entries, BaselineEntry) if each.place == place)
        live: set[object] = {key for each in baselines if each.index > since for key, _ in each.held}
        for index, write in self.writes.items():
            if index < since or write.status is not Status.APPLIED or write.intent.place != place:
                continue
            if write.intent.effect is Effect.WRITE:
                live.update([index] if write.made is None else write.made)
            elif write.intent.effect is Effect.DELETE:
                live.difference_update(write.intent.objects)
        return bool(live)

    # What may still land.

    @property
    def open_writes(self) -> list[LoggedWrite]:
        """The remote writes that were queued, or got no answer. Each may land until its `open_until`."""
        return [write for write in self.writes.values() if write.open_until]

    # Which instances may hold it.

    @cached_property
    def last_writes(self) -> dict[str, int]:
        """By instance: the index of the last write that may have left a copy there."""
        return {write.intent.instance: write.intent.index for write in self.writes_with_copies}

    @cached_property
    def last_sightings(self) -> dict[str, int]:
        """By instance: the index of the last inventory that found data, or delete that was not verified."""
        last = {}
        for entry in self.entries:
            if isinstance(entry, InventoryEntry) and entry.found:
                last[entry.instance] = entry.index
            elif isinstance(entry, ReceiptEntry) and not entry.is_of_erasure:
                doubted = (each.instance for each in entry.stores if each.verdict is not Verdict.VERIFIED)
                last.update((instance, entry.index) for instance in doubted if instance in entry.read)
        return last

    @cached_property
    def last_baselines(self) -> dict[str, int]:
        """By place: the index of the last baseline that found the subject there."""
        return {e.place: e.index for e in of_type(self.entries, BaselineEntry) if e.held or e.listed}

    @cached_property
    def last_reports(self) -> dict[str, tuple[int, StoreReport]]:
        """By instance: the last first-hand report on the whole person, and its receipt's index.

        A readmission ends what was verified: the person may be written again, and nobody watches for that.
        """
        since = max((each.index for each in of_type(self.entries, ReadmissionEntry)), default=-1)
        return {
            instance: (receipt.index, report)
            for receipt in self.receipts
            if receipt.is_of_erasure and set(self.refs) <= set(receipt.subjects)
            for instance, report in first_hand_reports(receipt)
            if receipt.index > since or report.verdict is not Verdict.VERIFIED
        }

    @cached_property
    def found_so_far(self) -> dict[str, dict[str, int]]:
        """By instance and copy class: the most that any attempt at the current erasure has found."""
        found: dict[str, dict[str, int]] = defaultdict(dict)
        for entry in self.entries:
            match entry:
                case InventoryEntry(of=Kind.ERASURE):
                    counts = found[entry.instance]
                    counts.update(
                        {name: max(each, counts.get(name, 0)) for name, each in entry.found.items()}
                    )
                case FenceLifted() | ReceiptEntry(of=Kind.ERASURE, verdict=Verdict.VERIFIED):
                    found.clear()
        return dict(found)

    # How its erasure stands.

    @property
    def erasure_interrupted(self) -> bool:
        """Whether an erasure began and has no receipt, or one by which it may have left data to delete."""
        for entry in reversed(self.entries):
            match entry:
                case FenceEntry() | FenceLifted():
                    return isinstance(entry, FenceEntry)
                case ReceiptEntry(kind=Kind.ERASURE) if entry.left_alone:
                    return False  # Nobody has reviewed what is there, so only a new erasure may delete it.
                case ReceiptEntry(kind=Kind.ERASURE):
                    undone = any(store.reason_codes & _LEFT_UNDONE for store in entry.stores)
                    failed = entry.verdict is Verdict.UNKNOWN and (undone or not entry.downstream.ok)
                    return failed or entry.is_unfinished
        return False

    @property
    def erases_derived(self) -> bool:
        """Whether the current erasure was asked to take derived memories too."""
        last = next((e for e in reversed(self.entries) if isinstance(e, (FenceEntry, FenceLifted))), None)
        return isinstance(last, FenceEntry) and last.derived

    @cached_property
    def _erasures(self) -> dict[tuple[str, str | None], list[tuple[int, _Proof]]]:
        """By place and object, or None for all objects: the index of each erasure, and its receipt."""
        erasures: dict[tuple[str, str | None], list[tuple[int, _Proof]]] = defaultdict(list)
        for receipt in (each for each in self.entries if isinstance(each, _Proof)):
            for place in (
                receipt.places if isinstance(receipt, ReceiptEntry) and receipt.is_of_erasure else ()
            ):
                erasures[place, None].append((receipt.index, receipt))
            for delete in (self.writes[index].intent for index in receipt.deletes if index in self.writes):
                for reference in delete.objects:
                    erasures[delete.place, reference].append((delete.index, receipt))
        return erasures


def first_hand_reports(receipt: ReceiptEntry) -> Iterator[tuple[str, StoreReport]]:
    """Yield each instance that a receipt has read itself, with its report."""
    for report in receipt.stores:
        for instance in (each for each in receipt.read if base_of(each) == report.instance):
            yield instance, dataclasses.replace(report, instance=instance)


def places_with_older_data(view: View, log: SubjectLog) -> dict[str, int]:
    """Return the places that may hold the subject from before the ledger, with the index of a sign or -1."""
    surveys = (each for each in read_facts(view, "survey", SurveyEntry) if each.older_rows)
    unlisted = {each.place: -1 for each in surveys if not view.fact(f"baseline/{each.place}")}
    return unlisted | log.last_baselines
