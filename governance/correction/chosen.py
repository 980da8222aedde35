"""Finding a person's memories on some topic, and erasing the ones that they choose."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import Any

from ...adapters.answers import hits_in, text_of
from ...adapters.calls import error_class
from ...adapters.copies import Doubt, SubjectQuery
from ...ledger import QuietusError
from ..concurrency import wait_for_all
from ..erasure.memories import select_of_person, stores_named
from ..erasure.procedure import erase
from ..erasure.run import ErasureRun
from ..erasure.scope import Scope
from ..errors import InvalidInputError, StoreFailedError, UnsupportedStoreError
from ..log.reports import Kind
from ..reads import record_own_read
from ..receipts.receipt import Receipt
from ..state.declarations import MemoryId
from ..state.storage.rebuilds import turn
from ..stores.governed import GovernedStore
from ..stores.store_set import StoreSet
from ..subjects import SubjectId, subject_ref
from ..validation import DEFAULT_TIMEOUT, memory_id_text, require_text, require_timeout

DEFAULT_HITS = 20
MAX_CHOSEN = 10_000
_UNSOUND = (
    Doubt.NO_ANSWER,
    Doubt.STRANGE_ANSWER,
    Doubt.HIDDEN_ERRORS,
    Doubt.REPLACED_PARTS,
    Doubt.UNFINISHED,
)


@dataclass(frozen=True)
class FoundMemory:
    memory_id: str
    store: str
    text: str | None
    """None if the store gave no text, or a sealed row does not open."""
    score: float | None = None
    """The store's own. None without a query, and for a memory that was found only by its words."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        """Describe the memory without its text, since this ends up in logs."""
        return f"<FoundMemory {self.memory_id} in {self.store}>"


def find_memories(
    stores: StoreSet,
    subject_id: SubjectId,
    query: str | None = None,
    *,
    limit: int | None = None,
    store: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> list[FoundMemory]:
    """Return all of a person's memories or, with a query, the best matches first. Any failed read raises."""
    person, until = stores.person(stores.ids(subject_id)), time.monotonic() + require_timeout(timeout)
    if query is not None:
        require_text("the query", query)
    if limit is not None and (type(limit) is not int or not 0 < limit <= MAX_CHOSEN):
        raise InvalidInputError(f"limit must be a whole number from 1 to {MAX_CHOSEN:,}")
    stores.require_readable()
    most = limit or (DEFAULT_HITS if query else None)
    asked = {
        (governed, subject): governed.pool.start(partial(_find, governed, subject, query, most, until))
        for governed in stores_named(stores, store)
        for subject in dict.fromkeys(map(governed.store.normalize_subject, person.ids))
    }
    for governed, _ in wait_for_all(asked, until + 1):
        raise StoreFailedError(f"the store {governed.name} did not answer in time")
    # Stores score on different scales, so their answers take turns.
    ranked = [(rank, each) for answer in asked.values() for rank, each in enumerate(answer.result())]
    found = [each for _, each in (sorted(ranked, key=lambda pair: pair[0]) if query else ranked)][:most]
    for governed in stores_named(stores, store):
        rows = [(each.memory_id, person.ids[:1]) for each in found if each.store == governed.name]
        record_own_read(governed, person.ids[:1], rows)
    return found


def forget_memories(
    stores: StoreSet,
    subject_id: SubjectId,
    memory_ids: Iterable[MemoryId],
    *,
    store: str | None = None,
    requested_by: str = "system",
    timeout: float = DEFAULT_TIMEOUT,
    extra: Mapping[str, Any] | None = None,
) -> Receipt:
    """Erase some of a person's memories under one receipt. One id that is not theirs refuses them all."""
    person = stores.person(stores.ids(subject_id))
    if isinstance(memory_ids, str | bytes) or not isinstance(memory_ids, Iterable):
        raise InvalidInputError("memory_ids must be a list of ids")
    if not 0 < len(keys := list(map(memory_id_text, memory_ids))) <= MAX_CHOSEN:
        raise InvalidInputError(f"choose from 1 to {MAX_CHOSEN:,} memories")
    require_text("requested_by", requested_by)
    until = time.monotonic() + require_timeout(timeout)
    stores.require_readable()

    @cache
    def naming(governed: GovernedStore) -> set[str]:
        with turn(governed, until), governed.reporting_failures():
            subjects = map(governed.store.normalize_subject, person.ids)
            return {key for subject in subjects for key in _naming(governed, subject, until)}

    selection = select_of_person(stores_named(stores, store), person, keys, naming)
    scope = replace(Scope.memories(selection, Kind.MEMORY, requested_by), extra=extra or {})
    return stores.announce(erase(ErasureRun(stores, scope, timeout)))


def _find(
    governed: GovernedStore, subject: str, query: str | None, most: int | None, until: float
) -> list[FoundMemory]:
    """Only what the listing shows is returned, so a search that ignores its filter shows nobody else's."""
    try:
        with turn(governed, until):
            listed = _listed(governed, subject, until)
            if query is None or not listed:
                return list(listed.values())
            scores = governed.store.rank(query, subject, most or DEFAULT_HITS)
    except QuietusError:
        raise
    except Exception as error:
        raise StoreFailedError(f"the store {governed.name} raised {error_class(error)}") from None
    # A search leaves out expired memories, and may rank one with the very words too low to show.
    words = query.casefold().split()
    literal = [
        key for key, each in listed.items() if all(word in (each.text or "").casefold() for word in words)
    ]
    keys = sorted(dict.fromkeys([*scores, *literal]), key=lambda key: key not in literal)
    return [replace(listed[key], score=scores.get(key)) for key in keys if key in listed]


def _listed(governed: GovernedStore, subject: str, until: float) -> dict[str, FoundMemory]:
    attribute = governed.attribute_to(subject_ref(governed.ledger, subject))
    result = governed.store.list_memories(SubjectQuery(subject, attribute, until, may_write=False))
    if result.doubt in _UNSOUND:
        raise StoreFailedError(f"the store {governed.name} gave no sound listing ({result.doubt})")
    hits = hits_in(list(result.rows)) or []
    if any(hit.id is None for hit in hits) or (result.doubt is Doubt.NO_READ_BACK and not hits):
        raise UnsupportedStoreError(
            f"the store {governed.name} does not list memories with their ids: name another store"
        )
    texts = {hit.id: hit.text for hit in hits if hit.id} | _naming(governed, subject, until)
    return {key: FoundMemory(key, governed.name, text) for key, text in texts.items()}


def _naming(governed: GovernedStore, subject: str, until: float) -> dict[str, str | None]:
    """Return, by id, the texts of the memories that name the person in one of `subject_fields`."""
    if not ((names := governed.store.subject_fields) and (fields := governed.store.fields())):
        return {}
    return {key: text_of(row, "data") for key, row in fields.naming(subject, names, until).items()}
