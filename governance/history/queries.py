"""Where a memory came from, and what a subject's memories were at some time. No store is asked."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import date
from typing import Any, Literal

from ...ledger import Ledger
from ...ledger.transaction import View
from ..errors import InvalidInputError, NotFoundError
from ..log.entries import InstanceEntry, read_facts
from ..state.declarations import MemoryId, objects_with_id
from ..subjects import SubjectRef
from ..validation import log_time, memory_id_text
from .timeline import Timeline
from .versions import Chain, Key, Step, Version, chains, entry_of, valid_since

Axis = Literal["recorded", "valid"]

PROVENANCE_LIMIT = (
    "Only the calls that passed through Quietus and named this memory: a change made behind it, or by the "
    "store itself, is no version. All that a caller declared is its own claim."
)
AS_OF_LIMIT = (
    "What the ledger implies, not what the store held: memories from before Quietus or written behind it "
    "are missing, as are the writes and deletes that a restore lost. "
    "Recorded time is the writing host's clock, and valid time is the caller's claim. A "
    "version whose result is not `applied` may not have landed. Erased text is not shown for any time."
)


@dataclass(frozen=True)
class Provenance:
    memory_id: str
    versions: Sequence[Version]
    """Oldest first, with the delete or the erasure that ended it."""
    deleted: bool
    limit: str = PROVENANCE_LIMIT

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class MemoryAsOf:
    memory_id: str | None
    """None if the store did not say what the write made, or the id has been erased."""
    version: Version


@dataclass(frozen=True)
class AsOf:
    at: str
    axis: Axis
    known_at: str | None
    memories: Sequence[MemoryAsOf]
    limit: str = AS_OF_LIMIT

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class ChainFinder:
    """Finds memories' chains in one snapshot, and reads each subject's log once."""

    def __init__(self, view: View, store: str | None) -> None:
        self._view, self._read = view, dict[str, dict[Key, Chain]]()
        instances = read_facts(view, "instance", InstanceEntry)
        self._places = {each.place for each in instances if store in (None, each.name)}
        if store is not None and not self._places:
            raise InvalidInputError("the ledger knows no store of this name: see `quietus store list`")

    def of_subject(self, ref: SubjectRef) -> list[Chain]:
        return [chain for key, chain in self._chains(ref).items() if key.place in self._places]

    def of_memory(self, memory_id: str) -> list[Chain]:
        """Return a chain for each object with this id. A reused id belongs to its last writer."""
        found = [
            chain
            for reference, owners in objects_with_id(self._view.vault, memory_id).items()
            for owner in owners
            for place in self._places
            if (chain := self._chains(SubjectRef(owner)).get(Key(place, reference)))
        ]
        found.sort(key=lambda chain: max((write.intent.index for write in chain.writes), default=-1))
        return list({chain.key: chain for chain in found}.values())

    def _chains(self, ref: SubjectRef) -> dict[Key, Chain]:
        if ref not in self._read:
            self._read[ref] = chains(Timeline(self._view, [ref]))
        return self._read[ref]


def provenance_of(ledger: Ledger, memory_id: MemoryId, store: str | None) -> Provenance:
    wanted = memory_id_text(memory_id)
    ledger.flush()
    with ledger.read() as view:
        if not (found := ChainFinder(view, store).of_memory(wanted)):
            raise NotFoundError("the ledger has no write that names a memory with this id")
        if len(found) > 1:
            raise InvalidInputError("several stores have a memory with this id: name the store")
        [chain] = found
        return Provenance(wanted, list(map(chain.version, chain.steps)), deleted=not chain.current_writes)


def as_of(
    ledger: Ledger, refs: Sequence[SubjectRef], t: date | str, axis: Axis, known_at: date | str | None
) -> AsOf:
    if axis not in ("recorded", "valid"):
        raise InvalidInputError("axis must be recorded or valid")
    if known_at is not None and axis != "valid":
        raise InvalidInputError("known_at goes with the axis valid: in recorded time, it is the time itself")
    at, known = log_time("the time", t), None if known_at is None else log_time("known_at", known_at)

    def since(step: Step) -> str:
        return valid_since(step) if axis == "valid" else entry_of(step).first_recorded_at

    def is_known(step: Step) -> bool:
        return known is None or entry_of(step).first_recorded_at <= known

    def counts(step: Step) -> bool:
        return since(step) <= at and is_known(step)

    ledger.flush()
    with ledger.read() as view:
        finder, memories = ChainFinder(view, None), []
        for chain in (chain for ref in refs for chain in finder.of_subject(ref)):
            if candidates := replace(chain, steps=list(filter(counts, chain.steps))).current_writes:
                latest = max(candidates, key=lambda e: (since(e) if axis == "valid" else "", e.intent.index))
                version = replace(chain, steps=list(filter(is_known, chain.steps))).version(latest)
                memories.append(MemoryAsOf(view.vault.id_behind(chain.key.reference), version))
    return AsOf(at, axis, known, memories)
