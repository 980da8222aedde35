"""Finding the rows in a read's answer, whatever its form, and giving the answer back without some of them.

Text that stands outside every row may be made from any of them, so it is reported and never guessed at.
"""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import Enum
from typing import Any
from uuid import UUID

from .answers import field_of, text_of
from .calls import ObjectId, as_minted
from .rights.fields import people_in as named_in

_IDS = ("memory_id", "id", "uuid", "uuid_")
_CONTAINERS = {
    "thread_id": "thread",
    "session_id": "session",
    "user_uuid": "user",
    "thread_uuid": "thread",
    "graph_uuid": "graph",
    "graph_id": "graph_clone",
}
_COUNTS = frozenset({"count", "total", "total_count", "row_count", "total_size"})
_CURSORS = frozenset({"next", "previous", "cursor", "next_cursor", "next_page_token"})
_NO_DATA = _CURSORS | {"status", "object", "request_id", "query", "user_id", "subject_id", "thread_id"}
_DEEPEST = 32
_BARE = (str, bytes, int, float, UUID, date, Enum, type(None))


@dataclass
class Row:
    value: Any
    ids: list[str] = field(default_factory=list)
    """Its own id first, then those of the rows inside it."""
    people: list[str] = field(default_factory=list)
    containers: list[ObjectId] = field(default_factory=list)
    """The threads, graphs and the like that it says it belongs to."""
    is_nobodys: bool = False
    stands_alone: bool = False
    """It is in no list, so the answer has no form without it."""


class Answer:
    def __init__(self, value: Any, owner_fields: Sequence[str], further_fields: Sequence[str] = ()) -> None:
        """`further_fields` name more people whose a row is, and may also be in its metadata."""
        self._value, self._owners, self._further = value, owner_fields, further_fields
        self.rows: list[Row] = []
        self.has_loose_text = False
        self._find(value, 0)

    def without(self, rows: Collection[Row], *, is_empty: bool) -> Any:
        """Return a copy that lacks these rows. One that `is_empty` counts none, and has no next page."""
        return _without(self._value, {id(row.value) for row in rows}, is_empty)

    def _find(self, value: Any, depth: int) -> None:
        if _is_blank(value):
            return
        if depth > _DEEPEST:
            self.has_loose_text = True
        elif isinstance(value, list | tuple):
            for each in value:
                if isinstance(each, list):
                    self._find(each, depth + 1)
                elif not _is_blank(each):
                    self.rows.append(self._row(each))
        elif (fields := _fields(value)) is None:
            self.has_loose_text = True
        elif self._is_row(fields):
            self.rows.append(row := self._row(value))
            row.stands_alone = True
        else:
            for name, each in fields.items():
                if not (name in _NO_DATA and isinstance(each, _BARE)):
                    self._find(each, depth + 1)

    def _is_row(self, fields: Mapping[Any, Any]) -> bool:
        if any(fields.get(name) is not None for name in _IDS):
            return True
        has_list = any(isinstance(each, list) for each in fields.values())
        return not has_list and any(fields.get(name) is not None for name in self._owners)

    def _row(self, value: Any) -> Row:
        row = Row(value)
        for fields in _nested(value, 0):
            row.ids += [as_minted(str(key)) for name in _IDS if _is_id(key := fields.get(name))]
            row.people += people_in(fields, self._owners, self._further)
            row.containers += [
                ObjectId(k, str(key)) for n, k in _CONTAINERS.items() if _is_text(key := fields.get(n))
            ]
            if fields.get("type") == "user":  # In a list of Mem0's entities.
                row.people += [str(fields.get("name") or fields.get("id"))]
            elif fields is value and text_of(fields) is None:
                row.is_nobodys = fields.get("type") in ("agent", "app", "run")
        return row


def people_in(row: Any, owner_fields: Sequence[str], further_fields: Sequence[str] = ()) -> list[str]:
    """Return the ids of the people whom a row names as its own."""
    values = [field_of(row, name) for name in owner_fields]
    flat = (each for value in values for each in (value if isinstance(value, list) else (value,)))
    further = named_in(row, further_fields) if further_fields and isinstance(row, Mapping) else ()
    return [*(str(each) for each in flat if _is_id(each)), *further]


def returned(
    answer: Any, owner_fields: Sequence[str], further_fields: Sequence[str] = ()
) -> list[tuple[str | None, Sequence[str]]]:
    """Return the id of each row of an answer, with the people that it names. Mem0's form is read quickly."""
    rows = answer.get("results") if type(answer) is dict and len(answer) == 1 else None
    if type(rows) is list and not further_fields and len(owner_fields) == 1:
        [name] = owner_fields
        try:
            pairs = [(row["id"], row[name]) for row in rows]
            if all(type(key) is str and type(owner) is str and owner for key, owner in pairs):
                return [(key, (owner,)) for key, owner in pairs]
        except (KeyError, TypeError):
            pass
    found = Answer(answer, owner_fields, further_fields).rows
    return [(row.ids[0] if row.ids else None, row.people) for row in found]


def _is_id(value: object) -> bool:
    return isinstance(value, str | int | UUID) and not isinstance(value, bool) and value != ""


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value)


def _is_blank(value: object) -> bool:
    return value is None or isinstance(value, int | float) or (isinstance(value, str | bytes) and not value)


def _fields(value: Any) -> Mapping[Any, Any] | None:
    """Return the fields of a mapping or a record, or None for a value whose content cannot be listed."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple):
        return value._asdict() if hasattr(value, "_asdict") else None
    if isinstance(value, _BARE) or hasattr(value, "__next__") or hasattr(value, "__aiter__"):
        return None
    if isinstance(own := getattr(value, "__dict__", None), dict):
        return own or None
    slots = [name for each in type(value).__mro__ for name in vars(each).get("__slots__", ())]
    return {name: getattr(value, name, None) for name in slots} or None


def _nested(value: Any, depth: int) -> Iterator[Mapping[Any, Any]]:
    """Yield a row's fields, and those of each record inside it. Its metadata is the application's own."""
    if depth > _DEEPEST or isinstance(value, _BARE):
        return
    if (fields := _fields(value)) is not None:
        yield fields
        skipped = ("metadata", "attributes")
        value = [each for name, each in fields.items() if name not in skipped and str(name)[:1] != "_"]
    for each in value if isinstance(value, list | tuple) else ():
        # A record's references to other records may be circular, so only its own data is followed.
        if not depth or isinstance(each, Mapping | list | tuple):
            yield from _nested(each, depth + 1)


def _without(value: Any, dropped: Collection[int], is_empty: bool, depth: int = 0) -> Any:
    if depth > _DEEPEST:
        return value
    if isinstance(value, list | tuple):
        kept = [
            _without(each, dropped, is_empty, depth + 1) if isinstance(each, list) else each
            for each in value
            if id(each) not in dropped
        ]
        return kept if isinstance(value, list) else tuple(kept)
    if not (fields := _fields(value)) or any(fields.get(name) is not None for name in _IDS):
        return value
    changed = {name: _without(each, dropped, is_empty, depth + 1) for name, each in fields.items()}
    for name, rows in fields.items():  # Graphiti gives scores in a list beside their rows.
        scores = fields.get(beside := f"{str(name).replace('ies', 'y').removesuffix('s')}_reranker_scores")
        if isinstance(rows, list) and isinstance(scores, list):
            changed[beside] = [s for row, s in zip(rows, scores, strict=False) if id(row) not in dropped]
    if is_empty:
        changed |= dict.fromkeys(_COUNTS & changed.keys(), 0) | dict.fromkeys(_CURSORS & changed.keys())
    if isinstance(value, Mapping):
        return changed
    twin = copy.copy(value)
    for name, each in changed.items():
        object.__setattr__(twin, name, each)
    return twin
