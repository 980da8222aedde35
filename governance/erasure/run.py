"""One run of the procedure: its deadline, its rounds, and the observations that they add up to.

Each round has one `StoreErasure` for each store. A write that lands meanwhile calls for another round.
"""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from ...adapters.calls import Outcome
from ...adapters.methods import live_client_ids
from ...ledger.transaction import View
from ..actor import actor_fields
from ..concurrency import wait_for_all
from ..log.entries import OutcomeEntry, WriteEntry, read_entry, read_fact
from ..log.reports import Kind
from ..state.fence import fence_has_stood
from ..state.holds import holds_on
from ..state.members import Members
from ..state.subject_log import SubjectLog
from ..stores.governed import GovernedStore
from ..stores.person import Person
from ..stores.store_set import StoreSet
from .accounting import Accounts
from .chosen.replicas import unread_replicas
from .drain import Drain
from .instances import unread_instances
from .lineage import Descendant, Key, summary
from .observations import CopyObservations, Observations, StoreObservations, UnseenObject
from .reasons import Reason
from .scope import Scope
from .scoped.people import Touched, drain_for
from .scoped.share import ScopeErasure
from .store_run import StoreErasure

_GRACE_SECONDS = 1.0
"""For the last read-back, which begins at the deadline."""
_MANIFEST_DIGITS, _SHORTEST_PART = 64, 8


def trial_fact(governed: GovernedStore) -> str:
    """Return the name of the fact that the store's untested version has passed `doctor`'s trial here."""
    version = governed.ledger.lookup.digest("version", governed.store.untested or "").hex()[:10]
    return f"trial/{governed.place}/{version}"


class ErasureRun:
    def __init__(
        self,
        store_set: StoreSet,
        scope: Scope,
        timeout: float,
        only: Sequence[GovernedStore] = (),
        *,
        in_batch: bool = False,
        members: Members | None = None,
    ) -> None:
        """The run covers the stores in `only`, else those of the scope's memories, else all of the set's."""
        self.store_set, self.ledger, self.scope, self.timeout = store_set, store_set.ledger, scope, timeout
        self.stores = list(only or (scope.selection.objects if scope.selection else store_set))
        self.in_batch = in_batch
        """The run leaves to its batch the residue that can be purged and read for many subjects at once."""
        self.person, self.actor = scope.person, actor_fields()
        self.deadline = time.monotonic() + timeout
        self.drain = Drain(self.stores, self.person.refs, ignore_adds=bool(scope.selection))
        self.members = members or (Members(self.ledger, self.person.scope) if self.person.scope else None)
        """Set if the run is about a session, an agent, an app or an organisation."""
        if self.members:
            self.drain = drain_for(self.stores, self.members, self.members.people)
        self.rounds: list[list[StoreErasure]] = []
        self.callers_delete: tuple[int, Outcome] | None = None
        """The log index and the outcome of the application's own delete, if the run is about one."""
        self.derived_before: list[Descendant] | None = None
        """The derived memories that remained when they were first looked for."""
        self.derived_attempts: dict[Key, Descendant] = {}
        self.left_alone: dict[GovernedStore, Reason] = {}
        """The stores that could not be compared with the dry run, and why. Nothing is deleted there."""

    @property
    def shares(self) -> list[StoreErasure]:
        """Each store's share of every round, oldest first."""
        return [share for each in self.rounds for share in each]

    @property
    def touched(self) -> Touched | None:
        """Of a scope: the people and the objects that it has been seen to have."""
        return Touched.of(self.members, self.shares) if self.members else None

    @property
    def waits_for_batch(self) -> bool:
        return any(share.left_to_batch and not share.cancelled for share in self.rounds[-1])

    @property
    def own_writes(self) -> set[int]:
        """The log indexes of the deletes that this run is about, which cast no doubt on it."""
        own = {index for share in self.shares for index in share.own_writes.copy()}
        return own | {self.callers_delete[0]} if self.callers_delete else own

    def halfway(self) -> float:
        """Return a deadline for a wait, which leaves half of the time for the steps after it."""
        return (time.monotonic() + self.deadline) / 2

    def run_round(
        self, steps: Callable[[StoreErasure], None], *, may_write: bool = True
    ) -> list[StoreErasure]:
        """Take the steps in every store, each with a new share."""
        shares = [
            ScopeErasure(each, self.scope, self.members, self.deadline, may_write=may_write)
            if self.members
            else StoreErasure(each, self.scope, self.deadline, may_write=may_write, in_batch=self.in_batch)
            for each in self.stores
        ]
        for share in (each for each in shares if each.governed in self.left_alone):
            share.leave_alone(self.left_alone[share.governed])
        self.rounds.append(shares)
        self.continue_round(steps)
        return shares

    def continue_round(self, steps: Callable[[StoreErasure], None]) -> None:
        """Take the steps in every store at once, so that one that fails or hangs does not stop the others."""

        def take_steps(share: StoreErasure) -> None:
            if not share.cancelled:  # It waited its turn behind the store's hung calls.
                share.take(steps)

        late = shares = self.rounds[-1]
        until = max(self.deadline, time.monotonic()) + _GRACE_SECONDS
        try:
            late = wait_for_all(
                {e: e.governed.pool.start(partial(take_steps, e)) for e in shares if not e.cancelled}, until
            )
        finally:
            for share in late:
                share.cancelled = True

    def was_written_to(self) -> bool:
        """Whether anyone else has written for the person since the drain."""
        with self.ledger.read() as view:
            return bool(self._later_writes(view))

    def is_held(self) -> bool:
        with self.ledger.read() as view:
            return bool(holds_on(view, self.person.refs))

    def is_fenced(self, view: View) -> bool:
        return self.scope.fenced_at is not None and fence_has_stood(view, self.person, self.scope.fenced_at)

    def subject_log(self, view: View) -> SubjectLog:
        log, chosen = SubjectLog.read(view, self.person.refs), self.scope.selection
        return log.about(chosen.references(view)) if chosen else log

    def observations(self, view: View, log: SubjectLog, lineage: Sequence[Descendant]) -> Observations:
        """Freeze what the stores showed, with what the log says now."""
        scope = self.scope
        return Observations(
            tuple(self._of_store(view, log, shares) for shares in zip(*self.rounds, strict=True)),
            tuple(
                unread_replicas(view, log, self.stores, scope.selection)
                if scope.selection
                else unread_instances(view, log, self.stores, all_places=scope.covers_every_store)
            ),
            unsettled_writes=frozenset(write.place for write in self.drain.unsettled),
            later_writes=frozenset(write.place for write in self._later_writes(view)),
            later_writes_allowed=scope.of is Kind.STORE_DELETE,
            fence_lifted=scope.fenced_at is not None and not self.is_fenced(view),
            log_shows_data=log.shows_data or bool(self.members and self.members.writes),
            derived=summary(
                lineage, self.derived_attempts, requested=scope.with_derived or log.erases_derived
            ),
        )

    def found_by_id(self, log: SubjectLog) -> dict[str, bool]:
        """Return, for each of the person's ids, whether the ledger or a store has shown data under it."""
        found = {ref for share in self.shares for ref in share.reader.found_for.copy()}
        refs = {each: Person.named(self.ledger, self.stores, [each]).refs for each in self.person.ids}
        return {each: any(ref in found or log.shows_data_of(ref) for ref in refs[each]) for each in refs}

    def manifest_hash(self, log: SubjectLog, derived: Sequence[Descendant]) -> str:
        """Return a keyed hash of what the first round found, which ties an erasure to its dry run.

        It has a part for each store, so that those that answer can be compared while another is down.
        """

        def digest(*found: object) -> str:
            return self.ledger.lookup.digest("manifest", json.dumps(found)).hex()

        def listed(share: StoreErasure) -> Iterator[object]:
            for copy in share.classes:
                if not (copy.residue or copy.after_only):  # Others' erasures change residue.
                    yield copy.name, share.before[copy.name].count, sorted(share.before[copy.name].objects)

        refs, instances, width = sorted(self.person.refs), [e.instance for e in self.stores], self._part_width
        parts = "".join(digest(refs, e.governed.instance, *listed(e))[:width] for e in self.rounds[0])
        of_log = digest(refs, instances, log.last_added, *((*e.key, e.write) for e in derived))
        return parts + of_log[: max(width, _MANIFEST_DIGITS - len(parts))]

    def version_1_manifest_hash(self) -> str:
        """Return the hash that version 1 gave for this dry run, which has no parts."""
        listed = [
            (share.governed.instance, copy.name, seen.count, sorted(seen.objects))
            for share in self.rounds[0]
            for copy in share.classes
            if not copy.residue and (seen := share.before[copy.name])
        ]
        with self.ledger.read() as view:
            last_added = self.subject_log(view).last_added
        derived = ((*each.key, each.write) for each in self.derived_before or ())
        manifest = [sorted(self.person.refs), last_added, listed, *derived]
        return self.ledger.lookup.digest("manifest", json.dumps(manifest)).hex()

    def differing(self, manifest: str, other: str) -> list[StoreErasure] | None:
        """Return the first round's shares whose part of two manifests differs. None if the rest differs."""
        width, shares = self._part_width, self.rounds[0]
        if not isinstance(other, str) or manifest[width * len(shares) :] != other[width * len(shares) :]:
            return None
        parts = (slice(start, start + width) for start in range(0, width * len(shares), width))
        return [share for share, part in zip(shares, parts, strict=True) if manifest[part] != other[part]]

    @property
    def _part_width(self) -> int:
        return max(_SHORTEST_PART, _MANIFEST_DIGITS // (len(self.stores) + 1))

    def _later_writes(self, view: View) -> list[WriteEntry]:
        own = self.own_writes
        return [write for write in self.drain.later_writes(view) if write.index not in own]

    def _of_store(self, view: View, log: SubjectLog, shares: Sequence[StoreErasure]) -> StoreObservations:
        last, governed = shares[-1], shares[-1].governed
        # An earlier attempt at this erasure may have deleted what this one can no longer count.
        earlier = log.found_so_far.get(governed.instance, {}) if self.scope.of is Kind.ERASURE else {}
        proven = view.fact(f"proven/{governed.place}")
        store, proven_at = governed.store, proven.index if proven else -1
        listings = None if store.lists_completely else last.reader.listings
        return StoreObservations(
            governed.name,
            governed.store.kind,
            governed.instance,
            governed.place,
            tuple(
                CopyObservations(
                    copy.name,
                    (earlier.get(copy.name), *(share.before[copy.name].count for share in shares)),
                    last.after[copy.name],
                    copy.residue,
                    last.purge_errors.get(copy.name),
                    copy.remedy,
                    filters_exactly=not copy.control,
                    has_listed_subject=last.reader.sees_subject(copy),
                )
                for copy in last.classes
            ),
            shares[0].objects_before,
            last.inventory_failure,
            last.delete_error,
            last.residue_held,
            log.has_unseen_objects(governed.place, proven_at, listings),
            frozenset(self._unseen(view, log, shares, proven_at)),
            store.lists_completely,
            any(share.reader.controlled for share in shares),
            store.rows_expire,
            store.untested,
            bool(store.untested and view.fact(trial_fact(governed))),
        )

    def _unseen(
        self, view: View, log: SubjectLog, shares: Sequence[StoreErasure], proven_at: int
    ) -> Iterator[UnseenObject]:
        governed, liveness = shares[0].governed, self.ledger.liveness
        if not (shares[0].reader.needs_accounting and (accounts := Accounts.of(log, governed)).unseen):
            return
        absent = {key for share in shares for key in share.reader.absent.copy()}
        is_alive = cache(
            lambda process: process and process != liveness.name() and liveness.is_alive(process)
        )
        rivals = set(map(governed.client_digest, live_client_ids())) - {governed.client}
        outcome = read_fact(view, f"reset/{governed.place}", OutcomeEntry)
        reset = read_entry(view, outcome.settles, WriteEntry) if outcome else None
        yield from accounts.observed(
            absent, lambda each: not is_alive(each.process), rivals, proven_at, reset
        )
