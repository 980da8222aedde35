"""What the descriptions of database servers share: their names for what is kept, and waiting for a server."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ...copies import SubjectQuery
from ...store import UnsupportedStore
from . import vectors
from .base import Backend

DEAD_ROWS = "database_dead_rows"
INDEX_FILES = "database_index_files"
WRITE_AHEAD_LOG = "database_write_ahead_log"
QUERY_LOG = "database_query_log"
SNAPSHOTS = "database_snapshots"
ALL_STORAGE = (DEAD_ROWS, INDEX_FILES, WRITE_AHEAD_LOG, QUERY_LOG, SNAPSHOTS)

PAGE = 500
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


class ScrubIncomplete(UnsupportedStore):
    """The scrub did not remove what its plan says. The message holds nobody's data, and says what to do."""


class ReadByDriver(Backend):
    """A server that Quietus reads through its driver, because Mem0's own reads hide failures or miss rows."""

    lists_exactly = indexes_text = True

    def purge_bytes(self, queries: Iterable[SubjectQuery]) -> None:
        """Remove the control rows that an earlier release left. Some bear a subject's id."""
        opened = (self.client.vector_store, getattr(self.client, "_entity_store", None))
        for store in filter(None, opened) if self.lists_exactly else ():
            marked = self.listing(store, {"hash": vectors.CONTROL_HASH})
            marked.pop(vectors.SEAL_MARKER, None)
            self.remove(store, [key for key, row in marked.items() if vectors.is_control(row)])


def collection_names(client: Any) -> list[str]:
    return [client.collection_name, f"{client.collection_name}_entities"]


def pages(keys: Iterable[str], size: int = PAGE) -> Iterator[list[str]]:
    listed = list(keys)
    return (listed[start : start + size] for start in range(0, len(listed), size))


def wait_until(is_done: Callable[[], object], seconds: float, otherwise: str) -> None:
    """Poll the server, and raise `ScrubIncomplete` with the message if it is not done in time."""
    deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE
    while not is_done():
        if time.monotonic() > deadline:
            raise ScrubIncomplete(otherwise)
        time.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)
