"""Choosing the adapter for a `Memory` or an `AsyncMemory`."""

import sqlite3
from typing import Any

from ...store import Store
from .store import Mem0Library
from .unfamiliar import UnfamiliarMem0
from .version import Version


def store_of(client: Any) -> Store:
    """Return the full adapter, unless the version is untested and lacks the internals which that uses."""
    try:
        return Mem0Library(client)
    except Exception as error:
        is_busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
        if is_busy or Version.of(client).is_tested:
            raise
        return UnfamiliarMem0(client)
