"""Choosing the adapter for a client by its class name, so that no vendor's SDK is imported to find out."""

import pkgutil
from functools import partial
from typing import Any

from .described import Adapter
from .mem0_like import mem0_like
from .store import Store, UnsupportedStore

_HOW_TO_DESCRIBE = """Quietus does not know {name}. Describe it:

    from quietus.wrap import Adapter, Copy, wrap

    adapter = Adapter(
        "notes",
        subject="owner",  # the argument that names the person
        calls={{"save": "write", "find": "read", "drop": "delete_subject"}},
        delete=lambda client, subject: client.drop(owner=subject),
        copies=[Copy("notes", find=lambda client, subject: client.find(owner=subject))],
    )
    client = wrap(client, adapter=adapter)"""

_BY_CLASS = {
    ("graphiti_core", "Graphiti"): "zep.graphiti.store:GraphitiLibrary",
    ("mem0", "Memory"): "mem0.library.opening:store_of",
    ("mem0", "AsyncMemory"): "mem0.library.opening:store_of",
    ("mem0", "MemoryClient"): "mem0.platform.store:under_sdk",
    ("mem0", "AsyncMemoryClient"): "mem0.platform.store:under_sdk",
    ("zep_python", "BaseClient"): "zep.community.store:under_sdk",
    ("zep_python", "AsyncBaseClient"): "zep.community.store:under_sdk",
    ("zep_cloud", "Zep"): "zep.cloud:under_sdk",
    ("zep_cloud", "AsyncZep"): "zep.cloud:under_sdk",
}
_VENDORS = {package for package, _ in _BY_CLASS}


def known_classes() -> list[tuple[str, str]]:
    """Return the package and the name of each client class that has an adapter."""
    return list(_BY_CLASS)


def store_for(client: Any, adapter: Adapter | None = None) -> Store:
    if adapter:
        return adapter.bind(client)
    ancestry = _ancestry(client)
    for ancestor in ancestry:
        if ancestor in _BY_CLASS:
            known: Store = pkgutil.resolve_name(f"{__package__}.{_BY_CLASS[ancestor]}")(client)
            return known
    # A vendor's other clients look like Mem0, and keep copies that `get_all` does not show.
    is_vendors = any(package in _VENDORS for package, _ in ancestry)
    store = None if is_vendors else mem0_like(client, partial(_holds_unwrapped_client, client))
    if not store:
        raise UnsupportedStore(_HOW_TO_DESCRIBE.format(name=type(client).__name__))
    return store


def _ancestry(client: Any) -> list[tuple[str, str]]:
    return [(each.__module__.partition(".")[0], each.__name__) for each in client.__class__.__mro__]


def _holds_unwrapped_client(client: Any) -> bool:
    """Whether one of the client's attributes is a vendor's client that `wrap()` does not govern."""
    parts = list(getattr(client, "__dict__", {}).values())
    return any(_BY_CLASS.keys() & _ancestry(each) and not hasattr(each, "_self_stores") for each in parts)
