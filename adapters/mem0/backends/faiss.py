"""FAISS, which a client keeps in memory and saves whole. A delete leaves nothing in the copy it edits."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from ...copies import CopyClass, Doubt, ReadResult, SubjectQuery
from ..faiss_files import Copy, FaissFiles, append, drop, overwrite, vectors_of
from . import traces, vectors
from .base import Backend

_OTHER_PROCESS = (
    "another process has this FAISS collection in memory, and its next write would put the rows back. "
    "End that process, then forget again"
)
_MIXED_UP = (
    "an older Mem0 has deleted from this FAISS index, and may have given one row's vector to another. "
    "Add the live memories again in a new folder, and delete this one"
)


class Faiss(Backend):
    lists_exactly = True
    bytes_remedy = (
        "a file that Mem0 does not use may hold the subject's rows. Delete the copies of the index and the "
        "docstore from the FAISS folder, then recheck"
    )

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        if any(Path(client.vector_store.path).glob("*.quietus-draft")):
            self._files()  # A killed edit of the entities must be finished before Mem0 saves over it.
        for store in filter(None, (client.vector_store, client._entity_store)):
            if FaissFiles.of(store).is_mixed_up():
                self.bytes_remedy = _MIXED_UP

    @staticmethod
    def fits(client: Any) -> bool:
        """Older versions of Mem0 leave a deleted vector in the index, and then give it to the next row."""
        rebuilds = "reconstruct" in type(client.vector_store).delete.__code__.co_names
        return rebuilds and hasattr(client, "_entity_store")

    @property
    def never_verified(self) -> str | None:
        return _MIXED_UP if self.bytes_remedy == _MIXED_UP else None

    def listing(self, vector_store: Any, filters: dict[str, Any] | None) -> vectors.Payloads:
        with FaissFiles.of(vector_store).lock:
            rows = vector_store.docstore.items()
            return {key: dict(row) for key, row in rows if vector_store._apply_filters(row, filters) and row}

    def page(self, vector_store: Any, size: int) -> vectors.Payloads:
        return dict(islice(self.listing(vector_store, None).items(), size))

    def pages(self, vector_store: Any) -> Iterator[vectors.Payloads]:
        """Yield the rows of each client in this process, and of the files. FAISS has them all in memory."""
        with (lock := FaissFiles.of(vector_store).lock):
            copies = [(copy, list(copy.docstore)) for copy in _copies(vector_store)]
        for copy, ids in copies:
            for page in vectors.in_pages(ids):
                with lock:
                    rows = {key: dict(row) for key in page if (row := copy.docstore.get(key))}
                yield rows

    def rows_of(self, vector_store: Any, subject: str) -> vectors.Payloads:
        files = FaissFiles.of(vector_store)
        with files.lock:
            rows = (row for copy in _copies(vector_store) for row in copy.docstore.items())
            return {key: dict(row) for key, row in rows if vectors.owner(row) == subject}

    def stored_ids(self, ids: set[str]) -> set[str]:
        files = FaissFiles.of(self.client.vector_store)
        with files.lock:
            return {key for copy in (files.saved() if ids else ()) for key in ids & copy.docstore.keys()}

    def remove(self, vector_store: Any, ids: Collection[str]) -> None:
        FaissFiles.of(vector_store).edit(lambda copy: drop(copy, ids))

    def vectors_of(self, vector_store: Any, ids: Collection[str]) -> Mapping[str, Any]:
        with FaissFiles.of(vector_store).lock:
            return vectors_of(vector_store, ids)

    def add(self, vector_store: Any, key: str, row: vectors.Whole) -> None:
        """A kill in Mem0's own save would lose the whole collection."""
        FaissFiles.of(vector_store).edit(lambda copy: append(copy, key, *row))

    def replace(self, vector_store: Any, rows: Mapping[str, vectors.Whole]) -> None:
        FaissFiles.of(vector_store).edit(lambda copy: overwrite(copy, rows))

    def remember(self, vector_store: Any, query: SubjectQuery, rows: vectors.Payloads) -> None:
        if rows := traces.new_rows(query, rows):
            with FaissFiles.of(vector_store).lock:
                for copy in _copies(vector_store):
                    own = {key: copy.docstore[key] for key in rows.keys() & copy.docstore.keys()}
                    traces.remember(query, own, vectors_of(copy, own))

    def copies(self) -> Sequence[CopyClass]:
        return [
            CopyClass("other_clients", self._find_strays, self._purge_strays),
            CopyClass("other_processes", self._find_processes, remedy=_OTHER_PROCESS),
        ]

    def find_bytes(self, queries: Sequence[SubjectQuery]) -> list[ReadResult]:
        memories, entities = both = self._files()
        with memories.lock, entities.lock:
            paths = traces.files_under(*memories.paths(), *entities.paths())
            has_dead_rows = any(each.has_dead_rows() for each in both)
            results = traces.find(queries, paths, lambda: _live_rows(both), has_dead_rows=has_dead_rows)
        if any(each.is_mixed_up() for each in both):
            return [replace(each, doubt=Doubt.NO_READ_BACK) for each in results]
        return [replace(each, doubt=each.doubt and Doubt.NO_READ_BACK) for each in results]

    def purge_bytes(self, queries: Iterable[SubjectQuery]) -> None:
        for files in self._files():
            files.edit(lambda copy: drop(copy, ()))

    def _files(self) -> list[FaissFiles]:
        return [FaissFiles.of(each) for each in (self.client.vector_store, self.client.entity_store)]

    def _find_strays(self, query: SubjectQuery) -> ReadResult:
        """Find what other copies have of the memories that this client lacks, and of their entities."""
        found = set[str]()
        for store in (self.client.vector_store, self.client.entity_store):
            with FaissFiles.of(store).lock:
                here, *elsewhere = (_rows_about(copy, query) for copy in _copies(store))
                strays = {key: row for rows in elsewhere for key, row in rows.items() if key not in here}
                self.remember(store, query, strays)
            found.update(strays)
        return ReadResult(sorted(found))

    def _purge_strays(self, query: SubjectQuery) -> None:
        ids = query.ids("memory")

        def change(copy: Copy) -> bool:
            rows = _rows_about(copy, query)
            for key in rows.keys() - ids:
                links = [each for each in rows[key]["linked_memory_ids"] if each not in ids]
                copy.docstore[key] = {**rows[key], "linked_memory_ids": links}
            drop(copy, {key for key in rows if key in ids or not copy.docstore[key]["linked_memory_ids"]})
            return bool(rows)

        memories, entities = self._files()
        memories.edit(lambda copy: drop(copy, ids))
        entities.edit(change)

    def _find_processes(self, query: SubjectQuery) -> ReadResult:
        is_shared = FaissFiles.of(self.client.vector_store).is_open_elsewhere()
        return ReadResult(doubt=Doubt.NO_READ_BACK if is_shared else None)


def _copies(vector_store: Any) -> list[Copy]:
    files = FaissFiles.of(vector_store)
    return [vector_store, *(each for each in files.loaded() if each is not vector_store), *files.saved()]


def _rows_about(copy: Copy, query: SubjectQuery) -> vectors.Payloads:
    """Return the known memories, and the subject's entities that are linked to them."""
    ids, owner = query.ids("memory"), query.subject or None
    return {
        key: row
        for key, row in copy.docstore.items()
        if key in ids or ("entity_type" in row and vectors.owner(row) == owner and vectors.cites(row, ids))
    }


def _live_rows(collections: Iterable[FaissFiles]) -> Iterator[tuple[bytes, bytes]]:
    for copy in (copy for files in collections for copy in files.saved()):
        for key, row in copy.docstore.items():
            yield key.encode(), json.dumps(row, indent=2).encode() + traces.live_row(key, row)[1]
        yield b"", b"".join(each.tobytes() for each in vectors_of(copy, copy.docstore).values())
