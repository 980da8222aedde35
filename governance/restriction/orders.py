"""Placing, lifting and listing restrictions. Each change returns once every process obeys it."""

import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from uuid import UUID

from ...adapters.calls import ObjectId, as_minted
from ...adapters.rights.fields import Fields
from ...ledger import QuietusError
from ...ledger.transaction import Transaction, View
from ..actor import actor_fields
from ..concurrency import wait_for_all
from ..errors import NotFoundError, StoreFailedError, UnsupportedStoreError
from ..fields.finding import find
from ..log.entries import RestrictionEntry, parse_as
from ..state.restrictions import (
    LAST_CHANGE,
    all_restrictions,
    details_name,
    lift_restrictions,
    memory_ref,
    restriction_facts,
    restrictions_on,
)
from ..state.storage.rebuilds import turn
from ..state.subject_log import SubjectLog
from ..stores.fields import fields_of
from ..stores.governed import GovernedStore
from ..stores.older_writers import refuse_beside_older_writer
from ..stores.person import Person
from ..stores.store_set import StoreSet
from ..subjects import subject_ref
from ..validation import DEFAULT_TIMEOUT, memory_id_text, require_text
from .watch import wait_until_obeyed

MemoryId = str | int | UUID
_DERIVED_KINDS = ("episode", "fact", "edge", "node")


@dataclass(frozen=True)
class Restriction:
    id: str
    subject_id: str | None
    memory_id: str | None
    """Set if only this memory is restricted."""
    reason: str
    placed_at: str
    aliases: tuple[str, ...] = ()
    data_found: bool | None = field(default=None, compare=False)
    """Set when it is placed. False means that the ledger has no write under the id: check its spelling."""


def restrict(
    stores: StoreSet,
    ids: Sequence[str],
    reason: str,
    memory_id: MemoryId | None = None,
    *,
    extra: Mapping[str, Any] | None = None,
) -> Restriction:
    """Restrict the person with these ids, or one memory of theirs. Asking again returns the same one."""
    ledger, person, reason = stores.ledger, _person(stores, ids), require_text("reason", reason)
    key = None if memory_id is None else as_minted(memory_id_text(memory_id))
    fields: dict[str, Any] = {**actor_fields(), **(extra or {})}
    if key is not None:
        others = sorted(_owners(stores, person, key) - set(person.refs))
        fields |= {"object": memory_ref(ledger.lookup, key), **({"shared_with": others} if others else {})}
    refuse_beside_older_writer(ledger, "a restriction")
    details = {"subject_id": ids[0], "aliases": list(ids[1:]), "memory_id": key, "reason": reason}
    new_id = f"X-{secrets.token_hex(5)}"

    def place(transaction: Transaction) -> Restriction:
        for each in () if extra else restrictions_on(transaction, person.refs):
            if each.subjects == person.refs and _details(transaction, each) == details:
                return _restriction(transaction, each)
        transaction.vault.put_sealed(person.refs[0], details_name(new_id), details)
        facts = [*restriction_facts(new_id, person.refs), LAST_CHANGE]
        entry = transaction.append("restriction", id=new_id, subjects=person.refs, sets=facts, **fields)
        return _restriction(transaction, parse_as(entry, RestrictionEntry))

    restriction = ledger.commit(place)
    try:
        if key is None:
            _reach_unrecorded_rows(stores, person)
    finally:
        wait_until_obeyed(ledger)
    with suppress(QuietusError), ledger.read() as view:  # It stands, whatever becomes of the ledger now.
        return replace(restriction, data_found=bool(key) or SubjectLog.read(view, person.refs).shows_data)
    return restriction


def unrestrict(
    stores: StoreSet,
    ids: Sequence[str],
    memory_id: MemoryId | None = None,
    *,
    extra: Mapping[str, Any] | None = None,
) -> bool:
    """Lift the restrictions of the whole person, under every alias, or else those of one memory."""
    ledger, person, fields = stores.ledger, _person(stores, ids), {**actor_fields(), **(extra or {})}
    memory = None if memory_id is None else memory_ref(ledger.lookup, memory_id_text(memory_id))

    def lift(transaction: Transaction) -> bool:
        entries = [each for each in _of_person(transaction, person) if each.object == memory]
        lift_restrictions(transaction, entries, **fields)
        return bool(entries)

    if lifted := ledger.commit(lift):
        wait_until_obeyed(ledger)
    return lifted


def restrictions(stores: StoreSet, ids: Sequence[str] | None = None) -> list[Restriction]:
    person = None if ids is None else _person(stores, ids)
    with stores.ledger.read() as view:
        entries = _of_person(view, person) if person else all_restrictions(view)
        return [_restriction(view, each) for each in entries]


def _reach_unrecorded_rows(stores: StoreSet, person: Person) -> None:
    """Tie to the person the calls from before a store's subject fields, and those without an answer."""
    deadline = time.monotonic() + DEFAULT_TIMEOUT

    def look_in(governed: GovernedStore, fields: Fields) -> None:
        ids = set(map(governed.store.normalize_subject, person.ids))
        with turn(governed, deadline), governed.reporting_failures():
            for subject in sorted(ids):
                if (found := find(governed, fields, subject, ids, deadline)).is_new:
                    ref = subject_ref(stores.ledger, subject)
                    stores.ledger.commit(partial(found.record, ref=ref, governed=governed))

    with stores.ledger.read() as view:
        asked = {e: fields for e in stores if (fields := e.store.fields()) and fields_of(view, e.place)}
    looks = {each: each.pool.start(partial(look_in, each, fields)) for each, fields in asked.items()}
    try:
        is_done = not (looks and wait_for_all(looks, deadline))
    except QuietusError:
        is_done = False
    if not is_done:
        raise StoreFailedError(
            "the restriction is in force, but a store with subject fields did not say what it has of this "
            "person's unrecorded calls. Restrict again once it answers"
        )


def _person(stores: StoreSet, ids: Sequence[str]) -> Person:
    """A store that is not open here may strip an id, so both spellings count."""
    return stores.person([*ids, *(each.strip() for each in ids)])


def _of_person(view: View, person: Person) -> list[RestrictionEntry]:
    """Return the restrictions under the person's ids, and under the aliases that those restrictions give."""
    aliases = [ref for each in restrictions_on(view, person.refs) for ref in each.subjects]
    return restrictions_on(view, {*person.refs, *aliases})


def _owners(stores: StoreSet, person: Person, key: str) -> set[str]:
    """Return the subjects that a memory is filed under, or raise unless the person is one of them."""
    ledger, memory = stores.ledger, ObjectId("memory", key)
    ledger.flush()
    with ledger.read() as view:
        owners = set(view.vault.owners("memory", [key]).get(key, ()))
        is_derived = any(view.vault.owners(kind, [key]) for kind in _DERIVED_KINDS)
    if not owners.isdisjoint(person.refs):
        return owners
    asked = [each for each in stores if not each.store.derives]
    if is_derived or (any(stores) and not asked):
        raise UnsupportedStoreError(
            "this store merges what it is told into facts and summaries, from which one memory cannot be "
            "kept apart: restrict the whole person"
        )
    if asked:
        stores.require_readable()
    for governed in asked:
        with governed.reporting_failures():
            store = governed.store
            row = store.get_object(memory) if store.gets_by_id and not store.knows_owners else None
            owner = row.subject if row else store.owners([memory]).get(memory)
        if owner and (ref := subject_ref(ledger, owner)) in person.refs:
            return {ref}
    raise NotFoundError("neither the ledger nor a store knows this memory as this person's")


def _details(view: View, entry: RestrictionEntry) -> dict[str, Any] | None:
    details: dict[str, Any] | None = view.vault.get_sealed(entry.subjects[0], details_name(entry.id))
    return details


def _restriction(view: View, entry: RestrictionEntry) -> Restriction:
    # A restore may bring back a restriction whose subject's key is gone.
    details = _details(view, entry) or {"subject_id": None, "memory_id": None, "reason": "", "aliases": ()}
    return Restriction(
        entry.id, placed_at=entry.first_recorded_at, **{**details, "aliases": tuple(details["aliases"])}
    )
