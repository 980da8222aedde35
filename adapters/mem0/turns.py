"""The chat turns that may hold a chosen memory.

Mem0 sends a scope's last turns to the LLM with each add, which would bring an erased sentence back. Nothing
links a turn to a memory, and a later turn in any scope may repeat it in other words. So all of the owner's
turns go. For a memory without a user, those of its own agent and run go.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..copies import Doubt, ReadResult, SubjectQuery
from . import scopes
from .history import History


@dataclass
class _Due:
    scopes: set[str] = field(default_factory=set)
    """Those of the chosen memories that have no user."""
    ids: set[str] | None = None
    """The turns that were there when the last clearing began. What is said afterwards stays."""


def note_scopes(query: SubjectQuery, memories: Iterable[Mapping[str, Any]]) -> None:
    """Remember the scopes of memories without a user, which nothing else names once they are deleted."""
    for row in (each for each in memories if each.get("user_id") is None):
        named = [(name, str(row[name])) for name in sorted(scopes.SCOPE_FIELDS) if row.get(name)]
        if named:
            _due(query).scopes.add("&".join(f"{name}={scopes.escape(value)}" for name, value in named))


def find(history: History, query: SubjectQuery) -> ReadResult:
    due = _due(query)
    if query.was_written_in:  # The memory may be gone already, as on a second attempt.
        named = {each: scopes.ids_in(each, escaped=True) for each in history.session_scopes()}
        due.scopes.update(e for e, ids in named.items() if "user_id" not in ids and query.was_written_in(ids))
    found = history.find_messages(query) if query.subject else history.find_turns_in(due.scopes, query)
    rows = [row for row in found.rows if due.ids is None or row["id"] in due.ids]
    if rows and query.turns_are_held:
        return ReadResult(doubt=Doubt.TURNS_HELD)
    return ReadResult(rows, doubt=found.doubt)


def purge(history: History, query: SubjectQuery) -> None:
    if not query.turns_are_held:
        _due(query).ids = None
        _due(query).ids = ids = {row["id"] for row in find(history, query).rows}
        history.remove_turns(ids, query)


def _due(query: SubjectQuery) -> _Due:
    due: _Due = query.kept.setdefault(_Due, _Due())
    return due
