"""Copy classes: the places where a store keeps a subject's data, and what a look at one found."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from .calls import ObjectId


class Doubt(StrEnum):
    """Why an answer does not prove that a class is empty."""

    NO_READ_BACK = "no_read_back"
    NO_ANSWER = "no_answer"
    STRANGE_ANSWER = "strange_answer"
    HIDDEN_ERRORS = "hidden_errors"
    WHOLE_SUBJECTS_ONLY = "whole_subjects_only"
    NOT_BY_ID = "not_by_id"
    ORPHANS = "orphans"
    UNSCRUBBED_FILES = "unscrubbed_files"


@dataclass(frozen=True)
class ReadResult:
    rows: Sequence[Any] = ()
    objects: Collection[ObjectId] = ()
    doubt: Doubt | None = None


class Attribution(NamedTuple):
    """What the ledger knows of some ids. Those in neither set are someone else's."""

    own: set[str]
    unowned: set[str]


Attribute = Callable[[str, Iterable[str]], Attribution]


@dataclass
class SubjectQuery:
    """One look for one subject in one store."""

    subject: str
    attribute: Attribute
    deadline: float
    """On the monotonic clock."""
    may_write: bool = True
    known: set[ObjectId] = field(default_factory=set)
    """The subject's objects, past and present: from the ledger, and from each class read so far."""

    def ids(self, kind: str) -> set[str]:
        return {ref.id for ref in self.known if ref.kind == kind}


@dataclass(frozen=True)
class CopyClass:
    name: str
    find: Callable[[SubjectQuery], ReadResult]
    """Reads to the last page, and raises if it cannot."""
    purge: Callable[[SubjectQuery], None] | None = None
    """Removes what the store's own delete leaves here."""
    gives_ids: bool = False
    """Other classes are found through its ids, so nothing is deleted until it has been read."""
    residue: bool = False
    """Bytes of rows that are already deleted. Purging it loses nothing, and must succeed."""
    remedy: str | None = None
    """Set if nothing within reach deletes this class: what an operator can do about that."""
