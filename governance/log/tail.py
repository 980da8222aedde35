"""Following the log, so that a job that repeats pays for what is new and not for what the ledger holds."""

from collections.abc import Iterator

from ...ledger import Ledger
from ...ledger.tlog.entry import Entry


class Tail:
    def __init__(self, ledger: Ledger) -> None:
        """It begins at the log's end. Read the state after making it, and no change is missed."""
        self._ledger = ledger
        with ledger.read() as view:
            self._next = view.size()

    def __iter__(self) -> Iterator[Entry]:
        """Yield the new entries. One that the caller has not finished with is yielded again next time."""
        for entry in self._ledger.entries(self._next):
            yield entry
            self._next = entry.index + 1
