"""Telling a corrected memory's old versions from its new one, in any kind of Mem0."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ..answers import Hit
from ..calls import ObjectId, as_minted
from ..copies import Doubt, ReadResult, SubjectQuery


def corrected_id(query: SubjectQuery) -> str:
    """Return the id of the query's one memory, which its history may spell in several ways."""
    [key] = set(map(as_minted, query.ids("memory")))
    return key


def new_text(query: SubjectQuery) -> str:
    assert query.replacement
    return query.replacement.text


def once_replaced(purge: Callable[[SubjectQuery], None]) -> Callable[[SubjectQuery], None]:
    """Return a purge that does nothing unless the memory had its new text when it was last seen."""
    return lambda query: purge(query) if query.replacement and query.replacement.found else None


def read_memory(query: SubjectQuery, is_new: bool | None) -> ReadResult:
    """Return the result of reading the memory itself. `is_new` is None if the store does not have it."""
    assert query.replacement
    query.replacement.found, memory = bool(is_new), ObjectId("memory", corrected_id(query))
    if is_new is None:
        return ReadResult(doubt=Doubt.NEW_TEXT_MISSING)
    # An inventory always counts it, since that shows the store to be the right one.
    return ReadResult([memory.id], [memory]) if query.is_inventory or not is_new else ReadResult()


def as_hit(memory: Mapping[str, Any]) -> Hit:
    """Return a memory as Mem0's APIs give it."""
    owner = memory.get("user_id")
    return Hit(str(memory["id"]), memory.get("memory"), None if owner in (None, "") else str(owner))


def read_fetched(query: SubjectQuery, memory: Hit | None) -> ReadResult:
    return read_memory(query, memory and memory.text == new_text(query))


def is_old(version: Mapping[str, Any], text: str) -> bool:
    """Whether a row of the history, in the clear, has any text other than this."""
    return bool(version.get("old_memory")) or version.get("new_memory") not in (None, "", text)


def old_among(history: ReadResult, query: SubjectQuery) -> ReadResult:
    return replace(history, rows=[row for row in history.rows if is_old(row, new_text(query))])
