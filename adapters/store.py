"""What governance asks of a store. An adapter reports what it saw; it never gives a verdict."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from .calls import Call, ObjectId, Outcome, Status, error_class
from .copies import Attribute, CopyClass, Doubt, ReadResult, SubjectQuery
from .loop import HomeLoop

NOT_COVERED = ("backups", "llm_provider_logs", "mentions_in_other_subjects")

Owners = Mapping[ObjectId, str | None]
"""Each object's subject, or None if it has none. An object that is left out has an unknown owner."""


class UnsupportedStore(Exception):
    """The client cannot be governed. The message says what would make it so."""


class Store(ABC):
    kind: str
    default_name: str
    version: str | None = None
    not_covered: Sequence[str] = NOT_COVERED
    memory_not_covered: Sequence[str] = ()
    """What else is left when only some of a subject's memories are erased."""
    backup_retention_days: int | None = None

    location: str | None = None
    """Where the data that all of its clients share lives. Without one, its name stands for it."""
    replica: str = ""
    """Tells apart clients of one location that each keep copies of their own."""
    on_this_host = False
    """Its location is a path or a loopback address, which may be another store on another host."""
    volatile = False
    """The replica's own copies die with this process."""
    delete_leaves_copies = False
    """A delete writes the text somewhere else, so it counts as a write."""
    live_classes = 1
    """How many of the first copy classes hold the memories themselves, which a baseline records."""
    longest_list: int | None = None
    """Where its listing of a subject stops, with no next page."""
    derives = False
    """A write makes and changes objects that its answer does not name, as in a knowledge graph."""

    settle_after: int | None = None
    """For a remote store: seconds after which a write without an outcome has landed or is lost."""
    loop: HomeLoop | None = None
    """Set if the client is asynchronous."""

    @abstractmethod
    def copies(self) -> Sequence[CopyClass]:
        """In the order in which to read and purge them."""

    @abstractmethod
    def delete(self, search: SubjectQuery) -> Outcome:
        """Delete the subject through the store's own API."""

    @abstractmethod
    def add(self, text: Any, subject: str, **options: Any) -> Any:
        """The store's answer, which is awaitable if the client is asynchronous."""

    @abstractmethod
    def search(self, query: Any, subject: str, **options: Any) -> Any:
        """The store's answer, which is awaitable if the client is asynchronous."""

    @abstractmethod
    def outcome(self, call: Call, answer: Any) -> Outcome:
        """How a call that returned `answer` ended."""

    def memory_copies(self) -> Sequence[CopyClass]:
        """As `copies`, for the objects in a search's `known` alone. Its `subject` is empty if unknown."""
        return [CopyClass("memories", lambda search: ReadResult(doubt=Doubt.WHOLE_SUBJECTS_ONLY))]

    def delete_memories(self, search: SubjectQuery) -> Outcome:
        """Delete those objects through the store's own API. One that is gone already is no error."""
        raise NotImplementedError

    @property
    def deletes_memories(self) -> bool:
        return type(self).delete_memories is not Store.delete_memories

    def failure(self, call: Call, error: BaseException) -> Outcome:
        """How a call that raised ended."""
        return Outcome(Status.INDETERMINATE, error=error_class(error))

    def project_lookup(self) -> tuple[str, Callable[[], str]] | None:
        """If its location depends on the project that a credential opens: that credential, and how to ask."""
        return None

    def offers(self, method: str) -> bool:
        """Whether this store's `add` or `search` can be called."""
        return True

    def add_verbatim(self, text: str, subject: str) -> Any:
        """An add that is sure to store something, in as many copy classes as it can."""
        return self.add(text, subject)

    def normalize_subject(self, subject: str) -> str:
        return subject

    def everyone(self, deadline: float) -> Collection[str] | None:
        """Every subject that it has data of, or None if it cannot list them. Raises if a listing fails."""
        return None

    def owners(self, objects: Collection[ObjectId]) -> Owners:
        """Ask the store about objects that are older than the ledger."""
        return {}

    @property
    def knows_owners(self) -> bool:
        """Whether an object that `owners` leaves out does not exist."""
        return type(self).owners is not Store.owners

    def reach(self, call: Call) -> Owners:
        """The objects that a delete with a `selection` is about to remove."""
        return {}

    def made_here(self, objects: Collection[ObjectId]) -> Collection[ObjectId]:
        """Those that this replica made. The others left their first copies with another."""
        return objects

    def has_own_copies(self) -> bool:
        """Whether this replica holds anything that another client of its location cannot read."""
        return False

    def follow(self, task: str) -> Outcome:
        """How queued work stands: `accepted` while it is still running."""
        raise NotImplementedError

    def purge_orphans(self, attribute: Attribute) -> int:
        """Remove the rows whose owner nobody can tell, and count them."""
        return 0

    def resolve(self, answer: Any) -> Any:
        """Wait for an asynchronous client's answer. Not to be called on that client's loop."""
        return self.loop.resolve(answer) if self.loop else answer

    def close(self) -> None:
        """Release the connections and threads that the adapter opened. The user's client stays open."""
        if self.loop:
            self.loop.close()
