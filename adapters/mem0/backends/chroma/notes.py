"""Which erased rows a scrub has followed, noted in a file in Chroma's folder.

A deleted vector has no id beside it, and no text is kept to search for later. So a search that finds nothing
proves nothing, until the row is noted here as scrubbed. A note holds a digest of the row's random id.
"""

import hashlib
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

_FILE = "quietus-scrubs.db"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS erased (
    collection TEXT, row BLOB, scrubbed INTEGER NOT NULL, PRIMARY KEY (collection, row)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS strayed (row BLOB, index_name TEXT, PRIMARY KEY (row, index_name)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS scrubbed (collection TEXT PRIMARY KEY);
"""


class Notes:
    def __init__(self, folder: Path, collection: str) -> None:
        self._folder, self._collection = folder, collection

    def erased(self, ids: Iterable[str], *, again: Iterable[str]) -> None:
        """Note rows for the next scrub. Those in `again` were live just now, whatever was noted before."""
        with self._connect() as notes:
            for conflict, keys in (("IGNORE", ids), ("REPLACE", again)):
                notes.executemany(
                    f"INSERT OR {conflict} INTO erased VALUES (?, ?, 0)",
                    ((self._collection, _digest(key)) for key in keys),
                )

    def strayed(self, ids: Iterable[str], indexes: Collection[str]) -> None:
        """Note that something of these rows was found in other collections' indexes."""
        with self._connect() as notes:
            pairs = ((_digest(key), index) for key in ids for index in indexes)
            notes.executemany("INSERT OR IGNORE INTO strayed VALUES (?, ?)", pairs)

    @contextmanager
    def scrubbing(self, live: Iterable[str]) -> Iterator[None]:
        """If the block ends well, note as scrubbed the rows that were noted and gone when it began."""
        with self._connect() as notes:
            waiting = "SELECT row FROM erased WHERE collection = ? AND NOT scrubbed"
            gone = {row for (row,) in notes.execute(waiting, (self._collection,))}
        gone.difference_update(map(_digest, live))
        yield
        with self._connect() as notes:
            done = "UPDATE erased SET scrubbed = 1 WHERE collection = ? AND row = ?"
            notes.executemany(done, ((self._collection, row) for row in gone))
            notes.execute("INSERT OR IGNORE INTO scrubbed VALUES (?)", (self._collection,))

    def was_ever_scrubbed(self) -> bool:
        return bool(self._each("SELECT 1 FROM scrubbed WHERE collection = ?", [(self._collection,)]))

    def are_scrubbed(self, ids: Collection[str]) -> bool:
        done = "SELECT 1 FROM erased WHERE collection = ? AND row = ? AND scrubbed"
        return len(self._each(done, ((self._collection, _digest(key)) for key in ids))) == len(ids)

    def strays(self, ids: Iterable[str]) -> set[str]:
        """Return the indexes of other collections that had something of these rows, and still exist."""
        names = self._each("SELECT index_name FROM strayed WHERE row = ?", ((_digest(key),) for key in ids))
        return {name for name in set(names) if (self._folder / name).exists()}

    def _each(self, query: str, parameters: Iterable[tuple[object, ...]]) -> list[str]:
        if not (self._folder / _FILE).exists():
            return []
        with self._connect() as notes:
            return [value for each in parameters for (value,) in notes.execute(query, each)]

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._folder / _FILE, timeout=20)) as connection, connection:
            connection.executescript(_SCHEMA)
            yield connection


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()[:16]
