"""The adapter that is inferred for any client with Mem0's method names."""

import re
from contextlib import suppress
from typing import Any, get_args, get_type_hints
from uuid import UUID

from .described import Adapter, Copy
from .methods import parameters
from .store import Store

_NAMES_A_MEMORY = re.compile(
    "^(id_?|mid|key|pk|uuid)$|mem(?!ber)|item|doc|row|record|note|point|entry|fact|object"
)


def _takes_one_id(method: Any) -> bool:
    """Whether a `get` or a `delete` is Mem0's, by id. Another client's may take a user or a URL."""
    names, defaults = parameters(method) if callable(method) else ((), {})
    return names[:1] in (("memory_id",), ("id",)) and defaults.keys() >= set(names[1:])


def _annotated_type(method: Any) -> type[str | int | UUID] | None:
    """Return the type that a method declares for its `user_id`, if that is one type of id."""
    with suppress(Exception):
        declared = get_type_hints(method)["user_id"]
        [kind] = set(get_args(declared) or [declared]) - {type(None)}
        return kind if kind in (str, int, UUID) else None
    return None


def mem0_like(client: Any) -> Store | None:
    """Return a store for a client that is shaped like Mem0, or None for any other client.

    Such a client has `add`, `search`, `delete_all` and optionally `get_all`, which take `user_id=`.
    """
    if not all(callable(getattr(client, method, None)) for method in ("add", "search", "delete_all")):
        return None
    listing = Copy("memories", lambda client, subject: client.get_all(user_id=subject))
    delete = getattr(client, "delete", None)
    deletes_one = callable(delete) and all(map(_NAMES_A_MEMORY.search, parameters(delete)[0][:1]))
    store = Adapter(
        "custom",
        calls={
            **dict.fromkeys(("get", "get_all", "search", "history", "close", "aclose"), "read"),
            "add": "write",
            "update": "update",
            "delete": "delete",
            "delete_all": "delete_subject",
            "reset": "reset",
        },
        subject_type=_annotated_type(client.delete_all),
        delete=lambda client, subject: client.delete_all(user_id=subject),
        delete_memory=(lambda client, key: client.delete(key)) if deletes_one else None,
        get_memory=(lambda client, key: client.get(key))
        if _takes_one_id(getattr(client, "get", None))
        else None,
        copies=[listing] if callable(getattr(client, "get_all", None)) else [],
        add=lambda client, text, subject, **options: client.add(text, user_id=subject, **options),
        search=lambda client, query, subject, **options: client.search(query, user_id=subject, **options),
    ).bind(client)
    store.default_name, store.deletes_by_id = type(client).__name__, _takes_one_id(delete)
    return store
