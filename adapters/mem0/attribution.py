"""Telling whose each row of a history file is. A row is removed only if it is shown to be ours.

A mark shows it. A row without one is ours only while nothing suggests that the file is shared: no other
collection has signed in, and the file has no *stray*, a memory that it shows as live and that neither this
store nor its ledger has. What is neither ours nor another's is unclear, until an operator claims it.
"""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..copies import Attribute, Attribution
from . import marks, progress, scopes
from .indexes import OF_MEMORIES
from .marks import Mem0Collection, Whose
from .progress import Connect, not_placed_here

Live = Callable[[set[str]], set[str]]


def claim_mark(collection: Mem0Collection, subject: str | None, *, ours: bool) -> str:
    """Return the mark for an operator's word on a subject's turn or, with no subject, on a memory."""
    return marks.digest("claim", collection.id, subject, ours)


@dataclass(frozen=True)
class Memories:
    """The ids in the history, apart from those that are surely somebody else's."""

    own: set[str]
    """The subject's, in this collection."""
    orphans: set[str]
    """This collection's, gone, and of no known owner."""
    unclear: set[str]
    """Perhaps the subject's, and perhaps another collection's."""
    others: set[str]
    """Another collection's."""
    shared: bool


class Attributor:
    """One look at a file. `among` limits it to those memories, and a `basis` to those not yet settled."""

    def __init__(
        self,
        connect: Connect,
        live: Live,
        collection: Mem0Collection,
        attribute: Attribute,
        *,
        known: Collection[str] = (),
        among: Collection[str] | None = None,
        basis: str | None = None,
        may_write: bool = False,
    ) -> None:
        self._connect, self._live, self._collection, self._attribute = connect, live, collection, attribute
        self._known, self._among, self._basis, self._may_write = known, among, basis, may_write

    @cached_property
    def memories(self) -> Memories:
        ledger = self._unsettled()
        marked = self._marks(not_placed_here(ledger))
        whose = {key: self._whose(each, None) for key, each in marked.items()}
        others = {key for key in whose if whose[key] is Whose.OTHERS}
        asked = whose.keys() - others
        gone = asked and asked - self._live(asked)
        # Ask again: a delete that ran in the meantime recorded the memory's owner first.
        gone = gone and not_placed_here(self._attribute("memory", gone))
        unproven = {key for key in gone if whose[key] is not Whose.OURS}
        deleted = self._deleted(unproven) if unproven else {}
        unproven &= deleted.keys()
        shared = bool(self._neighbours or others) or not all(deleted[key] for key in unproven)
        unclear = unproven if shared else set()
        anyones = {key for key in gone & ledger.unowned if marks.NO_USER not in marked[key]}
        return Memories(
            ledger.own - others - unclear, anyones - unclear, unclear & (anyones | ledger.own), others, shared
        )

    def turns(self, rows: Collection[Mapping[str, Any]], subject: str) -> dict[str, Whose]:
        """Return whose each chat turn is, by its id. Ours means this subject's, in this collection."""
        marked = self._marks([row["id"] for row in rows])
        users: dict[tuple[str, bool | None], Whose] = {}
        result = {}
        for row in rows:
            scope, on_it = row["session_scope"], marked[row["id"]]
            if claimed := self._claimed(on_it, subject):
                result[row["id"]] = claimed
                continue
            is_marked = not on_it.isdisjoint([*self._own_ids, *self._neighbours])
            escaped = marks.UNESCAPED not in on_it if is_marked else None
            if (scope, escaped) not in users:
                users[scope, escaped] = self._user_of(scope, subject, escaped=escaped)
            user, collection = users[scope, escaped], self._whose(on_it, subject)
            if Whose.OTHERS in (user, collection):
                result[row["id"]] = Whose.OTHERS
            elif collection is Whose.OURS or not self.memories.shared:
                result[row["id"]] = user
            else:
                result[row["id"]] = Whose.UNCLEAR
        return result

    def collection_of(self, ids: Collection[str]) -> dict[str, Whose]:
        """Return whether each of these turns or memories is this collection's, whichever user it has."""
        whose = {key: self._whose(on_it, None) for key, on_it in self._marks(ids).items()}
        if Whose.UNCLEAR in whose.values() and not self.memories.shared:
            return {key: Whose.OURS if each is Whose.UNCLEAR else each for key, each in whose.items()}
        return whose

    def _user_of(self, scope: str, subject: str, *, escaped: bool | None) -> Whose:
        """`escaped` is None if no wrapped client wrote the scope, so that nobody knows."""
        as_escaped = None if escaped is False else scopes.escaped_user(scope)
        users = {as_escaped} if escaped and as_escaped else scopes.unescaped_users(scope)
        users.update(filter(None, [as_escaped]))
        if subject not in users:
            return Whose.OTHERS
        rivals = users - {subject}
        # `a%3D` is how `a=` is written today. It is theirs if they have had memories, and `a%3D` has none.
        plain = as_escaped == subject and self._known and not any(map(self._collection.has_memories, rivals))
        return Whose.OURS if plain or not rivals else Whose.UNCLEAR

    def _whose(self, on_it: set[str], subject: str | None) -> Whose:
        if claimed := self._claimed(on_it, subject):
            return claimed
        if not on_it.isdisjoint(self._own_ids):
            return Whose.OURS
        return Whose.OTHERS if any(self._neighbours.get(each) for each in on_it) else Whose.UNCLEAR

    def _claimed(self, on_it: set[str], subject: str | None) -> Whose | None:
        for ours, whose in ((True, Whose.OURS), (False, Whose.OTHERS)) if on_it else ():
            if claim_mark(self._collection, subject, ours=ours) in on_it:
                return whose
        return None

    @cached_property
    def _own_ids(self) -> set[str]:
        others = self._neighbours  # Looking at them is what finds this collection's other ids.
        return {self._collection.id, *self._collection.same}.difference(others)

    @cached_property
    def _neighbours(self) -> dict[str, bool]:
        """By id: whether it is surely another collection. One whose memory is live here is this one."""
        with self._connect() as connection:
            found = marks.neighbours(connection, self._collection)
        sample = {key for each in found for key in each.memories}
        live = sample and self._live(sample)
        self._collection.same.update(each.id for each in found if each.memories & live)
        return {each.id: each.is_apart_from(self._collection) for each in found if not each.memories & live}

    def _marks(self, ids: Collection[str]) -> dict[str, set[str]]:
        with self._connect() as connection:
            return marks.on(connection, ids)

    def _unsettled(self) -> Attribution:
        """Ask the ledger about the file's memories, other than the known ones."""
        if self._among is None and self._basis:
            return progress.unsettled(
                self._connect, self._attribute, self._basis, self._known, may_write=self._may_write
            )
        return self._attribute("memory", self._deleted(self._among).keys() - set(self._known))

    def _deleted(self, among: Collection[str] | None) -> dict[str, bool]:
        """Return each memory's id, and whether the file shows its delete."""
        where, values = ("memory_id NOTNULL", []) if among is None else (OF_MEMORIES, [json.dumps([*among])])
        query = f"SELECT memory_id, max(event IS 'DELETE') FROM history WHERE {where} GROUP BY 1"
        with self._connect() as connection:
            return dict(connection.execute(query, values))
