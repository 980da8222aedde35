"""Finding and removing the bytes that deleted rows leave in Mem0's embedded files.

`VACUUM` from a fresh connection rewrites a SQLite file with only its live rows. The check does not rely
on that: it searches the raw bytes for the UUIDs of the subject's rows.
"""

import os
import re
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

_UUID = re.compile(rb"-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}")
_HEAD = 8  # Searching from the first hyphen is many times faster.
_BLOCK = 1 << 22
_BUSY_SECONDS = 20
_READER_SECONDS = 10

_lock = threading.Lock()
_handles: dict[tuple[int, int], int] = {}
_vacuumed: dict[Path, object] = {}


def connect(path: Path) -> sqlite3.Connection:
    """Open a SQLite file that must exist. A new, empty file in the wrong place would read as erased."""
    uri = f"{path.as_uri()}?mode=rw"
    connection = sqlite3.connect(uri, uri=True, timeout=_BUSY_SECONDS, isolation_level=None)
    connection.execute("PRAGMA secure_delete = ON")
    return connection


def vacuum(path: Path) -> None:
    """Rewrite a SQLite file with only its live rows, unless nobody has committed since the last rewrite."""
    if _vacuumed.get(path) == state(path):
        return
    with closing(connect(path)) as connection:
        _empty_log(connection)  # While a reader keeps the log, a rewrite would only make it longer.
        others_commits = connection.execute("PRAGMA data_version").fetchone()
        connection.execute("VACUUM")
        _empty_log(connection)
        connection.execute("BEGIN IMMEDIATE")
        if connection.execute("PRAGMA data_version").fetchone() == others_commits:
            _vacuumed[path] = state(path)


def _empty_log(connection: sqlite3.Connection) -> None:
    """Empty the write-ahead log, if there is one. SQLite's own wait for a reader would lock writers out."""
    until = time.monotonic() + _READER_SECONDS
    if connection.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
        return
    connection.execute("PRAGMA busy_timeout = 20")
    while True:
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        if not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            break
        if time.monotonic() > until:
            raise sqlite3.OperationalError("a reader keeps the write-ahead log from being emptied")
        time.sleep(0.15)
    connection.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")


def holds(path: Path, ids: set[str], live_rows: Iterable[tuple[bytes, bytes]] = ()) -> bool:
    """Return whether the file's bytes hold a trace of the rows with these ids."""
    return bool(held(path, ids, live_rows))


def held(path: Path, ids: set[str], live_rows: Iterable[tuple[bytes, bytes]] = ()) -> set[str]:
    """Return the ids of which the file's bytes hold a trace."""
    return unexplained(ids.intersection(scan(path)), ids, live_rows) if ids else set()


def unexplained(found: set[str], ids: set[str], live_rows: Iterable[tuple[bytes, bytes]]) -> set[str]:
    """Return the ids that were found, less those that only someone else's row cites.

    `live_rows` gives the key and body of each live row.
    """
    live, cited = set[str](), set[str]()
    for key, body in live_rows if found else ():
        if own := ids.intersection(uuids(key)):
            live |= own
        else:
            cited.update(found.intersection(uuids(body)))
    return live | (found - cited)


def has_journal(path: Path) -> bool:
    return any(journal.exists() for journal in journals(path))


def uuids(data: bytes) -> Iterator[str]:
    return (data[match.start() - _HEAD : match.end()].decode("latin-1") for match in _UUID.finditer(data))


def journals(path: Path) -> list[Path]:
    """Return where the file's journals may be. Any writer's commit may remove one at any moment."""
    return [Path(f"{path}{end}") for end in ("-wal", "-journal")]


def state(path: Path) -> object:
    change_counter, statuses = os.pread(handle(path), 4, 24), [path.stat()]
    for journal in journals(path):
        with suppress(FileNotFoundError):
            statuses.append(journal.stat())
    return change_counter, [(at.st_ino, at.st_size, at.st_ctime_ns) for at in statuses]


def scan(path: Path) -> Iterator[str]:
    """Yield each UUID in the bytes of a file and of its journals."""
    yield from _scan(handle(path))
    yield from scan_journals(path)


def scan_journals(path: Path) -> Iterator[str]:
    for journal in journals(path):
        with suppress(FileNotFoundError), journal.open("rb") as file:  # SQLite holds no lock on a journal.
            yield from _scan(file.fileno())


def _scan(descriptor: int) -> Iterator[str]:
    for block in blocks(descriptor):
        yield from uuids(block)


def blocks(descriptor: int) -> Iterator[bytes]:
    """Yield a file's bytes in blocks, which overlap by the length of a UUID."""
    for start in range(0, os.fstat(descriptor).st_size, _BLOCK):
        yield os.pread(descriptor, _BLOCK + 36, start)


def handle(path: Path) -> int:
    """Return a descriptor for a file, which stays open until the file is deleted.

    Closing any descriptor would drop every SQLite lock that this process holds on the file.
    """
    status = path.stat()
    with _lock:
        if (status.st_dev, status.st_ino) not in _handles:
            for file, descriptor in list(_handles.items()):
                if not os.fstat(descriptor).st_nlink:
                    os.close(_handles.pop(file))
            _handles[status.st_dev, status.st_ino] = os.open(path, os.O_RDONLY)
        return _handles[status.st_dev, status.st_ino]
