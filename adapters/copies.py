"""Copy classes, the places where a store keeps a subject's data, and the result of reading one."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Any, ClassVar, NamedTuple

from .calls import ObjectId


class Doubt(StrEnum):
    """Why an answer does not prove that a class is empty."""

    NO_READ_BACK = "no_read_back"
    NO_ANSWER = "no_answer"
    STRANGE_ANSWER = "strange_answer"
    HIDDEN_ERRORS = "hidden_errors"
    WHOLE_SUBJECTS_ONLY = "whole_subjects_only"
    NOT_BY_ID = "not_by_id"
    NOT_LISTED = "not_listed"
    UNCOMMITTED = "uncommitted"
    AMBIGUOUS_ID = "ambiguous_id"
    ORPHANS = "orphans"
    UNCLAIMED = "unclaimed"
    UNSCRUBBED_FILES = "unscrubbed_files"
    REPLACED_PARTS = "replaced_parts"
    OTHER_ID = "other_id"
    AWAITS_REVIEW = "awaits_review"
    HELD_FOR_ANOTHER = "held_for_another"
    CANNOT_FILTER = "cannot_filter"
    UNKNOWN_FIELD = "unknown_field"
    UNFINISHED = "unfinished"
    """Time ran out after some rows had been found."""
    UNREADABLE = "unreadable"
    """A sealed row fails to open, so it is given without its text."""
    TURNS_HELD = "turns_held"
    NEW_TEXT_MISSING = "new_text_missing"


class RowForm(Enum):
    """How a store that is sealed holds a row."""

    CLEAR = auto()
    SEALED = auto()
    DARK = auto()
    UNREADABLE = auto()


class OutOfTime(TimeoutError):
    """The work does not fit before the query's deadline. The next attempt goes on with it."""


class RateLimited(OutOfTime):
    """The store limits its calls, and the wait for the next one would pass the deadline."""


class Obstacle(Exception):
    """A failure that has a remedy of its own. An outcome keeps only its class's name."""

    remedy: ClassVar[str]

    @staticmethod
    def remedy_for(name: str) -> str | None:
        return next((each.remedy for each in Obstacle.__subclasses__() if each.__name__ == name), None)


@dataclass(frozen=True)
class ReadResult:
    rows: Sequence[Any] = ()
    objects: Collection[ObjectId] = ()
    doubt: Doubt | None = None
    controls: Collection[str] = ()
    """The ids of the control rows that the listing showed. They are not among `rows` or `objects`."""


class FetchedRow(NamedTuple):
    """An object that a store gave when it was asked by id."""

    row: Any
    subject: str | None
    """None if the row does not say whose it is. Empty if it has no subject."""


class Attribution(NamedTuple):
    """Which ids the ledger gives to the subject, and which to nobody. The rest are someone else's."""

    own: set[str]
    unowned: set[str]
    elsewhere: frozenset[str] = frozenset()
    """The ids that the ledger knows only in other stores, whoever's they are."""


class UnclaimedRow(NamedTuple):
    """A row that may be a subject's in this store, and may as well be somebody else's."""

    id: str
    copy: str
    created_at: str | None
    scope: str | None
    text: str | None


Attribute = Callable[[str, Iterable[str]], Attribution]


@dataclass
class Replacement:
    """The text that a correction gives a memory."""

    text: str = field(repr=False)
    found: bool | None = None
    """Whether the last read of the memory showed that text. None until one has returned."""


@dataclass
class SubjectQuery:
    """The subject to read or delete in one store, with what is known of their objects so far."""

    subject: str
    attribute: Attribute
    deadline: float
    """A time on the monotonic clock."""
    may_write: bool = True
    known: set[ObjectId] = field(default_factory=set)
    """The subject's objects, past and present: from the ledger, and from each class read so far."""
    had_rows: bool = False
    owner_values: set[str] = field(default_factory=set)
    """What the subject's listed rows gave as their owner, which may be a key in place of the id."""
    may_be_anothers: frozenset[ObjectId] = frozenset()
    """Of selected memories: those whose id the store may have given to somebody else."""
    live: frozenset[ObjectId] = frozenset()
    """Of selected memories: those that no recorded delete has removed."""
    erased_before: frozenset[ObjectId] = frozenset()
    """Of selected memories, in a store that `derives`: those in an earlier `delete_memories`' outcome."""
    shown: set[ObjectId] = field(default_factory=set)
    """Of selected memories: those that a read has shown."""
    under_other_ids: set[ObjectId] = field(default_factory=set)
    """The known objects that the store's last read showed under another id. Nothing of them is purged."""
    basis: str | None = None
    """Names the ledger and the place, if `known` has every object that the ledger gives the subject there.
    An adapter may then skip the objects that it has seen to have an owner on the same basis."""
    kept: dict[type, Any] = field(default_factory=dict, repr=False)
    """What an adapter keeps between the steps of one erasure. It is never stored."""
    progress: dict[str, Any] = field(default_factory=dict, repr=False)
    """How far an adapter has come, as JSON values. The next erasure or recheck of the subject in this store
    gets it back, unless a write may have landed since. A dry run's starts empty, and is not kept."""
    forms: set[RowForm] = field(default_factory=set)
    """In a store that is sealed: the forms of the rows that have been read."""
    is_inventory: bool = False
    """The read collects ids and counts ahead of a delete. No verdict rests on it: a read-back follows."""
    owners_objects: frozenset[ObjectId] = frozenset()
    """Of selected memories, in a store that `derives`: every object that the ledger gives their owner."""
    replacement: Replacement | None = None
    """Set in a correction, whose `known` is one memory. Only that memory's old versions are sought."""
    turns_are_held: bool = False
    """Of selected memories: a legal hold may cover the owner's chat turns, so those stay."""
    was_written_in: Callable[[Mapping[str, str]], bool] | None = None
    """Of selected memories with no user: whether the ledger shows one was added under just these ids."""

    def ids(self, kind: str) -> set[str]:
        return {obj.id for obj in self.known - self.under_other_ids if obj.kind == kind}


class Control(NamedTuple):
    """How to prove that a listing can see a subject: by a row with their id, which no read or count shows."""

    plant: Callable[[SubjectQuery, str], None]
    """Stores a control row for the query's subject, under the given UUID."""
    remove: Callable[[str], None]


class ForMany(NamedTuple):
    """How to read and purge a class for many subjects at the cost of one."""

    find: Callable[[Sequence[SubjectQuery]], Sequence[ReadResult]]
    """Returns one result for each query, in the same order."""
    purge: Callable[[Sequence[SubjectQuery]], None]


@dataclass(frozen=True)
class CopyClass:
    name: str
    find: Callable[[SubjectQuery], ReadResult]
    """Reads the subject's rows to the last page, and raises if it cannot."""
    purge: Callable[[SubjectQuery], None] | None = None
    """Removes what the store's own delete leaves here."""
    gives_ids: bool = False
    """Other classes are found through this one's ids, so nothing is deleted until this one has been read."""
    after_only: bool = False
    """The delete makes nothing here harder to find, so it does not wait for this class to be read."""
    residue: bool = False
    """The class holds only the bytes of deleted rows, so purging it loses nothing. The purge must succeed."""
    remedy: str | None = None
    """What an operator can do to delete this class. Set only if Quietus cannot delete it."""
    control: Control | None = None
    """Set if the backend is not known to filter exactly. The class must then show the subject a row."""
    for_many: ForMany | None = None
    """Of residue. A batch then calls it once, after all of its deletes, in place of `find` and `purge`."""
