"""A thread or a graph as a scope, in the terms that both versions of Zep Cloud share.

Zep's delete of a thread leaves the facts that it gave the user's graph. So a thread's episodes are first
erased as chosen episodes are, and what came from them alone is read back.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from ...calls import ObjectId, Outcome, Status
from ...copies import CopyClass, Doubt, ReadResult, SubjectQuery
from ...rights.scopes import ScopeCopies, ScopeQuery
from .episodes import MEMORY_NOT_COVERED, Episodes, memory_copies
from .session import Row, Session, copy_classes

THREAD, GRAPH = "thread_id", "graph_id"
_DELETE_BATCH = "A batch that has not ended has items for this. Delete it or let it end, then forget again"
_DELETABLE = ("episodes", "nodes", "edges", "hyperedges")
_OF_THE_THREAD = ("messages", "thread_summaries")
"""The thread's own delete removes these."""


class Container(ABC):
    """One thread or graph. A subclass has one API version's calls."""

    kind: str

    def __init__(self, scope: ScopeQuery) -> None:
        self.scope, self.key = scope, scope.value

    @abstractmethod
    def session(self, query: SubjectQuery) -> Session: ...

    @abstractmethod
    def fetch(self, query: SubjectQuery) -> tuple[Row | None, str | None]:
        """Return its row, or None if Zep says that there is none, and its user."""

    @abstractmethod
    def remove(self, query: SubjectQuery) -> None: ...

    @abstractmethod
    def batch_items(self, query: SubjectQuery) -> ReadResult: ...

    def find(self, query: SubjectQuery) -> ReadResult:
        row, owner = self.fetch(query)
        return self.owned_by(owner, {ObjectId(self.kind, self.key): row} if row else {})

    def owned_by(self, owner: str | None, rows: dict[ObjectId, Row]) -> ReadResult:
        self.scope.owners.update(dict.fromkeys(rows, owner))
        return ReadResult(list(rows.values()), list(rows))

    def classes(self, *own: CopyClass) -> Sequence[CopyClass]:
        batches = CopyClass("batch_items", self.batch_items, remedy=_DELETE_BATCH)
        return copy_classes(
            self.session, [CopyClass(f"{self.kind}s", self.find, gives_ids=True), *own, batches]
        )


class Graph(Container):
    kind = "graph"
    kinds: Sequence[str]
    """The classes of what a graph holds."""

    @abstractmethod
    def contents(self, name: str, query: SubjectQuery) -> dict[ObjectId, Row]:
        """Return a class's rows: those that are listed, and the known ones that still answer by id."""

    @abstractmethod
    def remove_part(self, part: ObjectId, query: SubjectQuery) -> None: ...

    def copies(self) -> ScopeCopies:
        def purge(name: str, query: SubjectQuery) -> None:
            for part in self.contents(name, query) if not self.fetch(query)[0] else ():
                self.remove_part(part, query)

        def find(name: str, query: SubjectQuery) -> ReadResult:
            return self.owned_by(self.fetch(query)[1], self.contents(name, query))

        def delete(query: SubjectQuery) -> Outcome:
            self.remove(query)
            return Outcome(Status.APPLIED)

        own = (
            CopyClass(
                name,
                partial(find, name),
                partial(purge, name) if name in _DELETABLE else None,
                gives_ids=True,
            )
            for name in self.kinds
        )
        return ScopeCopies(self.classes(*own), delete, ["clones"])


class Thread(Container):
    kind = "thread"
    traced_classes: Sequence[str]

    @abstractmethod
    def messages(self, query: SubjectQuery) -> dict[ObjectId, Row]: ...

    @abstractmethod
    def episodes_in(self, query: SubjectQuery, owner: str) -> Iterable[ObjectId]:
        """Yield the episodes in the owner's graph that name the thread."""

    @abstractmethod
    def episodes(self, query: SubjectQuery) -> Episodes: ...

    def find(self, query: SubjectQuery) -> ReadResult:
        """Find the thread, and name its user in the query: its episodes are in that user's graph."""
        result, owner = super().find(query), self.fetch(query)[1]
        owners = set(filter(None, [owner, *self.scope.people]))
        query.subject = owner or query.subject or min(owners, default="")
        # An id that has had two users has left facts in two graphs, and only one is traced.
        return replace(result, doubt=Doubt.CANNOT_FILTER) if len(owners) > 1 else result

    def copies(self, *more: CopyClass) -> ScopeCopies:
        def messages(query: SubjectQuery) -> ReadResult:
            rows = self.messages(query)
            if query.subject:
                query.known.update(self.episodes_in(query, query.subject))
            return self.owned_by(query.subject or None, rows)

        def delete(query: SubjectQuery) -> Outcome:
            episodes = self.episodes(query)
            episodes.delete_episodes()
            episodes.await_deletes()
            self.remove(query)
            return Outcome(Status.APPLIED)

        traced = [
            replace(each, remedy=None) if each.name in _OF_THE_THREAD else each
            for each in memory_copies(self.episodes, self.traced_classes, *more)
            if each.name not in ("messages", "other_objects")
        ]
        thread, listed, batches = self.classes(CopyClass("messages", messages, gives_ids=True))
        return ScopeCopies([thread, listed, *traced, batches], delete, MEMORY_NOT_COVERED)


def with_survivors(
    kind: str, listed: dict[str, Row], query: SubjectQuery, fetch: Callable[[str], Row | None]
) -> dict[ObjectId, Row]:
    """Add the known objects that no listing showed. A graph's delete hides its lists, whatever it leaves."""
    unlisted = () if query.is_inventory and listed else sorted(query.ids(kind) - listed.keys())
    found = listed | {key: row for key in unlisted if (row := fetch(key))}
    return {ObjectId(kind, key): row for key, row in found.items()}
