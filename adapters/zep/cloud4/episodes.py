"""Zep Cloud 4's calls for erasing an episode, which is named as `GRAPH/UUID`, or as `THREAD/UUID`."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from ...calls import ObjectId
from ...copies import CopyClass, Doubt, ReadResult, SubjectQuery
from ...http.api import Api
from ..cloud_common.episodes import Episode, Episodes
from ..cloud_common.session import Row
from .calls import CHILD_KINDS, Zep
from .reads import SHOW_HIDDEN

_SUMMARIES = {"thread_summaries": "thread_uuid", "document_summaries": "document_id"}
"""By class: the field that both an episode and its summary have."""
_NAME_THE_PARENT = "Zep Cloud 4 finds no episode by its UUID alone. Give it as GRAPH/UUID or THREAD/UUID"


class Episodes4(Episodes):
    traced_classes = (
        *("edges", "superseded_edges", "hyperedges", "nodes", "observations", "messages"),
        *_SUMMARIES,
    )
    sources = "episode_uuids"

    def __init__(self, api: Api, query: SubjectQuery) -> None:
        self._zep = Zep(api, query)
        super().__init__(self._zep.session)

    def chosen(self) -> dict[ObjectId, Episode]:
        self._zep.project()
        found = {}
        for each in sorted(self.query.known):
            parent, _, uuid = each.id.partition("/")
            if each.kind == "message" and uuid:
                found[each] = Episode(uuid, self._graph_of(parent), parent)
            elif each.kind in ("episode", "memory") and uuid:
                found[each] = Episode(uuid, parent)
        return found

    def get(self, episode: Episode) -> Row | None:
        return self._zep.get("episode", f"{episode.graph}/{episode.uuid}") if episode.graph else None

    def delete(self, episode: Episode) -> None:
        self.remove("episodes", f"{episode.graph}/{episode.uuid}")

    def listing(self, copy: str, graph: str, uuids: Sequence[str]) -> Iterable[tuple[str, Row]]:
        filters = {"episode_uuids": list(uuids)} if uuids else {}
        return self._zep.children(CHILD_KINDS[copy], graph, **filters).items()

    def containers(self, episode: Episode, row: Row | None) -> Iterator[tuple[str, str]]:
        fields = {"thread_uuid": episode.thread, **{name: each for name, each in (row or {}).items() if each}}
        if fields["thread_uuid"]:
            yield "messages", f"{fields['thread_uuid']}/{episode.uuid}"
        for copy, field in _SUMMARIES.items():
            if fields.get(field) and episode.graph:
                yield copy, f"{episode.graph}/{fields[field]}"

    def fetch(self, copy: str, key: str) -> Row | None:
        if copy not in _SUMMARIES:
            return self._zep.get(CHILD_KINDS[copy.removeprefix("superseded_")].kind, key)
        graph, _, name = key.partition("/")
        summaries = self._zep.children(CHILD_KINDS[copy], graph).values()
        return next((row for row in summaries if row.get(_SUMMARIES[copy]) == name), None)

    def remove(self, copy: str, key: str) -> None:
        self._zep.remove(CHILD_KINDS[copy].kind, key)

    def edges_of(self, node: str) -> Iterable[tuple[str, Row]]:
        graph, _, uuid = node.partition("/")
        return self._zep.children(CHILD_KINDS["edges"], graph, connected_node_uuids=[uuid]).items()

    def others_named(self, key: str) -> Iterable[Row | None]:
        kinds = (each.kind for each in CHILD_KINDS.values() if each.addressable and each.kind != "episode")
        return [self._zep.get(kind, key) for kind in kinds] if "/" in key else ()

    def await_deletes(self) -> None:
        self._zep.await_deletes()

    def hidden(self) -> ReadResult:
        """Doubt the episodes that a content policy has flagged, unless Zep gave them before their delete."""
        unseen = [each for each in self.chosen().values() if each.graph and not self.was_shown(each.uuid)]
        flagged = (f"{e.graph}/{e.uuid}" in self._zep.flagged_episodes(e.graph or "") for e in unseen)
        return ReadResult(doubt=Doubt.NO_READ_BACK if any(flagged) else None)

    def unaddressed(self) -> ReadResult:
        if any(each.kind == "memory" and "/" not in each.id for each in self.query.known):
            return ReadResult(doubt=Doubt.NO_READ_BACK)
        unseen = (each for each in self.chosen().values() if not self.was_shown(each.uuid))
        threads = {(each.graph, each.thread) for each in unseen if each.graph and each.thread}
        return ReadResult(doubt=Doubt.NOT_BY_ID if any(self._has_strays(*e) for e in threads) else None)

    def _has_strays(self, graph: str, thread: str) -> bool:
        """Whether an episode of the thread has no message's UUID, so that it may be any message's."""
        episodes = self._zep.children(CHILD_KINDS["episodes"], graph).values()
        keys = {f"{thread}/{row['uuid']}" for row in episodes if row.get("thread_uuid") == thread}
        return bool(keys and keys - self._zep.children(CHILD_KINDS["messages"], thread).keys())

    def _graph_of(self, thread: str) -> str | None:
        user = self._zep.user_named(self.query.subject) if self.query.subject else None
        return (user or self._zep.get("thread", thread) or {}).get("graph_uuid")


def unreadable(episodes_of: Callable[[SubjectQuery], Episodes4]) -> list[CopyClass]:
    """Return the classes that say when an episode cannot be looked for."""
    return [
        CopyClass("hidden_episodes", lambda q: episodes_of(q).hidden(), after_only=True, remedy=SHOW_HIDDEN),
        CopyClass(
            "memories", lambda q: episodes_of(q).unaddressed(), after_only=True, remedy=_NAME_THE_PARENT
        ),
    ]
