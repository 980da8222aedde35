"""Where a memory came from, and what a subject's memories were at some time. No store is asked."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any, Literal

from ...ledger import Ledger
from ...ledger.tlog.entry import Entry
from ...ledger.transaction import View
from ..errors import InvalidInputError, NotFoundError
from ..moments import moment
from ..state.declarations import MemoryId, id_text, known_objects
from ..stores import place_of
from .timeline import Trail, happened_at
from .versions import Key, Version, adds, chains, ends, version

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


@dataclass(frozen=True)
class Record:
    trail: Trail
    key: Key
    chain: Sequence[Entry]


class Records:
    """Finds memories by id in one snapshot, and reads each subject's trail once."""

    def __init__(self, view: View, store: str | None) -> None:
        self._view = view
        self._read: dict[str, tuple[Trail, dict[Key, list[Entry]]]] = {}
        instances = view.facts_under("instance")
        self._places = {place_of(each["instance"]) for each in instances if store in (None, each["name"])}
        if store is not None and not self._places:
            raise InvalidInputError("the ledger knows no store of this name: see `quietus store list`")

    def of_subject(self, subject: str) -> list[Record]:
        trail, found = self._chains(subject)
        return [Record(trail, key, chain) for key, chain in found.items() if key.place in self._places]

    def of_memory(self, memory_id: str) -> list[Record]:
        """One for each object with this id. A store that reuses an id has given it to its last writer."""
        records = [
            Record(trail, key, found[key])
            for reference, owners in known_objects(self._view.vault, memory_id).items()
            for trail, found in map(self._chains, owners)
            for place in self._places
            if (key := Key(place, reference)) in found
        ]
        records.sort(key=lambda record: max((e.index for e in record.chain if adds(e)), default=-1))
        return list({record.key: record for record in records}.values())

    def _chains(self, subject: str) -> tuple[Trail, dict[Key, list[Entry]]]:
        if subject not in self._read:
            trail = Trail(self._view, [subject])
            self._read[subject] = trail, chains(trail)
        return self._read[subject]


def provenance_of(ledger: Ledger, memory_id: MemoryId, store: str | None) -> Provenance:
    wanted = id_text(memory_id)
    ledger.flush()
    with ledger.read() as view:
        if not (found := Records(view, store).of_memory(wanted)):
            raise NotFoundError("the ledger has no write that names a memory with this id")
        if len(found) > 1:
            raise InvalidInputError("several stores have a memory with this id: name the store")
        [record] = found
        versions = [version(record.trail, record.key, entry) for entry in record.chain]
        return Provenance(wanted, versions, deleted=not standing_versions(record))


def as_of(
    ledger: Ledger, subjects: Sequence[str], t: date | str, axis: Axis, known_at: date | str | None
) -> AsOf:
    if axis not in ("recorded", "valid"):
        raise InvalidInputError("axis must be recorded or valid")
    if known_at is not None and axis != "valid":
        raise InvalidInputError("known_at goes with the axis valid: in recorded time, it is the time itself")
    at, known = moment("the time", t), None if known_at is None else moment("known_at", known_at)

    def since(entry: Entry) -> str:
        return str((axis == "valid" and entry.get("valid_from")) or happened_at(entry))

    ledger.flush()
    with ledger.read() as view:
        records, memories = Records(view, None), []
        for record in (record for subject in subjects for record in records.of_subject(subject)):
            then = [e for e in record.chain if since(e) <= at and (known is None or happened_at(e) <= known)]
            if candidates := standing_versions(Record(record.trail, record.key, then)):
                latest = max(candidates, key=lambda e: (since(e) if axis == "valid" else "", e.index))
                memory_id = view.vault.id_behind(record.key.reference)
                memories.append(MemoryAsOf(memory_id, version(record.trail, record.key, latest)))
    return AsOf(at, axis, known, memories)


def standing_versions(record: Record) -> list[Entry]:
    """The writes since the memory was last ended."""
    ended = max((entry.index for entry in record.chain if ends(record.trail, entry)), default=-1)
    return [entry for entry in record.chain if adds(entry) and entry.index > ended]
