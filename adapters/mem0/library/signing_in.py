"""How a client's collection is known in a history file that other collections may share."""

import re
from functools import partial
from typing import Any

from ..backends import vectors
from ..backends.base import Backend
from ..marks import Mem0Collection, digest

_LOGIN = re.compile(r"://([^:/@]*)[^/]*@|\buser=('[^']*'|[^\s&]*)")


def collection_of(backend: Backend, location: str | None, *, embedded: bool) -> Mem0Collection:
    client = backend.client
    provider, config = client.config.vector_store.provider, client.config.vector_store.config
    address = vectors.address(provider, config, client.collection_name) if embedded else None
    name = digest(provider, client.collection_name, address)
    has_memories = partial(_has_memories, backend)
    return Mem0Collection(digest(location, _logins(config)), name, embedded, has_memories)


def _logins(config: Any) -> list[str]:
    """Return the user names in the settings: one address may give each login a table of its own."""
    settings = {**vars(config), "pool": getattr(getattr(config, "connection_pool", None), "conninfo", None)}
    texts = {name: value for name, value in settings.items() if isinstance(value, str)}
    named = [texts[name] for name in ("user", "username") if name in texts]
    return sorted({*named, *("".join(each) for text in texts.values() for each in _LOGIN.findall(text))})


def _has_memories(backend: Backend, user: str) -> bool:
    return bool(vectors.without_controls(backend.rows_of(backend.client.vector_store, user)))
