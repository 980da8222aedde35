"""What a live vector store is, and where it keeps its rows.

Settings do not say: Chroma with a host and no port is embedded, and a ready-made client overrides them all.
So a backend is on a server only if the live object shows it. Any other may have files on this host.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_SERVER_ONLY = (
    *("azure_ai_search", "azure_mysql", "baidu", "cassandra", "databricks", "elasticsearch", "mongodb"),
    *("neptune", "neptune_analytics", "opensearch", "oracledb", "pgvector", "pinecone", "redis"),
    *("s3_vectors", "supabase", "turbopuffer", "upstash_vector", "valkey", "vertex_ai_vector_search"),
    "weaviate",
)
_PACKAGE = "mem0.vector_stores."
_INNER = ("client", "_client", "_server", "connection_pool")
_DEEPEST = 4
_ENDPOINTS = ("rest_uri", "_api_url")
"""Where the network transports of drivers that can also run embedded keep their server's URL."""
_SERVER_URL = re.compile(r"(https?|tcp|grpcs?)://.*(?<!\.db)")


def name_of(vector_store: Any, provider: str) -> str:
    """Return Mem0's name for a backend. The provider counts only for a class that is not Mem0's."""
    modules = (each.__module__ for each in vector_store.__class__.__mro__)
    names = (module.removeprefix(_PACKAGE) for module in modules if module.startswith(_PACKAGE))
    return next((name for name in names if name != "base"), provider)


def is_mem0s(vector_store: Any, name: str) -> bool:
    return bool(vector_store.__class__.__module__ == _PACKAGE + name)


def local_files(vector_store: Any, provider: str, config: Any) -> list[Path] | None:
    """Return the known paths at which a backend may keep rows, or None if it is on a server."""
    name, layers = name_of(vector_store, provider), list(layers_of(vector_store))
    paths = [path for layer in layers for path in _paths(layer)]
    urls = [vars(layer).get(attribute) for layer in layers for attribute in _ENDPOINTS]
    if name == "milvus":  # Embedded, its client connects to a server of its own: only the URL given tells.
        urls = [url := str(getattr(config, "url", ""))]
        paths += [url] * bool(url and not _SERVER_URL.fullmatch(url))
    if any(_SERVER_URL.fullmatch(str(url)) for url in urls) or (name in _SERVER_ONLY and not paths):
        return None
    return [Path(path).resolve() for path in paths or filter(None, [getattr(config, "path", None)])]


def relative_paths(vector_store: Any) -> list[Path]:
    """Return the backend's paths that lead elsewhere when the working directory changes."""
    paths = (Path(path) for layer in layers_of(vector_store) for path in _paths(layer))
    return [path for path in paths if not path.is_absolute()]


def layers_of(part: Any, depth: int = _DEEPEST) -> Iterator[Any]:
    """Yield a vector store, its driver's client, and the transports inside that."""
    if not hasattr(part, "__dict__"):
        return
    yield part
    for name in _INNER if depth else ():
        yield from layers_of(
            getattr(part, name, None) if depth == _DEEPEST else vars(part).get(name), depth - 1
        )


def _paths(layer: Any) -> Iterator[str | Path]:
    if isinstance(path := vars(layer).get("path"), str | Path) and path:
        yield path
    if callable(getattr(type(layer), "get_settings", None)):
        settings = layer.get_settings()
        if getattr(settings, "is_persistent", False) and settings.persist_directory:
            yield settings.persist_directory
