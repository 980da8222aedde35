"""Finding where chosen memories are, and whose."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import orjson

from ...adapters.calls import Effect, ObjectId, as_minted, may_be_reused
from ...ledger.transaction import View
from ..errors import InvalidInputError
from ..state.holds import all_holds, holds_on
from ..state.storage.rebuilds import turn
from ..state.subject_log import MEMORY_ERASURES, SubjectLog
from ..stores.governed import GovernedStore, known_objects
from ..stores.person import Person
from ..subjects import ANYBODY, NOBODY, SubjectRef, subject_ref
from .lineage import Descendant
from .scope import MemorySelection


@dataclass(frozen=True, kw_only=True)
class Correction(MemorySelection):
    """One memory that is to get a new text. Only its old versions are erased."""

    text: str = field(repr=False)
    check: Callable[[], None]
    """Raises if the memory must not be changed after all. It is called just before the write."""


def correction_content(text: str) -> bytes:
    """Return what a correction's write commits to."""
    return orjson.dumps({"text": text})


def stores_named(stores: Iterable[GovernedStore], name: str | None) -> list[GovernedStore]:
    """Return the store of this name, or with no name every store."""
    if not (chosen := [each for each in stores if name in (None, each.name)]):
        raise InvalidInputError(f"there is no such store: choose from {', '.join(e.name for e in stores)}")
    return chosen


def select_of_person(
    stores: Sequence[GovernedStore],
    person: Person,
    ids: Sequence[str],
    naming: Callable[[GovernedStore], Collection[str]],
) -> MemorySelection:
    """Select these memories, or raise unless each is filed under the person or among those `naming` them."""
    objects, owners = defaultdict[GovernedStore, set[ObjectId]](set), set[SubjectRef]()
    for number, memory_id in enumerate(ids, 1):
        known = {each: found for each in stores if (found := _find(each, memory_id))}
        theirs = {
            each: (memory, owner)
            for each, (memory, owner) in known.items()
            if owner in person.refs or memory.id in naming(each)
        }
        if not theirs:
            raise InvalidInputError(
                f"memory {number} of {len(ids)} is not known to be this person's, so nothing was erased"
            )
        if len({each.place for each in theirs}) > 1:
            raise InvalidInputError("several stores have a memory with this id: name the store")
        for governed, (memory, owner) in theirs.items():
            objects[governed].add(memory)
            owners.add(owner)
        if len(owners) > 1:
            raise InvalidInputError(
                f"memory {number} of {len(ids)} is filed under another id than memory 1, and a receipt is "
                "for one id. Nothing was erased: erase each id's memories apart"
            )
    [owner] = owners
    selection = select(owner, dict(objects))
    spellings = (each.store.normalize_subject(name) for each in objects for name in person.ids)
    named = next((each for each in spellings if subject_ref(stores[0].ledger, each) == owner), "")
    return replace(selection, subject=selection.subject or named, named_by_caller=True)


def turns_are_held(view: View, owner: SubjectRef) -> bool:
    """Whether a hold may cover a chat turn of the owner's. No turn says which write, or tag, it came with."""
    return bool(all_holds(view) if owner in (NOBODY, ANYBODY) else holds_on(view, [owner]))


def scopes_without_user(view: View, chosen: MemorySelection) -> set[frozenset[SubjectRef]]:
    """Return, if the memories have no user, the scopes that the add of each one named."""
    if chosen.owner != NOBODY:
        return set()
    log = SubjectLog.read(view, [NOBODY]).about(chosen.references(view))
    adds = (each.intent for each in log.writes_with_copies if each.intent.effect is Effect.WRITE)
    return {frozenset(each.scopes) for each in adds if each.scopes}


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
