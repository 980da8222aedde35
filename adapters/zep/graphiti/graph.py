"""Reading and deleting in Graphiti's database, with Quietus's own queries.

Graphiti's getters are not used: they skip an edge that has lost an end, and on FalkorDB they look in one
graph only. A group is always a query's parameter, never a part of its text, so any id is safe to look
for.
"""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ...locality import is_this_host
from ...store import UnsupportedStore


class Kind(NamedTuple):
    """One type of node or edge."""

    copy: str
    name: str
    label: str
    text: str | None = None
    is_edge: bool = False


KINDS = (
    Kind("episodes", "episode", "Episodic", "content"),
    Kind("entities", "entity", "Entity", "name"),
    Kind("facts", "fact", "RELATES_TO", "fact", is_edge=True),
    Kind("communities", "community", "Community", "summary"),
    Kind("sagas", "saga", "Saga", "name"),
    Kind("mentions", "mention", "MENTIONS", is_edge=True),
    Kind("community_members", "community_member", "HAS_MEMBER", is_edge=True),
    Kind("saga_episodes", "saga_episode", "HAS_EPISODE", is_edge=True),
    Kind("episode_order", "episode_order", "NEXT_EPISODE", is_edge=True),
)

_FALKOR_DEFAULT_GRAPH = "default_db"
_in_memory: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


class Graph:
    def __init__(self, driver: Any) -> None:
        self._driver, self._provider = driver, driver.provider.value
        if self._provider not in ("neo4j", "falkordb", "kuzu") or driver.graph_operations_interface:
            raise UnsupportedStore(
                "this Graphiti driver may keep copies that Quietus cannot read back: "
                "use Graphiti's own driver for Neo4j, FalkorDB or Kuzu"
            )

    def address(self) -> tuple[str | None, bool]:
        """Return the database's location, which is None if it is in memory, and whether it is local."""
        driver = self._driver
        if self._provider == "kuzu":
            path = driver.db.database_path
            return None if path in ("", ":memory:") else f"kuzu:{Path(path).resolve()}", True
        if self._provider == "neo4j":
            address = driver.client._pool.address
            return f"neo4j:{address}/{driver._database}", is_this_host(address.host)
        server = driver.client.connection.connection_pool.connection_kwargs
        address = server.get("path") or f"{server.get('host')}:{server.get('port')}"
        return f"falkordb:{address}/{driver._database}", is_this_host(server.get("host") or "localhost")

    def memory_identity(self) -> str:
        return _in_memory.setdefault(self._driver.db, secrets.token_hex(16))

    async def rows(self, kind: Kind, groups: Sequence[str]) -> list[dict[str, Any]]:
        text = f", x.{kind.text} AS text" if kind.text else ""
        query = f"{self._match(kind)} WHERE x.group_id IN $group_ids RETURN x.uuid AS id{text} ORDER BY id"
        return [
            dict(row)
            for driver in await self._drivers(groups)
            for row in (await driver.execute_query(query, group_ids=list(groups)))[0]
        ]

    async def groups_of(self, kind: Kind, uuids: Sequence[str]) -> dict[str, str | None]:
        """Return each object's group, from the client's own graph, where the client looks ids up."""
        query = f"{self._match(kind)} WHERE x.uuid IN $uuids RETURN x.uuid AS id, x.group_id AS group_id"
        rows = (await self._driver.execute_query(query, uuids=list(uuids)))[0]
        return {row["id"]: row["group_id"] for row in rows}

    async def clear(self, groups: Sequence[str]) -> None:
        from graphiti_core.utils.maintenance.graph_data_operations import clear_data

        for driver in await self._drivers(groups):
            await clear_data(driver, list(groups))  # Always a list: None would empty the database.

    async def remove(self, kind: Kind, groups: Sequence[str]) -> None:
        """Delete the groups' nodes or edges of one kind.

        `clear_data` deletes only nodes, so it leaves a group's edge between other groups' nodes.
        """
        verb = "DELETE" if self._stored(kind).is_edge else "DETACH DELETE"
        for driver in await self._drivers(groups):
            await driver.execute_query(
                f"{self._match(kind)} WHERE x.group_id IN $group_ids {verb} x", group_ids=list(groups)
            )

    def _stored(self, kind: Kind) -> Kind:
        """Return a kind as this database stores it. Kuzu keeps a fact as a node between two empty edges."""
        as_node = self._provider == "kuzu" and kind.name == "fact"
        return kind._replace(label="RelatesToNode_", is_edge=False) if as_node else kind

    def _match(self, kind: Kind) -> str:
        kind = self._stored(kind)
        return f"MATCH ()-[x:{kind.label}]->()" if kind.is_edge else f"MATCH (x:{kind.label})"

    async def _drivers(self, groups: Sequence[str]) -> list[Any]:
        """Return a driver for each graph that may hold the groups' data.

        On FalkorDB an episode goes to its group's own graph, and a triplet to the client's.
        """
        driver = self._driver
        if self._provider != "falkordb":
            return [driver]
        # Querying a missing graph would create it, named after the subject.
        existing = set(await driver.client.list_graphs())
        names = existing & {driver._database, _FALKOR_DEFAULT_GRAPH, *groups}
        return [driver.with_database(name) for name in sorted(names)]
