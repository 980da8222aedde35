"""Which scopes the log records for a write, and which of those refuse it.

A reference is kept for good, and whoever holds the lookup key can confirm a guess at it. So a field is
recorded only if its name says that it is an id, or once somebody has erased or held a scope in it.
"""

import re
from collections.abc import Iterable

from ...adapters.calls import Call, ObjectId
from ...ledger.transaction import Transaction, View
from ...ledger.vault.vault import StoredObject
from ..stores.governed import GovernedStore
from ..subjects import FIELD_NAME, ScopeId, SubjectRef, subject_ref
from .fence import fence_fact

_AN_ID = re.compile(r"\w*(_id|_ID|[a-z]Id)")
_IN_SCOPE = "scoped "
"""Begins the kind under which the vault keeps a scope's object, so that no scope counts as its owner."""


def recorded_since(view: View, field: str) -> int | None:
    """Return the index after which writes record this field, or None if they do not."""
    if _AN_ID.fullmatch(field):
        return -1
    entry = view.fact(_field_fact(field))
    return entry.index if entry else None


def facts_to_record(view: View, subject: str) -> list[str]:
    """Return what an entry about a scope must set, so that later writes record its field."""
    if isinstance(subject, ScopeId) and recorded_since(view, subject.field) is None:
        return [_field_fact(subject.field)]
    return []


class CallScopes:
    """The scopes that a call adds to."""

    def __init__(self, governed: GovernedStore, call: Call) -> None:
        self._place, self._objects = governed.place, call.objects
        usable = (each for each in call.scopes or () if call.effect.adds and FIELD_NAME.fullmatch(each.field))
        self._fields = {subject_ref(governed.ledger, ScopeId(*each)): each.field for each in usable}

    @property
    def facts(self) -> list[str]:
        """The facts that admitting the call will ask about."""
        others = (field for field in self._fields.values() if not _AN_ID.fullmatch(field))
        return [*map(fence_fact, self._fields), *map(_field_fact, others)]

    def recorded(self, view: View) -> list[SubjectRef]:
        return [ref for ref, field in self._fields.items() if recorded_since(view, field) is not None]

    def of_objects(self, view: View) -> list[SubjectRef]:
        """Return the scopes in which an erasure has found any of the objects that the call addresses."""
        found = (view.vault.owners(_IN_SCOPE + kind, [key], self._place) for kind, key in self._objects)
        return [SubjectRef(ref) for owners in found for refs in owners.values() for ref in refs]


def index_in_scope(
    transaction: Transaction, ref: SubjectRef, place: str, objects: Iterable[StoredObject]
) -> None:
    transaction.vault.index(ref, place, [StoredObject(_IN_SCOPE + e.kind, e.id, e.origin) for e in objects])


def objects_in_scope(view: View, ref: SubjectRef, place: str) -> set[ObjectId]:
    """Return the objects that an erasure has found in the scope."""
    return {ObjectId(each.kind.removeprefix(_IN_SCOPE), each.id) for each in view.vault.objects(ref, place)}


def _field_fact(field: str) -> str:
    return f"scope_field/{field}"
