"""Running a scrub that copies the live rows, so that no write is lost to it.

A release from before scrubs ignores a rebuild. So none starts while such a process is known to write to
the store, and if one writes all the same, the report says so.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...ledger import QuietusError
from ..backoff import backoff_attempts
from ..log.entries import WriteEntry, parse_as
from ..state.storage.rebuilds import end_rebuild, is_in_use, last_rebuild, record_rebuild
from ..stores.governed import GovernedStore
from ..stores.older_writers import places_of_older_writers


class NotScrubbedError(QuietusError):
    """The scrub did not start. The store is as it was."""


@contextmanager
def writers_held_back(governed: GovernedStore, until: float) -> Iterator[None]:
    """Stop new writes, wait for the earlier ones, and reopen the store however the block ends."""
    ledger = governed.ledger
    begun = ledger.commit(lambda transaction: record_rebuild(transaction, governed))

    def is_still_ours() -> bool:
        """On PostgreSQL, others end the rebuild of a process that is paused for longer than its lease."""
        with ledger.read() as view:
            return last_rebuild(view, governed.place) == begun

    try:
        if all(is_in_use(governed) for _ in backoff_attempts(until)) or not is_still_ours():
            raise NotScrubbedError(
                "a write or an erasure did not end in time, so nothing was rebuilt. "
                "Scrub again when the store is quieter, or with a longer timeout"
            )
        yield
    except BaseException:
        with suppress(QuietusError):  # The next process to need the store tries again.
            if is_still_ours():
                end_rebuild(governed, interrupted=True)
        raise
    if not is_still_ours():
        raise QuietusError(
            "this process was paused for longer than its lease, so writes were let in during the rebuild. "
            "Run `quietus drift` to see whether any was lost"
        )
    end_rebuild(governed, interrupted=False)


def require_no_older_writer(governed: GovernedStore) -> None:
    if governed.place in places_of_older_writers(governed.ledger):
        raise NotScrubbedError(
            "a process that runs an older Quietus uses this store, and would write through a rebuild. "
            "Upgrade or stop it, then scrub again"
        )


def count_writes(governed: GovernedStore, start: int, end: int) -> int:
    """Count the writes that were admitted to the store between two sizes of the log."""
    count = 0
    for entry in governed.ledger.entries(start):
        if entry.index >= end:
            break
        count += entry.type == "write" and parse_as(entry, WriteEntry).place == governed.place
    return count
