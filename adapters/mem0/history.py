"""Mem0's history file: every version of every memory, and the last chat turns of each scope.

History rows have no user column, so they are found by memory id. A row whose memory is gone and
which the ledger never saw is an orphan, and may be anyone's.
"""

import json
import secrets
import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

from ..calls import ObjectId, as_minted
from ..copies import Attribute, CopyClass, Doubt, ReadResult, SubjectQuery
from . import files
from .scopes import users_in

_AMONG = "IN (SELECT value FROM json_each(?))"
_IN_SCOPE = "instr('&' || session_scope || '&', ?)"

Connect = Callable[[], AbstractContextManager[sqlite3.Connection]]


class History:
    def __init__(self, path: Path | None, connect: Connect, live: Callable[[set[str]], set[str]]) -> None:
        """`live` takes memory ids, and returns the ones that the vector store still has."""
        self.path = path
        self._connect = connect
        self._live = live

    @classmethod
    def at(cls, path: Path, live: Callable[[set[str]], set[str]]) -> "History":
        return cls(path, lambda: closing(files.connect(path)), live)

    def copies(self) -> list[CopyClass]:
        return [
            CopyClass("history", self.find_versions, self.purge_versions),
            CopyClass("messages", self.find_messages, self.purge_messages),
        ]

    def identity(self) -> str:
        """Return a random id that is kept in the file, so that the id moves and dies with the file.

        The id is tied to the inode, because a copy of the file is another place that holds text.
        """
        inode = str(self.path.stat().st_ino) if self.path else ""
        query = "SELECT id FROM quietus_instance WHERE inode = ? ORDER BY rowid"
        marked = self._select("SELECT 1 FROM sqlite_master WHERE name = 'quietus_instance'")
        if not marked or not self._select(query, inode):
            with self._connect() as connection, _writing(connection):
                connection.execute("CREATE TABLE IF NOT EXISTS quietus_instance (id TEXT, inode TEXT)")
                connection.execute("DELETE FROM quietus_instance WHERE inode != ?", (inode,))
                connection.execute(
                    "INSERT INTO quietus_instance VALUES (?, ?)", (secrets.token_hex(16), inode)
                )
        return str(self._select(query, inode)[0]["id"])

    def has_rows(self) -> bool:
        return bool(self._select("SELECT 1 FROM history UNION ALL SELECT 1 FROM messages LIMIT 1"))

    def users(self) -> set[str]:
        """Return the user ids that have chat turns, in any collection that uses this file.

        A scope that can be read in two ways gives the user of each reading.
        """
        scopes = self._select("SELECT DISTINCT session_scope FROM messages")
        return {user for row in scopes for user in users_in(row["session_scope"] or "") if user}

    def made_here(self, objects: Collection[ObjectId]) -> list[ObjectId]:
        memories = {obj: as_minted(obj.id) for obj in objects if obj.kind == "memory"}
        query = f"SELECT memory_id FROM history WHERE event = 'ADD' AND memory_id {_AMONG}"
        added = {row["memory_id"] for row in self._select(query, json.dumps([*memories.values()]))}
        foreign = self._missing_versions({obj for obj in objects if obj.kind == "version"})
        foreign.update(obj for obj, key in memories.items() if key not in added)
        return [obj for obj in objects if obj not in foreign]

    def updates_made_elsewhere(self, memories: Mapping[str, Mapping[str, Any]]) -> list[ObjectId]:
        """Return the current versions that this file has no row for. Another replica's file has them."""
        current = {
            _version(key, row["updated_at"])
            for key, row in memories.items()
            if row.get("updated_at") not in (None, row.get("created_at"))
        }
        return list(self._missing_versions(current))

    def purge_orphans(self, attribute: Attribute) -> int:
        removed = self._delete_versions(self._orphans(attribute("memory", self._ids()).unowned, attribute))
        self.scrub()
        return removed

    def holds(self, ids: set[str]) -> bool:
        return self.path is not None and files.holds(self.path, ids, self._live_rows())

    def scrub(self) -> None:
        if self.path:
            files.vacuum(self.path)

    def find_versions(self, query: SubjectQuery) -> ReadResult:
        known = query.ids("memory")
        own, unowned = query.attribute("memory", self._ids() - known)
        rows = self._select(f"SELECT * FROM history WHERE memory_id {_AMONG}", json.dumps([*own, *known]))
        doubt = Doubt.ORPHANS if self._orphans(unowned, query.attribute) else None
        return ReadResult(
            rows, {ObjectId("memory", row["memory_id"]) for row in rows} | _versions(rows), doubt
        )

    def find_selected_versions(self, query: SubjectQuery) -> ReadResult:
        """Find the selected memories' history, under every spelling of their ids that callers used."""
        wanted = set(map(as_minted, query.ids("memory")))
        query.known.update(ObjectId("memory", key) for key in self._ids() if key and as_minted(key) in wanted)
        return self.find_versions(query)

    def purge_versions(self, query: SubjectQuery) -> None:
        self._delete_versions(query.ids("memory"))

    def find_messages(self, query: SubjectQuery) -> ReadResult:
        rows = self._select(f"SELECT * FROM messages WHERE {_IN_SCOPE}", _scope(query.subject))
        return ReadResult(rows, [ObjectId("message", row["id"]) for row in rows])

    def purge_messages(self, query: SubjectQuery) -> None:
        self._delete(f"DELETE FROM messages WHERE {_IN_SCOPE}", _scope(query.subject))

    def _missing_versions(self, versions: set[ObjectId]) -> set[ObjectId]:
        query = "SELECT memory_id, event, updated_at FROM history WHERE event = 'UPDATE'"
        return versions and versions - _versions(self._select(query))

    def _ids(self) -> set[str]:
        with self._connect() as connection:
            return {row[0] for row in connection.execute("SELECT memory_id FROM history")}

    def _orphans(self, unowned: set[str], attribute: Attribute) -> set[str]:
        gone = unowned and unowned - self._live(unowned)
        # Ask the ledger again: a delete that ran in the meantime recorded the memory's owner first.
        return gone and attribute("memory", gone).unowned

    def _delete_versions(self, ids: set[str]) -> int:
        return self._delete(f"DELETE FROM history WHERE memory_id {_AMONG}", json.dumps(list(ids)))

    def _live_rows(self) -> Iterator[tuple[bytes, bytes]]:
        with self._connect() as connection:
            for query in ("memory_id, old_memory, new_memory FROM history", "id, content FROM messages"):
                for key, *texts in connection.execute(f"SELECT {query}"):
                    yield str(key).encode(), repr(texts).encode()

    def _select(self, query: str, *parameters: str) -> list[dict[str, Any]]:
        with self._connect() as connection:
            cursor = connection.execute(query, parameters)
            columns = [column[0] for column in cursor.description]
            return [dict(zip(columns, row, strict=True)) for row in cursor]

    def _delete(self, statement: str, parameter: str) -> int:
        with self._connect() as connection, _writing(connection):
            return connection.execute(statement, (parameter,)).rowcount


@contextmanager
def _writing(connection: sqlite3.Connection) -> Iterator[None]:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def _version(memory_id: str, updated_at: str) -> ObjectId:
    return ObjectId("version", f"{as_minted(memory_id)}/{updated_at}")


def _versions(rows: list[dict[str, Any]]) -> set[ObjectId]:
    return {_version(row["memory_id"], row["updated_at"]) for row in rows if row["event"] == "UPDATE"}


def _scope(subject: str) -> str:
    """Return a subject's whole pair in a scope such as `agent_id=a&user_id=u1`, escaped as Mem0 does."""
    return "&user_id=" + subject.replace("%", "%25").replace("&", "%26").replace("=", "%3D") + "&"
