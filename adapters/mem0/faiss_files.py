"""The copies of a FAISS collection: its files, and the memory of each client that has loaded them.

Mem0 saves all that a client has in memory over the files. So a second client would write deleted rows back,
and a save of ours would drop what only that client has written. Each copy is therefore edited by itself.
"""

import fcntl
import gc
import json
import os
import pickle
import sys
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from .guarding import guard

Copy = Any
"""Has Mem0's `docstore`, `index_to_id` and `index`. An older pickle file has no index."""
_METHODS = ("insert", "update", "delete", "get", "list", "search", "reset", "delete_col")
_SEARCH_LASTS = 10
"""A search of the heap answers reads for this many times as long as it took."""
_open: "weakref.WeakValueDictionary[Path, FaissFiles]" = weakref.WeakValueDictionary()
_opening = threading.Lock()


class FaissFiles:
    """One collection's files. All the wrapped clients of a process share one such object."""

    def __init__(self, stem: Path, store: Any) -> None:
        self._stem, self._class, self._mem0 = stem, type(store), sys.modules[type(store).__module__]
        self._index, self._docstore, self._pickle = (Path(f"{stem}.{e}") for e in ("faiss", "json", "pkl"))
        self._mix_up = stem.with_name(f"quietus-{stem.name}.mixed-up")
        self.lock = threading.RLock()
        self._presence: int | None = None
        self._searched: tuple[object, float, list[weakref.ref[Any]]] = None, 0, []
        """The last search of the heap: the files' state before it, when it lapses, and what it found."""
        with suppress(OSError):  # A folder that is only read has no place for it.
            self._presence = os.open(stem.with_name(f"quietus-{stem.name}.lock"), os.O_CREAT, 0o666)
            weakref.finalize(self, os.close, self._presence)
            fcntl.flock(self._presence, fcntl.LOCK_SH)

    @classmethod
    def of(cls, store: Any) -> "FaissFiles":
        """Return a vector store's files, and put it under their lock: it is not thread-safe."""
        with _opening:
            if not (found := vars(store).get("_quietus_files")):
                stem = _stem(store)
                found = store._quietus_files = _open[stem] = _open.get(stem) or cls(stem, store)
                guard(store, _METHODS, found.lock)
                found._finish_killed_edit(store)
                found._note_mix_up(store)
        files: FaissFiles = found
        return files

    def is_open_elsewhere(self) -> bool:
        """Return whether another process has wrapped a client on these files."""
        if self._presence is None:
            raise PermissionError("the FAISS folder cannot be written")
        with self.lock, self._sole_editor():
            try:
                fcntl.flock(self._presence, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            finally:
                fcntl.flock(self._presence, fcntl.LOCK_SH)
        return False

    def is_mixed_up(self) -> bool:
        """Return whether one row may have another's vector, which no erasure of that other would remove."""
        return self._mix_up.exists()

    def paths(self) -> list[Path]:
        """Return every file that is named after the collection, such as a copy with `.bak` added."""
        return sorted(e for e in self._stem.parent.iterdir() if e.name.startswith(f"{self._stem.name}."))

    def has_dead_rows(self) -> bool:
        strangers = set(self.paths()) - {self._index, self._docstore, self._pickle}
        return bool(strangers) or any(map(_has_dead_vectors, self.saved()))

    def loaded(self) -> list[Copy]:
        """Return the vector stores of this process that may have other rows than the files, wrapped or not.

        A search of a large heap takes seconds. So it is not repeated at once while the files are unchanged:
        a client that was made since has only what they have.
        """
        state, until, found = self._searched
        if state != self._state() or time.monotonic() > until:
            return self._search_heap()
        return [store for each in found if (store := each()) is not None]

    def _search_heap(self) -> list[Copy]:
        state, began = self._state(), time.monotonic()
        kinds = [self._class, *self._class.__subclasses__()]
        gc.unfreeze()  # The search would pass over a client that was made before `gc.freeze`.
        stores = (e for e in gc.get_referrers(*kinds) if type(e) in kinds and "index_to_id" in vars(e))
        found = [each for each in stores if _stem(each) == self._stem]
        for each in found:
            guard(each, _METHODS, self.lock)
        until = began + (time.monotonic() - began) * _SEARCH_LASTS
        self._searched = state, until, list(map(weakref.ref, found))
        return found

    def saved(self) -> list[Copy]:
        return [each for each in (self._read(), self._read_pickle()) if each]

    def edit(self, change: Callable[[Copy], bool]) -> None:
        """Apply a change to each copy. It returns whether it has changed anything."""
        with self.lock, self._sole_editor():
            before, copy = self._state(), self._read()
            for path in (self._docstore, self._index, self._pickle):
                _draft(path).unlink(missing_ok=True)
            if copy and change(copy):
                rows = {"docstore": copy.docstore, "index_to_id": copy.index_to_id}
                _write(_draft(self._index), self._mem0.faiss.serialize_index(copy.index).tobytes())
                _write(_draft(self._docstore), json.dumps(rows, indent=2).encode())
                if self._state() != before:
                    raise BlockingIOError("another process has written the FAISS files meanwhile")
                _replace(self._index, self._docstore)
            if (copy := self._read_pickle()) and change(copy):
                _write(_draft(self._pickle), pickle.dumps((copy.docstore, copy.index_to_id)))
                _replace(self._pickle)
            for copy in self._search_heap():
                change(copy)

    def _finish_killed_edit(self, store: Any) -> None:
        """Put the docstore in place if a kill came after its index was, and have the client load it."""
        if not (draft := _draft(self._docstore)).exists():
            return
        with self.lock, self._sole_editor():
            if _draft(self._index).exists() or not draft.exists() or not self._index.exists():
                return
            sizes = [len(json.loads(each.read_bytes())["index_to_id"]) for each in (draft, self._docstore)]
            is_older = sizes[0] != sizes[1] or self._docstore.stat().st_mtime_ns <= draft.stat().st_mtime_ns
            if is_older and sizes[0] == self._mem0.faiss.read_index(str(self._index)).ntotal:
                _replace(self._docstore)
                vars(store).update(vars(self._read()))

    def _note_mix_up(self, store: Any) -> None:
        """After a delete, an older Mem0 gave each new row an earlier row's vector, and the last to nobody.

        The next delete removes that sign, so a file keeps it.
        """
        with self.lock, suppress(OSError):
            if (size := getattr(store.index, "ntotal", 0)) and size - 1 not in store.index_to_id:
                self._mix_up.touch()

    @contextmanager
    def _sole_editor(self) -> Iterator[None]:
        folder = os.open(self._stem.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)

    def _state(self) -> list[tuple[int, int]]:
        statuses = [each.stat() for each in (self._index, self._docstore) if each.exists()]
        return [(each.st_size, each.st_ctime_ns) for each in statuses]

    def _read(self) -> Copy | None:
        if not (self._index.exists() or self._docstore.exists()):
            return None
        text, index = self._docstore.read_bytes(), self._mem0.faiss.read_index(str(self._index))
        if not (text or index.ntotal):  # Mem0 was killed while it made the collection.
            return SimpleNamespace(docstore={}, index_to_id={}, index=index)
        rows = json.loads(text)
        places = {int(at): key for at, key in rows["index_to_id"].items()}
        if max(places, default=-1) >= index.ntotal:
            raise ValueError("the FAISS index and its docstore do not match")
        return SimpleNamespace(docstore=rows["docstore"], index_to_id=places, index=index)

    def _read_pickle(self) -> Copy | None:
        """Mem0 leaves this file behind when it moves a docstore to JSON."""
        if not self._pickle.exists():
            return None
        docstore, places = self._mem0._safe_pickle_load(str(self._pickle))
        return SimpleNamespace(docstore=docstore, index_to_id=places, index=None)


def drop(copy: Copy, ids: Collection[str]) -> bool:
    """Remove these rows from a copy, and every vector that is no row's. Return whether there were any."""
    gone = copy.docstore.keys() & ids
    if not (gone or _has_dead_vectors(copy)):
        return False
    docstore = {key: row for key, row in copy.docstore.items() if key not in gone}
    places = {at: key for at, key in sorted(copy.index_to_id.items()) if key in docstore}
    if copy.index is not None:
        copy.index.remove_ids(np.setdiff1d(np.arange(copy.index.ntotal), list(places)))
        places = dict(enumerate(places.values()))
    copy.docstore, copy.index_to_id = docstore, places
    return True


def append(copy: Copy, key: str, vector: list[float], payload: dict[str, Any]) -> bool:
    """Add a row to a copy that has an index. Return whether the copy lacked it."""
    if copy.index is None or key in copy.docstore:
        return False
    copy.docstore[key], copy.index_to_id[copy.index.ntotal] = dict(payload), key
    copy.index.add(np.array([vector], np.float32))
    return True


def overwrite(copy: Copy, rows: Mapping[str, tuple[list[float], dict[str, Any]]]) -> bool:
    """Give a copy's rows another vector and payload, each in its old place. Return whether it had any."""
    if not (held := copy.docstore.keys() & rows.keys()):
        return False
    copy.docstore.update((key, dict(rows[key][1])) for key in held)
    if copy.index is not None:
        matrix = copy.index.reconstruct_n(0, copy.index.ntotal)
        for at, key in copy.index_to_id.items():
            if key in held:
                matrix[at] = rows[key][0]
        copy.index.reset()
        copy.index.add(matrix)
    return True


def vectors_of(copy: Copy, ids: Collection[str]) -> dict[str, Any]:
    places = () if copy.index is None else copy.index_to_id.items()
    return {key: copy.index.reconstruct(at) for at, key in places if key in ids}


def _has_dead_vectors(copy: Copy) -> bool:
    live = sum(key in copy.docstore for key in copy.index_to_id.values())
    return copy.index is not None and copy.index.ntotal > live


def _stem(store: Any) -> Path:
    return Path(store.path).resolve() / str(store.collection_name)


def _draft(path: Path) -> Path:
    return Path(f"{path}.quietus-draft")


def _write(draft: Path, data: bytes) -> None:
    """Write a draft with the owner and mode of the file that it will replace."""
    was = draft.with_suffix("").stat()
    with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        if os.geteuid() == 0:
            os.fchown(file.fileno(), was.st_uid, was.st_gid)
        os.fchmod(file.fileno(), was.st_mode & 0o777)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _replace(*paths: Path) -> None:
    for path in paths:
        os.replace(_draft(path), path)
