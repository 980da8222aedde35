"""Embedded Qdrant, which keeps every point in memory and in one SQLite file for each collection.

It is not thread-safe: concurrent calls leave deleted points in the file, and a restart brings them back.
So Quietus puts its calls under one lock, and reads the file as well as the points in memory.
"""

import functools
import os
import pickle
import secrets
import sys
import threading
from base64 import b64decode
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from .. import files
from . import vectors

_guarding = threading.Lock()


class EmbeddedQdrant:
    def __init__(self, local: Any) -> None:
        self._local = local
        self.folder = Path(local.location).resolve() if local.persistent else None
        with _guarding:
            if not hasattr(local, "_quietus_lock"):
                _guard(local)
        self._lock: threading.RLock = local._quietus_lock

    @classmethod
    def behind(cls, vector_store: Any) -> "EmbeddedQdrant | None":
        local = getattr(getattr(vector_store, "client", None), "_client", None)
        return cls(local) if type(local).__name__ == "QdrantLocal" else None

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

    def stored(self, collection: str, subject: str) -> dict[str, dict[str, Any]]:
        """Return the payloads of the subject's points in the file, whether or not they are loaded."""
        return {str(point.id): point.payload for _, point in self._points(collection, subject)}

    def remove(self, collection: str, subject: str) -> None:
        with self._lock:
            keys = [(key,) for key, _ in self._points(collection, subject)]
            if keys and (path := self._file(collection)):
                with closing(files.connect(path)) as connection:
                    connection.executemany("DELETE FROM points WHERE id = ?", keys)

    def holding(self, collections: list[str], ids: set[str]) -> list[str]:
        with self._lock:
            paths = {name: path for name in collections if (path := self._file(name))}
            return [name for name, path in paths.items() if files.holds(path, ids, _live_rows(path))]

    def scrub(self, collections: list[str]) -> None:
        with self._lock:
            for path in filter(None, map(self._file, collections)):
                files.vacuum(path)

    def _file(self, collection: str) -> Path | None:
        path = self.folder / "collection" / collection / "storage.sqlite" if self.folder else None
        return path if path and (path.exists() or self.has(collection)) else None

    def _points(self, collection: str, subject: str) -> list[tuple[str, Any]]:
        number = vectors.as_number(subject)
        owners = [subject] if number is None else [subject, number]
        pickled_number = None if number is None else pickle.dumps(number, 2)[2:-1]
        with self._lock:
            if not (path := self._file(collection)):
                return []
            with closing(files.connect(path)) as connection:
                query = "SELECT id, point FROM points WHERE instr(point, ?) OR instr(point, ?)"
                rows = connection.execute(query, (subject.encode(), pickled_number)).fetchall()
        points = ((key, pickle.loads(point)) for key, point in rows)  # As Qdrant loads this same file.
        return [(key, point) for key, point in points if (point.payload or {}).get("user_id") in owners]


def _live_rows(path: Path) -> Iterator[tuple[bytes, bytes]]:
    with closing(files.connect(path)) as connection:
        for key, point in connection.execute("SELECT id, point FROM points"):
            yield b64decode(key), point


def _guard(local: Any) -> None:
    lock = local._quietus_lock = threading.RLock()

    def locked(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            with lock:
                return method(*args, **kwargs)

        return call

    for name, member in vars(type(local)).items():
        if callable(member) and not name.startswith("_"):
            setattr(local, name, locked(getattr(local, name)))

    # The client's `__del__` calls `close`, whose import fails with a traceback once Python is shutting
    # down. Skipping it loses nothing: each write is committed, and the exit releases the folder.
    close, is_finalizing = local.close, sys.is_finalizing
    local.close = lambda **options: None if is_finalizing() else close(**options)
