"""Finding where chosen memories are, and whose."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ...adapters.calls import ObjectId, as_minted, may_be_reused
from ..errors import InvalidInputError
from ..state.rebuilds import turn
from ..state.subject_log import MEMORY_ERASURES, SubjectLog
from ..stores.governed import GovernedStore, known_objects
from ..subjects import ANYBODY, NOBODY, SubjectRef, subject_ref
from .lineage import Descendant
from .scope import MemorySelection


def select_by_id(stores: Sequence[GovernedStore], memory_id: str) -> MemorySelection:
    found = {each: known for each in stores if (known := _find(each, memory_id))}
    if not found:
        return MemorySelection(ANYBODY, "", {each: [ObjectId("memory", memory_id)] for each in stores}, True)
    if len({each.place for each in found}) > 1:
        raise InvalidInputError("several stores have a memory with this id: name the store")
    memory, owner = next(iter(found.values()))
    return replace(select(owner, {each: [memory] for each in found}), named_by_caller=True)


def select_derived(
    stores: Sequence[GovernedStore], derived: Sequence[Descendant]
) -> Iterator[tuple[MemorySelection, list[Descendant]]]:
    """Yield a selection for each owner and place, with the descendants in it."""
    groups: dict[tuple[SubjectRef, str], list[Descendant]] = defaultdict(list)
    for each in derived:
        groups[each.owner, each.place].append(each)
    for (owner, place), group in groups.items():
        with stores[0].ledger.read() as view:
            known = known_objects(view, owner, place)
        found = {each: known[each.reference] for each in group if each.reference in known}
        if found and (there := [each for each in stores if each.place == place]):
            yield select(owner, dict.fromkeys(there, found.values())), list(found)


def select(owner: SubjectRef, objects: dict[GovernedStore, Collection[ObjectId]]) -> MemorySelection:
    subjects = (_subject_behind(governed, owner, each) for governed, each in objects.items())
    return MemorySelection(owner, next(filter(None, subjects), ""), objects)


def ownership(
    governed: GovernedStore, owner: SubjectRef, objects: Collection[ObjectId]
) -> tuple[frozenset[ObjectId], frozenset[ObjectId]]:
    """Return the objects whose id may be somebody else's by now, and those of them that should be live."""
    with governed.ledger.read() as view:
        owners = view.vault.owners("memory", [each.id for each in objects], governed.place)
        doubted = {each for each in objects if may_be_reused(each) or len(owners.get(each.id, ())) > 1}
        if not doubted:
            return frozenset(), frozenset()
        log = SubjectLog.read(view, [owner])
        wiped = log.last_subject_delete(governed.place)
        live = {each.reference for each in log.recorded_objects(governed.place) if each.index > wiped}
        return frozenset(doubted), frozenset(e for e in doubted if view.vault.reference(*e) in live)


def erased_before(
    governed: GovernedStore, owner: SubjectRef, objects: Collection[ObjectId]
) -> frozenset[ObjectId]:
    """Return the objects that the store says it removed for an earlier erasure of chosen memories."""
    governed.ledger.flush()
    with governed.ledger.read() as view:
        removed = {
            reference
            for write in SubjectLog.read(view, [owner]).writes.values()
            if write.intent.op in MEMORY_ERASURES.values() and write.intent.place == governed.place
            for reference in write.made or ()
        }
        return frozenset(each for each in objects if view.vault.reference(*each) in removed)


def _current_owner(governed: GovernedStore, memory: ObjectId, owners: list[SubjectRef]) -> SubjectRef:
    """Choose among the subjects that have had an id: the one whom the store names, or else the latest."""
    if len(owners) == 1:
        return owners[0]
    with suppress(Exception):  # The read-back will say what is wrong with the store.
        found = governed.store.get_object(memory) if governed.store.gets_by_id else None
        if found and found.subject and (ref := subject_ref(governed.ledger, found.subject)) in owners:
            return ref
    with governed.ledger.read() as view:
        maker = SubjectLog.read(view, owners).last_maker(view.vault.reference(*memory))
    return maker.subjects[0] if maker else owners[0]


def _subject_behind(governed: GovernedStore, owner: SubjectRef, objects: Collection[ObjectId]) -> str:
    """Return the id that a reference stands for, or nothing if neither the ledger nor the store has it."""
    with governed.ledger.read() as view:
        if sealed := view.vault.get_sealed(owner, "id"):
            return str(sealed)
    with suppress(Exception):  # The read-back will say what is wrong with the store.
        for subject in governed.store.owners(objects).values():
            if subject and subject_ref(governed.ledger, subject) == owner:
                return subject
    return ""


def _find(governed: GovernedStore, memory_id: str) -> tuple[ObjectId, SubjectRef] | None:
    ledger = governed.ledger
    keys = dict.fromkeys([as_minted(memory_id), memory_id])
    spellings = [ObjectId(kind, key) for kind in governed.store.memory_kinds for key in keys]
    ledger.flush()
    for memory in spellings:
        with ledger.read() as view:
            owners = view.vault.owners(memory.kind, [memory.id], governed.place).get(memory.id)
        if owners:
            return memory, _current_owner(governed, memory, list(map(SubjectRef, owners)))
    with turn(governed), suppress(Exception):  # The read-back will say what is wrong with the store.
        for memory, subject in governed.store.owners(spellings).items():
            return memory, NOBODY if subject is None else subject_ref(ledger, subject)
    return None
