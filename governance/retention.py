"""Retention: the log says which memories are old, and each subject's are erased under one receipt.

A memory is done with once a receipt has verified it gone, so a run that was cut short resumes.
"""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from ..adapters.calls import Effect, ObjectId, may_be_reused
from ..ledger import Ledger
from ..ledger.transaction import View
from .actor import actor_fields
from .concurrency import wait_for_all
from .erasure.memories import select, turns_are_held
from .erasure.procedure import erase
from .erasure.run import ErasureRun
from .erasure.scope import Scope
from .errors import InvalidInputError, LegalHoldError
from .gate.queued import follow
from .log.entries import ReceiptEntry, RefusalEntry, WriteEntry, of_type, parse_as, place_of
from .log.reports import Kind, ReasonCode, Verdict
from .log.tail import Tail
from .receipts.receipt import Receipt
from .receipts.vendor import awaits_vendor
from .state.declarations import tag_ref, tag_text
from .state.holds import all_holds, holds_on, refuse_under_hold, tag_holds
from .state.restrictions import restricted_among
from .state.subject_log import LiveMemory, SubjectLog
from .stores.governed import GovernedStore, known_objects
from .stores.store_set import StoreSet
from .subjects import SubjectRef
from .validation import DEFAULT_TIMEOUT, require_name, require_number

_SECONDS_A_MEMORY = 0.5
_SECONDS_AN_EPISODE = 6
"""In a store that derives: each fact and name from the memory is asked for, perhaps under a rate limit."""
_RATE_WINDOW = 60


@dataclass(frozen=True)
class RetentionRule:
    """Memories first written more than this long ago: in one store or all, with one tag or any."""

    older_than_days: float
    store: str | None = None
    tag: str | None = None

    def __post_init__(self) -> None:
        require_number("older_than_days", self.older_than_days, 36500)
        if self.store is not None:
            require_name("a store", self.store)
        if self.tag is not None:
            tag_text(self.tag)


@dataclass
class RetentionRun:
    dry_run: bool
    due: int = 0
    """Memories past their age, and under no hold."""
    held: int = 0
    holds: list[str] = field(default_factory=list)
    writes_without_ids: int = 0
    """Old enough, but the store did not say what they made, or its ids are no longer kept."""
    receipts: list[Receipt] = field(default_factory=list)
    writes_still_queued: int = 0
    """Those of `writes_without_ids` that the store queued, and has not said the end of."""
    other_objects: int = 0
    """Old enough, but not memories: users, threads, and facts that were added directly. They are left."""
    restricted: int = 0
    """Old enough, but kept by a restriction."""

    @property
    def verdict(self) -> Verdict | None:
        """The worst of its receipts, and at best `unknown` while an old write is queued. None if neither."""
        verdicts = [each.verdict for each in self.receipts]
        verdicts += [Verdict.UNKNOWN] * bool(self.writes_still_queued and not self.dry_run)
        return Verdict.worst(verdicts) if verdicts else None

    @property
    def not_covered(self) -> list[str]:
        left = (name for name in ("writes_without_ids", "other_objects") if getattr(self, name))
        return ["memories_older_than_the_ledger", *left]

    def to_dict(self) -> dict[str, Any]:
        receipts = [receipt.to_dict() for receipt in self.receipts]
        return {**vars(self), "verdict": self.verdict, "not_covered": self.not_covered, "receipts": receipts}


class Backlog:
    """Whom retention must look at, from round to round: those with newly old adds, or unfinished work."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._tail = ledger, Tail(ledger)
        self._cursors: dict[timedelta, tuple[int, datetime | None]] = {}
        """By age: the index from which no add has been taken, and the time of the young add that is there."""
        self._misdated: list[tuple[timedelta, WriteEntry]] = []
        """The adds that a wrong clock put in the future, which must not hold up the ones behind them."""
        self._old: set[str] = set()
        self._owners: dict[SubjectRef, None] = {}

    def owners(self, now: datetime, ages: Collection[timedelta]) -> list[SubjectRef]:
        for entry in self._tail:  # It may give an old memory a tag, or an id.
            self._owners.update((SubjectRef(ref), None) for ref in entry.subjects if ref in self._old)
        for age in ages:
            self._advance(now, age)
        for age, add in self._misdated:
            if add.time <= now - age:
                self._take(add)
        self._misdated = [(age, add) for age, add in self._misdated if add.time > now - age]
        return list(self._owners)

    def settle(self, owner: SubjectRef) -> None:
        """Look at the owner no more, until another of their adds is old or the log names them."""
        del self._owners[owner]

    def _advance(self, now: datetime, age: timedelta) -> None:
        start, young = self._cursors.get(age, (0, None))
        if young and now - age < young <= now:
            return
        for entry in self._ledger.entries(start):
            if entry.type == "write" and (add := parse_as(entry, WriteEntry)).effect is Effect.WRITE:
                if add.time <= now - age:
                    self._take(add)
                elif add.time > datetime.now(UTC):
                    self._misdated.append((age, add))
                else:
                    self._cursors[age] = entry.index, add.time
                    return
            self._cursors[age] = entry.index + 1, None

    def _take(self, add: WriteEntry) -> None:
        self._old.update(add.subjects)
        self._owners.update(dict.fromkeys(add.subjects))


class Retention:
    def __init__(
        self, stores: StoreSet, rules: Iterable[RetentionRule], only: Collection[str] | None = None
    ) -> None:
        """`only` limits it to some of an earlier run's `found_due`."""
        self._only, self.found_due = only, set[str]()
        self._ledger, self._stores, self._now = stores.ledger, stores, datetime.now(UTC)
        self._rules: list[tuple[datetime, set[str], str | None]] = []
        self._silent: set[GovernedStore] = set()
        """The stores that did not answer about their queued writes in time, and are not asked again."""
        for rule in rules:
            if not isinstance(rule, RetentionRule):
                raise InvalidInputError("each rule must be a RetentionRule")
            if not (places := {each.place for each in stores if rule.store in (None, each.name)}):
                raise InvalidInputError(f"a retention rule names the store {rule.store}, and there is none")
            tag = None if rule.tag is None else tag_ref(stores.ledger, rule.tag)
            self._rules.append((self._now - timedelta(days=rule.older_than_days), places, tag))

    def run(self, *, dry_run: bool, repeat: bool, backlog: Backlog | None = None) -> RetentionRun:
        """Erase what is due. Unless `repeat`, skip what a receipt has said that a store cannot erase.

        With the `backlog` of earlier runs of the same rules, look only at those who may have something due.
        """
        run = RetentionRun(dry_run)
        self._ledger.flush()
        for owner in self._owners(backlog) if self._rules else ():
            waiting = run.held, run.restricted, run.writes_still_queued
            if not (objects := self._chosen(self._due(owner, run, repeat))):
                if backlog and waiting == (run.held, run.restricted, run.writes_still_queued):
                    backlog.settle(owner)
                continue
            count = sum({governed.place: len(each) for governed, each in objects.items()}.values())
            try:
                if not dry_run:
                    scope = Scope.memories(select(owner, objects), Kind.RETENTION, "retention")
                    erasure = ErasureRun(self._stores, scope, _timeout(objects, count))
                    run.receipts.append(self._stores.announce(erase(erasure)))
                run.due += count
            except LegalHoldError:  # Placed a moment ago.
                run.held += count
        return run

    def _chosen(
        self, due: dict[GovernedStore, Collection[ObjectId]]
    ) -> dict[GovernedStore, Collection[ObjectId]]:
        """Note a keyed reference for each memory that is due, and return those that the run may erase."""
        chosen: dict[GovernedStore, Collection[ObjectId]] = {}
        for governed, objects in due.items():
            keys = {self._ledger.lookup.reference("due", f"{governed.place} {e.id}"): e for e in objects}
            self.found_due.update(keys)
            if kept := [each for key, each in keys.items() if self._only is None or key in self._only]:
                chosen[governed] = kept
        return due if self._only is None else chosen

    def _owners(self, backlog: Backlog | None) -> list[SubjectRef]:
        """Return the subjects with an add that is old enough: the backlog's, or all in the log."""
        if backlog:
            return backlog.owners(self._now, {self._now - cutoff for cutoff, _, _ in self._rules})
        latest = max(cutoff for cutoff, _, _ in self._rules)
        writes = (parse_as(entry, WriteEntry) for entry in self._ledger.entries() if entry.type == "write")
        adds = (each for each in writes if each.effect is Effect.WRITE and each.time <= latest)
        return list(dict.fromkeys(owner for add in adds for owner in add.subjects))

    def _has_expired(self, memory: LiveMemory, ago: timedelta = timedelta()) -> bool:
        written = memory.first_write.intent
        return any(
            written.time + ago <= cutoff and written.place in places and (tag is None or tag in memory.tags)
            for cutoff, places, tag in self._rules
        )

    def _expired(self, owner: SubjectRef, *, follow_queued: bool) -> tuple[SubjectLog, list[LiveMemory]]:
        """Return the subject's log and expired memories, after asking what their queued writes made."""
        with self._ledger.read() as view:
            log = SubjectLog.read(view, [owner])
            known = (each for at in self._stores for each in known_objects(view, owner, at.place).items())
            numbered = {reference for reference, each in known if may_be_reused(each)}
        expired = list(filter(self._has_expired, log.live_memories(numbered)))
        queued = [each.first_write.intent for each in expired if each.first_write.is_queued]
        if not (queued and follow_queued):
            return log, expired

        def follow_all(governed: GovernedStore) -> None:
            for intent in queued:
                if intent.place == governed.place and governed not in self._silent:
                    follow(governed, intent)

        until = time.monotonic() + DEFAULT_TIMEOUT
        asking = {each: each.pool.start(partial(follow_all, each)) for each in self._stores}
        self._silent.update(wait_for_all(asking, until))
        return self._expired(owner, follow_queued=False)

    def _due(
        self, owner: SubjectRef, run: RetentionRun, repeat: bool
    ) -> dict[GovernedStore, Collection[ObjectId]]:
        """Return the subject's memories to erase in each store, and count in `run` what must be left."""
        log, expired = self._expired(owner, follow_queued=not run.dry_run)
        named = {(each.first_write.intent.place, each.reference): each for each in expired if each.reference}
        nameless = len(expired) - len(named)
        with self._ledger.read() as view:
            ids = {
                (place, reference): known
                for place in {place for place, _ in named}
                for reference, known in known_objects(view, owner, place).items()
            }
            others = {key for key in named.keys() & ids.keys() if not self._is_memory(key[0], ids[key])}
            named = {key: each for key, each in named.items() if key not in others}
            kept = restricted_among(
                self._ledger, view, owner, {key: ids[key] for key in named.keys() & ids.keys()}
            )
            named = {key: each for key, each in named.items() if key not in kept}
            held, holds = _held(view, owner, named)
        run.restricted += len(kept)
        run.other_objects += len(others)
        run.writes_without_ids += nameless + len(named.keys() - held - ids.keys())
        run.writes_still_queued += sum(not each.reference and each.first_write.is_queued for each in expired)
        run.held += len(held)
        run.holds += [hold for hold in holds if hold not in run.holds]
        last = [
            (list(each.holds), each.skipped) for each in of_type(log.entries, RefusalEntry) if each.skipped
        ]
        if held and not run.dry_run and last[-1:] != [(holds, len(held))]:
            skip: dict[str, Any] = {
                "op": "retention",
                "skipped": len(held),
                "subjects": [owner],
                **actor_fields(),
            }
            self._ledger.commit(lambda transaction: refuse_under_hold(transaction, holds, **skip))
        left = held if repeat else held | self._already_reported(log, named) | self._out_of_reach(log)
        if not repeat and (waiting := self._with_held_turns(log) & named.keys() - left):
            run.held += len(waiting)
            left |= waiting
        due = sorted((named.keys() - left) & ids.keys())
        objects = {each: [ids[key] for key in due if key[0] == each.place] for each in self._stores}
        return {governed: each for governed, each in objects.items() if each}

    def _out_of_reach(self, log: SubjectLog) -> set[tuple[str, str]]:
        """Return the memories of which, by a receipt, only what Quietus cannot erase is left."""
        graphs = {each.place for each in self._stores if each.store.derives}

        def is_stuck(receipt: ReceiptEntry) -> bool:
            in_graphs = receipt.places.keys() <= graphs and _codes(receipt) == {ReasonCode.OUT_OF_REACH}
            return in_graphs or awaits_vendor(receipt.stores, receipt.derived)

        return _deleted_under(log, filter(is_stuck, log.receipts))

    def _with_held_turns(self, log: SubjectLog) -> set[tuple[str, str]]:
        """Return the deleted memories whose receipts wait only for a hold on their owner's chat turns."""
        has_speakers = any(each.store.subject_fields for each in self._stores)
        with self._ledger.read() as view:
            if not (all_holds(view) if has_speakers else turns_are_held(view, log.refs[0])):
                return set()
        only_held = {ReasonCode.TURNS_HELD}
        return _deleted_under(log, (each for each in log.receipts if _codes(each) == only_held))

    def _is_memory(self, place: str, known: ObjectId) -> bool:
        """In a store that cannot erase one memory, any object counts, so that a receipt says so."""
        stores = (each.store for each in self._stores if each.place == place)
        return any(known.kind in each.memory_kinds or not each.deletes_memories for each in stores)

    def _already_reported(
        self, log: SubjectLog, named: dict[tuple[str, str], LiveMemory]
    ) -> set[tuple[str, str]]:
        """Return the memories that a store cannot erase singly, and that were due at its last receipt."""
        receipts = (each for each in log.receipts if each.of == Kind.RETENTION)
        ago = {place_of(instance): self._now - each.time for each in receipts for instance in each.read}
        places = {each.place for each in self._stores if not each.store.deletes_memories} & ago.keys()
        return {
            key for key, each in named.items() if key[0] in places and self._has_expired(each, ago[key[0]])
        }


def _codes(receipt: ReceiptEntry) -> set[str]:
    return {code for store in receipt.stores for code in store.reason_codes}


def _deleted_under(log: SubjectLog, receipts: Iterable[ReceiptEntry]) -> set[tuple[str, str]]:
    """Return the place and reference of each memory that these receipts are about."""
    indexes = (index for each in receipts for index in each.deletes)
    deletes = (log.writes[index].intent for index in indexes if index in log.writes)
    return {(delete.place, reference) for delete in deletes for reference in delete.objects}


def _timeout(stores: Iterable[GovernedStore], count: int) -> float:
    if any(each.store.derives for each in stores):
        return DEFAULT_TIMEOUT + _RATE_WINDOW + count * _SECONDS_AN_EPISODE
    return DEFAULT_TIMEOUT + count * _SECONDS_A_MEMORY


def _held(
    view: View, owner: SubjectRef, named: dict[tuple[str, str], LiveMemory]
) -> tuple[set[tuple[str, str]], list[str]]:
    """Return the memories that a hold keeps, and those holds."""
    if not named or not (holds := holds_on(view, [owner], {reference for _, reference in named})):
        return set(), []
    tags = {hold.tag for hold in tag_holds(view)}
    tagged = {key for key, memory in named.items() if memory.tags & tags}
    rest_too = holds_on(view, [owner], {reference for _, reference in named.keys() - tagged})
    return set(named) if rest_too else tagged, holds
