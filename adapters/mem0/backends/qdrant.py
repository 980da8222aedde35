"""Qdrant, embedded or as a server."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ...copies import Doubt, ReadResult, SubjectQuery
from ...rights.scopes import texts_of
from .. import files
from . import live, traces, vectors
from .base import Backend, sought_ids
from .embedded_qdrant import EmbeddedQdrant, scrolled


class Qdrant(Backend):
    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self.lists_exactly = self.mem0_deletes_all = live.is_mem0s(client.vector_store, "qdrant")
        self._collections = [client.collection_name, f"{client.collection_name}_entities"]

    @property
    def _embedded(self) -> EmbeddedQdrant | None:
        return EmbeddedQdrant.behind(self.client.vector_store)

    @property
    def keeps(self) -> Sequence[str]:
        return () if self._embedded else super().keeps

    @property
    def never_verified(self) -> str | None:
        return None if self._embedded else super().never_verified

    def pages(self, vector_store: Any) -> Iterator[vectors.Payloads]:
        if embedded := EmbeddedQdrant.behind(vector_store):
            yield from embedded.pages(vector_store.collection_name)
        elif self.lists_exactly:
            yield from scrolled(vector_store.client, vector_store.collection_name)
        else:
            yield from super().pages(vector_store)

    def sample(self, vector_store: Any, field: str, value: str, size: int) -> vectors.Payloads:
        embedded, name = _listed_from_memory(vector_store), vector_store.collection_name
        loaded = embedded.loaded_where(name, field, lambda e: value in texts_of(e)) if embedded else None
        return super().sample(vector_store, field, value, size) if loaded is None else loaded

    def rows_of(self, vector_store: Any, subject: str) -> vectors.Payloads:
        embedded = _listed_from_memory(vector_store)
        if embedded and (loaded := embedded.loaded(vector_store.collection_name, subject)) is not None:
            return loaded
        rows = super().rows_of(vector_store, subject)
        if (number := vectors.as_number(subject)) is not None:
            rows |= vectors.of_subject(self.listing(vector_store, {"user_id": number}), subject)
        return rows

    def unfit_metric(self) -> str | None:
        store = self.client.vector_store
        dense = store.client.get_collection(store.collection_name).config.params.vectors
        metric = (dense[""] if isinstance(dense, dict) else dense).distance
        return "Manhattan distance" if metric == "Manhattan" else None

    def vectors_of(self, vector_store: Any, ids: Collection[str]) -> Mapping[str, Any]:
        points = vector_store.client.retrieve(vector_store.collection_name, list(ids), with_vectors=True)
        return {str(e.id): e.vector[""] if isinstance(e.vector, dict) else e.vector for e in points}

    def stored_ids(self, ids: set[str]) -> set[str]:
        return set(embedded.stored_by_id(self._collections[0], ids) if (embedded := self._embedded) else ())

    def remember(self, vector_store: Any, query: SubjectQuery, rows: vectors.Payloads) -> None:
        if (embedded := self._embedded) and embedded.folder and (rows := traces.new_rows(query, rows)):
            traces.remember(query, rows, embedded.stored_vectors(vector_store.collection_name, rows))

    def find_bytes(self, queries: Sequence[SubjectQuery]) -> list[ReadResult]:
        if not (embedded := self._embedded):
            return super().find_bytes(queries)
        sought = [sought_ids(query) for query in queries]
        holding = {name: embedded.holding(name, sought) for name in self._collections}
        found = [[name for name in holding if holding[name][at]] for at in range(len(sought))]
        due = [at for at, query in enumerate(queries) if not found[at] and traces.has_pieces(query)]
        with embedded.at_rest(self._collections) as (paths, live_rows):
            for at, held in zip(
                due, traces.holding([queries[at] for at in due], paths, live_rows), strict=True
            ):
                found[at] = [path.parent.name for path in held]
            doubt = Doubt.UNSCRUBBED_FILES if any(map(_has_other_tables, paths)) else None
        return [ReadResult(each, doubt=doubt) for each in found]

    def purge_bytes(self, queries: Iterable[SubjectQuery]) -> None:
        """A rewrite leaves no dead row, so it also answers for the text that a recheck no longer knows."""
        if embedded := self._embedded:
            with embedded.at_rest(self._collections) as (paths, live_rows):
                embedded.scrub(self._collections)
                traces.dismiss_absent(list(queries), paths, live_rows)


def _listed_from_memory(vector_store: Any) -> EmbeddedQdrant | None:
    """Return the embedded Qdrant, unless the application has changed how the store lists its points."""
    is_plain = live.is_mem0s(vector_store, "qdrant") and "list" not in vars(vector_store)
    return EmbeddedQdrant.behind(vector_store) if is_plain else None


def _has_other_tables(path: Path) -> bool:
    """A rewrite keeps a copy of the points in another table, and no search knows all that it may hold."""
    with closing(files.connect(path)) as connection:
        others = "SELECT 1 FROM sqlite_master WHERE tbl_name != 'points' AND name NOT GLOB 'sqlite_*'"
        return bool(connection.execute(f"{others} AND type = 'table'").fetchall())
