"""The log's entries as types. The rules read the log through these.

An entry is parsed once, as it leaves the ledger. A field that a later release adds is ignored, and an
entry of an unknown type is a plain `LogEntry`. The manual's page on formats specifies each field.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TypeVar

from msgspec import Struct, ValidationError, convert, field

from ...adapters.calls import Effect, Status
from ...adapters.sealing import SealState
from ...adapters.store import InMemory
from ...ledger.tlog.entry import Entry
from ...ledger.transaction import View, damaged
from ..subjects import ScopeId, SubjectRef
from .reports import OUT_OF_TIME, Derived, Kind, ReasonCode, SealingReport, StoreReport, Verdict

Texts = tuple[str, ...]
DIED = "process_died"
"""The error in the outcome that an erasure gives to a dead process's write."""


def place_of(instance: str) -> str:
    """Return the place that an instance is a view of. An instance is named `<place>-<replica>`."""
    return instance.partition("-")[0]


def base_of(instance: str) -> str:
    """Return the instance that a process's copy is of. Such a copy is named `<instance>.<token>`."""
    return instance.partition(".")[0]


class Original(Struct, frozen=True):
    at: str


class LogEntry(Struct, frozen=True, kw_only=True, gc=False):
    index: int
    type: str
    at: str
    subjects: tuple[SubjectRef, ...] = ()
    sets: Texts = ()
    actor: str | None = None
    replays: Original | None = None

    @property
    def time(self) -> datetime:
        return datetime.fromisoformat(self.at)

    @property
    def first_recorded_at(self) -> str:
        """When it happened. A restore records an entry again, later."""
        return (self.replays or self).at


class AboutInstance(LogEntry, frozen=True):
    instance: str

    @property
    def place(self) -> str:
        return place_of(self.instance)


class ControlEntry(AboutInstance, frozen=True):
    object: str
    copy: str


class InstanceEntry(AboutInstance, frozen=True):
    name: str
    kind: str
    older_copies: bool
    process: str | None
    host: str | None = None


class RetirementEntry(AboutInstance, frozen=True):
    dead: bool = False
    """It was retired with all the dead: this covers only its own copies, and only until it reappears."""


class EphemeralEntry(AboutInstance, frozen=True):
    """A process's declaration that the instance's own copies die with it."""

    process: str
    whole_store: bool
    left: bool = False


class ForkEntry(AboutInstance, frozen=True):
    """One process's copy of a client's memory."""

    process: str
    ancestors: Texts
    since: int | None
    """The copy has the ancestors' writes from before this index. None until the child has said."""
    in_memory: InMemory
    answers: bool
    opening: str | None


class WriteEntry(AboutInstance, frozen=True):
    """An intent: recorded before the store is called."""

    op: str
    effect: Effect
    process: str | None
    objects: Texts = ()
    content: Texts = ()
    tags: Texts = ()
    declared: Texts = ()
    derives_from: Texts = ()
    valid_from: str | None = None
    kept: bool = False
    leaves_copies: bool = False
    settle_after: int | None = None
    retry_key: str | None = None
    client: str | None = field(default=None, name="via")
    part_of: int | None = None
    """Set if its subject is only named in another user's call: the index of that call's intent."""
    tie: str | None = None
    scopes: tuple[SubjectRef, ...] | None = None
    """None if the store, or the release that recorded the write, does not say."""

    @property
    def labels(self) -> Texts:
        """Its tags and its scopes: what a hold can be on, other than its subjects."""
        return (*self.tags, *self.scopes) if self.scopes else self.tags

    @property
    def may_leave_copies(self) -> bool:
        """Whether the call can put data in the store, as a delete does that copies text to a history."""
        return self.leaves_copies or self.effect.adds


class OutcomeEntry(LogEntry, frozen=True):
    settles: int
    status: Status
    objects: Texts | None = None
    texts: dict[str, str] | None = None
    error: str | None = None
    open_until: str | None = None
    task: bool = False
    late: bool = False
    retried: bool = False


class RefusalEntry(LogEntry, frozen=True):
    code: str
    op: str | None = None
    instance: str | None = None
    holds: Texts = ()
    skipped: int = 0


class FenceEntry(LogEntry, frozen=True):
    answers: str | None = None
    derived: bool = False
    people: tuple[SubjectRef, ...] = ()
    """Of a scope: those whose data was in it."""


class FenceLifted(LogEntry, frozen=True):
    """A readmission, or the abandonment of an erasure whose data had changed since its dry run."""


class ReadmissionEntry(FenceLifted, frozen=True):
    pass


class InventoryEntry(AboutInstance, frozen=True):
    of: str
    found: dict[str, int]
    shown: bool
    since: int = 0
    client: str | None = field(default=None, name="via")
    missed: frozenset[str] | None = None
    visible: dict[SubjectRef, Texts] | None = None
    found_for: tuple[SubjectRef, ...] | None = None
    unrecorded: bool = False
    early: Texts = ()


class QueueProbeEntry(AboutInstance, frozen=True):
    """A probe that is about to go into a store's queue."""

    series: str
    number: int


class QueuePassedEntry(AboutInstance, frozen=True):
    """The probe at an index was seen to land, and its series was removed."""

    probe: int
    follows: int | None


class DeletedByIdEntry(AboutInstance, frozen=True):
    objects: Texts


class SurveyEntry(AboutInstance, frozen=True):
    older_rows: bool


class SubjectFieldsEntry(AboutInstance, frozen=True):
    """The further fields whose value is a person's id, at a place."""

    fields: Texts
    older: Texts
    """The instances that may hold rows from before this entry."""


class MarkerEntry(LogEntry, frozen=True):
    marker: str


class RebuildEntry(AboutInstance, frozen=True):
    """The start of a rebuild, or its end."""

    @property
    def is_under_way(self) -> bool:
        return self.type == "rebuild"


class ScrubEntry(AboutInstance, frozen=True):
    id: str
    since: int
    """The log's size when the store's procedure began."""
    removed: Texts


class CitedScrub(Struct, frozen=True):
    """A scrub that began after the subject's last row in a store was deleted."""

    id: str
    store: str
    at: str
    removed: Texts
    """The names that it took off the store's `not_covered`."""


class SealEntry(AboutInstance, frozen=True):
    """How a place is sealed from here on."""

    state: SealState
    fields: Texts
    since: int
    """The index from which writes have been sealed without a break."""


class SealKeyEntry(LogEntry, frozen=True):
    """The making of a subject's sealing key, or its destruction."""

    id: str
    root: str | None = None
    """At its destruction: the id of the root key in use."""

    @property
    def is_end(self) -> bool:
        return self.type == "seal_key_end"


class ConversionEntry(AboutInstance, frozen=True):
    """Some of these subjects' rows are about to be sealed, or unsealed."""

    process: str


class DeleteCall(Struct, frozen=True):
    called: bool
    ok: bool | None
    error: str | None


class SignedRequest(Struct, frozen=True):
    key: str
    reference: str
    regulation: str
    received: str
    due: str
    more: bool = False
    """The receipt is a part of the request's answer, and another is to follow."""


class SignedId(Struct, frozen=True):
    """One of the several ids that a receipt is for, as two commitments."""

    salted: str
    keyed: str
    data_found: bool


class SignedCorrection(Struct, frozen=True):
    memory: str
    """The memory's keyed reference."""
    write: int | None
    """The index of the write of the new text. None if none was sent, or if a restore has lost it."""
    new_text_found: bool | None


class SignedScope(Struct, frozen=True):
    field: str
    people: int


class SignedReview(Struct, frozen=True):
    terms: str | None
    """A commitment. None if the review was of inferred memories."""
    read: Texts = ()
    """The instances that it read itself, in the order of the receipt's first stores."""
    since: int = 0
    """The log's size when its last pass began."""


class ReceiptEntry(LogEntry, frozen=True):
    version: int
    id: str
    kind: str
    of: str
    follows: str | None
    verdict: Verdict
    data_found: bool
    downstream: DeleteCall
    stores: tuple[StoreReport, ...]
    read: Texts
    not_covered: Texts
    issued_at: str
    manifest_hash: str
    subject_id: str
    requested_by: str
    deletes: tuple[int, ...] = ()
    derived: Derived | None = None
    request: SignedRequest | None = None
    idempotency: str | None = None
    probe: bool = False
    left_alone: Texts = ()
    """The places that could not be compared with the dry run, so that nothing was deleted there."""
    found_again: Texts = ()
    """The stores in which a replica's purge found data."""
    taken_for_dead: Texts = ()
    """The instances that were not read, because their processes had gone."""
    ids: tuple[SignedId, ...] = ()
    scrubs: tuple[CitedScrub, ...] = ()
    sealing: SealingReport | None = None
    review: SignedReview | None = None
    correction: SignedCorrection | None = None
    scope: SignedScope | None = None

    def subject_named(self, name: str | None) -> str | None:
        """Return the person or the scope for which the receipt's `subject_id` stands."""
        return ScopeId(self.scope.field, name) if name is not None and self.scope else name

    @property
    def verified(self) -> bool:
        return self.verdict is Verdict.VERIFIED

    @property
    def is_of_erasure(self) -> bool:
        """Whether it is the receipt of a whole subject's erasure, or of a recheck of one."""
        return self.of == Kind.ERASURE

    @property
    def is_of_mentions(self) -> bool:
        return bool(self.review and self.review.terms)

    @property
    def is_of_subject(self) -> bool:
        """Whether it is about all of a subject's data, and not chosen memories."""
        return self.of in (Kind.ERASURE, Kind.STORE_DELETE)

    @property
    def is_unfinished(self) -> bool:
        """Whether its own work in some store outlasted the time-out."""
        own = (each for each in self.stores if each.instance in self.read)
        return any(each.reason_codes & OUT_OF_TIME for each in own)

    @property
    def unread_instances(self) -> set[str]:
        unread = {ReasonCode.NOT_READ, ReasonCode.FORKED}
        return {store.instance for store in self.stores if unread & store.reason_codes}

    @property
    def places(self) -> dict[str, bool]:
        """Each place that it reports on, and whether every instance there is verified."""
        doubted = {place_of(store.instance) for store in self.stores if store.verdict is not Verdict.VERIFIED}
        return {(place := place_of(store.instance)): place not in doubted for store in self.stores}


class ScopeErasureEntry(LogEntry, frozen=True):
    """Names, in the logs of the people whom a scope's erasure touched, its receipt and its deletes."""

    id: str
    verdict: Verdict
    deletes: tuple[int, ...]
    verified_at: Texts

    @property
    def verified(self) -> bool:
        return self.verdict is Verdict.VERIFIED

    @property
    def places(self) -> dict[str, bool]:
        return dict.fromkeys(self.verified_at, True)


class HoldSurveyEntry(AboutInstance, frozen=True):
    """What a store held in a scope when a hold was placed on that."""

    people: frozenset[SubjectRef]
    objects: frozenset[str]


class AlertEntry(LogEntry, frozen=True):
    code: str
    id: str
    verified_by: str
    stores: Texts
    write: int | None = None


class BaselineEntry(AboutInstance, frozen=True):
    since: int
    part: int
    held: tuple[tuple[str, str], ...]
    listed: bool = False
    client: str | None = field(default=None, name="via")


class HoldEntry(LogEntry, frozen=True):
    """A legal hold, or its release."""

    id: str
    tag: str | None = None


class RequestEntry(LogEntry, frozen=True):
    request: str
    kind: str
    regulation: str
    received: str
    due: str
    status: str
    receipts: Texts
    closed: str | None
    keeper: str
    origin: str
    about: dict[str, list[str]]
    scheduled: bool
    resolved: int
    list_id: str | None = field(default=None, name="list")
    step: str | None = None
    ids_fixed: bool | None = None
    scope: str | None = None

    @property
    def has_fixed_ids(self) -> bool:
        """Whether somebody has said which ids the request is about. Version 1 shows that by `resolved`."""
        return bool(self.resolved) if self.ids_fixed is None else self.ids_fixed


class ListEntry(LogEntry, frozen=True):
    id: str


class LeaseEntry(LogEntry, frozen=True):
    process: str | None


class ClaimEntry(LogEntry, frozen=True):
    process: str
    request: str


class GrantEntry(LogEntry, frozen=True):
    name: str
    role: str
    stores: Texts | None = None
    subject_prefix: str | None = None
    expires: str | None = None
    made_by: str | None = None


class RestrictionEntry(LogEntry, frozen=True):
    """A restriction's beginning, or its end."""

    id: str
    object: str | None = None
    """Set if only this memory is restricted."""
    shared_with: tuple[SubjectRef, ...] = ()
    """The others under whom that memory is filed."""


class ProjectEntry(LogEntry, frozen=True):
    place: str


class ReaderEntry(LogEntry, frozen=True):
    """The start of a process's session with a store, or a later word from that session."""

    store: str
    session: str = ""
    process: str = ""
    through: str = ""
    """The log has the session's reads from before this time."""
    logs: bool = True
    number: int = 0
    place: str | None = None
    began: str | None = None
    """When the place's reads were first logged."""
    days: str | None = None


class ReadsEntry(ReaderEntry, frozen=True, kw_only=True):
    """A batch of reads. Its `subjects` are tags, and `digests` commit to their sealed rows, in order."""

    digests: Texts
    first: str
    expires: str


class ReadGapEntry(LogEntry, frozen=True):
    reason: str
    store: str
    start: str
    end: str


class FidesEntry(LogEntry, frozen=True):
    request: str
    state: str
    waived: bool
    since: str
    expires: str


class CallbackEntry(LogEntry, frozen=True):
    next: int


_TYPES: dict[str, type[LogEntry]] = {
    "abandonment": FenceLifted,
    "alert": AlertEntry,
    "baseline": BaselineEntry,
    "baseline_end": AboutInstance,
    "callback": CallbackEntry,
    "claim": ClaimEntry,
    "control": ControlEntry,
    "conversion": ConversionEntry,
    "deleted_by_id": DeletedByIdEntry,
    "ephemeral": EphemeralEntry,
    "fence": FenceEntry,
    "fides": FidesEntry,
    "fork": ForkEntry,
    "grant": GrantEntry,
    "hold": HoldEntry,
    "hold_survey": HoldSurveyEntry,
    "instance": InstanceEntry,
    "inventory": InventoryEntry,
    "lease": LeaseEntry,
    "list": ListEntry,
    "listener": LeaseEntry,
    "marker": MarkerEntry,
    "outcome": OutcomeEntry,
    "project": ProjectEntry,
    "queue_passed": QueuePassedEntry,
    "queue_probe": QueueProbeEntry,
    "read_gap": ReadGapEntry,
    "reader": ReaderEntry,
    "reads": ReadsEntry,
    "readmission": ReadmissionEntry,
    "rebuild": RebuildEntry,
    "rebuild_end": RebuildEntry,
    "receipt": ReceiptEntry,
    "refusal": RefusalEntry,
    "release": HoldEntry,
    "request": RequestEntry,
    "restriction": RestrictionEntry,
    "restriction_end": RestrictionEntry,
    "retirement": RetirementEntry,
    "scope_erasure": ScopeErasureEntry,
    "scrub": ScrubEntry,
    "seal": SealEntry,
    "seal_key": SealKeyEntry,
    "seal_key_end": SealKeyEntry,
    "subject_fields": SubjectFieldsEntry,
    "survey": SurveyEntry,
    "write": WriteEntry,
}

E = TypeVar("E", bound=LogEntry)


def parse_entry(entry: Entry) -> LogEntry:
    try:
        return convert({**entry.fields, "index": entry.index}, _TYPES.get(entry.type, LogEntry))
    except ValidationError:
        raise damaged(f"entry {entry.index} is malformed") from None


def parse_as(entry: Entry, expected: type[E]) -> E:
    if not isinstance(parsed := parse_entry(entry), expected):
        raise damaged(f"entry {entry.index} is not of the type that refers to it")
    return parsed


def of_type(entries: Iterable[object], wanted: type[E]) -> list[E]:
    return [entry for entry in entries if isinstance(entry, wanted)]


def read_entry(view: View, index: int, expected: type[E]) -> E:
    if not (found := view.entries(index, 1)):
        raise damaged(f"entry {index} is missing")
    return parse_as(found[0], expected)


def read_fact(view: View, name: str, expected: type[E]) -> E | None:
    """Return the entry that set a fact, unless a later entry has cleared the fact."""
    entry = view.fact(name)
    return parse_as(entry, expected) if entry else None


def read_facts(view: View, prefix: str, expected: type[E]) -> list[E]:
    """Return the entries behind every fact named `prefix/...`, oldest first."""
    return [parse_as(entry, expected) for entry in view.facts_under(prefix)]


def read_trail(view: View, refs: Sequence[str], start: int = 0) -> list[LogEntry]:
    """Return every entry from `start` on that is indexed under one of the references, oldest first."""
    return list(map(parse_entry, view.trail(refs, start)))
