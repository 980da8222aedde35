"""Finding and removing the bytes that deleted rows leave in Mem0's embedded files.

`VACUUM` from a fresh connection rewrites a SQLite file with only its live rows. The check does not rely
on that: it searches the raw bytes for the UUIDs of the subject's rows.
"""

import os
import re
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

_UUID = re.compile(rb"-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}")
_HEAD = 8  # Searching from the first hyphen is many times faster.
_BLOCK = 1 << 22
_BUSY_SECONDS = 20

_lock = threading.Lock()
_handles: dict[tuple[int, int], int] = {}
_vacuumed: dict[Path, object] = {}


def connect(path: Path) -> sqlite3.Connection:
    """Open a SQLite file that must exist. A new, empty file in the wrong place would read as erased."""
    return sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=_BUSY_SECONDS, isolation_level=None)


def vacuum(path: Path) -> None:
    """Rewrite a SQLite file with only its live rows, unless nobody has committed since the last rewrite."""
    if _vacuumed.get(path) == _state(path):
        return
    with closing(connect(path)) as connection:
        others_commits = connection.execute("PRAGMA data_version").fetchone()
        connection.execute("VACUUM")
        if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise sqlite3.OperationalError("a reader keeps the write-ahead log from being emptied")
        connection.execute("BEGIN IMMEDIATE")
        if connection.execute("PRAGMA data_version").fetchone() == others_commits:
            _vacuumed[path] = _state(path)


def holds(path: Path, ids: set[str], live_rows: Iterable[tuple[bytes, bytes]] = ()) -> bool:
    """Return whether the file's bytes hold a trace of the rows with these ids.

    `live_rows` gives the key and body of each live row. An id that someone else's row cites is no trace.
    """
    traces = ids.intersection(_scan_with_journals(path)) if ids else set()
    if not traces:
        return False
    for key, body in live_rows:
        if ids.intersection(uuids(key)):
            return True
        traces.difference_update(uuids(body))
    return bool(traces)


def uuids(data: bytes) -> Iterator[str]:
    return (data[match.start() - _HEAD : match.end()].decode("latin-1") for match in _UUID.finditer(data))


def _journals(path: Path) -> list[Path]:
    """Return where the file's journals may be. Any writer's commit may remove one at any moment."""
    return [Path(f"{path}{end}") for end in ("-wal", "-journal")]


def _state(path: Path) -> object:
    change_counter, statuses = os.pread(_handle(path), 4, 24), [path.stat()]
    for journal in _journals(path):
        with suppress(FileNotFoundError):
            statuses.append(journal.stat())
    return change_counter, [(at.st_ino, at.st_size, at.st_ctime_ns) for at in statuses]


def _scan_with_journals(path: Path) -> Iterator[str]:
    yield from _scan(_handle(path))
    for journal in _journals(path):
        with suppress(FileNotFoundError), journal.open("rb") as file:  # SQLite holds no lock on a journal.
            yield from _scan(file.fileno())


def _scan(handle: int) -> Iterator[str]:
    for start in range(0, os.fstat(handle).st_size, _BLOCK):
        yield from uuids(os.pread(handle, _BLOCK + 36, start))


def _handle(path: Path) -> int:
    """Return a descriptor for a file, which stays open until the file is deleted.

    Closing any descriptor would drop every SQLite lock that this process holds on the file.
    """
    status = path.stat()
    with _lock:
        if (status.st_dev, status.st_ino) not in _handles:
            for file, handle in list(_handles.items()):
                if not os.fstat(handle).st_nlink:
                    os.close(_handles.pop(file))
            _handles[status.st_dev, status.st_ino] = os.open(path, os.O_RDONLY)
        return _handles[status.st_dev, status.st_ino]
