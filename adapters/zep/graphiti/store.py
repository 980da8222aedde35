"""The adapter for `graphiti_core.Graphiti`. The subject is the `group_id`.

Graphiti validates the group only for episodes, so an id that is no valid group is looked for too.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from typing import Any, cast

from graphiti_core.errors import GroupIdValidationError
from graphiti_core.helpers import get_default_group_id

from ...calls import Call, Effect, ObjectId, Outcome, Status, error_class
from ...copies import CopyClass, Doubt, ReadResult, SubjectQuery
from ...loop import HomeLoop, running_loop
from ...methods import UNNAMED, Arguments, MethodStore, content, id_text
from ...store import InMemory, Owners, UnsupportedStore
from .databases import Database, Kuzu, LogFilter, Neo4j
from .derived import CLASSES, SUMMARIES
from .episodes import EpisodeErasure
from .falkordb import FalkorDB
from .graph import COMMUNITY, ENTITY, EPISODE, FACT, KINDS, SAGA, Graph, Kind, Row

DEFAULT_GROUP = "(default)"
"""The subject that stands for Graphiti's default group, whose own id is empty on most databases."""

_TESTED_VERSION = re.compile(r"0\.31\.([2-9]|[1-9]\d+)")
_READS = ("search", "search_", "retrieve_episodes", "get_nodes_and_edges_by_episode", "close")
_EPISODE_ADDS = ("add_episode", "add_episode_bulk")
_ID_ARGUMENTS = {
    "uuid": "episode",
    "episode_uuid": "episode",
    "saga_previous_episode_uuid": "episode",
    "saga_id": "saga",
}
_OBJECT_ARGUMENTS = {"source_node": "entity", "target_node": "entity", "edge": "fact", "saga": "saga"}
_DATABASES: dict[str, Callable[[Any], Database]] = {"falkordb": FalkorDB, "kuzu": Kuzu, "neo4j": Neo4j}
_DETAILS = {
    EPISODE: ("name", "source_description"),
    ENTITY: ("summary",),
    FACT: ("name",),
    COMMUNITY: ("name",),
    SAGA: ("summary",),
}
_NAMESPACES = {
    **{f"nodes.{kind}": kind for kind in ("entity", "episode", "community", "saga")},
    "edges.entity": "fact",
    "edges.episodic": "mention",
    "edges.community": "community_member",
    "edges.has_episode": "saga_episode",
    "edges.next_episode": "episode_order",
}
_NAMESPACE_VERBS = {
    "save": Effect.UPDATE,  # It replaces whatever has that id.
    "delete": Effect.DELETE,
    **dict.fromkeys(("get", "load", "retrieve"), Effect.READ),
}

EFFECTS = {
    **dict.fromkeys(_READS, Effect.READ),
    **dict.fromkeys((*_EPISODE_ADDS, "add_triplet"), Effect.WRITE),
    "build_communities": Effect.UPDATE,  # It deletes the old ones first.
    "summarize_saga": Effect.UPDATE,
    "remove_episode": Effect.DELETE,
    "build_indices_and_constraints": Effect.ADMIN,
}


class GraphitiLibrary(MethodStore):
    kind = default_name = "graphiti"
    derives = writes_overwrite = lists_completely = location_is_identity = True
    effects, owner_fields = EFFECTS, ("group_id",)
    parts = ("nodes", "edges", *_NAMESPACES)
    memory_kinds = (EPISODE.name, FACT.name)
    memory_not_covered = ("shared_nodes_and_facts", "other_episodes")
    delete_leaves_copies = True  # `remove_episode` saves again the entities that it spares.

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self.version = version("graphiti-core")
        if not _TESTED_VERSION.fullmatch(self.version):
            raise UnsupportedStore(
                f"Quietus has not been tested with graphiti-core {self.version}, which may keep other types "
                "of node or edge: install 'graphiti-core>=0.31.2,<0.32'"
            )
        database = _DATABASES.get(client.driver.provider.value)
        if not database or client.driver.graph_operations_interface:
            raise UnsupportedStore(
                "this Graphiti driver may keep copies that Quietus cannot read back: "
                "use Graphiti's own driver for Neo4j, FalkorDB or Kuzu"
            )
        self.loop = HomeLoop()
        if running_loop():  # A driver connects as soon as it is made, and so before any governed call.
            self.loop.adopt()
        self._database = database(client.driver)
        self.not_covered = self._database.not_covered
        self._default_ids = ("", get_default_group_id(client.driver.provider))
        self.location, self.on_this_host = self._database.address()
        if isinstance(self._database, Kuzu) and not self.location:
            self.replica, self.volatile = self._database.memory_identity(), True
            self.in_memory = InMemory.ALL_ROWS

    def normalize_subject(self, subject: str) -> str:
        return DEFAULT_GROUP if subject in self._default_ids else subject

    def effect(self, method: str) -> Effect:
        namespace, _, name = method.rpartition(".")
        if namespace in _NAMESPACES:
            return _NAMESPACE_VERBS.get(name.partition("_")[0], Effect.UNCLASSIFIED)
        return super().effect(method)

    def describe(self, method: str, given: Arguments, defaults: Arguments) -> Call:
        if any(isinstance(value, Iterator) for value in given.values()):
            raise UnsupportedStore("Quietus cannot read an iterator without using it up: pass a list")
        effect = self.effect(method)
        groups = list(_groups_named(given))
        foreign = self.foreign_arguments(method, given, "graphiti_core")
        unread = UNNAMED in given or bool(foreign and effect.destroys)
        if method in _EPISODE_ADDS and given.get("group_id") is None:
            groups.append(DEFAULT_GROUP)
            unread = unread or foreign is not None  # An override may find the group elsewhere.
        subjects = tuple(dict.fromkeys(self.normalize_subject(id_text(group)) for group in groups))
        if method in _EPISODE_ADDS and len(subjects) > 1 and isinstance(self._database, FalkorDB):
            raise UnsupportedStore(
                "on FalkorDB this would copy the saga into another group's graph, where no erasure "
                "would find it: use a saga of the episode's own group"
            )
        kind = _NAMESPACES.get(method.rpartition(".")[0])
        objects = tuple(dict.fromkeys(_objects_of(kind, given) if kind else _objects_named(given)))
        anybody = (unread or not (subjects or objects)) and effect is not Effect.ADMIN
        return Call(method, effect, subjects, objects, content(given) if effect.adds else b"", anybody)

    def outcome(self, call: Call, answer: Any) -> Outcome:
        """Name the episodes or the fact that were added. What Graphiti derives has no age of its own."""
        episodes = _listed(getattr(answer, "episode", None) or getattr(answer, "episodes", None))
        facts = [] if hasattr(answer, "episodic_edges") else _listed(getattr(answer, "edges", None))
        made = [
            (ObjectId(kind.name, each.uuid), self.normalize_subject(each.group_id))
            for kind, added in ((EPISODE, episodes), (FACT, facts[:1]))  # The other facts are invalidated.
            for each in added
            if hasattr(each, "group_id")
        ]
        has_one_owner = len({*call.subjects, *(owner for _, owner in made)}) == 1
        return Outcome(Status.APPLIED, tuple(obj for obj, _ in made) if made and has_one_owner else None)

    def failure(self, call: Call, error: BaseException) -> Outcome:
        if call.operation in (*_EPISODE_ADDS, "add") and isinstance(error, GroupIdValidationError):
            return Outcome(Status.REJECTED, error=error_class(error))
        return super().failure(call, error)

    def owners(self, objects: Collection[ObjectId]) -> Owners:
        # An episode, or a fact of one, may be in any group's graph. A call finds the rest in the client's.
        anywhere = any(each.kind == EPISODE.name for each in objects)
        owners: dict[ObjectId, str | None] = {}
        for graph in self.resolve(self._database.every_graph() if anywhere else self._database.graphs()):
            for kind in KINDS:
                if uuids := [obj.id for obj in objects if obj.kind == kind.name]:
                    for uuid, group in self.resolve(graph.groups_of(kind, uuids)).items():
                        subject = None if group is None else self.normalize_subject(group)
                        owners[ObjectId(kind.name, uuid)] = subject
        return owners

    def add(self, text: Any, subject: str, **options: Any) -> Any:
        usual = {"name": "episode", "source_description": "", "reference_time": datetime.now(UTC)}
        group = None if subject == DEFAULT_GROUP else subject
        return self.client.add_episode(episode_body=text, group_id=group, **{**usual, **options})

    def search(self, query: Any, subject: str, **options: Any) -> Any:
        if subject == DEFAULT_GROUP:
            raise UnsupportedStore("Graphiti may read the default group as every group: name a group")
        return self._search(query, subject, options)

    async def _search(self, query: Any, group: str, options: Arguments) -> Any:
        if isinstance(self._database, FalkorDB) and not await self._database.has_graph(group):
            return []  # Graphiti's search would create the graph, and log the query there.
        return await self.client.search(query, group_ids=[group], **options)

    def copies(self) -> Sequence[CopyClass]:
        copies = [CopyClass(e.copy, partial(self._find, e), partial(self._purge, e)) for e in KINDS]
        if isinstance(database := self._database, FalkorDB):
            find, purge = partial(self._find_graphs, database), partial(self._purge_graphs, database)
            copies.append(CopyClass("group_graph", find, purge, residue=True))
        return [*copies, *self._query_log()]

    def delete(self, query: SubjectQuery) -> Outcome:
        query.kept.pop(LogFilter, None)  # Another round follows a late write, which is logged later still.
        for graph in self._graphs(query):
            self.resolve(graph.clear(self._groups(query)))
        return Outcome(Status.APPLIED)

    def memory_copies(self) -> Sequence[CopyClass]:
        return [*(CopyClass(name, partial(self._find_derived, name)) for name in CLASSES), *self._query_log()]

    def delete_memories(self, query: SubjectQuery) -> Outcome:
        if not query.subject:
            return Outcome(Status.REJECTED)
        query.kept.pop(LogFilter, None)
        return Outcome(Status.APPLIED, self.resolve(self._erasure(query).delete()))

    def _groups(self, query: SubjectQuery) -> list[str]:
        return [query.subject, *(self._default_ids if query.subject == DEFAULT_GROUP else ())]

    def _graphs(self, query: SubjectQuery) -> Sequence[Graph]:
        return list(self.resolve(self._database.graphs(self._groups(query))))

    def _find(self, kind: Kind, query: SubjectQuery) -> ReadResult:
        groups = self._groups(query)
        rows = [row for graph in self._graphs(query) for row in self.resolve(_rows(graph, kind, groups))]
        return ReadResult(rows, [ObjectId(kind.name, str(row["id"])) for row in rows])

    def _purge(self, kind: Kind, query: SubjectQuery) -> None:
        """`clear_data` deletes only nodes, so it leaves a group's edge between other groups' nodes."""
        for graph in self._graphs(query):
            self.resolve(graph.remove(kind, self._groups(query)))

    def _find_graphs(self, database: FalkorDB, query: SubjectQuery) -> ReadResult:
        graphs = self.resolve(database.removable_graphs(self._groups(query)))
        return ReadResult([{"name": each.name} for each in graphs])

    def _purge_graphs(self, database: FalkorDB, query: SubjectQuery) -> None:
        self.resolve(database.remove_empty_graphs(self._groups(query)))

    def _erasure(self, query: SubjectQuery) -> EpisodeErasure:
        erasure = EpisodeErasure(self._database, self._groups(query), query)
        return cast(EpisodeErasure, query.kept.setdefault(EpisodeErasure, erasure))

    def _find_derived(self, copy: str, query: SubjectQuery) -> ReadResult:
        if query.subject:
            return cast(ReadResult, self.resolve(self._erasure(query).find(copy)))
        # An id that nobody knows may be that of a fact or an episode which was deleted past Quietus.
        if not (unknown := query.ids("memory")) or copy in SUMMARIES:
            return ReadResult(doubt=Doubt.NOT_BY_ID)
        as_any_kind = [ObjectId(kind.name, key) for kind in KINDS for key in unknown]
        exists = copy == CLASSES[0] and self.owners(as_any_kind)
        return ReadResult(doubt=Doubt.WHOLE_SUBJECTS_ONLY if exists else None)

    def _query_log(self) -> list[CopyClass]:
        copy = CopyClass("query_log", self._find_logged, self._purge_logs, after_only=True, residue=True)
        return [copy] if self._database.logs_queries else []

    def _log_filter(self, query: SubjectQuery) -> LogFilter:
        derived = query.kept[EpisodeErasure].ids if EpisodeErasure in query.kept else ()
        return LogFilter(self._groups(query), {*(each.id for each in query.known), *derived})

    def _find_logged(self, query: SubjectQuery) -> ReadResult:
        if not query.subject:
            return ReadResult()
        subject = query.kept.get(LogFilter) or self._log_filter(query)
        return ReadResult(self.resolve(self._database.logged_queries(subject)))

    def _purge_logs(self, query: SubjectQuery) -> None:
        if not query.subject:
            return
        if LogFilter not in query.kept:  # One wait is enough for all the writes that came before the delete.
            self.resolve(self._database.await_logs(self._groups(query), query.deadline))
            query.kept[LogFilter] = self._log_filter(query)
        self.resolve(self._database.purge_logs(query.kept[LogFilter]))


async def _rows(graph: Graph, kind: Kind, groups: Sequence[str]) -> list[Row]:
    """Return the rows that an export shows. Drift compares their text, and not their `details`."""
    if kind not in _DETAILS:
        return await graph.rows(kind, groups)
    read = graph.rows_with_attributes if kind in (ENTITY, FACT) else graph.rows
    rows = await read(kind, groups, **{name: f"x.{name}" for name in _DETAILS[kind]})
    return [{"id": row.pop("id"), "text": row.pop("text"), "details": row} for row in rows]


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def _groups_named(given: Arguments) -> Iterator[Any]:
    for name, value in given.items():
        for each in _listed(value):
            if name in ("group_id", "group_ids"):
                yield each
            elif (group := getattr(each, "group_id", None)) is not None:
                yield group


def _objects_of(kind: str, given: Arguments) -> Iterator[ObjectId]:
    """Yield the objects passed to a namespace such as `nodes.entity`, which are all of one kind."""
    for name in ("node", "nodes", "edge", "edges", "uuids"):
        yield from (ObjectId(kind, id_text(getattr(each, "uuid", each))) for each in _listed(given.get(name)))


def _objects_named(given: Arguments) -> Iterator[ObjectId]:
    """Yield the objects that a call names. Graphiti finds them by id, whatever group the call gives."""
    for name, value in given.items():
        if name in _ID_ARGUMENTS and value is not None:
            yield ObjectId(_ID_ARGUMENTS[name], id_text(value))
        elif name in _OBJECT_ARGUMENTS and hasattr(value, "uuid"):
            yield ObjectId(_OBJECT_ARGUMENTS[name], id_text(value.uuid))
        elif name == "bulk_episodes":
            uuids = (getattr(episode, "uuid", None) for episode in _listed(value))
            yield from (ObjectId("episode", id_text(uuid)) for uuid in uuids if uuid)
