"""Scopes other than the user: all that has one value in one field, such as a session or an organisation."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from ..calls import FieldValue, ObjectId, Outcome
from ..copies import CopyClass, Doubt, ReadResult, SubjectQuery, UnclaimedRow


@dataclass
class ScopeQuery:
    """The scope to read or delete in one store, with what the ledger knows of it."""

    field: str
    value: str
    was_recorded: bool = False
    """A write named this scope, or an erasure found it, so the field's name is no typing mistake."""
    people: Collection[str] = ()
    """The users for whom such writes were recorded. An empty id stands for the writes that had no user."""
    adds_at: Callable[[str, datetime], set[bool | None]] = lambda user, at: set()
    """Whether each add that ran for a user at a time was in this scope. None if nobody knows."""
    outside: Callable[[Collection[str]], set[str]] = lambda ids: set()
    """Takes memory ids, and returns those that the ledger shows never to have been in this scope."""
    owners: dict[ObjectId, str | None] = dataclasses.field(default_factory=dict)
    """The user of each object that a read has shown, or None if it has none. The adapter fills it."""

    def is_in(self, row: Mapping[str, Any]) -> bool:
        return self.value in texts_of(row.get(self.field))


class ScopeCopies(NamedTuple):
    """Where a store keeps a scope's data, and how to delete it. Their queries have an empty `subject`."""

    classes: Sequence[CopyClass]
    delete: Callable[[SubjectQuery], Outcome] | None = None
    """None if the store cannot delete by this field."""
    not_covered: Sequence[str] = ()
    unclaimed: Callable[[SubjectQuery], Sequence[UnclaimedRow]] = lambda query: ()
    claim: Callable[[Collection[UnclaimedRow], bool], None] = lambda rows, ours: None


def unfilterable(name: str) -> CopyClass:
    """Return a class whose rows cannot be found by a scope's field."""
    return CopyClass(name, lambda query: ReadResult(doubt=Doubt.CANNOT_FILTER))


def texts_of(value: object) -> Iterator[str]:
    """Yield each id that a field's value gives: a text, a number, or a list of those."""
    for each in value if isinstance(value, list | tuple) else [value]:
        if isinstance(each, str):
            yield from filter(None, [str.strip(each)])
        elif each is not None and not isinstance(each, bool | dict | list | tuple):
            yield str(int(each) if isinstance(each, float) and each.is_integer() else each)


def values_in(fields: object, but: Collection[str] = ()) -> tuple[FieldValue, ...]:
    """Return the scopes that a call's arguments, or its metadata, put a row in."""
    named = fields.items() if isinstance(fields, Mapping) else ()
    return tuple(
        FieldValue(name, text)
        for name, value in named
        if isinstance(name, str) and name not in but
        for text in texts_of(value)
    )
