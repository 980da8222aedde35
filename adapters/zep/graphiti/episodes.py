"""Erasing chosen episodes and facts, with what came from them.

Graphiti's `remove_episode` is not used. It leaves communities and sagas' summaries, calls the model, keeps
an old summary if that call fails, and on FalkorDB looks in the wrong graph.

An episode is the only way to find what came from it. So it goes last, once the rest is seen to be gone, and
an erasure that stops half way can be repeated.
"""

from collections.abc import Sequence

from ...calls import ObjectId
from ...copies import Doubt, ReadResult, SubjectQuery
from .databases import Database
from .derived import CLASSES, Derived, Snapshot, trace
from .graph import COMMUNITY, COMMUNITY_MEMBER, ENTITY, EPISODE, FACT, MENTION, SAGA, SAGA_EPISODE, Graph, Row

_NO_SUMMARY = {"summary": "", "last_summarized_at": None, "last_summarized_episode_valid_at": None}
"""Without its marks, `summarize_saga` starts again from the first episode."""


class EpisodeErasure:
    """One attempt. It keeps what it traced, since the read-back can no longer follow the links."""

    def __init__(self, database: Database, groups: Sequence[str], query: SubjectQuery) -> None:
        self._database, self._groups = database, groups
        self._episodes, self._facts = query.ids(EPISODE.name), query.ids(FACT.name)
        self._traced = {each.id for each in query.erased_before}
        self._derived: list[Derived] = []
        self._reading: dict[str, ReadResult] = {}

    @property
    def ids(self) -> set[str]:
        return {key for each in self._derived for key in each.ids}

    async def find(self, copy: str) -> ReadResult:
        """Return what is left in one class. The classes share a reading, and each takes from it once."""
        if copy == CLASSES[0] or copy not in self._reading:
            self._reading = {}
            self._reading = await self._read()
        return self._reading.pop(copy)

    async def delete(self) -> tuple[ObjectId, ...]:
        """Return the episodes and facts that were deleted, with all that came from them."""
        deleted: list[ObjectId] = []
        for graph in await self._database.graphs(self._groups):
            snapshot = await self._snapshot(graph)
            found = self._trace(snapshot)
            if any(found.left_in(snapshot).values()) and await self._delete(graph, found):
                deleted += [ObjectId(EPISODE.name, key) for key in found.episodes & snapshot.episodes.keys()]
                deleted += [ObjectId(FACT.name, key) for key in found.facts]
        return tuple(deleted)

    async def _delete(self, graph: Graph, found: Derived) -> bool:
        await graph.remove(COMMUNITY, self._groups, found.communities)
        for key in found.sagas:
            await graph.update(SAGA, {"id": key}, _NO_SUMMARY)
        for rewrite in found.shared_entities.values():
            await graph.update(ENTITY, *rewrite)
        if not await self._are_gone(graph, found, "communities", "saga_summaries", "entity_summaries"):
            return False
        await graph.remove(ENTITY, self._groups, found.entities)
        if not await self._are_gone(graph, found, "entities"):
            return False
        for rewrite in found.shared_facts.values():
            await graph.update(FACT, *rewrite)
        await graph.remove(FACT, self._groups, found.facts)
        if not await self._are_gone(graph, found, "facts"):
            return False
        await graph.remove(EPISODE, self._groups, found.episodes)
        return True

    async def _are_gone(self, graph: Graph, found: Derived, *classes: str) -> bool:
        left = found.left_in(await self._snapshot(graph))
        return not any(left[name] for name in classes)

    def _trace(self, snapshot: Snapshot) -> Derived:
        self._traced |= (self._episodes & snapshot.episodes.keys()) | (self._facts & snapshot.facts.keys())
        if (found := trace(snapshot, self._episodes, self._facts)) not in self._derived:
            self._derived.append(found)
        return found

    async def _read(self) -> dict[str, ReadResult]:
        snapshots = [await self._snapshot(each) for each in await self._database.graphs(self._groups)]
        left: dict[str, dict[str, Row]] = {name: {} for name in CLASSES}
        for snapshot in snapshots:
            self._trace(snapshot)
            for found in self._derived:
                for name, rows in found.left_in(snapshot).items():
                    left[name].update((row["id"], row) for row in rows)
        # What came from an episode or a fact that something else removed may be in any of these.
        untraced = (self._episodes | self._facts) - self._traced
        may_hold = {
            "entity_summaries": any(each.entities for each in snapshots),
            "communities": any(each.communities for each in snapshots),
            "saga_summaries": bool(self._episodes - self._traced)
            and any(row["summary"] for each in snapshots for row in each.sagas.values()),
        }
        chosen = {"episodes": (EPISODE.name, self._episodes), "facts": (FACT.name, self._facts)}
        results = {}
        for name, by_id in left.items():
            kind, ids = chosen.get(name, ("", set()))
            objects = [ObjectId(kind, key) for key in ids & by_id.keys()]
            doubt = Doubt.NOT_BY_ID if untraced and may_hold.get(name) else None
            results[name] = ReadResult(list(by_id.values()), objects, doubt)
        return results

    async def _snapshot(self, graph: Graph) -> Snapshot:
        groups = self._groups
        return Snapshot(
            _by_id(await graph.rows(EPISODE, groups)),
            _by_id(
                await graph.rows_with_attributes(
                    FACT, groups, episodes="x.episodes", holds="x.invalid_at IS NULL"
                )
            ),
            _by_id(await graph.rows_with_attributes(ENTITY, groups, summary="x.summary")),
            _by_id(await graph.rows(COMMUNITY, groups)),
            _by_id(await graph.rows(SAGA, groups, summary="x.summary")),
            await graph.links(MENTION, ENTITY, groups),
            await graph.fact_ends(groups),
            await graph.links(COMMUNITY_MEMBER, ENTITY, groups),
            await graph.links(SAGA_EPISODE, EPISODE, groups),
        )


def _by_id(rows: Sequence[Row]) -> dict[str, Row]:
    return {row["id"]: row for row in rows}
