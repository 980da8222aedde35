"""Finding and removing the memories and entities that have a value in a field other than the user.

The rows may be any user's, so each is removed by its id, and an entity that other memories cite stays theirs.
"""

from collections.abc import Callable, Collection

from ...calls import ObjectId
from ...copies import Doubt, ReadResult, SubjectQuery
from ...rights.scopes import ScopeQuery
from ..backends import vectors
from ..scopes import SCOPE_FIELDS
from . import merged_entities
from .collections import Collections
from .merged_entities import Link, Opened

NO_SCOPES = ("id", "data", "hash", "text_lemmatized", "role", "created_at", "updated_at", "expiration_date")
"""Mem0's own fields that name nothing which a row belongs to."""


class ByField:
    """One scope in one client. Its queries have an empty `subject`, and `known` has the scope's objects."""

    def __init__(self, scope: ScopeQuery, collections: Collections, opened: Opened, link: Link) -> None:
        self._scope, self._collections, self._opened, self._link = scope, collections, opened, link
        self.field_was_seen = False
        """Whether a row of anyone's has had the field, with whatever value."""
        self.sessions: set[frozenset[tuple[str, str]]] = set()
        """The user, agent and run of each memory that was found: what its chat turns are filed under."""

    def memories(self, query: SubjectQuery) -> vectors.Payloads:
        """Return the scope's memories as they are stored, and add their ids to the query's."""
        scope, known = self._scope, {each.id for each in query.known if each.kind == "memory"}
        stored = self._collections.candidates("memory", scope.field, scope.value)
        stored |= self._collections.by_id(
            "memory", set(filter(vectors.UUID.fullmatch, known - stored.keys()))
        )
        rows = self._opened(stored)  # The field may be sealed.
        self.field_was_seen |= any(scope.field in row for row in rows.values())
        # A recorded memory is the scope's unless its row names another. A dark row shows no sealed field.
        found = {
            key: stored[key]
            for key, row in rows.items()
            if scope.is_in(row) or (key in known and scope.field not in row)
        }
        query.under_other_ids = {ObjectId("memory", key) for key in (known & rows.keys()) - found.keys()}
        self.sessions.update(frozenset(_ids_of(row).items()) for row in found.values())
        return self._noted("memory", query, found)

    def find_memories(self, query: SubjectQuery) -> ReadResult:
        rows = self.memories(query)
        objects = [
            *(ObjectId("memory", key) for key in rows),
            *self._collections.updates_made_elsewhere(rows),
        ]
        return ReadResult([{"id": key, **row} for key, row in rows.items()], objects, self._doubt(query))

    def find_entities(self, query: SubjectQuery) -> ReadResult:
        """Find the entities that are filed under the scope, and those that cite one of its memories."""
        own, linked = self._own_entities(query), self._collections.linked(query)
        self._collections.remember("entity", query, linked)
        return ReadResult(list(own | linked), [ObjectId("entity", key) for key in own])

    def purge_entities(self, query: SubjectQuery) -> None:
        """Remove the scope's entities, and give the other memories that cited them entities of their own."""
        own = self._own_entities(query)
        cited = {key for row in own.values() for key in row.get("linked_memory_ids") or ()}
        others = self._collections.by_id(
            "memory", set(filter(vectors.UUID.fullmatch, cited - query.ids("memory")))
        )
        self._collections.remove("entity", own)
        for key, row in self._opened(others).items():
            if row.get("data") and not self._scope.is_in(row):
                self._link(key, row["data"], _ids_of(row))
        self._collections.unlink(query)

    def delete(self, query: SubjectQuery, remove: Callable[[Collection[str]], None]) -> None:
        """Delete the memories that `memories` has shown, after their entities, which need their text."""
        rows = self._collections.selected_memories(query)
        try:
            merged_entities.separate(self._collections, query, rows, self._link, self._opened)
        finally:
            remove(rows)

    def _doubt(self, query: SubjectQuery) -> Doubt | None:
        scope = self._scope
        if not self._collections.is_exact:
            return Doubt.CANNOT_FILTER
        is_known = scope.field in SCOPE_FIELDS or self.field_was_seen or scope.was_recorded or query.known
        return None if is_known else Doubt.UNKNOWN_FIELD

    def _own_entities(self, query: SubjectQuery) -> vectors.Payloads:
        scope = self._scope
        if scope.field not in SCOPE_FIELDS:  # An entity has no metadata.
            return {}
        rows = self._collections.candidates("entity", scope.field, scope.value)
        return self._noted("entity", query, {key: row for key, row in rows.items() if scope.is_in(row)})

    def _noted(self, kind: str, query: SubjectQuery, rows: vectors.Payloads) -> vectors.Payloads:
        self._collections.remember(kind, query, rows)
        owners = {ObjectId(kind, key): vectors.owner(row) for key, row in rows.items()}
        self._scope.owners.update(owners)
        query.known.update(owners)
        return rows


def _ids_of(row: dict[str, object]) -> dict[str, str]:
    return {name: str(row[name]) for name in SCOPE_FIELDS if row.get(name)}
