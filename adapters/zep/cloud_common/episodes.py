"""Erasing chosen episodes, and reading back what Zep made from them.

Zep's delete of an episode takes the edges and nodes that no other episode supports, and with them the
record of what came from it. So the inventory first traces each episode, and returns a `trace` object for
each thing that it finds. The ledger seals those, and any later attempt reads the same things back.
Only what came from the chosen episodes alone is ever purged.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from typing import NamedTuple

from ...calls import ObjectId, Outcome, Status, error_class
from ...copies import CopyClass, Doubt, Obstacle, ReadResult, SubjectQuery
from .session import Row, Session, copy_classes

MEMORY_NOT_COVERED = ("shared_nodes_and_facts", "clones")
_REMEDIES = {
    "messages": "Zep cannot delete one message. Delete its thread, then ask again",
    "superseded_edges": "Zep keeps a fact from this episode because a later episode ended it. "
    "Delete that edge, then ask again",
    "observations": "Zep cannot delete an observation. Ask again once it has dropped it, "
    "or forget the subject",
    "thread_summaries": "Zep cannot delete a thread's summary. Delete the thread, then ask again",
    "document_summaries": "Zep cannot delete a document's summary. Delete the document's other episodes, "
    "then ask again",
}
_NOT_AN_EPISODE = "This id is not an episode's. Give the episode that it came from, or delete it through Zep"
_TRACED, _SHOWN = "traced", "shown"
"""Traces that only say that an inventory has traced the episode, or that Zep gave its row."""
_UNSOURCED = "unsourced"
"""Marks what a filtered listing gave, though its row names no episode. It is read back, and never purged."""
_MOST_IN_A_FILTER = 256
_LONGEST_INGESTION = timedelta(days=1)


class StillIngesting(Obstacle):
    """Zep may yet derive facts from the episode, which nobody could trace once it is deleted."""

    remedy = "The episode was not deleted. Ask again once Zep has processed it"


class NotTraced(Obstacle):
    """What came from the episode could not be listed, so the episode is not deleted."""

    remedy = "The episode was not deleted, since what came from it could not be listed. Ask again"


class Episode(NamedTuple):
    uuid: str
    graph: str | None
    """What the API names its graph by. None if that is not known."""
    thread: str | None = None


class Trace(NamedTuple):
    """One thing that came from an episode. `key` is what its class is asked by."""

    episode: str
    copy: str
    key: str

    @property
    def object_id(self) -> ObjectId:
        return ObjectId("trace", " ".join(self))


class Episodes(ABC):
    """The chosen episodes of one query. A subclass has one API version's calls."""

    traced_classes: Sequence[str]
    sources: str
    """The field in which a node or an edge lists its episodes, oldest first for an edge."""

    def __init__(self, session: Session) -> None:
        self.session, self.query = session, session.query

    @abstractmethod
    def chosen(self) -> dict[ObjectId, Episode]: ...

    @abstractmethod
    def get(self, episode: Episode) -> Row | None: ...

    @abstractmethod
    def delete(self, episode: Episode) -> None: ...

    @abstractmethod
    def listing(self, copy: str, graph: str, uuids: Sequence[str]) -> Iterable[tuple[str, Row]]:
        """Yield the key and the row of a class's objects in a graph, or of those from these episodes."""

    @abstractmethod
    def containers(self, episode: Episode, row: Row | None) -> Iterable[tuple[str, str]]:
        """Yield the class and key of the episode's message, and of the summaries that cover it."""

    @abstractmethod
    def fetch(self, copy: str, key: str) -> Row | None: ...

    @abstractmethod
    def remove(self, copy: str, key: str) -> None: ...

    @abstractmethod
    def edges_of(self, node: str) -> Iterable[tuple[str, Row]]:
        """Yield the key and the row of each edge that touches a node."""

    @abstractmethod
    def others_named(self, key: str) -> Iterable[Row | None]:
        """Yield the answer of each other kind of object, such as an edge, when it is asked for by this id."""

    def await_deletes(self) -> None:
        """Wait for the deletes that Zep has queued."""
        return

    def find_episodes(self) -> ReadResult:
        self.await_deletes()
        chosen = self.chosen()
        rows = {obj: row for obj, episode in chosen.items() if (row := self.get(episode))}
        traces = self._trace(chosen, rows) if self.query.is_inventory else ()
        objects = [*rows, *(each.object_id for each in traces)]
        return ReadResult(list(rows.values()), objects)

    def find_others(self) -> ReadResult:
        """Read what has an id that neither the ledger nor Zep could give an owner. It may be no episode's."""
        rows = (row for key in sorted(self.query.ids("memory")) for row in self.others_named(key))
        return ReadResult(list(filter(None, rows)))

    def delete_episodes(self) -> None:
        """Delete each episode that the inventory has traced."""
        traced = {each.episode for each in self._traces(_TRACED, self.query.known)}
        left = [self.get(each) for each in self.chosen().values() if each.uuid not in traced]
        for episode in (each for each in self.chosen().values() if each.uuid in traced):
            self.delete(episode)
        if rows := list(filter(None, left)):
            raise StillIngesting if all(map(_is_ingesting, rows)) else NotTraced

    def find(self, copy: str) -> ReadResult:
        keys = sorted({each.key for each in self._traces(copy)})
        found = [row for key in keys if (row := self._remaining(copy, key))]
        untraced = any(each.key == "" for each in self._traces(_TRACED))
        return ReadResult(found, doubt=Doubt.NOT_BY_ID if untraced else None)

    def purge(self, copy: str) -> None:
        """Delete what no other episode supports, once the episodes themselves are gone."""
        self.await_deletes()
        gone = {each.uuid for each in self.chosen().values() if not self.get(each)}
        unsourced = {each.key for each in self._traces(_UNSOURCED)}
        for key in sorted({each.key for each in self._traces(copy) if each.episode in gone} - unsourced):
            if self._remaining(copy, key):
                self.remove(copy, key)

    def was_traced(self, uuid: str) -> bool:
        return any(each.episode == uuid for each in self._traces(_TRACED))

    def was_shown(self, uuid: str) -> bool:
        return any(each.episode == uuid for each in self._traces(_SHOWN))

    def _trace(self, chosen: dict[ObjectId, Episode], rows: dict[ObjectId, Row]) -> Iterator[Trace]:
        waiting = {chosen[obj].uuid for obj, row in rows.items() if _is_ingesting(row)}
        by_graph: dict[str, list[str]] = {}
        for obj, episode in chosen.items():
            if episode.uuid in waiting:
                continue
            yield from (Trace(episode.uuid, *each) for each in self.containers(episode, rows.get(obj)))
            if episode.graph:
                by_graph.setdefault(episode.graph, []).append(episode.uuid)
            if obj in rows:
                yield Trace(episode.uuid, _SHOWN, "")
            if episode.graph or obj in rows:
                yield Trace(episode.uuid, _TRACED, episode.graph or "")
        for graph, uuids in by_graph.items():
            for start in range(0, len(uuids), _MOST_IN_A_FILTER):
                yield from self._derived(graph, uuids[start : start + _MOST_IN_A_FILTER])

    def _derived(self, graph: str, uuids: Sequence[str]) -> Iterator[Trace]:
        for copy in (each for each in ("edges", "hyperedges", "nodes") if each in self.traced_classes):
            for key, row in self.listing(copy, graph, uuids):
                named = [each for each in row.get(self.sources) or uuids if each in uuids]
                # Shared ones too: whatever else supports them may be erased before they are read back.
                yield from (Trace(each, copy, key) for each in named)
                if not row.get(self.sources):
                    yield from (Trace(each, _UNSOURCED, key) for each in named)
                if copy == "edges" and (first := (row.get(self.sources) or [None])[0]) in uuids:
                    yield Trace(first, "superseded_edges", key)
        for key, row in self.listing("observations", graph, ()):
            evidence = row.get("episode_uuids") or row.get("episode_ids")
            # One that does not name its evidence may rest on any episode.
            yield from (Trace(each, "observations", key) for each in uuids if each in (evidence or uuids))

    def _remaining(self, copy: str, key: str) -> Row | None:
        """Return a traced object's row, unless it is gone or something else supports it."""
        if not (row := self.fetch(copy, key)):
            return None
        is_shared = set(row.get(self.sources) or ()) - self._uuids or row.get(f"{self.sources}_truncated")
        match copy:
            case "superseded_edges":
                return row if is_shared and row.get("expired_at") else None
            case "edges":
                return None if is_shared else row
            case "nodes":  # A node's delete would take its edges with it.
                return None if is_shared or _is_user(row) or self._holds_up_an_edge(key) else row
            case "hyperedges":
                members = (f"{key.partition('/')[0]}/{each['uuid']}" for each in row.get("edges") or ())
                shared = (self.fetch("edges", e) and not self._remaining("edges", e) for e in members)
                return None if any(shared) else row
        return row

    def _holds_up_an_edge(self, node: str) -> bool:
        """Whether the node has an edge that did not come from the chosen episodes alone."""
        own = {each.key for each in self._traces("edges")}
        edges = self.edges_of(node)
        return any(key not in own or set(row.get(self.sources) or ()) - self._uuids for key, row in edges)

    @cached_property
    def _uuids(self) -> set[str]:
        return {each.uuid for each in self.chosen().values()}

    def _traces(self, copy: str, objects: Iterable[ObjectId] | None = None) -> list[Trace]:
        objects = self.query.known | self.query.owners_objects if objects is None else objects
        traces = (Trace(*each.id.split(" ", 2)) for each in objects if each.kind == "trace")
        return [each for each in traces if each.copy == copy and each.episode in self._uuids]


def memory_copies(
    episodes_of: Callable[[SubjectQuery], Episodes], traced: Sequence[str], *more: CopyClass
) -> Sequence[CopyClass]:
    """Return the class of the episodes, the classes that are traced from them, and any `more`."""

    def find(copy: str, query: SubjectQuery) -> ReadResult:
        return episodes_of(query).find(copy)

    def purge(copy: str, query: SubjectQuery) -> None:
        episodes_of(query).purge(copy)

    classes = [
        CopyClass("episodes", lambda query: episodes_of(query).find_episodes(), gives_ids=True),
        *(
            CopyClass(
                name,
                partial(find, name),
                partial(purge, name) if name in ("edges", "nodes") else None,
                after_only=True,
                remedy=_REMEDIES.get(name),
            )
            for name in traced
        ),
        CopyClass(
            "other_objects", lambda q: episodes_of(q).find_others(), after_only=True, remedy=_NOT_AN_EPISODE
        ),
        *more,
    ]
    return copy_classes(lambda query: episodes_of(query).session, classes)


def refusal(error: BaseException) -> Outcome | None:
    """Return the outcome of a delete that has held episodes back, or None for any other error."""
    if not isinstance(error, StillIngesting | NotTraced):
        return None
    return Outcome(Status.INDETERMINATE, error=error_class(error), ended=True)


def _is_user(node: Row) -> bool:
    """Whether a node is the user's own, which is older than any episode and outlives them all."""
    return "User" in (node.get("labels") or ())


def _is_ingesting(episode: Row) -> bool:
    """Whether an episode is not processed yet, nor so old that its ingestion must have failed."""
    if episode.get("processed") is not False:
        return False
    try:
        return datetime.now(UTC) - datetime.fromisoformat(episode["created_at"]) < _LONGEST_INGESTION
    except (KeyError, TypeError, ValueError):
        return True
