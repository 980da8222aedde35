"""FalkorDB, where an episode goes to a graph named after its group, and a triplet to the client's graph.

- Each read returns one row, since `RESULTSET_SIZE` cuts a longer result short and gives no error.
- Reads are read-only queries, since any other would create a missing graph, named after the subject.
- A query's parameters are copied into its graph's stream a few seconds later, and into two slow logs at
  once. Quietus pads its own queries, so that each log cuts them off before the subject's id.
"""

import asyncio
import re
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ...copies import OutOfTime
from ...locality import is_this_host
from .databases import Database, LogFilter
from .graph import ENTITY, EPISODE, KINDS, Graph, Row

_DEFAULT_GRAPH = "default_db"
_PADDING = "." * 2048
_OUR_QUERY = re.compile(r"CYPHER `?quietus`?=")
_CUT_OFF = re.compile(r"\.\.\.(\s|$)")
_ANY_GROUP = re.compile(r'group_ids?`?[:=] ?\[?\\?"[^"]*"')
_POLL_SECONDS, _POLLS_A_MARKER = 0.1, 10
_GRAPH_COMMANDS = (b"GRAPH.QUERY", b"GRAPH.RO_QUERY", b"GRAPH.DELETE")
_STREAM_FIELDS = (b"Query parameters", b"Query")
_AS_BYTES = {"NEVER_DECODE": True}
"""A log may cut its text in the middle of a character, which the client would refuse to decode."""
_STREAM, _GRAPH_SLOW_LOG, _SERVER_SLOW_LOG = "stream", "graph's slow log", "server's slow log"


class _Entry(NamedTuple):
    log: str
    graph: str
    text: str
    id: str = ""

    @property
    def may_be_anybodys(self) -> bool:
        """Whether the log cut it off before any group, as it does every search by a vector."""
        return bool(_CUT_OFF.search(self.text)) and not _ANY_GROUP.search(self.text)


class FalkorGraph(Graph):
    def __init__(self, driver: Any, name: str) -> None:
        super().__init__(driver)
        self.name, self.client = name, driver.client.select_graph(name)

    async def select(self, match: str, columns: Mapping[str, str], **parameters: Any) -> list[Row]:
        query = f"{match} WITH [{', '.join(columns.values())}] AS row RETURN collect(row)"
        [[rows]] = (await self.client.ro_query(query, {"quietus": _PADDING, **parameters})).result_set
        return [dict(zip(columns, row, strict=True)) for row in rows]

    async def change(self, query: str, **parameters: Any) -> None:
        await self.client.query(query, {"quietus": _PADDING, **parameters})

    async def clear(self, groups: Sequence[str]) -> None:
        """Do as `clear_data` does, whose own queries would put the group in the logs."""
        for kind in (each for each in KINDS if not each.is_edge):
            await self.remove(kind, groups)

    async def is_only_of(self, groups: Sequence[str]) -> bool:
        """Whether Graphiti made this graph, and it holds nothing of anybody else's."""
        labels = {row["name"] for row in await self.select("CALL db.labels() YIELD label", {"name": "label"})}
        if labels and labels.isdisjoint((ENTITY.label, EPISODE.label)):
            return False
        others = "WHERE x.group_id IS NULL OR NOT x.group_id IN $group_ids WITH x LIMIT 1"
        for pattern in ("(x)", "()-[x]->()"):
            if await self.select(f"MATCH {pattern} {others}", {"one": "1"}, group_ids=list(groups)):
                return False
        return True

    async def is_empty(self) -> bool:
        return not await self.select("MATCH (x) WITH x LIMIT 1", {"one": "1"})


class FalkorDB(Database):
    def __init__(self, driver: Any) -> None:
        super().__init__(driver)
        self._redis = driver.client.connection

    def address(self) -> tuple[str | None, bool]:
        server = self._redis.connection_pool.connection_kwargs
        address = server.get("path") or f"{server.get('host')}:{server.get('port')}"
        return f"falkordb:{address}/{self._driver._database}", is_this_host(server.get("host") or "localhost")

    async def graphs(self, groups: Sequence[str] = ()) -> Sequence[FalkorGraph]:
        names = {self._driver._database, *([_DEFAULT_GRAPH, *groups] if groups else ())}
        return [FalkorGraph(self._driver, name) for name in sorted(names) if await self.has_graph(name)]

    async def every_graph(self) -> Sequence[FalkorGraph]:
        return [FalkorGraph(self._driver, name) for name in await self._driver.client.list_graphs()]

    async def has_graph(self, name: str) -> bool:
        return bool(await self._redis.type(name) == "graphdata")

    async def own_graphs(self, groups: Sequence[str]) -> list[FalkorGraph]:
        """Return the graphs that are named after the groups, and that only they use."""
        named = (each for each in await self.graphs(groups) if each.name in set(groups) - {_DEFAULT_GRAPH})
        return [each for each in named if await each.is_only_of(groups)]

    async def removable_graphs(self, groups: Sequence[str]) -> list[FalkorGraph]:
        """Return the groups' own graphs, but not the client's: Graphiti would not make its indexes again."""
        return [each for each in await self.own_graphs(groups) if each.name != self._driver._database]

    async def remove_empty_graphs(self, groups: Sequence[str]) -> None:
        for graph in await self.removable_graphs(groups):
            if await graph.is_empty():
                await graph.client.delete()

    async def await_logs(self, groups: Sequence[str], deadline: float) -> None:
        if await self._streams_queries():
            await asyncio.gather(*(self._await_stream(each, deadline) for each in await self.graphs(groups)))

    async def logged_queries(self, subject: LogFilter) -> list[Row]:
        theirs, others = await self._entries(subject)
        theirs += (each for each in others if each in subject.suspects)
        return [{"log": each.log, "text": each.text} for each in theirs]

    async def purge_logs(self, subject: LogFilter) -> None:
        """Delete the subject's entries from the streams. A slow log can only be emptied as a whole."""
        theirs, others = await self._entries(subject)
        used = {each.graph for each in theirs}
        subject.suspects.update(each for each in others if each.graph in used and each.may_be_anybodys)
        found: dict[tuple[str, str], list[str]] = defaultdict(list)
        for entry in (*theirs, *(each for each in others if each in subject.suspects)):
            found[entry.log, entry.graph].append(entry.id)
        for (log, graph), ids in found.items():
            if log == _SERVER_SLOW_LOG:
                await self._redis.slowlog_reset()
            elif log == _GRAPH_SLOW_LOG:
                await self._redis.execute_command("GRAPH.SLOWLOG", graph, "RESET")
            elif await self.has_graph(graph):
                await self._redis.xdel(_stream(graph), *ids)
            else:
                await self._redis.delete(_stream(graph))

    async def _entries(self, subject: LogFilter) -> tuple[list[_Entry], list[_Entry]]:
        """Return the subject's entries, which are all those of their own graphs too, and the other ones."""
        existing = {each.name for each in await self.graphs(subject.groups)}
        own = {each.name for each in await self.own_graphs(subject.groups)}
        gone = set(subject.groups) - existing
        entries = [each for each in await self._server_slow_log() if each.graph in existing | gone]
        for graph in sorted(existing | gone):
            entries += await self._stream_entries(graph)
        for graph in sorted(existing):
            for _, _, query, _, *parameters in await self._if_allowed("GRAPH.SLOWLOG", graph):
                entries.append(_Entry(_GRAPH_SLOW_LOG, graph, _text([*filter(None, parameters), query])))
        theirs: list[_Entry] = []
        others: list[_Entry] = []
        for each in (each for each in entries if each.graph in gone or not _OUR_QUERY.match(each.text)):
            is_theirs = each.graph in gone or each.graph in own or subject.matches(each.text)
            (theirs if is_theirs else others).append(each)
        return theirs, others

    async def _server_slow_log(self) -> list[_Entry]:
        commands = (each[3] for each in await self._if_allowed("SLOWLOG", "GET", -1))
        return [
            _Entry(_SERVER_SLOW_LOG, _text(words[1:2]), _text(words[2:]))
            for words in commands
            if words[0].upper() in _GRAPH_COMMANDS
        ]

    async def _stream_entries(self, graph: str, after: str = "0") -> list[_Entry]:
        entries = await self._redis.execute_command("XRANGE", _stream(graph), f"({after}", "+", **_AS_BYTES)
        return [
            _Entry(_STREAM, graph, _text(fields.get(name, b"") for name in _STREAM_FIELDS), key.decode())
            for key, fields in entries
        ]

    async def _await_stream(self, graph: FalkorGraph, deadline: float) -> None:
        """Send a marker, and wait for it: a graph's queries reach its stream in order."""
        marker, after, polls = secrets.token_hex(8), "0", 0
        while time.monotonic() < deadline:
            if polls % _POLLS_A_MARKER == 0:  # A busy graph's stream may drop one before it is seen.
                await graph.client.ro_query("RETURN $quietus", {"quietus": marker})
            await asyncio.sleep(_POLL_SECONDS)
            entries, polls = await self._stream_entries(graph.name, after), polls + 1
            if any(marker in each.text for each in entries):
                return
            after = entries[-1].id if entries else after
        raise OutOfTime

    async def _streams_queries(self) -> bool:
        for setting in ("CMD_INFO", "MAX_INFO_QUERIES"):
            if list(await self._if_allowed("GRAPH.CONFIG", "GET", setting))[1:] in ([0], [b"no"]):
                return False
        return True

    async def _if_allowed(self, *command: Any) -> Any:
        """Return a command's answer, or nothing if the server keeps the command for its administrators."""
        from redis.exceptions import NoPermissionError, ResponseError

        try:
            return await self._redis.execute_command(*command, **_AS_BYTES)
        except ResponseError as error:
            if isinstance(error, NoPermissionError) or str(error).startswith("unknown command"):
                return []
            raise


def _stream(graph: str) -> str:
    return f"telemetry{{{graph}}}"


def _text(parts: Iterable[bytes]) -> str:
    return b" ".join(parts).decode(errors="replace").lstrip()
