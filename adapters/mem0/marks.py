"""Marks in Mem0's history file, which say which collection each row was written for.

Every `Memory` on a host shares one history file unless it is given a path, and no row names its collection.
So a wrapped client signs in, and temporary triggers on its connection mark each row in the transaction that
writes it. A mark holds its row's id without hyphens, so that a search for deleted rows does not meet it.
"""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

from .indexes import key_of, prefix_of

NO_USER = "no-user"
"""Stands in the place of a collection's id, for a memory that has no user."""
UNESCAPED = "unescaped"
"""A second mark, on a turn whose scope was written by a version of Mem0 that does not escape ids."""
_SAMPLE = 20
_TABLES = (
    "quietus_collections (id TEXT PRIMARY KEY, name TEXT, embedded INTEGER)",
    "quietus_marks (row TEXT, mark TEXT, PRIMARY KEY (row, mark)) WITHOUT ROWID",
)


class Whose(Enum):
    OURS = auto()
    OTHERS = auto()
    UNCLEAR = auto()


@dataclass
class Mem0Collection:
    """The collection on whose behalf a history file is read."""

    id: str
    """A digest of where the collection is, and under which login."""
    name: str | None
    """A digest of what stays the same when its server moves. None if that is not known."""
    embedded: bool
    has_memories: Callable[[str], bool]
    """Takes a user's id."""
    same: set[str] = field(default_factory=set)
    """The other ids that this collection has been seen to have."""


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:20]


def key(row_id: str) -> str:
    return row_id.replace("-", "").lower()


def create_tables(connection: sqlite3.Connection) -> None:
    for table in _TABLES:
        connection.execute(f"CREATE TABLE IF NOT EXISTS main.{table}")


def sign_in(connection: sqlite3.Connection, collection: Mem0Collection) -> None:
    """Record that the collection uses the file."""
    create_tables(connection)
    connection.execute(
        "INSERT OR IGNORE INTO quietus_collections VALUES (?, ?, ?)",
        (collection.id, collection.name, collection.embedded),
    )


def has_signed_in(connection: sqlite3.Connection, collection: Mem0Collection) -> bool:
    query = "SELECT 1 FROM quietus_collections WHERE id = ?"
    return _exist(connection) and bool(connection.execute(query, (collection.id,)).fetchall())


def mark_writes(connection: sqlite3.Connection, collection: Mem0Collection, *, escapes: bool) -> None:
    """Mark all that this connection writes from now on."""
    mark = f"INSERT OR IGNORE INTO quietus_marks VALUES ({{}}, '{collection.id}')"
    unescaped = f"; INSERT OR IGNORE INTO quietus_marks VALUES ({key_of('NEW.id')}, '{UNESCAPED}')"
    triggers = {
        "quietus_version": ("INSERT ON main.history", mark.format(key_of("NEW.memory_id"))),
        "quietus_turn": (
            "INSERT ON main.messages",
            mark.format(key_of("NEW.id")) + unescaped * (not escapes),
        ),
        "quietus_eviction": (
            "DELETE ON main.messages",
            f"DELETE FROM quietus_marks WHERE row = {key_of('OLD.id')}",
        ),
    }
    for name, (event, action) in triggers.items():
        connection.execute(f"DROP TRIGGER IF EXISTS temp.{name}")
        connection.execute(f"CREATE TEMP TRIGGER {name} AFTER {event} BEGIN {action}; END")


def add(connection: sqlite3.Connection, ids: Iterable[str], mark: str) -> None:
    create_tables(connection)
    connection.executemany(
        "INSERT OR IGNORE INTO quietus_marks VALUES (?, ?)", ((key(each), mark) for each in ids)
    )


def sweep(connection: sqlite3.Connection) -> None:
    """Remove the marks whose rows are gone."""
    if _exist(connection):
        connection.execute(
            f"DELETE FROM quietus_marks WHERE row NOT IN (SELECT {key_of('memory_id')} FROM history "
            f"UNION ALL SELECT {key_of('id')} FROM messages)"
        )


def remove(connection: sqlite3.Connection, ids: Iterable[str]) -> None:
    """Remove the marks of deleted turns or memories, unless the history has one in another spelling."""
    if _exist(connection):
        connection.executemany(
            "DELETE FROM quietus_marks WHERE row = ?1 AND NOT EXISTS (SELECT 1 FROM history "
            f"WHERE {prefix_of('memory_id')} = substr(?1, 1, 8) AND {key_of('memory_id')} = ?1)",
            ((key(each),) for each in ids),
        )


def on(connection: sqlite3.Connection, ids: Iterable[str]) -> dict[str, set[str]]:
    """Return the marks on each of these turns or memories."""
    found: dict[str, set[str]] = {each: set() for each in ids}
    if found and _exist(connection):
        query = f"SELECT value, mark FROM json_each(?) JOIN quietus_marks ON row = {key_of('value')}"
        for row_id, mark in connection.execute(query, (json.dumps([*found]),)):
            found[row_id].add(mark)
    return found


def is_on_a_turn(connection: sqlite3.Connection, mark: str) -> bool:
    anywhere = "SELECT 1 FROM quietus_marks WHERE mark = ?"
    on_a_turn = f"{anywhere} AND row IN (SELECT {key_of('id')} FROM messages)"
    return _exist(connection) and all(
        connection.execute(e, (mark,)).fetchall() for e in (anywhere, on_a_turn)
    )


@dataclass(frozen=True)
class Neighbour:
    """Another id under which rows were marked. It may be the same collection, at another address."""

    id: str
    name: str | None
    embedded: bool
    memories: set[str]
    """Its latest memories of which the file shows no delete."""

    def is_apart_from(self, ours: Mem0Collection) -> bool:
        """Whether it is surely another collection, given that none of its `memories` is in ours."""
        if self.name and ours.name and self.name != ours.name:
            return True
        # An embedded store that was made again in its old folder has lost its memories, and not its history.
        return bool(self.memories) and not (self.embedded and ours.embedded)


def neighbours(connection: sqlite3.Connection, ours: Mem0Collection) -> list[Neighbour]:
    if not _exist(connection):
        return []
    signed = connection.execute(
        "SELECT id, name, embedded FROM quietus_collections WHERE id != ?", (ours.id,)
    ).fetchall()
    sample = (
        f"SELECT memory_id FROM history JOIN quietus_marks ON row = {key_of('memory_id')} WHERE mark = ? "
        "GROUP BY memory_id HAVING NOT max(event IS 'DELETE') "
        f"ORDER BY max(history.rowid) DESC LIMIT {_SAMPLE}"
    )
    found = [
        Neighbour(other, name, bool(embedded), {row[0] for row in connection.execute(sample, (other,))})
        for other, name, embedded in signed
        if other not in ours.same
    ]
    # A server is known only by a URL, which changes, so nothing but its memories shows that it is another.
    return [each for each in found if each.name or each.memories]


def _exist(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'quietus_marks'").fetchall())
