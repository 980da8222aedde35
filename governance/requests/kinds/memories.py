"""A correction, and the erasure of chosen memories. Only the request's own person's are ever touched."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ...correction import FoundMemory, correct, find_memories, forget_memories
from ...correction.chosen import MAX_CHOSEN
from ...erasure.memories import select_by_id, stores_named
from ...errors import InvalidInputError
from ...state.declarations import MemoryId
from ...stores.person import Person
from ...stores.store_set import StoreSet
from ...validation import memory_id_text
from ..model import Request
from .receipts import signed

REQUESTED_BY = "the person"


def memories_of(
    stores: StoreSet, request: Request, query: str | None, limit: int | None, timeout: float
) -> list[FoundMemory]:
    """Return the memories under each of the request's ids. `limit` is for each id."""
    found = (
        each
        for subject in request.subject_ids
        for each in find_memories(stores, subject, query, limit=limit, timeout=timeout)
    )
    return [*{(each.store, each.memory_id): each for each in found}.values()]


def correct_for(
    stores: StoreSet,
    request: Request,
    memory_id: MemoryId,
    text: str,
    expected: str | None,
    *,
    store: str | None,
    more: bool,
    timeout: float,
) -> None:
    [subject] = by_owner(stores, request, [memory_id], store)
    correct(
        stores,
        memory_id,
        text,
        expected,
        store=store,
        requested_by=REQUESTED_BY,
        timeout=timeout,
        subject=subject,
        extra=signed(request, more=more),
    )


def erase_for(
    stores: StoreSet,
    request: Request,
    memory_ids: Iterable[MemoryId],
    *,
    store: str | None,
    more: bool,
    timeout: float,
) -> None:
    """Erase the memories, under one receipt for each of the person's ids that has some of them."""
    if isinstance(memory_ids, str | bytes) or not isinstance(memory_ids, Iterable):
        raise InvalidInputError("memory_ids must be a list of ids")
    if not 0 < len(chosen := list(memory_ids)) <= MAX_CHOSEN:
        raise InvalidInputError(f"choose from 1 to {MAX_CHOSEN:,} memories")
    groups = by_owner(stores, request, chosen, store)
    for number, (subject, theirs) in enumerate(groups.items(), 1):
        extra = signed(request, more=more or number < len(groups))
        forget_memories(
            stores, subject, theirs, store=store, requested_by=REQUESTED_BY, timeout=timeout, extra=extra
        )


def by_owner(
    stores: StoreSet, request: Request, memory_ids: Sequence[MemoryId], store: str | None
) -> dict[str, list[MemoryId]]:
    """Return the memories by the person's id that has them. One that is not theirs refuses them all."""
    ids, there = stores.person(request.subject_ids).ids, stores_named(stores, store)
    names = {ref: each for each in ids for ref in Person.named(stores.ledger, stores, [each]).refs}
    groups = defaultdict[str, list[MemoryId]](list)
    for number, memory_id in enumerate(memory_ids, 1):
        if (owner := select_by_id(there, memory_id_text(memory_id)).owner) not in names:
            which = f"memory {number} of {len(memory_ids)}" if memory_ids[1:] else "this memory"
            raise InvalidInputError(
                f"{which} is not known to be of this request's person, so nothing changed"
            )
        groups[names[owner]].append(memory_id)
    return groups
