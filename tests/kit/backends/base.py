"""What a test needs of one of Mem0's vector backends: a real one, and ways to see into it without Quietus.

Each subclass of `Kit` in this folder that has a `name` is found by `kits`, and tested by
tests/adapters/mem0/backends/test_every_backend.py. A module imports its SDK inside its functions, so
that finding the kits costs nothing. programs.py installs and runs servers.
"""

import importlib
import pkgutil
import secrets
import struct
from pathlib import Path

from kit.mem0 import open_mem0, shut


class Kit:
    """One new collection on a backend. As a context manager, it closes the clients that it opened."""

    name = None
    """Its row on the stores page, such as "Chroma, embedded"."""
    readable = ("text", "vectors")
    """What a byte search finds in `folders` while a row is live. A backend may compress the rest."""

    def __init__(self, folder):
        self.folder, self.collection = folder, f"mem0_{secrets.token_hex(6)}"
        self._opened = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for memory in self._opened:
            self.close(memory)
        self.drop()

    def config(self):
        """Return Mem0's `vector_store` settings. A kit with a server starts it here: see `once`."""
        raise NotImplementedError

    def open(self, **options):
        """Return an unwrapped Mem0 on the collection. The options are `open_mem0`'s."""
        self._opened.append(open_mem0(self.folder / "mem0", vectors=self.config(), **options))
        return self._opened[-1]

    def close(self, memory):
        shut(memory)

    def drop(self):
        """Remove the collection from a server that other tests go on to use."""

    def rows(self, memory):
        """Return by id the payload of every row that the backend's own client shows, entities' too."""
        raise NotImplementedError

    def other_live_texts(self, memory):
        """Return the texts of live rows outside the collections, such as those in a write queue."""
        return []

    def settle(self, memory):
        """Have the backend index and write out what it has been sent, as it soon would by itself."""

    def search(self, memory, query, user_id):
        """Return the texts that a search finds, best first. Override it if Mem0's cannot run here."""
        return [row["memory"] for row in memory.search(query, filters={"user_id": user_id})["results"]]

    def folders(self):
        """Return the folders and files in which the backend keeps anything, its logs too."""
        return [self.folder]

    def kept_as(self, path):
        """Return the name under `not_covered` for deleted bytes in this file. None if there is none."""
        return

    def read(self, path):
        """Return a file's bytes. Override it to unpack what the backend compresses."""
        return path.read_bytes()

    def vector_bytes(self, vector):
        """Return each form in which the backend may write a vector."""
        return [struct.pack(f"<{len(vector)}f", *vector)]


def opened_stores(memory):
    """Return the client's vector stores. Before version 2 it has none for entities."""
    return filter(None, (memory.vector_store, getattr(memory, "_entity_store", None)))


def close_history(memory):
    memory.close() if hasattr(memory, "close") else memory.db.close()


def kits():
    """Return every kit's class, in the order of their names."""
    found = {}
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        for each in vars(importlib.import_module(f"{__package__}.{module.name}")).values():
            if isinstance(each, type) and issubclass(each, Kit) and vars(each).get("name"):
                found[each.name] = each
    return [found[name] for name in sorted(found, key=str.lower)]
