"""Qdrant, embedded or as a server."""

from collections.abc import Iterable, Sequence
from typing import Any

from ...copies import ReadResult, SubjectQuery
from . import live, vectors
from .base import Backend, sought_ids
from .embedded_qdrant import EmbeddedQdrant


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

    def rows_of(self, vector_store: Any, subject: str) -> vectors.Payloads:
        is_plain = live.is_mem0s(vector_store, "qdrant") and "list" not in vars(vector_store)
        embedded = EmbeddedQdrant.behind(vector_store) if is_plain else None
        if embedded and (loaded := embedded.loaded(vector_store.collection_name, subject)) is not None:
            return loaded
        rows = super().rows_of(vector_store, subject)
        if (number := vectors.as_number(subject)) is not None:
            rows |= vectors.of_subject(self.listing(vector_store, {"user_id": number}), subject)
        return rows

    def find_bytes(self, queries: Sequence[SubjectQuery]) -> list[ReadResult]:
        if not (embedded := self._embedded):
            return super().find_bytes(queries)
        sought = [sought_ids(query) for query in queries]
        holding = {name: embedded.holding(name, sought) for name in self._collections}
        return [ReadResult([name for name in holding if holding[name][at]]) for at in range(len(sought))]

    def purge_bytes(self, queries: Iterable[SubjectQuery]) -> None:
        if embedded := self._embedded:
            embedded.scrub(self._collections)
