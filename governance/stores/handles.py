"""Which rebuild of its store a client's handles are known to have come after.

That is kept for the client and not for its `Store`, since each request may wrap a shared client anew.
Nobody knows how old a client was when it was first wrapped, so it counts as older than every rebuild.
"""

import os
import threading
import weakref
from contextlib import suppress

from ...adapters.store import Store
from ..log.entries import RebuildEntry


class Handles:
    def __init__(self) -> None:
        self.renewed_after: RebuildEntry | None = None
        self._renewing: dict[int, threading.Lock] = {}
        """By process, since a fork may inherit one that is held."""

    @classmethod
    def of(cls, client: object, place: str) -> "Handles":
        """Return the same object each time that a client is wrapped."""
        with suppress(TypeError):  # It takes no weak reference.
            if (key := (id(client), place)) not in _handles:
                weakref.finalize(client, _handles.pop, key, None).atexit = False
            return _handles.setdefault(key, cls())
        return cls()

    def renew(self, store: Store, rebuild: RebuildEntry | None) -> None:
        """Reopen the client unless that was done since this entry. No rebuild may run meanwhile."""
        with self._renewing.setdefault(os.getpid(), threading.Lock()):
            if rebuild != self.renewed_after:
                store.reopen()
                self.renewed_after = rebuild


_handles: dict[tuple[int, str], Handles] = {}


def clients_at(place: str) -> int:
    """Count this process's live clients that have been wrapped at a place."""
    return sum(each == place for _, each in list(_handles))
