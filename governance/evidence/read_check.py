"""Opening the period's records of reads, and comparing each with its digest in the log.

The records are personal, and their digests are keyed, so only the ledger's holder can do this. The bundle
gets counts: no person, no memory's id, and no actor that a caller only claimed.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from ...ledger import Ledger, LedgerUnavailableError
from ...ledger.errors import LedgerDownError
from ...ledger.tlog.entry import Entry, timestamp
from ...ledger.transaction import View
from ..log.entries import ReadsEntry, parse_as
from ..reads.batches import DUE, destroyed_key_of, open_batch, row_name, tag_of
from ..state.fence import fence_fact
from ..subjects import SubjectRef
from .period import Period
from .v4.read_log import DAMAGE, STATES, ReadCheck, is_within

_BATCHES_AT_ONCE = 200
_MOST_LISTED = 10_000
"""Of damaged batches, so that the manifest stays small. The counts always have them all."""


def check_reads(ledger: Ledger, leaves: Path, period: Period) -> ReadCheck:
    check, batches = _Check(ledger), _batches(leaves, period)
    for some in iter(partial(_next_of, batches), []):
        with ledger.read() as view:
            for batch in some:
                check.take(view, batch)
    return check.result()


def _next_of(batches: Iterable[ReadsEntry]) -> list[ReadsEntry]:
    return list(islice(batches, _BATCHES_AT_ONCE))


def _batches(leaves: Path, period: Period) -> Iterator[ReadsEntry]:
    days = period.start or "0000-01-01", period.end or "9999-12-31"
    with leaves.open("rb") as file:
        for index, line in enumerate(file):
            if b'"type":"reads"' in line:
                entry = Entry.parse(index, line)
                if entry.type == "reads" and is_within(entry.fields, days):
                    yield parse_as(entry, ReadsEntry)


class _Check:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._states: dict[str, Counter[str]] = {}
        self._reads, self._memories = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        self._damaged: list[tuple[int, int, int]] = []
        self._erased_at: dict[SubjectRef, int] = {}

    def take(self, view: View, batch: ReadsEntry) -> None:
        refs = {tag_of(self._ledger, ref): ref for ref in _people_of(view, batch)}
        tags = batch.subjects[: len(batch.digests)]
        states = Counter(self._state(view, batch, refs.get(tag), tag) for tag in tags)
        self._states.setdefault(batch.store, Counter()).update(states)
        if any(states[each] for each in DAMAGE) and len(self._damaged) < _MOST_LISTED:
            self._damaged.append((batch.index, states["missing"], states["altered"]))

    def result(self) -> ReadCheck:
        return ReadCheck(
            {store: {name: states[name] for name in STATES} for store, states in self._states.items()},
            self._damaged,
            [(*key, count, self._memories[key]) for key, count in sorted(self._reads.items())],
        )

    def _state(self, view: View, batch: ReadsEntry, ref: SubjectRef | None, tag: str) -> str:
        if ref and (records := open_batch(view, batch, ref, tag)) is not None:
            for each in records:
                self._reads[batch.store, each.token or ""] += 1
                self._memories[batch.store, each.token or ""] += len(each.memory_ids)
            return "intact"
        if batch.expires <= timestamp():
            return "expired"
        if ref and self._was_erased(view, ref, batch.index):
            return "erased"
        return "altered" if ref and view.vault.has_content(ref, row_name(batch.index)) else "missing"

    def _was_erased(self, view: View, ref: SubjectRef, since: int) -> bool:
        if self._erased_at.get(ref, -1) < since:
            erasures = (each.index for each in view.trail([ref]) if destroyed_key_of(each, ref))
            self._erased_at[ref] = max(erasures, default=-1)
        # A crash between a key's destruction and its receipt leaves a fence, and no key.
        return self._erased_at[ref] > since or bool(
            view.fact(fence_fact(ref)) and view.vault.commitment_to(ref, b"") is None
        )


def _people_of(view: View, batch: ReadsEntry) -> list[SubjectRef]:
    try:
        return list(view.vault.get_sealed(DUE, f"{batch.expires}/{batch.index}") or ())
    except LedgerDownError:
        raise
    except LedgerUnavailableError:  # The note does not open, so the batch's records cannot be found.
        return []
