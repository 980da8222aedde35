"""Mem0's history, as an ephemeral process has to leave it.

A row is the process's own if it is marked as this collection's, and was not in the file when the process
came. No other row is removed, and the vector store is never touched.
"""

import os
import sqlite3
import weakref
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from ...own_copies import WrittenRow
from .. import files, marks, scopes

_ROWS = {
    "history": "SELECT id, memory_id, NULL FROM history",
    "messages": "SELECT id, NULL, session_scope FROM messages",
}


class OwnHistory:
    def __init__(self, file: Path | None, manager: object, collection: str, *, is_whole_store: bool) -> None:
        """`manager` is Mem0's object that has the connection, and `collection` the mark on its rows."""
        self._file, self._manager, self._collection = file, weakref.ref(manager), collection
        self.is_whole_store = is_whole_store
        self._older: set[str] = set()
        if file:
            with closing(files.connect(file)) as connection:
                self._older = {row[0] for query in _ROWS.values() for row in connection.execute(query)}

    def when_freed(self, callback: Callable[[], object]) -> None:
        if not self._file and (manager := self._manager()):
            weakref.finalize(manager, callback).atexit = False

    def is_open_elsewhere(self) -> bool:
        """Look through the open files of the processes that `/proc` shows, where there is one."""
        if not self._file:
            return False
        file = str(self._file.resolve())
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):  # It has ended, or is another user's.
                if int(process.name) != os.getpid() and file in map(_target, (process / "fd").iterdir()):
                    return True
        return False

    def purge(self, removable: Callable[[Sequence[WrittenRow]], Sequence[bool]]) -> bool:
        if not self._file:
            return True
        with closing(files.connect(self._file)) as connection:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for table in _ROWS:
                    written = self._written(connection, table)
                    chosen = zip(written, removable([*written.values()]), strict=True)
                    connection.executemany(
                        f"DELETE FROM {table} WHERE id = ?", ((key,) for key, may in chosen if may)
                    )
                marks.sweep(connection)
            files.vacuum(self._file)
            return not any(connection.execute(f"{query} LIMIT 1").fetchall() for query in _ROWS.values())

    def _written(self, connection: sqlite3.Connection, table: str) -> dict[str, WrittenRow]:
        rows = [row for row in connection.execute(_ROWS[table]) if row[0] not in self._older]
        marked = marks.on(connection, (memory or key for key, memory, _ in rows))
        return {
            key: WrittenRow(memory, scopes.users_in(scope or ""))
            for key, memory, scope in rows
            if self._collection in marked[memory or key]
        }


def _target(descriptor: Path) -> str | None:
    with suppress(OSError):
        return os.readlink(descriptor)
    return None
