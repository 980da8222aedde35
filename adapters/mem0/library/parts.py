"""Whether a client's parts and files are still the ones that were wrapped.

A part that the application replaces keeps its copies, and the new part gets copies where Quietus does not
look. Only Mem0's own `reset` may make new parts. It shows itself by closing the history and opening it again.
"""

import re
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...store import UnsupportedStore
from ..backends import embedded_qdrant, live, vectors

_WHERE = re.compile(
    r"\w+_name|(\w*_)?(host|ur[il]|path|endpoint|namespace|keyspace)|conninfo|location|tenant|database"
)
_ENTITIES = re.compile("[_-]entities")


class ReplacedPartsError(Exception):
    """The client's vector store is no longer the one that was wrapped, so its rows may be another store's."""


class Parts:
    def __init__(self, client: Any, *, reset_reconnects: bool) -> None:
        self._client, self._reset_reconnects = client, reset_reconnects
        if not _is_open_history(getattr(client, "db", None)):
            raise UnsupportedStore(
                "this client's `db` is closed, or is not Mem0's own SQLite history, so Quietus cannot erase "
                "what it keeps. Wrap an open client that has Mem0's `db`, and choose its file with "
                "`history_db_path`"
            )
        self._db, self._connection, self.history_file = client.db, client.db.connection, _file_of(client.db)
        self._resets = 0
        self._memories = _Seen.of(client.vector_store, 0)
        self._entities: _Seen | None = None
        self._settings = self._current_settings()
        folder = embedded_qdrant.folder_behind(client.vector_store)
        self._vector_files = {path: _inode(path) for path in [folder] if path}
        self._relative = {path: path.absolute() for path in live.relative_paths(client.vector_store)}
        self._history_files = {path: _inode(path) for path in [self.history_file] if path}
        self._same_entities()

    def history_has_moved(self) -> bool:
        with suppress(Exception):  # A part that cannot be examined is not the one that was wrapped.
            return not (self._same_history() and _same_files(self._history_files))
        return True

    def vectors_have_moved(self) -> bool:
        with suppress(Exception):
            with suppress(Exception):
                self._same_history()  # It counts the resets.
            return not (
                self._same_memories()
                and self._same_entities()
                and self._current_settings() == self._settings
                and _same_files(self._vector_files)
                and all(path.absolute() == was for path, was in self._relative.items())
            )
        return True

    def _current_settings(self) -> tuple[str, str]:
        """Return what Mem0 goes by when it opens the entity store."""
        settings = self._client.config.vector_store
        return self._client.collection_name, vectors.address(settings.provider, settings.config)

    def _same_history(self) -> bool:
        db: Any = getattr(self._client, "db", None)
        closed = _is_closed(self._db.connection)
        if db is self._db or db is None:
            return closed or (db is not None and db.connection is self._connection)
        if not (closed and type(db) is type(self._db) and _is_open_history(db)):
            return False
        if _file_of(db) != self.history_file:
            return False
        # In this order no other thread sees half of it. A lock could be left held by a fork.
        self._resets, self._connection, self._db = self._resets + 1, db.connection, db
        return True

    def _same_memories(self) -> bool:
        was, now = self._memories, _Seen.of(self._client.vector_store, self._resets)
        if now.is_like(was) and self._reset_reconnects and was.resets < now.resets and not now.is_same(was):
            self._memories = was = now
        return now.is_like(was) and now.is_same(was)

    def _same_entities(self) -> bool:
        """Mem0 opens the entity store when it first needs it, so a new one must look like Mem0's own."""
        if (store := getattr(self._client, "_entity_store", None)) is None:
            return True
        was, now = self._entities, _Seen.of(store, self._resets)
        if not was or (was.resets < now.resets and not now.is_same(was)):
            if not now.holds_entities_of(self._memories, self._client.config.vector_store.provider):
                return False
            self._entities = was = now
        return now.is_like(was) and now.is_same(was)


class _Seen(NamedTuple):
    """A vector store at one moment."""

    layers: list[Any]
    where: dict[str, str]
    """The names and addresses that its layers hold."""
    resets: int

    @classmethod
    def of(cls, store: Any, resets: int) -> "_Seen":
        embedded_qdrant.folder_behind(store)  # It makes the location absolute, also after a reset.
        layers = list(live.layers_of(store)) or [store]
        where = {
            f"{depth}.{name}": value
            for depth, layer in enumerate(layers)
            for name, value in list(getattr(layer, "__dict__", {}).items())
            if isinstance(value, str) and _WHERE.fullmatch(name)
        }
        if isinstance(name := getattr(getattr(store, "collection", None), "name", None), str):
            where["collection"] = name
        return cls(layers, where, resets)

    def is_same(self, earlier: "_Seen") -> bool:
        """Whether the store and its driver are the very same objects. A driver may renew its own layers."""
        return list(map(id, self.layers[:2])) == list(map(id, earlier.layers[:2]))

    def is_like(self, earlier: "_Seen") -> bool:
        return type(self.layers[0]) is type(earlier.layers[0]) and earlier.where.items() <= self.where.items()

    def holds_entities_of(self, memories: "_Seen", provider: str) -> bool:
        """Whether this is the memories' backend at the same address, under the name of their entities."""
        store, other = self.layers[0], memories.layers[0]
        return (
            (type(store) is type(other) or live.is_mem0s(store, live.name_of(other, provider)))
            and "entities" in self.where.get("0.collection_name", "entities").lower()
            and all(
                _ENTITIES.sub("", self.where[key]) == _ENTITIES.sub("", memories.where[key])
                for key in self.where.keys() & memories.where.keys()
            )
        )


def _is_open_history(db: Any) -> bool:
    is_mem0s = any(each.__module__ == "mem0.memory.storage" for each in db.__class__.__mro__)
    return is_mem0s and isinstance(getattr(db, "connection", None), sqlite3.Connection)


def _is_closed(connection: Any) -> bool:
    """Older versions close the connection in a reset, and keep it."""
    with suppress(sqlite3.ProgrammingError):
        return connection is None or connection.total_changes < 0
    return True


def _file_of(db: Any) -> Path | None:
    with db._lock:
        file = db.connection.execute("PRAGMA database_list").fetchone()[2]
    return Path(file) if file else None


def _same_files(inodes: dict[Path, tuple[int, int] | None]) -> bool:
    return all(_inode(path) == inode for path, inode in inodes.items())


def _inode(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
