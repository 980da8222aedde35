"""A scope's rows in Mem0's history file.

A version names no scope, so it is found by its memory's id. A deleted memory of which the ledger cannot say
whether it was in the scope is unclaimed. A chat turn names its agent and its run, but no metadata: there,
the ledger says which call stored it.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from ..calls import ObjectId
from ..copies import Doubt, ReadResult, SubjectQuery, UnclaimedRow
from ..rights.scopes import ScopeQuery
from . import marks, scopes
from .attribution import claim_mark
from .history import History
from .marks import Whose

Row = dict[str, Any]
Session = frozenset[tuple[str, str]]
"""The user, the agent and the run under which chat turns are filed."""


class ScopeHistory:
    def __init__(self, history: History, scope: ScopeQuery, sessions: Collection[Session] = ()) -> None:
        """`sessions` are those of the scope's memories."""
        self._history, self._scope, self._sessions = history, scope, sessions
        self._name = f"{scope.field}\0{scope.value}"

    def find_versions(self, query: SubjectQuery) -> ReadResult:
        orphans, unclear = self._deleted_memories(query)
        found = self._history.find_selected_versions(self._as_owner(query))
        doubt = Doubt.ORPHANS if orphans else Doubt.UNCLAIMED if unclear else None
        return replace(found, doubt=found.doubt or doubt)

    def purge_versions(self, query: SubjectQuery) -> None:
        self._history.purge_versions(self._as_owner(query))

    def find_turns(self, query: SubjectQuery) -> ReadResult:
        turns = self._turns(query)
        owners = {ObjectId("message", row["id"]): _user_of(row) for row in turns[Whose.OURS]}
        self._scope.owners.update(owners)
        return ReadResult(turns[Whose.OURS], list(owners), Doubt.UNCLAIMED if turns[Whose.UNCLEAR] else None)

    def purge_turns(self, query: SubjectQuery) -> None:
        self._history.remove_turns([row["id"] for row in self._turns(query)[Whose.OURS]], query)

    def unclaimed(self, query: SubjectQuery) -> list[UnclaimedRow]:
        turns = self._turns(query)[Whose.UNCLEAR]
        versions = self._history.versions_of(self._deleted_memories(query)[1], None).rows
        latest = {row["memory_id"]: row for row in versions}
        return [
            *(
                UnclaimedRow(e["id"], "messages", e["created_at"], e["session_scope"], e["content"])
                for e in turns
            ),
            *(
                UnclaimedRow(key, "history", row["created_at"], None, row["new_memory"] or row["old_memory"])
                for key, row in latest.items()
            ),
        ]

    def claim(self, rows: Collection[UnclaimedRow], ours: bool) -> None:
        self._history.mark([row.id for row in rows], self._claim_mark(ours))

    def _as_owner(self, query: SubjectQuery) -> SubjectQuery:
        """Return the query with a subject, which says that its memories are known to be this collection's."""
        return replace(query, subject=self._name)

    def _claim_mark(self, ours: bool) -> str:
        return claim_mark(self._history.collection, self._name, ours=ours)

    def _claimed(self, on_it: Collection[str]) -> Whose | None:
        claims = ((True, Whose.OURS), (False, Whose.OTHERS))
        return next((whose for ours, whose in claims if self._claim_mark(ours) in on_it), None)

    def _deleted_memories(self, query: SubjectQuery) -> tuple[set[str], set[str]]:
        """Return the deleted memories that may have been the scope's: the orphans, and the rest."""
        known = {each.id for each in query.known if each.kind == "memory"}
        attributor = self._history.attributor(query.attribute)
        orphans = attributor.memories.orphans - known
        ids = self._history.deleted_memories() - known - orphans
        ids -= self._scope.outside(ids) if ids else set()
        claimed = {key: self._claimed(on_it) for key, on_it in self._history.marks_on(ids).items()}
        query.known.update(ObjectId("memory", key) for key in ids if claimed[key] is Whose.OURS)
        collection = attributor.collection_of([key for key in ids if not claimed[key]])
        return orphans, {key for key, whose in collection.items() if whose is not Whose.OTHERS}

    def _turns(self, query: SubjectQuery) -> dict[Whose, list[Row]]:
        scope, history = self._scope, self._history
        if scope.field in scopes.SCOPE_FIELDS:
            parts = [f"{scope.field}={each}" for each in (scope.value, scopes.escape(scope.value))]
        else:
            users = {*scope.people, *(dict(each).get("user_id", "") for each in self._sessions)}
            parts = (
                [""]
                if "" in users
                else [f"user_id={e}" for user in users for e in (user, scopes.escape(user))]
            )
        rows = history.turns_under(parts)
        ids = [row["id"] for row in rows]
        marked, collection = history.marks_on(ids), history.attributor(query.attribute).collection_of(ids)
        turns: dict[Whose, list[Row]] = {each: [] for each in Whose}
        for row in rows:
            key = row["id"]
            whose = Whose.OURS if ObjectId("message", key) in query.known else self._claimed(marked[key])
            if not whose:
                whose = self._by_scope(row, marked[key])
                whose = collection[key] if whose is Whose.OURS or collection[key] is Whose.OTHERS else whose
            turns[whose].append(row)
        return turns

    def _by_scope(self, row: Row, on_it: Collection[str]) -> Whose:
        """A turn that no wrapped client stored may have its ids escaped or not, and both readings count."""
        ways = [marks.UNESCAPED not in on_it] if self._history.collection.id in on_it else [True, False]
        readings = filter(None, (scopes.ids_in(row["session_scope"], escaped=each) for each in ways))
        answers = {answer for ids in readings for answer in self._is_in_scope(ids, row)}
        return Whose.OURS if answers == {True} else Whose.UNCLEAR if True in answers else Whose.OTHERS

    def _is_in_scope(self, ids: Mapping[str, str], row: Row) -> set[bool]:
        """Return both answers if adds ran side by side, one in the scope and one perhaps not."""
        scope = self._scope
        if scope.field in scopes.SCOPE_FIELDS:
            return {scope.is_in(ids)}
        at = datetime.fromisoformat(row["created_at"])
        adds = scope.adds_at(ids.get("user_id", ""), at if at.tzinfo else at.replace(tzinfo=UTC))
        by_session = frozenset(ids.items()) in self._sessions
        return {by_session if each is None else each for each in adds or {None}}


def _user_of(turn: Row) -> str | None:
    return scopes.user_of(turn["session_scope"], escaped=True)
