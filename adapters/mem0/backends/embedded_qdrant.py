"""Embedded Qdrant, which keeps every point in memory and in one SQLite file for each collection.

It is not thread-safe: concurrent calls leave deleted points in the file, and a restart brings them back.
So Quietus puts its calls under one lock, and reads the file as well as the points in memory.
"""

import functools
import os
import pickle
import secrets
import sqlite3
import sys
import tempfile
import threading
import uuid
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from ...internals import require_attributes, unsupported
from ...store import UnsupportedStore
from .. import files
from ..guarding import guard
from . import vectors
from .traces import LiveRows

_Points = list[tuple[str, Any]]
"""Points in a file, each with its row's key."""
_KEY_PROTOCOLS = (3, 4, 5)
"""A row's key is the point's pickled id. Older versions of Qdrant used Python's default protocol."""
_LIBRARY = "qdrant-client"
_guarding = threading.Lock()


class EmbeddedQdrant:
    def __init__(self, local: Any) -> None:
        self._local = local
        self.folder = _pinned_folder(local)
        with _guarding:
            if not hasattr(local, "_quietus_lock"):
                _guard(local)
        self._lock: threading.RLock = local._quietus_lock

    @classmethod
    def behind(cls, vector_store: Any) -> "EmbeddedQdrant | None":
        return cls(local) if (local := _local_of(vector_store)) else None

    def identity(self) -> str:
        """Return a random id that is kept with the data."""
        with self._lock:
            if not self.folder:
                return str(vars(self._local).setdefault("_quietus_id", secrets.token_hex(16)))
            path, draft = self.folder / "quietus-instance", self.folder / "quietus-instance.new"
            if not path.exists():
                draft.write_text(secrets.token_hex(16))
                os.replace(draft, path)
            return path.read_text()

    @property
    def sole_opening(self) -> int | None:
        """Qdrant locks its folder, and a fork shares that lock."""
        return id(self._local) if self.folder else None

    def has(self, collection: str) -> bool:
        return bool(self._local.collection_exists(collection))

    def loaded(self, collection: str, subject: str) -> vectors.Payloads | None:
        """Return the payloads of the subject's points in memory, or None as `loaded_where` does."""
        number = vectors.as_number(subject)
        owners = (subject,) if number is None else (subject, number)
        return self.loaded_where(collection, "user_id", lambda each: each in owners and str(each) == subject)

    def loaded_where(
        self, collection: str, field: str, matches: Callable[[Any], bool]
    ) -> vectors.Payloads | None:
        """Return the payloads in memory whose field matches, many times faster than Qdrant's filter.

        None if only that filter can say: the client is closed, or keeps its points in another way.
        """
        with self._lock, suppress(AttributeError, LookupError, TypeError):
            if not self._local.closed:
                points = self._local.collections[collection]
                return {
                    str(points.ids_inv[at]): deepcopy(row)
                    for at, row in enumerate(points.payload)
                    if row and field in row and matches(row[field]) and not points.deleted[at]
                }
        return None

    def pages(self, collection: str) -> Iterator[vectors.Payloads]:
        """Yield every point's payload: those in memory, and then those that the file has in another form.

        Qdrant's own `scroll` sorts all the ids for each page, so it is only the fallback.
        """
        try:
            with self._lock:
                ids = list(self._local.collections[collection].ids)
                self._loaded_by_id(collection, ids[:1])
        except (AttributeError, LookupError, TypeError):
            yield from scrolled(self._local, collection)
            yield from self._stored_pages(collection)
            return
        for page in vectors.in_pages(ids):
            yield deepcopy(self._loaded_by_id(collection, page))
        for stored in self._stored_pages(collection):
            loaded = self._loaded_by_id(collection, stored)
            yield {key: row for key, row in stored.items() if row != loaded.get(key)}

    def stored(self, collection: str, subject: str) -> dict[str, dict[str, Any]]:
        """Return the payloads of the subject's points in the file, whether or not they are loaded."""
        return {str(point.id): point.payload for _, point in self._points(collection, subject)}

    def remove(self, collection: str, subject: str) -> None:
        with self._lock:
            self._write(collection, self._points(collection, subject), [])

    def stored_by_id(self, collection: str, ids: Collection[str]) -> vectors.Payloads:
        """Return the payloads of these points in the file, whether or not they are loaded."""
        return {str(point.id): point.payload or {} for _, point in self._points_by_id(collection, ids)}

    def remove_by_id(self, collection: str, ids: Collection[str]) -> None:
        with self._lock:
            self._write(collection, self._points_by_id(collection, ids), [])

    def mentioning(self, collection: str, text: str) -> vectors.Payloads:
        """Return the payloads of the points in the file that hold this text, as a name or in a value."""
        points = self._select(collection, "instr(point, ?)", [(text.encode(),)])
        return {str(point.id): point.payload or {} for _, point in points}

    def citing(self, collection: str, memories: Collection[str]) -> vectors.Payloads:
        """Return the payloads of the entities in the file that are linked to any of these memories."""
        points = self._select(collection, "instr(point, ?)", [(key.encode(),) for key in memories])
        rows = {str(point.id): point.payload or {} for _, point in points}
        return {key: row for key, row in rows.items() if vectors.cites(row, memories)}

    @contextmanager
    def unlinking(self, collection: str, entities: Collection[str], memories: set[str]) -> Iterator[None]:
        """Unlink the entities in the file, once the block has unlinked the loaded ones.

        The file's own links decide whether an entity stays, since another process may have added some.
        """
        with self._lock:
            points = self._points_by_id(collection, entities)
            yield
            for _, point in points:
                links = point.payload.get("linked_memory_ids") or ()
                point.payload["linked_memory_ids"] = [each for each in links if each not in memories]
            self._write(collection, points, [each for each in points if each[1].payload["linked_memory_ids"]])

    def holding(self, collection: str, sought: Sequence[set[str]]) -> list[bool]:
        """Return whether the file holds a trace of each set of ids, after at most one search of its bytes."""
        with self._lock:
            if not (path := self._file(collection)):
                return [False] * len(sought)
            live = set(self.stored_by_id(collection, set[str]().union(*sought)))
            ids = set[str]().union(*(each for each in sought if each.isdisjoint(live)))
            held = live | files.held(path, ids, _live_rows(path))
        return [not each.isdisjoint(held) for each in sought]

    def stored_vectors(self, collection: str, ids: Collection[str]) -> dict[str, Any]:
        """Return the dense vectors of these points, as the file has them."""
        found = {str(point.id): point.vector for _, point in self._points_by_id(collection, ids)}
        return {key: each.get("", ()) if isinstance(each, dict) else each for key, each in found.items()}

    @contextmanager
    def at_rest(self, collections: list[str]) -> Iterator[tuple[list[Path], LiveRows]]:
        """Hold back this process's calls, and give the collections' files and a way to read their rows."""
        with self._lock:
            paths = list(filter(None, map(self._file, collections)))
            yield paths, lambda: (row for path in paths for row in _live_rows(path))

    def scrub(self, collections: list[str]) -> None:
        with self._lock:
            for path in filter(None, map(self._file, collections)):
                files.vacuum(path)

    def _loaded_by_id(self, collection: str, ids: Collection[Any]) -> vectors.Payloads:
        with self._lock:
            if self._local.closed:
                raise ConnectionError("the client is closed")
            points = self._local.collections[collection]
            places = {str(key): points.ids[key] for key in ids if key in points.ids}
            return {key: points.payload[at] or {} for key, at in places.items() if not points.deleted[at]}

    def _stored_pages(self, collection: str) -> Iterator[vectors.Payloads]:
        last, condition = "", f"id > ? ORDER BY id LIMIT {vectors.PAGE}"
        while points := self._select(collection, condition, [(last,)]):
            last = points[-1][0]
            yield {str(point.id): point.payload or {} for _, point in points}

    def _file(self, collection: str) -> Path | None:
        path = _file_in(self.folder, collection) if self.folder else None
        return path if path and (path.exists() or self.has(collection)) else None

    def _points(self, collection: str, subject: str) -> _Points:
        number = vectors.as_number(subject)
        owners = [subject] if number is None else [subject, number]
        pickled_number = None if number is None else pickle.dumps(number, 2)[2:-1]
        points = self._select(
            collection, "instr(point, ?) OR instr(point, ?)", [(subject.encode(), pickled_number)]
        )
        return [(key, point) for key, point in points if (point.payload or {}).get("user_id") in owners]

    def _points_by_id(self, collection: str, ids: Collection[str]) -> _Points:
        keys = [
            (b64encode(pickle.dumps(key, protocol)).decode(),) for key in ids for protocol in _KEY_PROTOCOLS
        ]
        return self._select(collection, "id = ?", keys)

    def _select(self, collection: str, condition: str, values: Collection[tuple[object, ...]]) -> _Points:
        with self._lock:
            if not (values and (path := self._file(collection))):
                return []
            with closing(files.connect(path)) as connection:
                query = f"SELECT id, point FROM points WHERE {condition}"
                rows = dict(row for each in values for row in connection.execute(query, each))
        return [(key, pickle.loads(point)) for key, point in rows.items()]  # As Qdrant loads this same file.

    def _write(self, collection: str, old: _Points, new: _Points) -> None:
        if old and (path := self._file(collection)):
            with closing(files.connect(path)) as connection, connection:
                connection.execute("BEGIN IMMEDIATE")
                connection.executemany("DELETE FROM points WHERE id = ?", [(key,) for key, _ in old])
                rows = [(key, pickle.dumps(point)) for key, point in new]
                connection.executemany("INSERT INTO points VALUES (?, ?)", rows)


def scrolled(client: Any, collection: str) -> Iterator[vectors.Payloads]:
    """Yield a collection's payloads through Qdrant's own paging, which goes by id."""
    offset = None
    while True:
        points, offset = client.scroll(collection, limit=vectors.PAGE, offset=offset)
        yield {str(point.id): point.payload or {} for point in points}
        if offset is None:
            return


def folder_behind(vector_store: Any) -> Path | None:
    """Return the folder that an embedded Qdrant has open, or None for any other vector store."""
    return _pinned_folder(local) if (local := _local_of(vector_store)) else None


def _local_of(vector_store: Any) -> Any:
    """Return the embedded Qdrant inside a vector store, or None.

    Raise `UnsupportedStore` if there may be one that Quietus cannot find or read. It would pass for a
    server, or for empty, and nobody would look in its files.
    """
    client = getattr(vector_store, "client", None)
    local: Any = getattr(client, "_client", None)
    if type(local).__name__ == "QdrantLocal":
        used = ("persistent", "location", "closed", "collections", "collection_exists")
        require_attributes(_LIBRARY, local, *used, to="read embedded Qdrant")
        if local.persistent:
            _require_readable_files(local.__class__)
        return local
    if any(kind.__name__ == "QdrantClient" for kind in client.__class__.__mro__):
        require_attributes(_LIBRARY, client, "_client", to="tell embedded Qdrant from a server")
        options = getattr(client, "init_options", {})
        if options.get("path") or options.get("location") == ":memory:":
            raise unsupported(_LIBRARY, "keeps its embedded store where Quietus cannot find it")
    return None


@functools.cache
def _require_readable_files(local_class: Any) -> None:
    """Have Qdrant write one point in a temporary folder, and find it by each way that an erasure does."""
    from qdrant_client import models

    key, payload = str(uuid.uuid4()), {"user_id": "subject"}
    with tempfile.TemporaryDirectory(prefix="quietus-") as folder, closing(local_class(folder)) as local:
        local.create_collection("trial", models.VectorParams(size=1, distance=models.Distance.DOT))
        local.upsert("trial", [models.PointStruct(id=key, vector=[1.0], payload=payload)])
        require_attributes(_LIBRARY, local, "_flock_file.fileno", to="find the open folder")
        require_attributes(_LIBRARY, local.collections["trial"], "storage.storage", to="find the open files")
        with suppress(UnsupportedStore, AttributeError, TypeError, sqlite3.Error, pickle.UnpicklingError):
            trial = EmbeddedQdrant(local)
            if (
                trial.stored("trial", "subject") == trial.stored_by_id("trial", [key]) == {key: payload}
                and trial.loaded("trial", "subject") in (None, {key: payload})
                and files.held(_file_in(Path(folder), "trial"), {key}, ())
            ):
                return
    raise unsupported(_LIBRARY, "keeps its points in a form that Quietus cannot read")


def _pinned_folder(local: Any) -> Path | None:
    """Find the folder once, and keep Qdrant to it: it resolves its path for each new collection."""
    if local.persistent and not hasattr(local, "_quietus_folder"):
        folder = _open_folder(local)
        local.location, local._quietus_folder = str(folder), folder
    return getattr(local, "_quietus_folder", None)


def _open_folder(local: Any) -> Path:
    """Return the folder whose files are open. The path given may lead elsewhere by now."""
    given = Path(local.location).resolve()
    if local.closed:
        return given
    opened = {
        name: Path(each.storage.storage.execute("PRAGMA database_list").fetchone()[2]).resolve()
        for name, each in list(local.collections.items())
    }
    for folder in (given, *(path.parent.parent.parent for path in opened.values())):
        with suppress(OSError):
            if os.path.samestat((folder / ".lock").stat(), os.fstat(local._flock_file.fileno())) and all(
                _file_in(folder, name).resolve() == path for name, path in opened.items()
            ):
                return folder
    raise UnsupportedStore(
        "the files that embedded Qdrant has open are not in one folder that Quietus can find. "
        "Open the client again, with an absolute `path`"
    )


def _file_in(folder: Path, collection: str) -> Path:
    return folder / "collection" / collection / "storage.sqlite"


def _live_rows(path: Path) -> Iterator[tuple[bytes, bytes]]:
    with closing(files.connect(path)) as connection:
        yield b"", repr(connection.execute("SELECT * FROM sqlite_master").fetchall()).encode()
        for key, point in connection.execute("SELECT id, point FROM points"):
            yield b64decode(key), point


def _guard(local: Any) -> None:
    members = vars(type(local)).items()
    guard(local, [name for name, member in members if callable(member) and not name.startswith("_")])

    # The client's `__del__` calls `close`, whose import fails with a traceback once Python is shutting
    # down. Skipping it loses nothing: each write is committed, and the exit releases the folder.
    close, is_finalizing = local.close, sys.is_finalizing
    local.close = lambda **options: None if is_finalizing() else close(**options)
