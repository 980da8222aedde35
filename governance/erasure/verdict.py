"""The one decision: from what was observed to what may be said. It has no I/O, clock or ledger.

A verdict starts at `unknown`, and `verified` must be earned.

- A copy class is `still_present` if its read-back found rows. Only rows that may have been written
  after the store's own delete make it `unknown` instead.
- It is `verified` if its read-back returned and was empty, and every one of `_PROOFS` is shown.
- An instance that was not read is `unknown`, unless an earlier receipt has read it since the subject's
  last write there, an operator has retired it since, or its copies ended with its process.
  That they ended may rest on the `ephemeral` setting, which never covers the memories themselves.
- A store takes the worst of its classes, and is `unknown` if it has none. The receipt takes the worst of
  its stores, of those other instances, and of the derived memories if those were asked for.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ..log.reports import OUT_OF_TIME, Derived, ReasonCode, StoreReport, Verdict
from .observations import CopyObservations, Observations, OtherInstance, StoreObservations
from .reasons import Reason, reason_of_error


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
    relies_on_ephemeral: bool
    taken_for_dead: tuple[str, ...]
    """The instances that were passed over because their processes had gone. They may reappear."""


def decide(seen: Observations) -> Decision:
    stores = tuple(
        StoreVerdict(
            store.name, store.kind, store.instance, tuple(_judge(seen, store, copy) for copy in store.copies)
        )
        for store in seen.stores
    )
    remaining = [each for each in seen.other_instances if not each.memory_ended]
    gone = [each for each in remaining if each.ephemeral_gone and each.rest_was_read]
    remaining = [each for each in remaining if not (each.ephemeral_gone and each.rest_was_read)]
    dead = [each for each in remaining if each.retired_as_dead and _is_retired(each)]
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
        relies_on_ephemeral=bool(gone),
        taken_for_dead=tuple(each.instance for each in (*gone, *dead)),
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
    if missing := next((reason for proof in _PROOFS if (reason := proof(seen, store, copy))), None):
        return CopyVerdict(copy.name, before, 0, Verdict.UNKNOWN, missing)
    return CopyVerdict(copy.name, before, 0, Verdict.VERIFIED, None)


# Each proof returns None if it is shown, and otherwise the reason why not.


def _the_read_was_sound(
    seen: Observations, store: StoreObservations, copy: CopyObservations
) -> Reason | None:
    if copy.remedy and copy.after.code in (ReasonCode.NO_READ_BACK, ReasonCode.UNSCRUBBED_FILES):
        return Reason(ReasonCode.OUT_OF_REACH, copy.remedy)
    return next(_failed_steps(store, copy), copy.after.doubt)


def _no_write_can_land(seen: Observations, store: StoreObservations, copy: CopyObservations) -> Reason | None:
    if seen.fence_lifted:
        return Reason(ReasonCode.READMITTED)
    landing = seen.unsettled_writes | (frozenset() if seen.later_writes_allowed else seen.later_writes)
    return Reason(ReasonCode.UNSETTLED_WRITE) if store.place in landing else None


def _it_is_the_right_place(
    seen: Observations, store: StoreObservations, copy: CopyObservations
) -> Reason | None:
    if store.has_unseen_objects and not (store.rows_expire or store.control_seen):
        return Reason(ReasonCode.WRITTEN_SINCE if _was_written_since(seen) else ReasonCode.NOTHING_SHOWN)
    for each in store.unseen:
        if not (each.same_client or (each.writer_gone and (each.proven_since or store.rows_expire))):
            return Reason(ReasonCode.OTHER_CLIENT)
    return None


def _the_read_can_see_the_subject(
    seen: Observations, store: StoreObservations, copy: CopyObservations
) -> Reason | None:
    return None if copy.filters_exactly or copy.has_listed_subject else Reason(ReasonCode.UNPROVEN_LISTING)


def _every_object_is_accounted_for(
    seen: Observations, store: StoreObservations, copy: CopyObservations
) -> Reason | None:
    if store.lists_completely or store.rows_expire:
        return None
    for each in store.unseen:
        # A store's `get` may be a search too, which misses what has not been indexed yet.
        up_to_date = each.later_write_seen or each.proven_since or store.control_seen
        if not (each.may_be_deleted or each.was_listed or (each.absent_by_id and up_to_date)):
            return Reason(ReasonCode.WRITTEN_SINCE if _was_written_since(seen) else ReasonCode.NOT_LISTED)
    return None


def _the_version_keeps_no_other_copy(
    seen: Observations, store: StoreObservations, copy: CopyObservations
) -> Reason | None:
    if store.untested and not store.passed_trial:
        return Reason(ReasonCode.UNTESTED_VERSION, store.untested)
    return None


_PROOFS = (
    _the_read_was_sound,
    _no_write_can_land,
    _it_is_the_right_place,
    _the_read_can_see_the_subject,
    _every_object_is_accounted_for,
    _the_version_keeps_no_other_copy,
)


def _failed_steps(store: StoreObservations, copy: CopyObservations) -> Iterator[Reason]:
    """Yield the steps before the read-back whose failure the read-back cannot make up for."""
    if store.inventory_failure:
        yield store.inventory_failure
    if copy.residue and store.residue_held:
        yield Reason(ReasonCode.HELD)
    if copy.residue and copy.purge_error:  # Any other class is judged by its read-back alone.
        yield reason_of_error(copy.purge_error)


def _why_it_remains(store: StoreObservations, copy: CopyObservations) -> Reason:
    if copy.purge_error and (cut_short := reason_of_error(copy.purge_error)).code in OUT_OF_TIME:
        return cut_short
    if copy.remedy:
        return Reason(ReasonCode.OUT_OF_REACH, copy.remedy)
    if store.delete_error:
        return reason_of_error(store.delete_error)
    if copy.after.code in (ReasonCode.ORPHANS, ReasonCode.UNCLAIMED):  # The subject's own rows come first.
        return Reason(ReasonCode.REMAINS)
    return next(_failed_steps(store, copy), copy.after.doubt or Reason(ReasonCode.REMAINS))


def _was_written_since(seen: Observations) -> bool:
    return seen.later_writes_allowed and bool(seen.later_writes)


def _is_retired(other: OtherInstance) -> bool:
    """Whether an operator has declared the instance destroyed since the subject's last write to it."""
    return other.retired_at > other.last_write and (other.rest_was_read or not other.retired_as_dead)


def _judge_unread(other: OtherInstance) -> StoreVerdict | StoreReport:
    if other.last_report and other.reported_at > other.last_write:
        return other.last_report
    reason = Reason(ReasonCode.FORKED if other.is_fork else ReasonCode.NOT_READ, other.instance)
    copy = CopyVerdict("all", None, None, Verdict.UNKNOWN, reason)
    return StoreVerdict(other.name, other.kind, other.instance, (copy,))


def _judge_derived(derived: Derived | None) -> Verdict:
    if not (derived and derived.requested and derived.remaining):
        return Verdict.VERIFIED
    present = any(memory.state == Verdict.STILL_PRESENT for memory in derived.memories)
    return Verdict.STILL_PRESENT if present else Verdict.UNKNOWN
