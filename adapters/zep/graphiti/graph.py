"""Reading and changing one graph, with Quietus's own queries.

Graphiti's getters are not used: they skip an edge that has lost an end, and on FalkorDB they look in one
graph only. A group is always a query's parameter, never a part of its text, so any id is safe to look
for. Each parameter that tells of a subject is inside a list, which Neo4j's query collector does not keep.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

Row = dict[str, Any]


class Kind(NamedTuple):
    """One type of node or edge."""

    copy: str
    name: str
    label: str
    text: str | None = None
    is_edge: bool = False


EPISODE = Kind("episodes", "episode", "Episodic", "content")
ENTITY = Kind("entities", "entity", "Entity", "name")
FACT = Kind("facts", "fact", "RELATES_TO", "fact", is_edge=True)
COMMUNITY = Kind("communities", "community", "Community", "summary")
SAGA = Kind("sagas", "saga", "Saga", "name")
MENTION = Kind("mentions", "mention", "MENTIONS", is_edge=True)
COMMUNITY_MEMBER = Kind("community_members", "community_member", "HAS_MEMBER", is_edge=True)
SAGA_EPISODE = Kind("saga_episodes", "saga_episode", "HAS_EPISODE", is_edge=True)
EPISODE_ORDER = Kind("episode_order", "episode_order", "NEXT_EPISODE", is_edge=True)
KINDS = (EPISODE, ENTITY, FACT, COMMUNITY, SAGA, MENTION, COMMUNITY_MEMBER, SAGA_EPISODE, EPISODE_ORDER)

_SHARED_FIELDS = ("uuid", "name", "group_id", "created_at")
_OWN_FIELDS = {
    ENTITY: (*_SHARED_FIELDS, "summary", "name_embedding", "labels"),
    FACT: (
        *_SHARED_FIELDS,
        *("fact", "fact_embedding", "episodes", "expired_at", "valid_at", "invalid_at", "reference_time"),
        *("source_uuid", "target_uuid", "source_node_uuid", "target_node_uuid"),
    ),
}
"""Graphiti's own properties. Any other is an attribute, from the application's own types."""


class Graph:
    """A graph in Neo4j. The other databases' classes override what differs."""

    _TO_FACT = "-[x:RELATES_TO]-()"

    def __init__(self, driver: Any) -> None:
        self._driver = driver

    async def select(self, match: str, columns: Mapping[str, str], **parameters: Any) -> list[Row]:
        """Return every row of a match. `columns` maps each name to its expression."""
        returned = ", ".join(f"{expression} AS `{name}`" for name, expression in columns.items())
        answer = await self._driver.execute_query(f"{match} RETURN {returned}", **parameters)
        return [dict(row) for row in answer[0]]

    async def change(self, query: str, **parameters: Any) -> None:
        await self._driver.execute_query(query, **parameters)

    async def rows(self, kind: Kind, groups: Sequence[str], **columns: str) -> list[Row]:
        """Return the groups' objects of one kind: each one's `id`, its `text` if any, and more `columns`."""
        columns = {"id": "x.uuid", **({"text": f"x.{kind.text}"} if kind.text else {}), **columns}
        rows = await self.select(self._of_groups(kind), columns, group_ids=list(groups))
        return sorted(rows, key=lambda row: str(row["id"]))

    async def rows_with_attributes(self, kind: Kind, groups: Sequence[str], **columns: str) -> list[Row]:
        """Return the rows of entities or facts, each with its `attributes`."""
        pairs = f"[k IN keys(x) WHERE NOT k IN {list(_OWN_FIELDS[kind])} | [k, x[k]]]"
        rows = await self.rows(kind, groups, **columns, attributes=pairs)
        return [{**row, "attributes": dict(row["attributes"])} for row in rows]

    async def links(self, edge: Kind, target: Kind, groups: Sequence[str]) -> list[tuple[str, str]]:
        """Return the ends of each edge that leads to one of the groups' nodes, whoever's the edge is."""
        match = f"MATCH (source)-[:{edge.label}]->(x:{target.label}) WHERE x.group_id IN $group_ids"
        rows = await self.select(match, {"a": "source.uuid", "b": "x.uuid"}, group_ids=list(groups))
        return [(row["a"], row["b"]) for row in rows]

    async def fact_ends(self, groups: Sequence[str]) -> list[tuple[str, str]]:
        """Return a fact and an entity for each end of anybody's fact at one of the groups' entities."""
        match = f"MATCH (n:Entity){self._TO_FACT} WHERE n.group_id IN $group_ids"
        rows = await self.select(match, {"a": "x.uuid", "b": "n.uuid"}, group_ids=list(groups))
        return [(row["a"], row["b"]) for row in rows]

    async def groups_of(self, kind: Kind, uuids: Collection[str]) -> dict[str, str | None]:
        match = f"{self._match(kind)} WHERE x.uuid IN $uuids"
        rows = await self.select(match, {"id": "x.uuid", "group_id": "x.group_id"}, uuids=list(uuids))
        return {row["id"]: row["group_id"] for row in rows}

    async def clear(self, groups: Sequence[str]) -> None:
        from graphiti_core.utils.maintenance.graph_data_operations import clear_data

        await clear_data(self._driver, list(groups))  # Always a list: None would empty the database.

    async def remove(self, kind: Kind, groups: Sequence[str], only: Collection[str] | None = None) -> None:
        """Delete the groups' nodes or edges of one kind: all of them, or those with these ids."""
        verb = "DELETE" if self._stored(kind).is_edge else "DETACH DELETE"
        if only is None:
            await self.change(f"{self._of_groups(kind)} {verb} x", group_ids=list(groups))
        elif only:
            query = f"{self._of_groups(kind)} AND x.uuid IN $uuids {verb} x"
            await self.change(query, group_ids=list(groups), uuids=list(only))

    async def update(self, kind: Kind, row: Row, values: Row, dropped: Collection[str] = ()) -> None:
        """Set some of an object's properties, and drop some of its attributes."""
        query = f"{self._match(kind)} WHERE x.uuid IN $uuids SET x += $changes[0]"
        await self.change(query, uuids=[row["id"]], changes=[{**dict.fromkeys(dropped), **values}])

    def _stored(self, kind: Kind) -> Kind:
        return kind

    def _match(self, kind: Kind) -> str:
        kind = self._stored(kind)
        return f"MATCH ()-[x:{kind.label}]->()" if kind.is_edge else f"MATCH (x:{kind.label})"

    def _of_groups(self, kind: Kind) -> str:
        return f"{self._match(kind)} WHERE x.group_id IN $group_ids"


class KuzuGraph(Graph):
    """Kuzu keeps a fact as a node between two empty edges, and attributes as one JSON text."""

    _TO_FACT = "-[:RELATES_TO]-(x:RelatesToNode_)"

    async def rows(self, kind: Kind, groups: Sequence[str], **columns: str) -> list[Row]:
        if kind is SAGA and "summary" in columns and not await self._has_column(kind, "summary"):
            columns["summary"] = "NULL"  # Graphiti's own schema for Kuzu lacks it.
        return await super().rows(kind, groups, **columns)

    async def rows_with_attributes(self, kind: Kind, groups: Sequence[str], **columns: str) -> list[Row]:
        rows = await self.rows(kind, groups, **columns, attributes="x.attributes")
        return [{**row, "attributes": json.loads(row["attributes"] or "{}")} for row in rows]

    async def update(self, kind: Kind, row: Row, values: Row, dropped: Collection[str] = ()) -> None:
        if dropped:
            kept = {name: value for name, value in row["attributes"].items() if name not in dropped}
            values = {**values, "attributes": json.dumps(kept)}
        changes = ", ".join(f"x.{name} = ${name}" for name in values)
        await self.change(f"{self._match(kind)} WHERE x.uuid = $uuid SET {changes}", uuid=row["id"], **values)

    async def _has_column(self, kind: Kind, name: str) -> bool:
        return {"name": name} in await self.select(f"CALL table_info('{kind.label}')", {"name": "name"})

    def _stored(self, kind: Kind) -> Kind:
        return kind._replace(label="RelatesToNode_", is_edge=False) if kind is FACT else kind
