"""What one run of the procedure covers, and what it may destroy.

| scope            | fence      | deletes        | purges                 |
|------------------|------------|----------------|------------------------|
| `erasure`        | raises it  | always         | after its delete       |
| `memories`       | none       | always         | after its delete       |
| `replica_purge`  | must stand | while fenced   | while fenced           |
| `replica_read`   | must stand | never          | never                  |
| `store_delete`   | none       | the caller did | if `on_delete` says so |
| `recheck`        | must stand | never          | residue only           |

A recheck of a store's own delete has no fence. Behind a fence, a recheck also purges dark rows.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Self

from ...adapters.calls import ObjectId
from ...ledger.transaction import View
from ..errors import InvalidInputError
from ..log.reports import Kind
from ..stores.governed import GovernedStore
from ..stores.person import Person
from ..subjects import SubjectRef


class Delete(Enum):
    ALWAYS = auto()
    WHILE_FENCED = auto()
    """Only if the store lists memories, the fence stands and no hold does."""
    BY_CALLER = auto()
    """The application's own call is the delete."""
    NEVER = auto()


class Purge(Enum):
    AFTER_DELETE = auto()
    WHILE_FENCED = auto()
    UNLESS_WRITTEN_SINCE = auto()
    """What the subject has added since their delete is theirs to keep."""
    RESIDUE = auto()
    """Only the bytes of rows that are already deleted, and not under a hold."""
    NEVER = auto()


@dataclass(frozen=True)
class MemorySelection:
    """Some of one subject's memories."""

    owner: SubjectRef
    """`ANYBODY` if neither the ledger nor a store knows the memories."""
    subject: str
    """Empty if the id is not known."""
    objects: Mapping[GovernedStore, Collection[ObjectId]]
    named_by_caller: bool = False
    """The caller asked for whatever has these ids now. Otherwise the ledger chose them, by their past."""
    spares_turns: bool = False
    """The owner's chat turns are left, since the caller has had each one that matters reviewed."""

    def references(self, view: View) -> set[str]:
        return {view.vault.reference(*each) for objects in self.objects.values() for each in objects}

    @property
    def with_turns(self) -> list[GovernedStore]:
        """The stores in which the owner's chat turns are cleared too."""
        return [each for each in self.objects if each.store.clears_turns and not self.spares_turns]


@dataclass(frozen=True)
class Scope:
    person: Person
    kind: Kind
    of: Kind
    """The same as `kind`, except for a recheck: there, the kind of receipt that it checks again."""
    requested_by: str
    delete: Delete
    purge: Purge
    selection: MemorySelection | None = None
    """None for all of the person's data."""
    raises_fence: bool = False
    fenced_at: int | None = None
    """The log index since which the fence must have stood."""
    resumes: int | None = None
    """The log index of an erasure that this repeats. It is refused if the person was readmitted since."""
    expected_manifest: str | None = None
    with_derived: bool = False
    extra: Mapping[str, Any] = field(default_factory=dict)
    """More fields to sign."""

    @property
    def covers_every_store(self) -> bool:
        """Whether the receipt must account for the ledger's other stores. A probe is in one store only."""
        return self.of is Kind.ERASURE and not self.extra.get("probe")

    @classmethod
    def erasure(cls, person: Person, requested_by: str = "system", **options: Any) -> Self:
        if person.scope and options.get("with_derived"):
            raise InvalidInputError("derived follows a person's memories, and no scope's: leave it out")
        kind = Kind.ERASURE
        return cls(
            person, kind, kind, requested_by, Delete.ALWAYS, Purge.AFTER_DELETE, raises_fence=True, **options
        )

    @classmethod
    def memories(cls, selection: MemorySelection, kind: Kind, requested_by: str) -> Self:
        person = Person((selection.subject,), (selection.owner,))
        return cls(person, kind, kind, requested_by, Delete.ALWAYS, Purge.AFTER_DELETE, selection)

    @classmethod
    def replica_purge(cls, person: Person, requested_by: str, fenced_at: int) -> Self:
        delete, purge = Delete.WHILE_FENCED, Purge.WHILE_FENCED
        return cls(person, Kind.RECHECK, Kind.ERASURE, requested_by, delete, purge, fenced_at=fenced_at)

    @classmethod
    def replica_read(cls, person: Person, requested_by: str, fenced_at: int) -> Self:
        return cls(
            person, Kind.RECHECK, Kind.ERASURE, requested_by, Delete.NEVER, Purge.NEVER, fenced_at=fenced_at
        )

    @classmethod
    def store_delete(cls, person: Person, requested_by: str, *, purges: bool) -> Self:
        purge = Purge.UNLESS_WRITTEN_SINCE if purges else Purge.NEVER
        return cls(person, Kind.STORE_DELETE, Kind.STORE_DELETE, requested_by, Delete.BY_CALLER, purge)

    @classmethod
    def recheck(cls, person: Person, of: Kind, requested_by: str, fenced_at: int | None) -> Self:
        return cls(person, Kind.RECHECK, of, requested_by, Delete.NEVER, Purge.RESIDUE, fenced_at=fenced_at)
