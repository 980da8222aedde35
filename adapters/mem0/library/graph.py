"""The graph store of Mem0 before version 2. Each node has a `user_id`, and each relation joins two nodes.

Mem0's own `get_all` lists only relations, so a node that has none is found only by a query. A graph that
Quietus cannot query is deleted through Mem0, and never shown to be empty.
"""

import weakref
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from ...copies import CopyClass, Doubt, ReadResult, SubjectQuery
from ..backends import vectors

_KUZU, _NEO4J, _MEMGRAPH = (f"mem0.memory.{each}_memory" for each in ("kuzu", "graph", "memgraph"))
_NO_USER = "user"
"""The id under which Mem0 also files the nodes of an add that has only an agent or a run."""
_RELATIONS_SHOWN = 10_000
_KUZU_FILE = (
    "Kuzu keeps the bytes of deleted nodes in its file, which Quietus cannot rewrite. Copy the graph to a "
    "new file with `EXPORT DATABASE` and destroy the old one. For verified receipts, use Neo4j or Memgraph"
)
_NO_QUERY = "Quietus cannot list this graph store's nodes. For verified receipts, use Neo4j or Memgraph"

_in_memory: weakref.WeakKeyDictionary[Any, Hashable] = weakref.WeakKeyDictionary()
"""This process's in-memory graphs, each with its instance."""


def graph_store_of(client: Any) -> Any:
    return getattr(client, "graph", None) if getattr(client, "enable_graph", False) else None


class Graph:
    def __init__(self, client: Any, instance: Hashable, *, is_tested: bool) -> None:
        """`instance` is the same for all clients whose erasures stand for each other."""
        self.store, self._instance, self._is_tested = graph_store_of(client), instance, is_tested
        modules = [each.__module__ for each in type(self.store).__mro__]
        self._module = next((each for each in modules if each in (_KUZU, _NEO4J, _MEMGRAPH)), None)
        settings = client.config.graph_store
        path = str(self.store.db.database_path) if self._module == _KUZU else None
        self.is_in_memory = path in ("", ":memory:")
        self._file = Path(path).resolve() if path and not self.is_in_memory else None
        self.location = "" if self.is_in_memory else str(self._file or _address(settings))
        self.keeps = () if self._module == _KUZU else ("database_server_storage",)
        self.never_verified = _KUZU_FILE if self._file else None if self._module else _NO_QUERY
        if self.is_in_memory:
            _in_memory[self.store] = instance

    def copies(self) -> list[CopyClass]:
        return [CopyClass("graph", self._find, self._purge), *self._file_bytes()]

    def memory_copies(self) -> list[CopyClass]:
        return [CopyClass("graph", self._find_selected), *self._file_bytes()]

    def users(self) -> set[str]:
        query = f"MATCH (n{self._label}) WHERE n.user_id IS NOT NULL RETURN DISTINCT n.user_id AS owner"
        return {str(row["owner"]) for row in self._run(query, {})} if self._module else set()

    def has_nodes(self) -> bool:
        return not self._module or bool(self._run(f"MATCH (n{self._label}) RETURN 1 AS one LIMIT 1", {}))

    def _file_bytes(self) -> list[CopyClass]:
        unread = ReadResult(doubt=Doubt.NO_READ_BACK)
        return [CopyClass("graph_bytes", lambda _: unread, residue=True, remedy=_KUZU_FILE)] * bool(
            self._file
        )

    def _find(self, query: SubjectQuery) -> ReadResult:
        if not self._module:
            relations = self.store.get_all({"user_id": query.subject}, _RELATIONS_SHOWN)
            return ReadResult(relations, doubt=Doubt.NO_READ_BACK)
        nodes, ids = self._nodes_of(query.subject)
        names = self._run(f"{nodes} RETURN n.name AS name", ids)
        links = "MATCH (n)-[r]->(m) RETURN n.name AS source, {} AS relationship, m.name AS target"
        relations = self._run(
            f"{nodes} {links.format('r.name' if self._module == _KUZU else 'type(r)')}", ids
        )
        return ReadResult([*names, *relations])

    def _find_selected(self, query: SubjectQuery) -> ReadResult:
        """No node says which memory it came from, so only a subject without nodes is shown to have none."""
        if query.subject and not (found := self._find(query)).rows:
            return found
        return ReadResult(doubt=Doubt.NOT_BY_ID)

    def _purge(self, query: SubjectQuery) -> None:
        is_shared_id = query.subject == _NO_USER
        if self._module:
            nodes, ids = self._nodes_of(query.subject)
            surely_theirs = " AND n.agent_id IS NULL AND n.run_id IS NULL" * is_shared_id
            self._run(f"{nodes}{surely_theirs} DETACH DELETE n", ids)
        elif self._is_tested and not is_shared_id:
            self.store.delete_all({"user_id": query.subject})

    @property
    def _label(self) -> str:
        """Return the label by which Mem0 itself tells its nodes. On Neo4j it may have none."""
        return str(self.store.node_label) if self._module == _NEO4J else ":Entity"

    def _nodes_of(self, subject: str) -> tuple[str, dict[str, Any]]:
        number = None if self._module == _KUZU else vectors.as_number(subject)  # Kuzu's column is text.
        ids = [subject] if number is None else [subject, number]
        return f"MATCH (n{self._label}) WHERE n.user_id IN $ids", {"ids": ids}

    def _run(self, query: str, parameters: dict[str, Any]) -> list[Any]:
        if self._module != _KUZU:
            return list(self.store.graph.query(query, params=parameters))
        stores = [self.store]
        if self.is_in_memory:
            stores = [each for each, instance in list(_in_memory.items()) if instance == self._instance]
        return [row for each in stores for row in each.kuzu_execute(query, parameters)]


def _address(settings: Any) -> str:
    return vectors.address(settings.provider, settings.config) + str(getattr(settings.config, "database", ""))
