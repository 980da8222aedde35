"""Searching everywhere that a Mem0 may have put a text, for `doctor`'s trial of an untested version.

It knows no copy class, since its purpose is to find the one that Quietus does not know.
"""

import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import files
from ..backends.base import Backend
from ..backends.embedded_qdrant import folder_behind

_BLOCK, _PAGE = 1 << 22, 1000
_CLOCK_SLACK_SECONDS = 2
_DEPTH_BESIDE_HISTORY = 3
"""The history's folder may be a home or a whole project."""
_DATABASES = (".db", ".sqlite", ".sqlite3")


def tables_holding(connection: sqlite3.Connection, text: str) -> Iterator[str]:
    for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        rows = connection.execute(f"SELECT * FROM {_quoted(table)}")
        if sum(text in repr(row) for row in rows):  # To the end: an open cursor would keep its lock.
            yield f"the history's table {table}"


def collections_holding(backend: Backend, text: str) -> Iterator[str]:
    """Search each collection whose name begins as the memories' does, on the backends that can list them."""
    store, name = backend.client.vector_store, backend.client.collection_name
    if backend.name == "qdrant":
        names, holds = [each.name for each in store.client.get_collections().collections], _qdrant_holds
    elif backend.name == "pgvector":
        names, holds = store.list_cols(), _table_holds
    elif backend.name == "chroma":
        names, holds = [getattr(each, "name", each) for each in store.list_cols()], _chroma_holds
    else:
        return
    yield from (f"the collection {e}" for e in names if e.startswith(name) and holds(store, e, text))


def files_holding(backend: Backend, history: Path | None, text: str, since: float) -> Iterator[str]:
    """Search the files that have changed since a time: Mem0's, the backend's, and those near the history."""
    own = [*(backend.paths or ()), *filter(None, [folder_behind(backend.client.vector_store)])]
    home = getattr(sys.modules.get("mem0.memory.setup"), "mem0_dir", None) or os.environ.get("MEM0_DIR")
    paths = {path for top in (*own, Path(home or Path.home() / ".mem0")) for path in _files_in(top)}
    paths.update(_files_in(history.parent, _DEPTH_BESIDE_HISTORY) if history else (), _open_databases())
    for path in sorted(paths):
        with suppress(FileNotFoundError):
            is_new = path.is_file() and path.stat().st_ctime >= since - _CLOCK_SLACK_SECONDS
            if is_new and not backend.keeps_deleted_rows_in(path) and _file_holds(path, text.encode()):
                yield str(path)


def _files_in(top: Path, depth: int = sys.maxsize) -> Iterator[Path]:
    yield (top := top.resolve())
    for folder, folders, names in os.walk(top):
        if len(Path(folder).relative_to(top).parts) >= depth:
            folders.clear()
        yield from (path for name in names if os.access(path := Path(folder, name), os.R_OK))


def _open_databases() -> Iterator[Path]:
    """Yield the databases that this process has open, where `/proc` shows them."""
    for descriptor in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):
            if (path := descriptor.readlink()).suffix in _DATABASES:
                yield from (path, Path(f"{path}-wal"))


def _file_holds(path: Path, text: bytes) -> bool:
    descriptor = files.handle(path)
    starts = range(0, os.fstat(descriptor).st_size, _BLOCK)
    return any(text in os.pread(descriptor, _BLOCK + len(text), start) for start in starts)


def _qdrant_holds(store: Any, collection: str, text: str) -> bool:
    offset = None
    while True:
        points, offset = store.client.scroll(collection, limit=_PAGE, offset=offset)
        if (found := any(text in repr(point.payload) for point in points)) or offset is None:
            return found


def _chroma_holds(store: Any, collection: str, text: str) -> bool:
    rows, offset = store.client.get_collection(collection, embedding_function=None), 0
    while (page := rows.get(limit=_PAGE, offset=offset, include=["metadatas", "documents"]))["ids"]:
        if text in repr(page):
            return True
        offset += len(page["ids"])
    return False


def _table_holds(store: Any, collection: str, text: str) -> bool:
    with store._get_cursor() as cursor:
        name = _quoted(collection).replace("%", "%%")
        cursor.execute(f"SELECT 1 FROM {name} AS whole WHERE strpos(whole::text, %s) > 0 LIMIT 1", (text,))
        return bool(cursor.fetchall())


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))
