"""From the rows that name a person to the hits that a reviewer is shown.

A memory is one hit, with its versions, its entities and the nearest turns of its conversation. A row that
goes with no such memory is a hit of its own. A hit's key covers every word that it shows, so a decision
applies only to what the reviewer saw.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from ...adapters.rights.scanning import RowKind, TextRow
from ...ledger.transaction import View
from ..erasure.memories import select_by_id
from ..state.holds import all_holds, holds_on
from ..stores.governed import GovernedStore
from ..stores.person import Person
from ..subjects import ANYBODY, NOBODY, SubjectRef, subject_ref
from .kept_copies import KEPT
from .model import ACTIONS, Action, Hit, Mention, Passage
from .terms import Terms


class Grouping:
    """Makes the hits of one pass over one store."""

    def __init__(self, governed: GovernedStore, found: Sequence[TextRow]) -> None:
        self._governed = governed
        self._owners = {row.id: self._owner(row) for row in found if row.kind is RowKind.MEMORY}

    def hits(self, person: Person, terms: Terms, rows: Sequence[TextRow]) -> list[Hit]:
        groups: dict[object, list[TextRow]] = {}
        memories: dict[str | None, list[TextRow]] = {}
        distinct = {identity(row): row for row in rows if self._owner(row)[0] not in person.refs}
        for row in sorted(distinct.values(), key=lambda each: (each.copy == KEPT, each.kind.value, each.id)):
            if row.kind in (RowKind.MEMORY, RowKind.VERSION):
                homes: list[object] = [row.memory_ids[0]]
            elif row.kind is RowKind.TURN and (near := memories.get(row.conversation)):
                homes = [min(near, key=lambda memory: _distance(row, memory)).id]
            else:
                homes = [each for each in row.memory_ids if each in groups] or [(row.copy, row.id)]
            for home in homes:
                groups.setdefault(home, []).append(row)
            if row.kind is RowKind.MEMORY:
                memories.setdefault(row.conversation, []).append(row)
        return [hit_of(self._governed, each, *self._owner(each[0]), terms) for each in groups.values()]

    def _owner(self, row: TextRow) -> tuple[SubjectRef, str | None]:
        if row.subject is not None:
            return subject_ref(self._governed.ledger, row.subject), row.subject
        if row.kind is not RowKind.VERSION:
            return NOBODY, None
        if (memory_id := row.memory_ids[0]) not in self._owners:
            chosen = select_by_id([self._governed], memory_id)
            self._owners[memory_id] = chosen.owner, chosen.subject or None
        return self._owners[memory_id]


def hit_of(
    governed: GovernedStore,
    rows: Sequence[TextRow],
    owner: SubjectRef,
    subject: str | None,
    terms: Terms | None = None,
) -> Hit:
    """Return the hit that shows the first row. Without terms it shows every text, and cannot be redacted."""
    first = rows[0]
    passages = tuple({(e.copy, e.text): e for row in rows for e in _passages(row, terms)}.values())
    found = sorted(terms.found_in([[*row.texts.values(), row.metadata] for row in rows])) if terms else []
    seen = json.dumps([governed.place, owner, found, sorted(map(identity, rows))])
    with governed.ledger.read() as view:
        held = bool(holds_against(view, owner, rows))
    is_memory = first.kind is RowKind.MEMORY
    mention = Mention(
        governed.ledger.lookup.digest("hit", seen).hex()[:20],
        first.memory_ids[0] if is_memory or first.kind is RowKind.VERSION else None,
        governed.name,
        first.copy,
        subject,
        text_of(first) if (is_memory and text_of(first)) or not passages else passages[0].text,
        held,
        passages,
        _actions(governed, first, terms),
    )
    return Hit(mention, governed, owner, rows)


def identity(row: TextRow) -> str:
    """Return what is the same for two readings of a row whose words have not changed."""
    return json.dumps([row.copy, row.id, row.texts, row.metadata], sort_keys=True, default=str)


def text_of(row: TextRow) -> str:
    return next((each for each in row.texts.values() if isinstance(each, str)), "")


def holds_against(view: View, owner: SubjectRef, rows: Sequence[TextRow]) -> list[str]:
    """Return the holds that keep these rows. Only a memory is known to have no tags but its own."""
    if owner == ANYBODY:
        return all_holds(view)
    if any(row.kind is RowKind.TURN for row in rows) or not rows[0].memory_ids:
        return holds_on(view, [owner])
    return holds_on(view, [owner], {view.vault.reference(rows[0].object_kind, e) for e in rows[0].memory_ids})


def _actions(governed: GovernedStore, first: TextRow, terms: Terms | None) -> tuple[Action, ...]:
    store = governed.store
    can_erase, can_redact = first.can_change, first.can_change and terms is not None
    if first.kind is RowKind.MEMORY:
        can_erase = store.deletes_memories
        can_redact = bool(
            terms
            and (store.corrects or not terms.found_in(text_of(first)))
            and (first.can_change or not terms.found_in(first.metadata))
        )
    possible = {"redact": can_redact, "erase": can_erase, "keep": True}
    return tuple(each for each in ACTIONS if possible[each])


def _passages(row: TextRow, terms: Terms | None) -> Iterator[Passage]:
    for name, text in row.texts.items():
        if terms.found_in(text) if terms else text:
            yield Passage(row.copy, name, _shown(text))
    for name, value in row.metadata.items():
        if terms and terms.found_in({name: value}):
            yield Passage(row.copy, name, _shown(value))


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _distance(turn: TextRow, memory: TextRow) -> tuple[bool, float]:
    """Order a conversation's memories by how likely each is to have come from a turn."""
    seconds = float("inf")
    with suppress(TypeError, ValueError):
        times = [datetime.fromisoformat(each.created_at or "") for each in (turn, memory)]
        seconds = abs((times[0] - times[1]).total_seconds())
    return text_of(turn) != text_of(memory), seconds
