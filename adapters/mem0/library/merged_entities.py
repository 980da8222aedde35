"""Entities whose name only an erased memory has, though other memories are linked to them.

Mem0 links a memory to any entity whose vector is close to that of a name in it, and the entity keeps the
first name that it was given. Unlinking the first memory would leave that name in a live row.
"""

from collections.abc import Callable
from typing import Any

from ...calls import ObjectId
from ...copies import SubjectQuery
from ..backends import vectors
from ..scopes import SCOPE_FIELDS
from .collections import Collections

Link = Callable[[str, str, dict[str, Any]], object]
"""Has Mem0 extract and link the entities of a memory, given its id, text and scope."""
Opened = Callable[[vectors.Payloads], vectors.Payloads]
"""Gives sealed rows their text."""


def separate(
    collections: Collections, query: SubjectQuery, erased: vectors.Payloads, link: Link, opened: Opened
) -> None:
    """Delete each such entity, and give its other memories entities of their own."""
    erased = opened(erased)
    for key, entity in opened(collections.linked(query)).items() if erased else ():
        links = set(entity["linked_memory_ids"])
        if not _names(entity, {each: erased[each] for each in links & erased.keys()}):
            continue
        ids = set(filter(vectors.UUID.fullmatch, links - erased.keys()))
        others = opened(collections.by_id("memory", ids))
        if others and not _names(entity, others):
            query.known.add(ObjectId("entity", key))
            collections.remove("entity", [key])
            for memory_id, row in others.items():
                link(
                    memory_id,
                    row.get("data") or "",
                    {name: row[name] for name in SCOPE_FIELDS if row.get(name)},
                )


def _names(entity: dict[str, Any], memories: vectors.Payloads) -> bool:
    return any(plain(entity) in plain(memory) for memory in memories.values())


def plain(row: dict[str, Any]) -> str:
    return " ".join(str(row.get("data") or "").lower().split())
