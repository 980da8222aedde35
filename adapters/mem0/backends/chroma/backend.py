"""What Chroma keeps of a deleted row, and how to tell that it has gone.

Chroma's API shows neither its write queue nor its files, and both are known to keep deleted rows. So nothing
is verified without the folder, on a server too, and nothing before a scrub has followed the delete.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ....calls import ObjectId
from ....copies import CopyClass, Doubt, ReadResult, SubjectQuery
from ....scrub import ScrubPlan
from .. import servers, traces, vectors
from ..base import Backend, sought_ids
from . import folder as folders
from . import rebuild, rows
from .folder import DATABASE, Folder, Stored, UnknownFolderError
from .notes import Notes

_FOLDER_VARIABLE = "QUIETUS_CHROMA_FOLDER"
_SCRUB = (
    "Chroma keeps deleted rows in its write queue and its files. Run `quietus scrub`, then forget again. "
    "A trace that stays is in another collection's index: rebuild that collection too"
)
_SCRUB_THE_SERVER = f"{_SCRUB}. {_FOLDER_VARIABLE} must name the folder that the server is using"
_NAME_THE_FOLDER = (
    "a Chroma server keeps deleted rows in its write queue and its files, which its API does not show. "
    f"Set {_FOLDER_VARIABLE} to the folder that the server is using, forget, and run `quietus scrub`"
)
_NO_FILES = (
    "this Chroma is in memory, or older than 1.0, so Quietus cannot read the deleted rows in its write "
    "queue. Use Chroma 1.x with a `path`"
)
_REMAINS = {
    servers.INDEX_FILES: "Restart the server before a scrub. Until then its memory has deleted "
    "text, of which Chroma may write scraps into an index file.",
    servers.SNAPSHOTS: "Delete the copies of the server's folder that are older than the scrub.",
}


@dataclass
class _SeenLive:
    ids: set[str] = field(default_factory=set)


class Chroma(Backend):
    lists_exactly = True

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self._on_server = self.paths is None
        self._candidates = [each for each in self._named_folders() if (each / DATABASE).is_file()]
        self._out_of_reach = _NAME_THE_FOLDER if self._on_server else _NO_FILES
        scrub = _SCRUB_THE_SERVER if self._on_server else _SCRUB
        self.bytes_remedy = scrub if self._candidates else self._out_of_reach

    def collection_of(self, vector_store: Any) -> Any:
        """Return Chroma's own `Collection` inside a vector store."""
        return vector_store.collection

    @property
    def keeps(self) -> Sequence[str]:
        return (*super().keeps, *_REMAINS) if self._on_server else ()

    @property
    def never_verified(self) -> str | None:
        return None if self._candidates else self._out_of_reach

    @property
    def purges_all_bytes(self) -> bool:
        return False  # Its index and its write queue keep them until a scrub.

    def listing(self, vector_store: Any, filters: dict[str, Any] | None) -> vectors.Payloads:
        # To Mem0, a star matches any value.
        terms = [{key: value} for key, value in (filters or {}).items() if value != "*"]
        return self._matching(vector_store, {"$and": terms} if len(terms) > 1 else next(iter(terms), None))

    def page(self, vector_store: Any, size: int) -> vectors.Payloads:
        return rows.payloads_in(self.collection_of(vector_store).get(limit=size, include=["metadatas"]))

    def pages(self, vector_store: Any) -> Iterator[vectors.Payloads]:
        collection = self.collection_of(vector_store)
        return (rows.payloads_of(collection, page) for page in vectors.in_pages(rows.ids_of(collection)))

    def rows_of(self, vector_store: Any, subject: str) -> vectors.Payloads:
        found = self._matching(vector_store, {"user_id": subject})
        if (number := vectors.as_number(subject)) is not None:
            found |= self._matching(vector_store, {"user_id": number})
        return vectors.of_subject(found, subject)

    def get(self, vector_store: Any, ids: Collection[str]) -> vectors.Payloads:
        return rows.payloads_of(self.collection_of(vector_store), set(ids))

    def remove(self, vector_store: Any, ids: Collection[str]) -> None:
        for batch in rows.batches(ids):
            self.collection_of(vector_store).delete(ids=batch)

    def vectors_of(self, vector_store: Any, ids: Collection[str]) -> Mapping[str, Any]:
        return dict(rows.vectors_of(self.collection_of(vector_store), ids))

    def replace(self, vector_store: Any, new: Mapping[str, vectors.Whole]) -> None:
        """An update keeps each field that it does not name, and removes one that it gives as None."""
        for batch in rows.batches(new):
            old = self.get(vector_store, batch)
            self.collection_of(vector_store).update(
                ids=batch,
                embeddings=[new[key].vector for key in batch],
                metadatas=[dict.fromkeys(old.get(key, ())) | new[key].payload for key in batch],
            )

    def remember(self, vector_store: Any, query: SubjectQuery, payloads: vectors.Payloads) -> None:
        if not self._candidates or not (new := traces.new_rows(query, payloads)):
            return
        query.kept.setdefault(_SeenLive, _SeenLive()).ids.update(new)
        collection, found = self.collection_of(vector_store), {}
        with suppress(Exception):  # Its index may lack another process's rows. They wait for a scrub anyway.
            found = dict(rows.vectors_of(collection, new))
        traces.remember(query, new, found, normalised=_is_cosine(collection))

    def copies(self) -> Sequence[CopyClass]:
        return [self._write_queue(whole_subject=True)]

    def memory_copies(self) -> Sequence[CopyClass]:
        return [self._write_queue(whole_subject=False)]

    def find_bytes(self, queries: Sequence[SubjectQuery]) -> list[ReadResult]:
        try:
            with self._folder() as folder:
                own, notes = list(self._own(folder).values()), self._notes(folder)
                # Rows that were deleted before the ledger began may be anybody's.
                anybodys = not notes.was_ever_scrubbed() and (
                    bool(folder.dropped_indexes()) or any(map(folder.has_lost_rows, own))
                )
                clean = [not anybodys and notes.are_scrubbed(sought_ids(query)) for query in queries]
                paths = [folder.path / DATABASE, *traces.files_under(*folder.indexes())]
                held = traces.holding(queries, paths, partial(self._live_rows, folder, own))
                return [
                    ReadResult(
                        [*(path.name for path in its), *notes.strays(sought_ids(query))],
                        doubt=None if is_clean else Doubt.UNSCRUBBED_FILES,
                    )
                    for query, its, is_clean in zip(queries, held, clean, strict=True)
                ]
        except UnknownFolderError:
            return [ReadResult(doubt=Doubt.NO_READ_BACK)] * len(queries)

    def keeps_deleted_rows_in(self, path: Path) -> bool:
        in_index = vectors.UUID.fullmatch(path.parent.name) and path.parent.parent in self._candidates
        in_database = path.name.startswith(DATABASE) and path.parent in self._candidates
        return bool(in_index or in_database) or super().keeps_deleted_rows_in(path)

    def purge_bytes(self, queries: Iterable[SubjectQuery]) -> None:
        """Note the rows for the next scrub. Nothing can be rewritten while others write."""
        if not (waiting := [query for query in queries if sought_ids(query)]):
            return
        with suppress(UnknownFolderError), self._folder() as folder:
            own, notes = list(self._own(folder).values()), self._notes(folder)
            paths = traces.files_under(*folder.others_indexes(own))
            held = traces.holding(waiting, paths, partial(self._live_rows, folder, own))
            for query, its in zip(waiting, held, strict=True):
                if its:
                    notes.strayed(sought_ids(query), {path.parent.name for path in its})
                notes.erased(sought_ids(query), again=query.kept.pop(_SeenLive, _SeenLive()).ids)

    def scrub_plan(self) -> ScrubPlan | None:
        if not self._candidates:
            return None
        return ScrubPlan(
            does="Builds the vector indexes of the memories and entities again from their live rows, empties "
            f"their write queues, removes what deleted collections left behind, and rewrites {DATABASE}.",
            locks="Writes to this store wait until the end. Reads and writes of every collection in the "
            f"folder wait while {DATABASE} is rewritten.",
            remains=_REMAINS if self._on_server else {},
            rebuilds=True,
            needs_sole_writer=self._on_server,
        )

    def scrub(self) -> None:
        with self._folder() as folder, rebuild.alone(folder), self._current_api() as api:
            own = self._own(folder).values()
            with self._notes(folder).scrubbing(key for each in own for key in folder.live_ids(each)):
                for name in self._names.values():
                    rebuild.drop_draft(folder, api, self._memories, name)
                for stored in own:
                    if stored.dimension:  # Otherwise it has never had a row.
                        rebuild.Rebuild(folder, api, self._memories, stored).run()
                rebuild.remove_dead(folder)

    @property
    def _memories(self) -> Any:
        return self.collection_of(self.client.vector_store)

    @property
    def _names(self) -> dict[str, str]:
        return {"memory": self._memories.name, "entity": f"{self._memories.name}_entities"}

    def _named_folders(self) -> list[Path]:
        if self._on_server:
            named = os.environ.get(_FOLDER_VARIABLE, "").split(os.pathsep)
        else:
            api = self._memories._client
            settings = api.get_settings()
            named = [settings.persist_directory] * (settings.is_persistent and hasattr(api, "bindings"))
        return [Path(each).resolve() for each in named if each]

    def _folder(self) -> AbstractContextManager[Folder]:
        return folders.opened(self._memories, self._candidates, on_server=self._on_server)

    def _notes(self, folder: Folder) -> Notes:
        memories = self._memories
        return Notes(folder.path, f"{memories.tenant}/{memories.database}/{memories.name}")

    def _own(self, folder: Folder) -> dict[str, Stored]:
        """Return Mem0's collections, by the kind of their rows."""
        memories = self._memories
        found = {kind: folder.beside(str(memories.id), name) for kind, name in self._names.items()}
        if not found["memory"] or found["memory"].id != str(memories.id):
            raise UnknownFolderError("the Chroma collection has been renamed since it was opened")
        return {kind: stored for kind, stored in found.items() if stored}

    def _matching(self, vector_store: Any, where: dict[str, Any] | None) -> vectors.Payloads:
        collection = self.collection_of(vector_store)
        return rows.payloads_of(collection, rows.ids_of(collection, where))

    def _write_queue(self, *, whole_subject: bool) -> CopyClass:
        find = partial(self._find_queued, whole_subject=whole_subject)
        return CopyClass("write_queue", find, residue=True, remedy=self.bytes_remedy)

    def _find_queued(self, query: SubjectQuery, *, whole_subject: bool) -> ReadResult:
        ids, subject = sought_ids(query), query.subject if whole_subject else None
        try:
            with self._folder() as folder:
                found = [
                    (kind, row)
                    for kind, stored in self._own(folder).items()
                    for row in folder.queued(stored)
                    if row.id in ids or (subject and row.owner == subject)
                ]
        except UnknownFolderError:
            return ReadResult(doubt=Doubt.NO_READ_BACK)
        # The queue may be the last place that says whose these were.
        deleted = {ObjectId(kind, row.id) for kind, row in found if not row.is_live and row.id not in ids}
        return ReadResult([row.id for _, row in found], deleted)

    def _live_rows(self, folder: Folder, own: Sequence[Stored]) -> Iterator[tuple[bytes, bytes]]:
        for key, text in folder.live_values():
            yield traces.live_row(key, {"": text})
        yield from ((b"", each) for each in folder.others_bytes(own))
        memories = self._memories
        for stored in own:
            collection = rows.handle(memories._client, memories, stored.name)
            with suppress(Exception):  # Then less is explained, which never makes for a better verdict.
                for key, vector in rows.vectors_of(collection, folder.live_ids(stored)):
                    yield (
                        traces.live_row(key, {}, vector)
                        if _is_cosine(collection)
                        else (key.encode(), vector.astype("<f4").tobytes())
                    )

    @contextmanager
    def _current_api(self) -> Iterator[Any]:
        """Yield a client that has every vector. An embedded one lacks what other processes have written."""
        api = self._memories._client
        if self._on_server:
            yield api
            return
        system = type(api._system)(api.get_settings())
        fresh = system.instance(type(api))
        system.start()
        try:
            yield fresh
        finally:
            system.stop()


def _is_cosine(collection: Any) -> bool:
    return rows.index_settings(collection).get("space") == "cosine"
