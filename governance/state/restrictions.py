"""Which people and which memories are restricted: their data is kept, and not used.

A restriction's reason and ids are sealed under its subject's locator key, so they end with that key.
"""

import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from ...adapters.calls import ObjectId, as_minted
from ...ledger import Ledger
from ...ledger.keys.crypto import LookupKey
from ...ledger.transaction import Transaction, View
from ...ledger.vault.vault import object_reference
from ..log.entries import RestrictionEntry, SubjectFieldsEntry, read_facts
from ..subjects import SubjectRef
from .ties import Tie, ties_of

K = TypeVar("K")

LAST_CHANGE = "last_restriction_change"
"""Set by each beginning, end and change of reach. A ledger without it has never had a restriction."""


@dataclass(frozen=True)
class Restricted:
    """All that is restricted at one moment, by reference."""

    people: frozenset[str] = frozenset()
    memories: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each restricted memory, with the subjects that it is filed under."""
    change: str = ""
    """Names the last change. Empty if the ledger has never had a restriction."""
    hosts: frozenset[str] = frozenset()
    """The users under whom a restricted person has spoken or been filed, by a subject field."""

    @cached_property
    def anything(self) -> bool:
        return bool(self.people or self.memories)

    @cached_property
    def in_part(self) -> frozenset[str]:
        """The subjects under whom something restricted is filed."""
        return self.hosts.union(*self.memories.values())

    @cached_property
    def at_all(self) -> frozenset[str]:
        return self.people | self.in_part


NEVER = Restricted()
_last_read: weakref.WeakKeyDictionary[Ledger, Restricted] = weakref.WeakKeyDictionary()


def restricted_now(ledger: Ledger, view: View) -> Restricted:
    """Return what is restricted. Unless that has changed, it costs the look-up of one fact."""
    if not (last := view.fact(LAST_CHANGE)):
        return NEVER
    change = f"{last.index}/{last.get('id') or last['at']}"
    if (known := _last_read.get(ledger, NEVER)).change != change:
        entries = all_restrictions(view)
        memories: dict[str, list[str]] = {}
        for each in entries:
            if each.object:
                memories.setdefault(each.object, []).extend((*each.subjects, *each.shared_with))
        people = frozenset(ref for each in entries if not each.object for ref in each.subjects)
        hosts = _add_ties(ledger, view, people, memories)
        known = _last_read[ledger] = Restricted(people, memories, change, hosts)
    return known


def _add_ties(
    ledger: Ledger, view: View, people: Iterable[str], memories: dict[str, list[str]]
) -> frozenset[str]:
    """Add the other users' memories that subject fields tie to these people, and return those users."""
    hosts: set[str] = set()
    for setting in read_facts(view, "subject_fields", SubjectFieldsEntry):
        for ref in people:
            ties = ties_of(view, SubjectRef(ref), setting.place)
            ids = ties[Tie.FILED] | (ties[Tie.INFERRED] - ties[Tie.DECIDED])
            owners = view.vault.owners("memory", ids, setting.place)
            for key in ids:
                memories.setdefault(memory_ref(ledger.lookup, key), []).extend((ref, *owners.get(key, ())))
            hosts |= ties[Tie.HOST]
    return frozenset(hosts)


def restricted_among(ledger: Ledger, view: View, owner: str, objects: Mapping[K, ObjectId]) -> set[K]:
    """Return the keys of those of a subject's objects that a restriction keeps."""
    if not (restricted := restricted_now(ledger, view)).anything:
        return set()
    if owner in restricted.people:
        return set(objects)
    return {
        key
        for key, each in objects.items()
        if owner in restricted.memories.get(memory_ref(ledger.lookup, each.id), ())
    }


def memory_ref(lookup: LookupKey, memory_id: str) -> str:
    return object_reference(lookup, "memory", as_minted(memory_id))


def restriction_facts(restriction_id: str, refs: Iterable[str]) -> list[str]:
    return [f"restriction/{restriction_id}", *(f"restricted/{ref}/{restriction_id}" for ref in refs)]


def details_name(restriction_id: str) -> str:
    return f"restriction/{restriction_id}"


def all_restrictions(view: View) -> list[RestrictionEntry]:
    return read_facts(view, "restriction", RestrictionEntry)


def restrictions_on(view: View, refs: Iterable[str]) -> list[RestrictionEntry]:
    """Return the restrictions of these subjects and of their memories, oldest first."""
    found = {e.index: e for ref in refs for e in read_facts(view, f"restricted/{ref}", RestrictionEntry)}
    return [found[index] for index in sorted(found)]


def as_restriction_change(view: View, refs: Iterable[str]) -> dict[str, list[str]]:
    """Return the fields by which an entry makes every process read these people's ties anew."""
    return {"sets": [LAST_CHANGE]} if view.fact(LAST_CHANGE) and restrictions_on(view, refs) else {}


def lift_restrictions(
    transaction: Transaction, entries: Iterable[RestrictionEntry], **fields: object
) -> None:
    for each in entries:
        transaction.vault.drop(each.subjects[0], details_name(each.id))
        transaction.append(
            "restriction_end",
            id=each.id,
            subjects=each.subjects,
            sets=[LAST_CHANGE],
            clears=restriction_facts(each.id, each.subjects),
            **({"object": each.object} if each.object else {}),
            **fields,
        )
