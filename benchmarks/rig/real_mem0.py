"""Real Mem0 on a local backend, with its reporting off and a stand-in for its language model."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from quietus.cli.offline import EchoModel, offline_config


@contextmanager
def workspace():
    """Yield a temporary folder, with Mem0 imported and none of the caller's settings for Quietus."""
    with tempfile.TemporaryDirectory(prefix="quietus-sealing-") as folder:
        for name in [name for name in os.environ if name.startswith("QUIETUS_")]:
            del os.environ[name]
        os.environ.update(MEM0_DIR=folder, MEM0_TELEMETRY="false", ANONYMIZED_TELEMETRY="False")
        import mem0.llms.openai  # noqa: F401  Mem0 reads those variables on import.

        yield Path(folder)


def open_mem0(folder, backend, embedder, *, url=None, hnsw=False):
    """Return an unwrapped Mem0, whose collection has the folder's name."""
    from mem0 import Memory

    size = {"embedding_model_dims": embedder.dimensions}
    settings = {
        "pgvector": {"connection_string": url, "hnsw": hnsw, **size},
        "qdrant": {"path": str(folder / "qdrant"), "on_disk": True, **size},
        "faiss": {"path": str(folder / "faiss"), **size},
        "chroma": {"path": str(folder / "chroma")},
        "milvus": {"url": str(folder / "milvus.db"), "token": "", "metric_type": "COSINE", **size},
    }[backend]
    folder.mkdir(exist_ok=True)
    vectors = {"provider": backend, "config": {"collection_name": folder.name, **settings}}
    memory = Memory.from_config(offline_config(folder) | {"vector_store": vectors})
    memory.llm, memory.embedding_model = EchoModel(), embedder
    return memory
