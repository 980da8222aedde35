"""The adapter for `graphiti_core.Graphiti`. The subject is the `group_id`.

Graphiti validates the group only for episodes, so an id that is no valid group is looked for too.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from typing import Any

from graphiti_core.errors import GroupIdValidationError
from graphiti_core.helpers import get_default_group_id

from ...calls import Call, Effect, ObjectId, Outcome, Status, error_class
from ...copies import CopyClass, ReadResult, SubjectQuery
from ...loop import HomeLoop
from ...methods import UNNAMED, Arguments, MethodStore, content, id_text
from ...store import NOT_COVERED, InMemory, Owners, UnsupportedStore
from .graph import KINDS, Graph, Kind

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
_RESULTS = {"episode": "episode", "episodes": "episode", "nodes": "entity", "edges": "fact"}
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
    derives = lists_completely = location_is_identity = True
    effects = EFFECTS
    parts = ("nodes", "edges", *_NAMESPACES)
    not_covered = (*NOT_COVERED, "database_storage")
    delete_leaves_copies = True  # `remove_episode` saves again the entities that it spares.

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self.version = version("graphiti-core")
        if not _TESTED_VERSION.fullmatch(self.version):
            raise UnsupportedStore(
                f"Quietus has not been tested with graphiti-core {self.version}, which may keep other types "
                "of node or edge: install 'graphiti-core>=0.31.2,<0.32'"
            )
        self.loop = HomeLoop()
        self._graph = Graph(client.driver)
        self._default_ids = ("", get_default_group_id(client.driver.provider))
        self.location, self.on_this_host = self._graph.address()
        if not self.location:
            self.replica, self.volatile = self._graph.memory_identity(), True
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
        kind = _NAMESPACES.get(method.rpartition(".")[0])
        objects = tuple(dict.fromkeys(_objects_of(kind, given) if kind else _objects_named(given)))
        anybody = (unread or not (subjects or objects)) and effect is not Effect.ADMIN
        return Call(method, effect, subjects, objects, content(given) if effect.adds else b"", anybody)

    def outcome(self, call: Call, answer: Any) -> Outcome:
        made = [
            (ObjectId(kind, each.uuid), self.normalize_subject(each.group_id))
            for field, kind in _RESULTS.items()
            for each in _listed(getattr(answer, field, None))
            if hasattr(each, "group_id")
        ]
        has_one_owner = len({*call.subjects, *(owner for _, owner in made)}) == 1
        return Outcome(Status.APPLIED, tuple(obj for obj, _ in made) if made and has_one_owner else None)

    def failure(self, call: Call, error: BaseException) -> Outcome:
        if call.operation in (*_EPISODE_ADDS, "add") and isinstance(error, GroupIdValidationError):
            return Outcome(Status.REJECTED, error=error_class(error))
        return super().failure(call, error)

    def owners(self, objects: Collection[ObjectId]) -> Owners:
        owners: dict[ObjectId, str | None] = {}
        for kind in KINDS:
            if uuids := [obj.id for obj in objects if obj.kind == kind.name]:
                for uuid, group in self.resolve(self._graph.groups_of(kind, uuids)).items():
                    owners[ObjectId(kind.name, uuid)] = (
                        None if group is None else self.normalize_subject(group)
                    )
        return owners

    def add(self, text: Any, subject: str, **options: Any) -> Any:
        usual = {"name": "episode", "source_description": "", "reference_time": datetime.now(UTC)}
        group = None if subject == DEFAULT_GROUP else subject
        return self.client.add_episode(episode_body=text, group_id=group, **{**usual, **options})

    def search(self, query: Any, subject: str, **options: Any) -> Any:
        if subject == DEFAULT_GROUP:
            raise UnsupportedStore("Graphiti may read the default group as every group: name a group")
        return self.client.search(query, group_ids=[subject], **options)

    def copies(self) -> Sequence[CopyClass]:
        return [CopyClass(kind.copy, partial(self._find, kind), partial(self._purge, kind)) for kind in KINDS]

    def delete(self, query: SubjectQuery) -> Outcome:
        self.resolve(self._graph.clear(self._groups(query)))
        return Outcome(Status.APPLIED)

    def _groups(self, query: SubjectQuery) -> list[str]:
        return [query.subject, *(self._default_ids if query.subject == DEFAULT_GROUP else ())]

    def _find(self, kind: Kind, query: SubjectQuery) -> ReadResult:
        rows = self.resolve(self._graph.rows(kind, self._groups(query)))
        return ReadResult(rows, [ObjectId(kind.name, str(row["id"])) for row in rows])

    def _purge(self, kind: Kind, query: SubjectQuery) -> None:
        self.resolve(self._graph.remove(kind, self._groups(query)))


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
