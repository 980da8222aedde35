"""What differs between Graphiti's databases: where they are, their graphs, and their logs of queries.

A log of queries keeps parameters, and so a subject's words. Each log that can be read is a copy class.
"""

import json
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from ...locality import is_this_host
from ...store import NOT_COVERED
from .graph import Graph, KuzuGraph, Row

_LONG_ID = re.compile(r"[\w-]{16,}")
_COLLECTOR_SIZE = 1_000_000
"""More invocations than Neo4j's collector keeps."""
_in_memory: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


class LogFilter:
    """Tells a subject's logged queries: they give one of the groups as a group, or name one of the ids."""

    def __init__(self, groups: Sequence[str], ids: Collection[str]) -> None:
        self.groups, self._ids = groups, frozenset(ids)
        names = "|".join(re.escape(_unescaped(group)) for group in groups)
        self._as_group = re.compile(rf'group_ids?[`"]?[:=] ?[\[(]?(?:"[^"]*"[ ,|]+)*"(?:{names})"')
        self.suspects: set[Hashable] = set()
        """The entries that may be the subject's, and that a purge has therefore tried to remove."""

    def matches(self, logged: str) -> bool:
        text = _unescaped(logged)
        return bool(self._as_group.search(text)) or not self._ids.isdisjoint(_LONG_ID.findall(text))


def _unescaped(text: str) -> str:
    """Drop the backslashes, since a full-text query escapes a group once and its log entry does so again."""
    return text.replace("\\", "")


class Database(ABC):
    not_covered: Sequence[str] = (*NOT_COVERED, "database_storage", "database_query_log")
    logs_queries = True

    def __init__(self, driver: Any) -> None:
        self._driver = driver

    @abstractmethod
    def address(self) -> tuple[str | None, bool]:
        """Return the database's location, which is None if it is in memory, and whether it is local."""

    @abstractmethod
    async def graphs(self, groups: Sequence[str] = ()) -> Sequence[Graph]:
        """Return the client's graph, and each other one that may hold these groups' data."""

    async def every_graph(self) -> Sequence[Graph]:
        return await self.graphs()

    async def logged_queries(self, subject: LogFilter) -> list[Row]:
        return []

    async def purge_logs(self, subject: LogFilter) -> None:
        return

    async def await_logs(self, groups: Sequence[str], deadline: float) -> None:
        """Wait until each query that has ended is in the logs."""
        return


class Kuzu(Database):
    not_covered = (*NOT_COVERED, "database_storage")
    logs_queries = False

    def address(self) -> tuple[str | None, bool]:
        path = self._driver.db.database_path
        return None if path in ("", ":memory:") else f"kuzu:{Path(path).resolve()}", True

    def memory_identity(self) -> str:
        return _in_memory.setdefault(self._driver.db, secrets.token_hex(16))

    async def graphs(self, groups: Sequence[str] = ()) -> Sequence[Graph]:
        return [KuzuGraph(self._driver)]


class Neo4j(Database):
    """Its query collector runs by default, and keeps the start of each text parameter in memory."""

    def address(self) -> tuple[str | None, bool]:
        address = self._driver.client._pool.address
        return f"neo4j:{address}/{self._driver._database}", is_this_host(address.host)

    async def graphs(self, groups: Sequence[str] = ()) -> Sequence[Graph]:
        return [Graph(self._driver)]

    async def logged_queries(self, subject: LogFilter) -> list[Row]:
        from neo4j.exceptions import ClientError

        try:
            queries = await self._call(
                f"db.stats.retrieve('QUERIES', {{maxInvocations: {_COLLECTOR_SIZE}}}) "
                "YIELD data RETURN [each IN data.invocations | each.params] AS parameters"
            )
        except ClientError as error:
            if str(error.code).endswith((".Forbidden", ".ProcedureNotFound")):
                return []  # It is for administrators. Receipts name it as not covered.
            raise
        given = (each for query in queries for each in query["parameters"])
        texts = (json.dumps(each, ensure_ascii=False, default=str) for each in given)
        return [{"log": "query collector", "text": text} for text in texts if subject.matches(text)]

    async def purge_logs(self, subject: LogFilter) -> None:
        """Empty the collector if it has a query of the subject's. Neo4j cannot remove single ones."""
        if not await self.logged_queries(subject):
            return
        sections = await self._call("db.stats.status()")
        was_collecting = any(e["section"] == "QUERIES" and e["status"] == "collecting" for e in sections)
        try:
            await self._call("db.stats.stop('QUERIES')")
            await self._call("db.stats.clear('QUERIES')")
        finally:
            if was_collecting:
                await self._call("db.stats.collect('QUERIES')")

    async def _call(self, procedure: str) -> list[Any]:
        driver = self._driver
        return list((await driver.client.execute_query(f"CALL {procedure}", database_=driver._database))[0])
