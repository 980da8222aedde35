"""Which description fits a client's vector store."""

from typing import Any

from . import live
from .base import Backend
from .chroma.backend import Chroma
from .embedded_qdrant import EmbeddedQdrant
from .faiss import Faiss
from .langchain import LangChain
from .milvus import Milvus, MilvusLite
from .mongodb import MongoDB
from .opensearch import OpenSearch
from .pgvector import Pgvector
from .qdrant import Qdrant
from .redis import Redis

_TESTED: dict[str, type[Backend]] = {
    "chroma": Chroma,
    "langchain": LangChain,
    "milvus": Milvus,
    "mongodb": MongoDB,
    "opensearch": OpenSearch,
    "pgvector": Pgvector,
    "redis": Redis,
}


def backend_of(client: Any) -> Backend:
    """Return the client's backend. A subclass of Mem0's class may list in another way, so it is untested."""
    store = client.vector_store
    name = live.name_of(store, client.config.vector_store.provider)
    if name == "qdrant" or EmbeddedQdrant.behind(store):
        return Qdrant(client)
    if live.is_mem0s(store, "faiss") and Faiss.fits(client):
        return Faiss(client)
    if live.is_mem0s(store, "milvus") and MilvusLite.fits(client):
        return MilvusLite(client)
    return (_TESTED.get(name, Backend) if live.is_mem0s(store, name) else Backend)(client)
