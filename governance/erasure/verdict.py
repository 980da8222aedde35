"""The one decision: from what was observed to what may be said. It has no I/O, clock or ledger.

- A copy class is `still_present` if its read-back found rows. Only rows that may have been written
  after the store's own delete make it `unknown` instead.
- It is `verified` if its read-back returned, was empty, and `_doubts` yields nothing.
- Otherwise it is `unknown`.
- An instance that was not read is `unknown`, unless an earlier receipt has read it since the subject's
  last write there, an operator has retired it since, or its copies ended with its process.
- A store takes the worst of its classes, and is `unknown` if it has none. The receipt takes the worst of
  its stores, of those other instances, and of the derived memories if those were asked for.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ..log.reports import Derived, ReasonCode, StoreReport, Verdict
from .observations import CopyObservations, Observations, OtherInstance, StoreObservations
from .reasons import Reason


@dataclass(frozen=True)
class CopyVerdict:
    name: str
    found_before: int | None
    remaining: int | None
    verdict: Verdict
    reason: Reason | None


@dataclass(frozen=True)
class StoreVerdict:
    name: str
    kind: str
    instance: str
    copies: tuple[CopyVerdict, ...]

    @property
    def verdict(self) -> Verdict:
        return Verdict.worst(copy.verdict for copy in self.copies)


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    data_found: bool
    stores: tuple[StoreVerdict, ...]
    """One for each store that was read, in the same order."""
    other_instances: tuple[StoreVerdict | StoreReport, ...]
    """A report is what an earlier receipt signed of that instance, and still holds."""
    derived: Verdict
    relies_on_retirement: bool


def decide(seen: Observations) -> Decision:
    stores = tuple(
        StoreVerdict(
            store.name, store.kind, store.instance, tuple(_judge(seen, store, copy) for copy in store.copies)
        )
        for store in seen.stores
    )
    remaining = [each for each in seen.other_instances if not each.memory_ended]
    others = tuple(_judge_unread(each) for each in remaining if not _is_retired(each))
    derived = _judge_derived(seen.derived)
    read = Verdict.worst(store.verdict for store in stores)
    everywhere: list[StoreVerdict | StoreReport] = [*stores, *others]
    return Decision(
        Verdict.worst([read, *(each.verdict for each in others), derived]),
        seen.log_shows_data
        or any(copy.found_before or copy.remaining for store in everywhere for copy in store.copies),
        stores,
        others,
        derived,
        relies_on_retirement=any(map(_is_retired, remaining)),
    )


def _judge(seen: Observations, store: StoreObservations, copy: CopyObservations) -> CopyVerdict:
    before = max((count for count in copy.counts_before if count is not None), default=None)
    after = copy.after
    if after.count is None:
        return CopyVerdict(copy.name, before, None, Verdict.UNKNOWN, after.doubt)
    if (
        after.count
        and _was_written_since(seen)
        and after.objects
        and not after.objects & store.objects_before
    ):
        # These rows may be new and the subject's to keep, or old and missed by a listing that was cut short.
        return CopyVerdict(copy.name, before, None, Verdict.UNKNOWN, Reason(ReasonCode.WRITTEN_SINCE))
    if after.count:
        return CopyVerdict(
            copy.name, before, after.count, Verdict.STILL_PRESENT, _why_it_remains(store, copy)
        )
    if doubt := next(_doubts(seen, store, copy), None):
        return CopyVerdict(copy.name, before, 0, Verdict.UNKNOWN, doubt)
    return CopyVerdict(copy.name, before, 0, Verdict.VERIFIED, None)


def _doubts(seen: Observations, store: StoreObservations, copy: CopyObservations) -> Iterator[Reason]:
    """Yield each reason why an empty read-back proves nothing, the most useful first."""
    if copy.remedy and copy.after.code is ReasonCode.NO_READ_BACK:
        yield Reason(ReasonCode.OUT_OF_REACH, copy.remedy)
    yield from _failed_steps(store, copy)
    if copy.after.doubt:
        yield copy.after.doubt
    if seen.fence_lifted:
        yield Reason(ReasonCode.READMITTED)
    if store.place in seen.unsettled_writes or (
        store.place in seen.later_writes and not seen.later_writes_allowed
    ):
        yield Reason(ReasonCode.UNSETTLED_WRITE)
    if store.has_unseen_objects:
        yield Reason(ReasonCode.WRITTEN_SINCE if _was_written_since(seen) else ReasonCode.NOTHING_SHOWN)


def _failed_steps(store: StoreObservations, copy: CopyObservations) -> Iterator[Reason]:
    """Yield the steps before the read-back whose failure the read-back cannot make up for."""
    if store.inventory_failure:
        yield store.inventory_failure
    if copy.residue and store.residue_held:
        yield Reason(ReasonCode.HELD)
    if copy.residue and copy.purge_error:  # Any other class is judged by its read-back alone.
        yield Reason(ReasonCode.FAILED, copy.purge_error)


def _why_it_remains(store: StoreObservations, copy: CopyObservations) -> Reason:
    if copy.remedy:
        return Reason(ReasonCode.OUT_OF_REACH, copy.remedy)
    if store.delete_error:
        return Reason(ReasonCode.FAILED, store.delete_error)
    if copy.after.code is ReasonCode.ORPHANS:  # The subject's own rows come first.
        return Reason(ReasonCode.REMAINS)
    return next(_failed_steps(store, copy), copy.after.doubt or Reason(ReasonCode.REMAINS))


def _was_written_since(seen: Observations) -> bool:
    return seen.later_writes_allowed and bool(seen.later_writes)


def _is_retired(other: OtherInstance) -> bool:
    """Whether an operator has declared the instance destroyed since the subject's last write to it."""
    return other.retired_at > other.last_write


def _judge_unread(other: OtherInstance) -> StoreVerdict | StoreReport:
    if other.last_report and other.reported_at > other.last_write:
        return other.last_report
    copy = CopyVerdict("all", None, None, Verdict.UNKNOWN, Reason(ReasonCode.NOT_READ, other.instance))
    return StoreVerdict(other.name, other.kind, other.instance, (copy,))


def _judge_derived(derived: Derived | None) -> Verdict:
    if not (derived and derived.requested and derived.remaining):
        return Verdict.VERIFIED
    present = any(memory.state == Verdict.STILL_PRESENT for memory in derived.memories)
    return Verdict.STILL_PRESENT if present else Verdict.UNKNOWN
