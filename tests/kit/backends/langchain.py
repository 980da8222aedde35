"""LangChain's own in-memory store, behind Mem0's `langchain` provider."""

from kit.backends.base import Kit, opened_stores
from kit.files.traces import DenseVectors


class Embeddings:
    def embed_documents(self, texts):
        return DenseVectors().embed_batch(texts)


class InMemory(Kit):
    name = "LangChain, in memory"
    readable = ()

    def inner(self):
        """Mem0 searches with a dict for a filter, where this store wants a function."""
        from langchain_core.vectorstores import InMemoryVectorStore

        class Store(InMemoryVectorStore):
            def similarity_search_with_score_by_vector(self, embedding, k=4, filter=None, **options):
                wanted = (filter or {}).items()
                return super().similarity_search_with_score_by_vector(
                    embedding, k, lambda document: wanted <= document.metadata.items()
                )

        return Store(Embeddings())

    def config(self):
        settings = {"client": self.inner(), "collection_name": self.collection}
        return {"provider": "langchain", "config": settings}

    def rows(self, memory):
        stores = opened_stores(memory)
        return {key: row["metadata"] for store in stores for key, row in store.client.store.items()}
