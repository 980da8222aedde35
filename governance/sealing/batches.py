"""Converting a store's rows in batches. Only the writes of a batch's own subjects wait for it."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ...adapters.calls import ObjectId
from ...ledger import QuietusError
from ...ledger.transaction import Transaction
from ..backoff import backoff_attempts
from ..log.entries import ConversionEntry, WriteEntry, parse_as
from ..log.seals import converted_fact
from ..state.storage.conversions import conflicts, conversion_fact
from ..state.storage.rebuilds import has_turns, unsettled_writes
from ..stores.governed import GovernedStore
from ..subjects import NOBODY, subject_ref

Batch = dict[str | None, Sequence[ObjectId]]
_ROWS, _SUBJECTS = 250, 50


class StoreBusyError(QuietusError):
    def __init__(self) -> None:
        super().__init__("a write or an erasure did not end in time. Run this again, with a longer timeout")


def batches(pending: Mapping[str | None, Sequence[ObjectId]]) -> Iterator[Batch]:
    batch, size = Batch(), 0
    for subject, objects in pending.items():
        for start in range(0, len(objects), _ROWS):
            some = objects[start : start + _ROWS]
            if size + len(some) > _ROWS or len(batch) == _SUBJECTS:
                yield batch
                batch, size = Batch(), 0
            batch[subject], size = some, size + len(some)
    if batch:
        yield batch


@contextmanager
def held_back(governed: GovernedStore, batch: Batch, timeout: float, *, seal: bool) -> Iterator[None]:
    """Stop these subjects' new writes and every erasure's steps, and wait for those that have begun."""
    ledger, fact, until = governed.ledger, conversion_fact(governed.place), time.monotonic() + timeout
    refs = [subject_ref(ledger, subject) if subject else NOBODY for subject in batch]
    facts = [fact, converted_fact(governed.place)] if seal else [fact]

    def begin(transaction: Transaction) -> ConversionEntry | None:
        if has_turns(transaction, governed):
            return None
        fields = {"instance": governed.instance, "process": ledger.liveness.name(), "seal": seal}
        return parse_as(
            transaction.append("conversion", subjects=refs, sets=facts, **fields), ConversionEntry
        )

    try:
        if not (begun := next(filter(None, (ledger.commit(begin) for _ in backoff_attempts(until))), None)):
            raise StoreBusyError
        wait_for_writes(governed, lambda write: conflicts(begun, write.subjects), until)
        if ledger.liveness.has_lapsed():
            raise QuietusError("this process was paused for longer than its lease. Run this again")
        yield
    finally:
        ledger.defer(lambda transaction: transaction.append("conversion_end", clears=[fact]))
        ledger.flush()


def wait_for_writes(governed: GovernedStore, chosen: Callable[[WriteEntry], bool], until: float) -> None:
    """Wait until each of the chosen writes to the place has ended, or its process has."""
    ledger = governed.ledger
    for _ in backoff_attempts(until):
        ledger.flush()
        with ledger.read() as view:
            writes = unsettled_writes(view, governed.place)
        processes = {each.process for each in writes if chosen(each)}
        if not any(map(ledger.liveness.is_alive, filter(None, processes))):
            return
    raise StoreBusyError
