"""ReadResult where one memory is, and whose."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from ...adapters.calls import ObjectId, as_minted
from ..errors import InvalidInputError
from ..stores import GovernedStore
from ..subjects import ANYBODY, NOBODY, subject_ref
from .memories import Part


def locate(stores: Sequence[GovernedStore], memory_id: str) -> Part:
    found = {each: known for each in stores if (known := _find(each, memory_id))}
    if not found:
        return Part(ANYBODY, "", {each: [ObjectId("memory", memory_id)] for each in stores})
    if len({each.place for each in found}) > 1:
        raise InvalidInputError("several stores have a memory with this id: name the store")
    governed, (ref, owner) = next(iter(found.items()))
    return Part(owner, subject_behind(governed, owner, [ref]), {each: [ref] for each in found})


def subject_behind(governed: GovernedStore, owner: str, objects: Collection[ObjectId]) -> str:
    """The id that a reference stands for, or nothing if neither the ledger nor the store has it."""
    with governed.ledger.read() as view:
        if sealed := view.vault.get_sealed(owner, "id"):
            return str(sealed)
    with suppress(Exception):  # The read-back will say what is wrong with the store.
        for subject in governed.store.owners(objects).values():
            if subject and subject_ref(governed.ledger, subject) == owner:
                return subject
    return ""


def _find(governed: GovernedStore, memory_id: str) -> tuple[ObjectId, str] | None:
    ledger, refs = governed.ledger, [ObjectId("memory", key) for key in (as_minted(memory_id), memory_id)]
    ledger.flush()
    with ledger.read() as view:
        for ref in refs:
            if owners := view.vault.owners(ref.kind, [ref.id], governed.place).get(ref.id):
                return ref, owners[0]
    with suppress(Exception):  # As above.
        for ref, subject in governed.store.owners(list(dict.fromkeys(refs))).items():
            return ref, NOBODY if subject is None else subject_ref(ledger, subject)
    return None
