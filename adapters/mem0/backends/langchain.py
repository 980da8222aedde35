"""Any LangChain vector store. Mem0 can list only Chroma's, and none says where it keeps its rows.

For entities, Mem0 makes a deep copy of the store. One that cannot be copied holds both kinds of row. One
that is in memory is copied with the memories that it has at that moment, and Mem0 never deletes those.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from types import SimpleNamespace
from typing import Any

from ...copies import CopyClass, Doubt, ReadResult, SubjectQuery
from . import vectors
from .base import Backend

_FIRST_SEARCH = 1000
_IN_MEMORY = "langchain_core.vectorstores.in_memory"


class LangChain(Backend):
    bytes_remedy = (
        "a LangChain store does not say what it keeps of a deleted row, so Quietus cannot check. "
        "Use Mem0's own provider for that database"
    )

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        inner = client.vector_store.client
        self.mem0_lists = hasattr(getattr(inner, "_collection", None), "get")
        self.lists_exactly = any(each.__module__ == _IN_MEMORY for each in type(inner).__mro__)

    @property
    def never_verified(self) -> str | None:
        return self.bytes_remedy

    def may_open_entities(self) -> bool:
        """To open them would copy everybody's memories."""
        return not self.lists_exactly or self._entities is not None

    @staticmethod
    def taking_vectors(vector_store: Any) -> Any:
        return _InMemoryRows(vector_store.client.store)

    def vectors_of(self, vector_store: Any, ids: Collection[str]) -> Mapping[str, Any]:
        return {key: vector_store.client.store[key]["vector"] for key in ids}

    def listing(self, vector_store: Any, filters: dict[str, Any] | None) -> vectors.Payloads:
        rows = vectors.listing(vector_store, filters) if self.mem0_lists else self._all(vector_store.client)
        wanted = {name: str(value) for name, value in (filters or {}).items() if value != "*"}
        return {
            key: row
            for key, row in rows.items()
            if self._belongs(vector_store, row)
            and all(str(row.get(e)) == wanted[e] and e in row for e in wanted)
        }

    def page(self, vector_store: Any, size: int) -> vectors.Payloads:
        if self.mem0_lists:
            return super().page(vector_store, size)
        return dict(islice(self._all(vector_store.client).items(), size))

    def get(self, vector_store: Any, ids: Collection[str]) -> vectors.Payloads:
        if (rows := _by_id(vector_store, ids)) is None:
            rows = self.listing(vector_store, None)
        return {key: rows[key] for key in ids if key in rows}

    def remove(self, vector_store: Any, ids: Collection[str]) -> None:
        try:
            if ids:  # Given none, some stores delete everything.
                vector_store.client.delete(ids=list(ids))
        except Exception:  # Some refuse a long list, or an id that they lack.
            super().remove(vector_store, ids)

    def copies(self) -> Sequence[CopyClass]:
        return [CopyClass("unlisted_memories", self._find_unlisted, self._purge_unlisted)]

    def find_bytes(self, queries: Sequence[SubjectQuery]) -> list[ReadResult]:
        return [replace(each, doubt=Doubt.NO_READ_BACK) for each in super().find_bytes(queries)]

    @property
    def _entities(self) -> Any:
        return getattr(self.client, "_entity_store", None)

    def _belongs(self, vector_store: Any, row: dict[str, Any]) -> bool:
        """Tell the two kinds of row apart, where one store holds both."""
        memories, entities = self.client.vector_store, self._entities
        if not entities or entities.client is not memories.client or vectors.is_control(row):
            return True
        return (vector_store is entities) == ("entity_type" in row and "linked_memory_ids" in row)

    def _all(self, inner: Any) -> vectors.Payloads:
        """List a store by the only read that they all have: a search, which may stop short or give no ids."""
        if self.lists_exactly:
            return {key: dict(row["metadata"]) for key, row in inner.store.copy().items()}
        found, size = list[Any](), _FIRST_SEARCH
        with suppress(Exception):  # The ledger's ids are deleted all the same, and nothing is verified.
            while len(found := inner.similarity_search_by_vector(self._any_vector, k=size)) == size:
                size *= 8
        return _payloads(found)

    @cached_property
    def _any_vector(self) -> list[float]:
        return list(self.client.embedding_model.embed("quietus", "search"))

    def _stores(self) -> list[Any]:
        memories, entities = self.client.vector_store, self._entities
        return [memories, entities] if entities and entities.client is not memories.client else [memories]

    def _find_unlisted(self, query: SubjectQuery) -> ReadResult:
        """Ask for the known memories by id, in the entities' copy too."""
        ids, (memories, *copies) = _uuids(query), self._stores()
        rows = [key for store in copies for key in self.get(store, ids)]
        if not self.lists_exactly and (found := _by_id(memories, ids)):
            rows += found.keys() - self.rows_of(memories, query.subject).keys()
        return ReadResult(rows)

    def _purge_unlisted(self, query: SubjectQuery) -> None:
        for store in self._stores():
            found = _by_id(store, ids := _uuids(query))
            self.remove(store, ids if found is None else ids & found.keys())


class _InMemoryRows:
    """Writes to the store in memory itself. Through Mem0, it would drop the vector and embed the text."""

    def __init__(self, rows: dict[str, dict[str, Any]]) -> None:
        self._rows = rows

    def insert(self, vectors: Any, payloads: Any, ids: Any) -> None:
        for key, vector, payload in zip(ids, vectors, payloads, strict=True):
            self.update(key, vector, payload)

    def update(self, vector_id: str, vector: Any, payload: dict[str, Any]) -> None:
        vector = self._rows[vector_id]["vector"] if vector is None else vector
        row = {"id": vector_id, "vector": vector, "text": payload.get("data", ""), "metadata": payload}
        self._rows[vector_id] = row

    def list(self, filters: dict[str, Any] | None, top_k: int) -> Any:
        rows = (SimpleNamespace(id=key, payload=row["metadata"]) for key, row in self._rows.copy().items())
        return [[row for row in rows if (filters or {}).items() <= row.payload.items()][:top_k]]


def _uuids(query: SubjectQuery) -> set[str]:
    """Return the ids that Mem0 made for the subject's memories, which no other row can have."""
    return set(filter(vectors.UUID.fullmatch, query.ids("memory")))


def _by_id(vector_store: Any, ids: Collection[str]) -> vectors.Payloads | None:
    """None if the store cannot be asked by id."""
    try:
        return _payloads(vector_store.client.get_by_ids(list(ids))) if ids else {}
    except NotImplementedError:
        return None


def _payloads(documents: Sequence[Any]) -> vectors.Payloads:
    return {str(each.id): dict(each.metadata) for each in documents if each.id}
