"""Chroma's folder: one SQLite file for all collections, and a subfolder with each one's vector index.

Every write is a row in `embeddings_queue`, with its text and vector, until the index is next saved. The
index only marks a deleted vector. Its files also get uninitialised memory, in which anything may turn up.
"""

import json
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ....store import UnsupportedStore
from .. import vectors
from . import remote_sqlite, rows

DATABASE = "chroma.sqlite3"
VECTORS, LENGTHS = "data_level0.bin", "length.bin"
OF_COLLECTION = "substr(topic, -36) = ?"
"""Selects a collection's rows in the queue."""

_HEADER = struct.Struct("<i16xQQ")
_ADD, _UPSERT = 0, 2
_PAGE = 20_000


class UnknownFolderError(UnsupportedStore):
    """No folder is shown to be this collection's, or its files are not in the format that was tested."""


class Stored(NamedTuple):
    """A collection, as the SQLite file has it."""

    id: str
    name: str
    dimension: int | None
    index_id: str
    """The id of its vector segment, which names the subfolder."""
    table_id: str
    """The id of its metadata segment."""


class Queued(NamedTuple):
    id: str
    owner: str | None
    is_live: bool


@dataclass(frozen=True)
class Folder:
    path: Path
    database: remote_sqlite.Connection

    def execute(self, statement: str, *parameters: object) -> remote_sqlite.Rows:
        return self.database.execute(statement, *parameters)

    def beside(self, collection_id: str, name: str) -> Stored | None:
        """Return the collection of this name, in the same tenant and database as the given one."""
        found = self.execute(
            """SELECT c.id, c.name, c.dimension, v.id, m.id FROM collections c
            JOIN segments v ON v.collection = c.id AND v.scope = 'VECTOR'
            JOIN segments m ON m.collection = c.id AND m.scope = 'METADATA'
            WHERE c.name = ? AND c.database_id = (SELECT database_id FROM collections WHERE id = ?)""",
            name,
            collection_id,
        )
        return Stored(*found[0]) if found else None

    def queued(self, collection: Stored) -> Iterator[Queued]:
        """Yield the collection's queued writes that have a payload or a vector."""
        for key, payload, is_live in self.execute(
            f"""SELECT q.id, q.metadata, e.id IS NOT NULL FROM embeddings_queue q
            LEFT JOIN embeddings e ON e.segment_id = ? AND e.embedding_id = q.id
            WHERE {OF_COLLECTION} AND (q.metadata IS NOT NULL OR q.vector IS NOT NULL)""",
            collection.table_id,
            collection.id,
        ):
            yield Queued(key, vectors.owner(json.loads(payload or "{}")), bool(is_live))

    def live_ids(self, collection: Stored) -> set[str]:
        found = self.execute("SELECT embedding_id FROM embeddings WHERE segment_id = ?", collection.table_id)
        return {key for (key,) in found}

    def applied(self, segment: str) -> int:
        """Return the place in the queue up to which a segment is saved."""
        found = self.execute("SELECT seq_id FROM max_seq_id WHERE segment_id = ?", segment)
        return int(found[0][0]) if found else 0

    def has_lost_rows(self, collection: Stored) -> bool:
        """Return whether more rows were added than are left, since the index was built."""
        [(added, left)] = self.execute(
            f"""SELECT (SELECT count(DISTINCT id) FROM embeddings_queue
                WHERE {OF_COLLECTION} AND operation IN ({_ADD}, {_UPSERT}) AND seq_id > ?),
            (SELECT count(*) FROM embeddings WHERE segment_id = ?)""",
            collection.id,
            self.applied(collection.index_id),
            collection.table_id,
        )
        return bool(saved(self.path / collection.index_id)[0] + added > left)

    def indexes(self) -> list[Path]:
        subfolders = (each for each in self.path.iterdir() if vectors.UUID.fullmatch(each.name))
        return sorted(each for each in subfolders if _is_index(each))

    def dropped_indexes(self) -> list[Path]:
        """Return the indexes that belong to no collection. Chroma leaves them when it deletes one."""
        indexes = self.indexes()  # First, since a segment is recorded before its subfolder is made.
        segments = {key for (key,) in self.execute("SELECT id FROM segments")}
        return [each for each in indexes if each.name not in segments]

    def others_indexes(self, own: Sequence[Stored]) -> list[Path]:
        ours = {*self.dropped_indexes(), *(self.path / each.index_id for each in own)}
        return [each for each in self.indexes() if each not in ours]

    def live_values(self) -> Iterator[tuple[str, str]]:
        """Yield the id and each text of every live row, in any collection."""
        tables = self.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        [(last,)] = self.execute("SELECT coalesce(max(id), 0) FROM embeddings")
        for table in {"embedding_metadata", "embedding_metadata_array"} & {name for (name,) in tables}:
            for start in range(0, last + 1, _PAGE):
                yield from self.execute(
                    f"""SELECT embedding_id, group_concat(key || coalesce(string_value, ''), char(10))
                    FROM embeddings JOIN {table} USING (id) WHERE id >= ? AND id < ? GROUP BY id""",
                    start,
                    start + _PAGE,
                )

    def others_bytes(self, own: Sequence[Stored]) -> Iterator[bytes]:
        """Yield what the other collections have in the queue, and in the used part of their indexes."""
        for payload, vector in self.execute(
            """SELECT CAST(metadata AS BLOB), vector FROM embeddings_queue WHERE substr(topic, -36) IN
            (SELECT id FROM collections WHERE instr(?, id) = 0)""",
            " ".join(each.id for each in own),
        ):
            yield from filter(None, (payload, vector))
        for index in self.others_indexes(own):
            count, size = saved(index)
            with (index / VECTORS).open("rb") as file:
                yield from (file.read(size) for _ in range(count))


@contextmanager
def opened(collection: Any, candidates: Sequence[Path], *, on_server: bool) -> Iterator[Folder]:
    """Open the candidate in which this collection is kept.

    A copy of a server's folder has the collection too, so there a write must be seen to arrive.
    """
    for path in (each for each in candidates if (each / DATABASE).is_file()):
        with remote_sqlite.connect(path / DATABASE) as database:
            has_it = database.execute("SELECT 1 FROM collections WHERE id = ?", str(collection.id))
            if has_it and (not on_server or any(_sees_a_write(collection, database) for _ in range(2))):
                yield Folder(path, database)
                return
    raise UnknownFolderError("no folder that Quietus knows of is shown to hold this Chroma collection")


def saved(index: Path) -> tuple[int, int]:
    """Return how many vectors an index has saved, deleted ones too, and how many bytes each takes."""
    try:
        version, count, size = _HEADER.unpack_from((index / "header.bin").read_bytes())
    except FileNotFoundError:
        return 0, 0
    if version != 1:
        raise UnknownFolderError("this version of Chroma's index files has not been tested")
    return count, size


def _is_index(subfolder: Path) -> bool:
    try:
        names = {each.name for each in subfolder.iterdir()}
    except (FileNotFoundError, NotADirectoryError):
        return False
    return bool(names & {VECTORS, LENGTHS, "header.bin", "link_lists.bin", "index_metadata.pickle"})


def _sees_a_write(collection: Any, database: remote_sqlite.Connection) -> bool:
    mark = rows.write_nothing(collection)
    return bool(database.execute("SELECT 1 FROM embeddings_queue WHERE id = ?", mark))
