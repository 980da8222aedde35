"""Proving that a store's queue has passed: a probe goes in behind the writes, and is seen to land.

- A probe is recorded before it is sent. So it is behind every write whose outcome is earlier in the log,
  and any process can go on with it.
- All erasures at a place share one series of probes. A probe may be lost, or land without showing, so
  another follows it after a pause. The pause doubles: a queue that is stuck for a year is sent 22.
- Only the newest probe ends a series. None can land after it, so removing them then leaves nothing.
"""

import secrets
import time
from datetime import UTC, datetime

from ...adapters.queue import Queue
from ...ledger.transaction import Transaction, View
from ..log.entries import QueuePassedEntry, QueueProbeEntry, read_entry, read_fact
from .governed import GovernedStore

_LEAST_SECONDS = 1.0


class Probes:
    def __init__(self, governed: GovernedStore, queue: Queue) -> None:
        self.governed, self.place, self._queue = governed, governed.place, queue
        self._open, self._passed = f"queue_probe/{self.place}", f"queue_passed/{self.place}"

    def open_probe(self, view: View) -> QueueProbeEntry | None:
        """Return the newest probe of a series that has not ended."""
        return read_fact(view, self._open, QueueProbeEntry)

    def last_landed(self, view: View, before: int | None = None) -> QueueProbeEntry | None:
        """Return the newest probe that was seen to land: ever, or before a log index."""
        passed = read_fact(view, self._passed, QueuePassedEntry)
        while passed and before is not None and passed.index >= before:
            passed = None if passed.follows is None else read_entry(view, passed.follows, QueuePassedEntry)
        return read_entry(view, passed.probe, QueueProbeEntry) if passed else None

    def advance(self, until: float, *, at_once: bool = False) -> None:
        """End the open series if its newest probe has landed. Otherwise send a probe, if one is due."""
        ledger, until = self.governed.ledger, max(until, time.monotonic() + _LEAST_SECONDS)
        with ledger.read() as view:
            newest = self.open_probe(view)
        series, number = (newest.series, newest.number) if newest else (secrets.token_hex(8), 0)
        # Even before the first probe: a store that cannot be read raises, and uses up no pause.
        if self._queue.has_landed(_name(series, number), until) and newest:
            for each in range(1, number + 1):
                self._queue.remove(_name(series, each))
            ledger.commit(lambda transaction: self._record_landing(transaction, newest))
        elif (at_once or self._is_due(newest)) and ledger.commit(
            lambda transaction: self._claim(transaction, newest, series, number + 1)
        ):
            self._queue.send(_name(series, number + 1), until)

    def _is_due(self, newest: QueueProbeEntry | None) -> bool:
        if not newest:
            return True
        age = abs(datetime.now(UTC) - newest.time).total_seconds()  # A clock may have stepped back.
        return age >= self._queue.patience * (1 << newest.number - 1)

    def _claim(
        self, transaction: Transaction, after: QueueProbeEntry | None, series: str, number: int
    ) -> bool:
        """Record the next probe, unless another erasure has gone on meanwhile."""
        if self.open_probe(transaction) != after:
            return False
        fields = {"instance": self.governed.instance, "series": series, "number": number}
        transaction.append("queue_probe", sets=[self._open], **fields)
        return True

    def _record_landing(self, transaction: Transaction, probe: QueueProbeEntry) -> None:
        last = read_fact(transaction, self._passed, QueuePassedEntry)
        if not last or last.probe < probe.index:
            transaction.append(
                "queue_passed",
                instance=self.governed.instance,
                probe=probe.index,
                follows=last.index if last else None,
                sets=[self._passed],
                clears=[self._open] if self.open_probe(transaction) == probe else [],
            )


def _name(series: str, number: int) -> str:
    return f"quietus_probe_{series}_{number}"
