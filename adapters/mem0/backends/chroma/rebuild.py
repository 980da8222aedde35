"""The scrub: a new vector index for a collection, an empty write queue, and a rewritten SQLite file.

Chroma builds the index in a draft collection, from the live vectors. One transaction then gives that index
to the real collection, if nobody has written to it meanwhile. So the draft is never the only copy of
anything, and a kill leaves the old index or the new. The collection keeps its id, so no handle goes stale.
"""

import fcntl
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ....store import UnsupportedStore
from . import rows
from .folder import LENGTHS, OF_COLLECTION, VECTORS, Folder, Stored, saved
from .remote_sqlite import Statement

_ATTEMPTS = 3
_LENGTH_BYTES = 4


class RebuildError(UnsupportedStore):
    """The collection was left as it was. The message says why."""


@contextmanager
def alone(folder: Folder) -> Iterator[None]:
    """Wait for any other scrub of the folder, which would take this one's new index for a dropped one."""
    with (folder.path / "quietus-scrub.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # A fork shares the descriptor, so closing it is not enough.


class Rebuild:
    def __init__(self, folder: Folder, api: Any, like: Any, stored: Stored) -> None:
        """`api` is Chroma's `ServerAPI`, and `like` is any handle in the collection's database."""
        self._folder, self._api, self._like, self._stored = folder, api, like, stored
        self._draft_name = _draft_name(stored.name)

    def run(self) -> None:
        source = rows.handle(self._api, self._like, self._stored.name)
        for _ in range(_ATTEMPTS):
            ids, index = rows.ids_of(source), str(uuid.uuid4())
            mark = rows.write_nothing(source)  # After the listing: a write loads other clients' vectors.
            try:
                if (not ids or self._build(source, ids, index)) and self._swap(mark, ids, index):
                    return
            finally:
                drop_draft(self._folder, self._api, self._like, self._stored.name)
        raise RebuildError(
            "a client that is not wrapped keeps writing to the Chroma collection. Stop it, and scrub again"
        )

    def _build(self, source: Any, ids: list[str], index: str) -> bool:
        """Build an index of these rows in a new subfolder. Return False if one of them has gone meanwhile."""
        draft, stored = self._create_draft()
        for batch in rows.batches(ids):
            if len(vectors := dict(rows.vectors_of(source, batch))) < len(batch):
                return False
            draft.add(ids=list(vectors), embeddings=list(vectors.values()))
            copies = dict(rows.vectors_of(draft, batch))
            if not np.allclose([copies[key] for key in vectors], list(vectors.values()), equal_nan=True):
                raise RebuildError("Chroma did not give back the vectors that it was given")
        written = self._last_queued(stored)
        settings, path = rows.index_settings(draft), self._folder.path / stored.index_id
        if self._folder.applied(stored.index_id) < written:  # Chroma saves an index after so many writes.
            rows.write_nothing(draft, settings["sync_threshold"])
        if self._folder.applied(stored.index_id) < written or saved(path)[0] != len(ids):
            raise RebuildError("Chroma did not save the new index")
        # Under a new name, Chroma loads the index from its files, and not from the memory that it built in.
        path = path.rename(self._folder.path / index)
        _clear_unused(path, keeps_lengths=settings["space"] == "cosine")
        for each in (*path.iterdir(), path, path.parent):
            _sync(each)
        return True

    def _create_draft(self) -> tuple[Any, Stored]:
        """Copy the settings as they are stored: Chroma has kept them in four places over the years."""
        self._api.create_collection(self._draft_name, tenant=self._like.tenant, database=self._like.database)
        execute, real = self._folder.execute, self._stored
        draft = self._folder.beside(real.id, self._draft_name)
        assert draft
        columns = {name for (name,) in execute("SELECT name FROM pragma_table_info('collections')")}
        settings = ", ".join(columns & {"config_json_str", "schema_str"})
        execute(
            f"UPDATE collections SET ({settings}) = (SELECT {settings} FROM collections WHERE id = ?) "
            "WHERE id = ?",
            real.id,
            draft.id,
        )
        for kind, old, new in (("collection", real.id, draft.id), ("segment", real.index_id, draft.index_id)):
            values = "key, str_value, int_value, float_value, bool_value"
            execute(
                f"INSERT OR REPLACE INTO {kind}_metadata ({kind}_id, {values}) "
                f"SELECT ?, {values} FROM {kind}_metadata WHERE {kind}_id = ? AND key LIKE 'hnsw:%'",
                new,
                old,
            )
        return rows.handle(self._api, self._like, self._draft_name), draft

    def _swap(self, mark: str, ids: list[str], index: str) -> bool:
        """Give the collection the new index, and empty its queue. Return False if it has changed."""
        folder, real = self._folder, self._stored
        with folder.database.noting() as read:
            since = folder.execute(
                f"""SELECT seq_id, id FROM embeddings_queue WHERE {OF_COLLECTION}
                AND seq_id >= (SELECT seq_id FROM embeddings_queue WHERE id = ?) ORDER BY seq_id""",
                real.id,
                mark,
            )
            is_unchanged = (
                since
                and all(key.startswith(rows.NO_OP) for _, key in since)
                and folder.applied(real.table_id) >= since[0][0]
                and folder.live_ids(real) == set(ids)
                and folder.beside(real.id, real.name) == real
            )
        if not is_unchanged:
            return False
        # The mark stays: with no row, Chroma would number new writes as ones that it has applied.
        place = since[0][0]
        changes: list[Statement] = [
            (f"DELETE FROM embeddings_queue WHERE {OF_COLLECTION} AND seq_id < ?", real.id, place),
            ("UPDATE segments SET id = ? WHERE id = ?", index, real.index_id),
            ("UPDATE segment_metadata SET segment_id = ? WHERE segment_id = ?", index, real.index_id),
            ("DELETE FROM max_seq_id WHERE segment_id = ?", real.index_id),
        ]
        if ids:
            changes.append(("INSERT INTO max_seq_id (segment_id, seq_id) VALUES (?, ?)", index, place))
        return folder.database.commit(changes, provided=read)

    def _last_queued(self, collection: Stored) -> int:
        last = f"SELECT max(seq_id) FROM embeddings_queue WHERE {OF_COLLECTION}"
        return int(self._folder.execute(last, collection.id)[0][0])


def drop_draft(folder: Folder, api: Any, like: Any, name: str) -> None:
    """Delete the draft of the collection with this name. One that a kill left may outlive the collection."""
    if draft := folder.beside(str(like.id), _draft_name(name)):
        api.delete_collection(draft.name, tenant=like.tenant, database=like.database)


def remove_dead(folder: Folder) -> None:
    """Remove what belongs to no live row of any collection, and rewrite the SQLite file."""
    for index in folder.dropped_indexes():
        shutil.rmtree(index)
    execute = folder.execute
    tables = {name for (name,) in execute("SELECT name FROM sqlite_master")}
    dropped = "substr(topic, -36) NOT IN (SELECT id FROM collections)"
    last = "(SELECT max(seq_id) FROM embeddings_queue)"
    metadata, words = tables & {"embedding_metadata", "embedding_metadata_array"}, "embedding_fulltext_search"
    changes = [
        f"DELETE FROM embeddings_queue WHERE {dropped} AND seq_id < {last}",
        f"UPDATE embeddings_queue SET id = '', vector = NULL, metadata = NULL WHERE {dropped}",
        "DELETE FROM embeddings WHERE segment_id NOT IN (SELECT id FROM segments)",
        *(f"DELETE FROM {table} WHERE id NOT IN (SELECT id FROM embeddings)" for table in metadata),
        f"DELETE FROM {words} WHERE rowid NOT IN (SELECT id FROM embeddings)",
        f"INSERT INTO {words} ({words}) VALUES ('rebuild')",  # Its index keeps the letters of deleted text.
    ]
    folder.database.commit([(each,) for each in changes])
    execute("VACUUM")
    if execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
        raise RebuildError("a reader keeps the write-ahead log of Chroma's file from being emptied")


def _draft_name(name: str) -> str:
    return f"quietus-scrub-{hashlib.sha256(name.encode()).hexdigest()[:32]}"


def _clear_unused(index: Path, *, keeps_lengths: bool) -> None:
    """Zero the parts of an index that Chroma filled with uninitialised memory."""
    count, size = saved(index)
    for name, used in ((VECTORS, count * size), (LENGTHS, count * _LENGTH_BYTES * keeps_lengths)):
        with (index / name).open("r+b") as file:
            length = file.seek(0, os.SEEK_END)
            file.truncate(used)
            file.truncate(max(length, used))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
