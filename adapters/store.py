"""What governance asks of a store. An adapter reports what it saw; it never gives a verdict."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import StrEnum
from typing import Any, Self

from .answers import Hit, scores_in
from .calls import Call, FieldValue, ObjectId, Outcome, Status, error_class
from .copies import Attribute, CopyClass, Doubt, FetchedRow, ReadResult, SubjectQuery, UnclaimedRow
from .loop import HomeLoop
from .own_copies import OwnCopies
from .queue import Queue
from .rights.fields import Fields
from .rights.scanning import Scanning
from .rights.scopes import ScopeCopies, ScopeQuery, unfilterable
from .rights.screening import Screen
from .scrub import ScrubPlan
from .sealing import Sealing

NOT_COVERED = ("backups", "llm_provider_logs", "mentions_in_other_subjects")

Owners = Mapping[ObjectId, str | None]
"""Each object's subject, or None if it has no subject. An object that is left out has an unknown owner."""


class UnsupportedStore(Exception):
    """The client cannot be governed. The message says what to change."""


class InMemory(StrEnum):
    """What a client keeps in its process's memory, of which a fork makes a copy."""

    NOTHING = "nothing"
    UNKNOWN = "unknown"
    """It may keep what is written through it."""
    OWN_WRITES = "own_writes"
    ALL_ROWS = "all_rows"
    """It loads the rows that are in its files."""


class Store(ABC):
    kind: str
    default_name: str
    version: str | None = None
    not_covered: Sequence[str] = NOT_COVERED
    memory_not_covered: Sequence[str] = ()
    """What a receipt also leaves uncovered when only some of a subject's memories are erased."""
    clears_turns = False
    """The classes for chosen memories include the owner's chat turns, in this replica."""
    memory_kinds: Sequence[str] = ("memory",)
    """The kinds of object that `forget_memory` and retention erase. A thread or a user is not one."""
    backup_retention_days: int | None = None
    never_verified: str | None = None
    """Why no erasure in this set-up can be verified, and what to change. None if one can."""
    untested: str | None = None
    """The store's software and version, if Quietus has not been tested with it. `doctor` must then try it."""

    location: str | None = None
    """Where the data lives that all of the store's clients share. If None, the store's name is used."""
    location_is_identity = False
    """The location holds an id that the store keeps or gives, so no other store can have the same one."""
    marker: str | None = None
    """A random id kept in the store itself. It tells apart two stores that have one location."""
    section: str | None = None
    """Which part of its location the store is, such as one of a database's tables."""
    lists_completely = False
    """The backend is known to list every row of a subject as soon as its write has ended."""
    rows_expire = False
    """The user has declared that the store removes rows by itself."""
    prints_ids = False
    """The store calls `str` on an id that is no string, so an int enum's member is stored by its name."""
    client_id_lasts = False
    """The `client_id` is a credential, so it is the same after a restart."""
    gets_by_id = False
    get_raises_if_absent = True
    """`get_object` may raise for an object that is not there, so a failure says nothing either way."""
    deletes_by_id = False
    replica: str = ""
    """Tells apart clients of one location that each keep copies of their own."""
    on_this_host = False
    """The location is a path or a loopback address, so on another host it may name a different store."""
    volatile = False
    """The replica's own copies die with this process."""
    ephemeral = False
    """The user has declared that the replica's own copies die with this process."""
    in_memory = InMemory.NOTHING
    memory_per_process = False
    """Processes of one replica each keep rows of their own in memory, even without a fork."""
    sole_opening: int | None = None
    """Set if only one client at a time can have the store open: the `id` of the object that has the lock."""
    delete_leaves_copies = False
    """A delete writes the text somewhere else, so it counts as a write."""
    live_classes = 1
    """How many of the first copy classes hold the memories themselves, which a baseline records."""
    longest_list: int | None = None
    """The number of rows at which a listing stops, if the store offers no next page."""
    derives = False
    """A write makes and changes objects that its answer does not name, as in a knowledge graph."""
    writes_overwrite = False
    """Any write may rewrite any of its subjects' objects. So a hold stops even an add, and the erasure of one
    memory waits for adds."""

    owner_fields: Sequence[str] = ("user_id",)
    """The fields in which a row of an answer may name its subject."""
    screens = False
    """`screened` keeps restricted rows from all that the client reads, so its answers need no sifting."""
    screens_adds = False
    """It also keeps them from all that an add reads, and so from the add's prompts."""
    ownerless_adds_read_anyone = False
    """An add that names only an agent or a run is compared with every user's memories that have that id."""

    sealing: Sealing | None = None
    """Set if the store is of a kind that can be sealed. A hosted store needs the words."""

    scanning: Scanning | None = None
    """Set if everyone's rows can be read page by page. Any other store is read one subject at a time."""

    subject_fields: frozenset[str] = frozenset()
    """The further fields whose value is a person's id, as the ledger last gave them."""
    asked_fields: frozenset[str] = frozenset()
    """Those that this process was given as an option."""

    settle_after: int | None = None
    """For a remote store: seconds after which a write without an outcome has landed or is lost."""
    loop: HomeLoop | None = None
    """The loop that runs the client's calls. Set only if the client is asynchronous."""

    @abstractmethod
    def copies(self) -> Sequence[CopyClass]:
        """Return the store's copy classes, in the order in which to read and purge them."""

    @abstractmethod
    def delete(self, query: SubjectQuery) -> Outcome:
        """Delete the subject through the store's own API."""

    @abstractmethod
    def add(self, text: Any, subject: str, **options: Any) -> Any:
        """Add a memory and return the store's answer, which an asynchronous client makes awaitable."""

    @abstractmethod
    def search(self, query: Any, subject: str, **options: Any) -> Any:
        """Search a subject's memories and return the store's answer, which may be awaitable too."""

    @abstractmethod
    def outcome(self, call: Call, answer: Any) -> Outcome:
        """Return the outcome of a call that returned `answer`."""

    def memory_copies(self) -> Sequence[CopyClass]:
        """Return the copy classes for erasing only the objects in a query's `known`.

        The query's `subject` is empty if the objects' owner is unknown.
        """
        return [CopyClass("memories", lambda query: ReadResult(doubt=Doubt.WHOLE_SUBJECTS_ONLY))]

    def delete_memories(self, query: SubjectQuery) -> Outcome:
        """Delete the query's `known` objects through the store's API. One that is gone is no error."""
        raise NotImplementedError

    def scope_copies(self, scope: ScopeQuery) -> ScopeCopies:
        """Return where the store keeps a scope other than the user, and how to delete it."""
        return ScopeCopies([unfilterable("memories")])

    @property
    def has_scopes(self) -> bool:
        return type(self).scope_copies is not Store.scope_copies

    def scopes_of_add(self, options: Mapping[str, Any]) -> tuple[FieldValue, ...] | None:
        """Return the scopes that `add` with these options writes in, or None if the store has none."""
        return None

    @property
    def deletes_memories(self) -> bool:
        return type(self).delete_memories is not Store.delete_memories

    def list_memories(self, query: SubjectQuery) -> ReadResult:
        """Read the subject's objects of the `memory_kinds`, as rows that `hits_in` understands."""
        classes = self.copies()
        return next((each for each in classes if each.name == "episodes"), classes[0]).find(query)

    def rank(self, query: str, subject: str, limit: int) -> dict[str, float | None]:
        """Search the subject's memories, and return the hits' scores by id, the best first."""
        return scores_in(self.resolve(self.search(query, subject))) if self.offers("search") else {}

    def read_memory(self, memory: ObjectId) -> Hit | None:
        """Fetch one memory, if the store `corrects`. Return None only if the store says it has none."""
        raise NotImplementedError

    def correct(self, query: SubjectQuery) -> Outcome:
        """Give the query's memory its `replacement`, and keep its id and metadata. It may be done already."""
        raise NotImplementedError

    def correction_copies(self) -> Sequence[CopyClass]:
        """Return the copy classes of a memory's old versions. The first one reads the memory itself."""
        raise NotImplementedError

    @property
    def corrects(self) -> bool:
        return type(self).correct is not Store.correct

    @property
    def client_id(self) -> str | None:
        """What tells this client from others at its location, which may reach another store."""
        return self.marker

    def get_object(self, object_id: ObjectId) -> FetchedRow | None:
        """Ask for one object, if the store `gets_by_id`. Return None only if the store says it has none."""
        raise NotImplementedError

    def delete_object(self, object_id: ObjectId) -> bool:
        """Delete one object, if the store `deletes_by_id`. Return False if the store says it has none."""
        raise NotImplementedError

    @property
    def keeps_own_copies(self) -> bool:
        """Whether the client itself keeps copies. A server's history file outlives the client."""
        return type(self).own_copies is not Store.own_copies

    def own_copies(self) -> OwnCopies | None:
        """Return the replica's own copies, if they can be declared ephemeral."""
        return None

    def fields(self) -> Fields | None:
        """Return how to find the rows that name a person outside `user_id`, if the store can."""
        return None

    def has_moved(self) -> bool:
        """Whether the client's parts or files are no longer the ones that were wrapped. It must be quick."""
        return False

    def has_older_rows(self, attribute: Attribute) -> bool | None:
        """Whether the store holds anyone's rows that the ledger does not know. None if it cannot say."""
        return None

    def failure(self, call: Call, error: BaseException) -> Outcome:
        """Return the outcome of a call that raised `error`."""
        return Outcome(Status.INDETERMINATE, error=error_class(error))

    def project_lookup(self) -> tuple[str, Callable[[], str]] | None:
        """Return the credential, and a function that asks the store for the location that it opens.

        Return None unless the location depends on the credential's project.
        """
        return None

    def screened(self, screen: Screen) -> Self:
        """Return a copy whose client cannot see what the screen hides, or this store if there is no way."""
        return self

    def offers(self, method: str) -> bool:
        """Whether this store's `add` or `search` can be called."""
        return True

    def add_verbatim(self, text: str, subject: str) -> Any:
        """Add text in a way that is sure to store something, in as many copy classes as possible."""
        return self.add(text, subject)

    def call_of_add(self, text: str, subject: str) -> Call | None:
        """Return what the gate would make of the client's own call for this add, without storing anything.

        Return None if that is not known, or is fixed by a route table.
        """
        return None

    def places_holding(self, text: str, since: float) -> Sequence[str]:
        """Name each file or table that has been given this text since a time. Only if it is `untested`."""
        raise NotImplementedError

    def normalize_subject(self, subject: str) -> str:
        return subject

    def everyone(self, deadline: float) -> Collection[str] | None:
        """Return every subject in the store, or None if it has no such listing. A failed listing raises."""
        return None

    def owners(self, objects: Collection[ObjectId]) -> Owners:
        """Ask the store who owns objects that are older than the ledger."""
        return {}

    @property
    def knows_owners(self) -> bool:
        """Whether an object that `owners` leaves out does not exist."""
        return type(self).owners is not Store.owners

    def reach(self, call: Call) -> Owners:
        """Return the objects that a delete with a `selection` is about to remove, with their owners."""
        return {}

    def made_here(self, objects: Collection[ObjectId]) -> Collection[ObjectId]:
        """Return the objects that this replica made. The others' first copies are in another replica."""
        return objects

    def has_own_copies(self) -> bool:
        """Whether this replica holds anything that another client of its location cannot read."""
        return False

    def follow(self, task: str) -> Outcome:
        """Ask the store for the outcome of queued work, which is `accepted` while the work is running."""
        raise NotImplementedError

    def queue(self) -> Queue | None:
        """Return how to probe the store's queue, if that is the only way to see that a write has landed."""
        return None

    def purge_orphans(self, attribute: Attribute) -> int:
        """Remove the rows whose owner cannot be found, and return how many there were."""
        return 0

    def scrub_plan(self) -> ScrubPlan | None:
        """Return what `scrub` would do, or None if the store has no such procedure."""
        return None

    def scrub(self) -> None:
        """Rewrite the storage that keeps deleted rows. A kill at any moment must lose no live row."""
        raise NotImplementedError

    def reopen(self) -> None:
        """Renew the client's handles after a rebuild, and first finish or undo one that was cut short."""
        return

    def unclaimed(self, query: SubjectQuery) -> Sequence[UnclaimedRow]:
        """Return the rows behind the doubt `unclaimed`."""
        return ()

    def claim(self, subject: str, rows: Collection[UnclaimedRow], *, ours: bool) -> None:
        """Keep an operator's word that these unclaimed rows are this store's, or that they are not."""
        raise NotImplementedError

    def resolve(self, answer: Any) -> Any:
        """Wait for an asynchronous client's answer. Never call this on that client's own loop."""
        return self.loop.resolve(answer) if self.loop else answer

    def close(self) -> None:
        """Release the connections and threads that the adapter opened. The user's client stays open."""
        if self.loop:
            self.loop.close()
