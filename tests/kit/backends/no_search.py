"""A kit for a real server whose vector search is a module that conda-forge does not have."""

import math
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

from kit.backends.base import Kit


class WithoutSearch(Kit):
    """Mem0's `search` is replaced by a comparison with each stored vector. Its other calls are its own."""

    def __enter__(self):
        def search(store, query, vectors, top_k=5, filters=None):
            found = [
                SimpleNamespace(id=key, payload=payload, score=1 / (1 + math.dist(vector, vectors)))
                for key, payload, vector in self.stored(store, (filters or {}).get("user_id"))
            ]
            return sorted(found, key=lambda row: (-row.score, row.id))[:top_k]

        self._patches = ExitStack()
        self.stand_in(self.mem0_class(), search=search, keyword_search=lambda *_, **__: None)
        return self

    def __exit__(self, *error):
        with self._patches:
            super().__exit__(*error)

    def stand_in(self, kind, **methods):
        for name, method in methods.items():
            self._patches.enter_context(mock.patch.object(kind, name, method, create=True))

    def mem0_class(self):
        raise NotImplementedError

    def stored(self, store, user=None):
        """Return the id, payload and vector of each row in a vector store, or of each of one user's."""
        raise NotImplementedError

    def rows(self, memory):
        stores = (memory.vector_store, memory.entity_store)
        return {key: payload for store in stores for key, payload, _ in self.stored(store)}
