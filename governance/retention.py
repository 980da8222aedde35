"""Retention: the log says which memories are old, and each subject's are erased under one receipt.

A memory is done with once a receipt has verified it gone, so a run that was cut short resumes.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from ..adapters.calls import Effect, ObjectId, Status
from ..ledger import Ledger
from ..ledger.tlog.entry import Entry
from ..ledger.transaction import View
from .actor import actor_fields
from .erasure.memories import Part, erase_part
from .erasure.one_memory import subject_behind
from .errors import InvalidInputError, LegalHoldError
from .receipts.receipt import Kind, Receipt, Verdict
from .retention_rule import RetentionRule
from .state.declarations import tag_ref
from .state.holds import holds_on, refuse_under_hold
from .stores import GovernedStore, place_of

_SECONDS, _SECONDS_A_MEMORY = 30, 0.5

Key = tuple[str, str]
"""A place, and an object's reference."""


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

    @property
    def verdict(self) -> Verdict | None:
        """The worst of its receipts, if it has any."""
        return Verdict.worst(each.verdict for each in self.receipts) if self.receipts else None

    @property
    def not_covered(self) -> list[str]:
        return ["memories_older_than_the_ledger", *["writes_without_ids"] * bool(self.writes_without_ids)]

    def to_dict(self) -> dict[str, Any]:
        receipts = [receipt.to_dict() for receipt in self.receipts]
        return {**vars(self), "verdict": self.verdict, "not_covered": self.not_covered, "receipts": receipts}


@dataclass
class _Memory:
    place: str
    written: datetime
    tags: set[str]


class Retention:
    def __init__(
        self, ledger: Ledger, stores: Sequence[GovernedStore], rules: Iterable[RetentionRule]
    ) -> None:
        self._ledger, self._stores, now = ledger, stores, datetime.now(UTC)
        self._now = now
        self._rules: list[tuple[datetime, set[str], str | None]] = []
        for rule in rules:
            if not isinstance(rule, RetentionRule):
                raise InvalidInputError("each rule must be a RetentionRule")
            if not (places := {each.place for each in stores if rule.store in (None, each.name)}):
                raise InvalidInputError(f"a retention rule names the store {rule.store}, and there is none")
            tag = None if rule.tag is None else tag_ref(ledger, rule.tag)
            self._rules.append((now - timedelta(days=rule.older_than_days), places, tag))

    def run(
        self, announce: Callable[[Receipt], Receipt], *, dry_run: bool, repeat: bool = True
    ) -> RetentionRun:
        """Unless `repeat`, what a store cannot erase by itself is left out once a receipt has said so."""
        run = RetentionRun(dry_run)
        self._ledger.flush()
        for owner in self._owners() if self._rules else ():
            if not (objects := self._due(owner, run, repeat)):
                continue
            count = sum({each.place: len(refs) for each, refs in objects.items()}.values())
            try:
                if not dry_run:
                    subjects = (subject_behind(each, owner, refs) for each, refs in objects.items())
                    part = Part(owner, next(filter(None, subjects), ""), objects)
                    timeout = _SECONDS + count * _SECONDS_A_MEMORY
                    receipt = erase_part(self._ledger, part, Kind.RETENTION, "retention", timeout)
                    run.receipts.append(announce(receipt))
                run.due += count
            except LegalHoldError:  # Placed a moment ago.
                run.held += count
        return run

    def _owners(self) -> list[str]:
        """One pass over the log, which keeps only the subjects with a write that is old enough."""
        latest = max(cutoff for cutoff, _, _ in self._rules)
        adds = (entry for entry in self._ledger.entries() if entry.get("effect") == Effect.WRITE)
        return list(dict.fromkeys(owner for add in adds if add.at <= latest for owner in add.subjects))

    def _expired(self, memory: _Memory, ago: timedelta = timedelta()) -> bool:
        return any(
            memory.written + ago <= cutoff and memory.place in places and (tag is None or tag in memory.tags)
            for cutoff, places, tag in self._rules
        )

    def _reported(self, trail: Sequence[Entry], old: dict[Key, _Memory]) -> set[Key]:
        """Those in a store with no per-memory erasure that were already due at its last receipt."""
        unable = {each.place for each in self._stores if not each.store.deletes_memories}
        receipts = (entry for entry in trail if entry.type == "receipt" and entry["of"] == Kind.RETENTION)
        ago = {place_of(instance): self._now - entry.at for entry in receipts for instance in entry["read"]}
        places = unable & ago.keys()
        return {
            key for key, each in old.items() if each.place in places and self._expired(each, ago[each.place])
        }

    def _due(self, owner: str, run: RetentionRun, repeat: bool) -> dict[GovernedStore, list[ObjectId]]:
        """Counts into `run` what must be left."""
        with self._ledger.read() as view:
            trail = view.trail([owner])
            memories, nameless = _memories(trail)
            old = {key: memory for key, memory in memories.items() if self._expired(memory)}
            held, holds = _held(view, owner, old)
            ids = {
                (place, view.vault.reference(item.kind, item.id)): ObjectId(item.kind, item.id)
                for place in {place for place, _ in old}
                for item in view.vault.objects(owner, place)
            }
        run.writes_without_ids += sum(map(self._expired, nameless)) + len(old.keys() - held - ids.keys())
        run.held += len(held)
        run.holds += [hold for hold in holds if hold not in run.holds]
        skip: dict[str, Any] = {"op": "retention", "skipped": len(held)}
        last = next((entry for entry in reversed(trail) if entry.get("skipped")), None)
        if held and not run.dry_run and not (last and (last["holds"], last["skipped"]) == (holds, len(held))):
            skip.update(actor_fields(), subjects=[owner])
            self._ledger.commit(lambda transaction: refuse_under_hold(transaction, holds, **skip))
        left = held if repeat else held | self._reported(trail, old)
        due = sorted((old.keys() - left) & ids.keys())
        objects = {each: [ids[key] for key in due if key[0] == each.place] for each in self._stores}
        return {each: refs for each, refs in objects.items() if refs}


def _held(view: View, owner: str, old: dict[Key, _Memory]) -> tuple[set[Key], list[str]]:
    if not old or not (holds := holds_on(view, [owner], {ref for _, ref in old})):
        return set(), []
    tags = {entry["tag"] for entry in view.facts_under("held/tags")}
    tagged = {key for key, memory in old.items() if memory.tags & tags}
    rest_too = holds_on(view, [owner], {ref for _, ref in old.keys() - tagged})
    return set(old) if rest_too else tagged, holds


def _memories(trail: Sequence[Entry]) -> tuple[dict[Key, _Memory], list[_Memory]]:
    """What no receipt has verified gone: those with ids, and the writes without."""
    outcomes = {entry["settles"]: entry for entry in trail if entry.type == "outcome"}
    writes: dict[int, list[Key]] = {}
    memories: dict[Key, _Memory] = {}
    nameless: list[_Memory] = []
    for entry in trail:
        if entry.type == "write":
            place, outcome = place_of(entry["instance"]), outcomes.get(entry.index)
            made, tags = outcome.get("objects") if outcome else None, entry.get("tags", ())
            writes[entry.index] = keys = [(place, ref) for ref in (*entry.get("objects", ()), *(made or ()))]
            if outcome and outcome["status"] == Status.REJECTED:
                continue
            if entry["effect"] == Effect.WRITE:
                nameless += [_Memory(place, entry.at, set(tags))] * (made is None)
                for ref in made or ():
                    memories.setdefault((place, ref), _Memory(place, entry.at, set()))
            for key in filter(memories.__contains__, keys):
                memories[key].tags.update(tags)
        elif entry.type == "receipt":
            doubted = {place_of(s["instance"]) for s in entry["stores"] if s["verdict"] != Verdict.VERIFIED}
            for key in (key for index in entry.get("deletes", ()) for key in writes.get(index, ())):
                if key[0] not in doubted:
                    memories.pop(key, None)
            if entry["of"] == Kind.ERASURE and not doubted:
                memories.clear()
                nameless.clear()
    return memories, nameless
