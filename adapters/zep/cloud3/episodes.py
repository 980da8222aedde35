"""Zep Cloud 3's calls for erasing an episode. A graph is named by its user, and a message by its episode."""

from collections.abc import Iterable, Iterator, Sequence

from ...calls import ObjectId
from ...copies import SubjectQuery
from ...http.api import Api
from ..cloud_common.episodes import Episode, Episodes
from ..cloud_common.session import Row
from .calls import GRAPH_PATHS, Zep

_KINDS = {"edges": "edge", "superseded_edges": "edge", "nodes": "node", "observations": "observation"}


class Episodes3(Episodes):
    traced_classes = ("edges", "superseded_edges", "nodes", "observations", "messages", "thread_summaries")
    sources = "episodes"

    def __init__(self, api: Api, query: SubjectQuery) -> None:
        self._zep = Zep(api, query)
        super().__init__(self._zep.session)

    def chosen(self) -> dict[ObjectId, Episode]:
        self._zep.require_project()
        objects = (each for each in sorted(self.query.known) if each.kind in ("episode", "memory"))
        return {each: Episode(each.id, self.query.subject or None) for each in objects}

    def get(self, episode: Episode) -> Row | None:
        return self._zep.graph_object("episode", episode.uuid)

    def delete(self, episode: Episode) -> None:
        self._zep.remove("graph/episodes", episode.uuid)

    def listing(self, copy: str, graph: str, uuids: Sequence[str]) -> Iterable[tuple[str, Row]]:
        filters = {"episode_uuids": list(uuids)} if uuids else {}
        return ((row["uuid"], row) for row in self._zep.listing(f"{_KINDS[copy]}/user", graph, **filters))

    def containers(self, episode: Episode, row: Row | None) -> Iterator[tuple[str, str]]:
        if row is None:  # Something else has deleted the episode, or it never had one.
            threads = self._threads_with(episode.uuid)
        else:
            threads = [row["thread_id"]] if row.get("thread_id") else []
        for thread in threads:
            yield "messages", f"{episode.uuid} {thread}"
            yield "thread_summaries", thread

    def fetch(self, copy: str, key: str) -> Row | None:
        if copy == "messages":
            uuid, _, thread = key.partition(" ")
            return next((row for row in self._zep.messages(thread) if row["uuid"] == uuid), None)
        if copy == "thread_summaries":
            return self._zep.summary(key)
        return self._zep.graph_object(_KINDS[copy], key)

    def remove(self, copy: str, key: str) -> None:
        self._zep.remove(f"graph/{GRAPH_PATHS[_KINDS[copy]]}", key)

    def edges_of(self, node: str) -> Iterable[tuple[str, Row]]:
        edges = self._zep.listing("edge/user", self.query.subject, connected_node_uuids=[node])
        return ((row["uuid"], row) for row in edges)

    def others_named(self, key: str) -> Iterator[Row | None]:
        yield from (self._zep.graph_object(kind, key) for kind in GRAPH_PATHS if kind != "episode")
        yield self._zep.thread_page(key)
        yield self._zep.get("users/{}", key)

    def _threads_with(self, message: str) -> list[str]:
        """Return the owner's thread that has a message, unless an earlier attempt has traced it."""
        if self.was_traced(message):
            return []
        threads = sorted(each.id for each in self.query.owners_objects if each.kind == "thread")
        return [each for each in threads if self.fetch("messages", f"{message} {each}")]
