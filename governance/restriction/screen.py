"""Which rows are restricted. An answer is passed on only if each part of it is shown not to be.

A row is judged by the people that it names, else by whom the read asked about, else by the ledger's index,
else by asking the store. If none of those can tell, the read is refused.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...adapters.calls import Call, ObjectId, as_minted
from ...adapters.http.retries import looking_up
from ...adapters.rows import Answer, Row, people_in
from ...adapters.store import Store
from ..errors import SubjectRestrictedError
from ..state.restrictions import memory_ref
from ..stores.governed import GovernedStore
from ..subjects import ANYBODY, NOBODY
from .watch import Known

_RESTRICTED = "this read asks for data that is restricted. An access export still has it"
_UNFILTERED = (
    "some data is restricted, and Quietus cannot tell that this answer holds none of it. "
    "Read for one person who has nothing restricted, by their id"
)


@dataclass(frozen=True)
class _Asked:
    """Whose data a read can return, as far as its arguments tell."""

    is_confined: bool
    """It can return nobody's but theirs."""
    none_barred: bool
    all_barred: bool
    is_clear: bool
    """It can return nothing that is restricted."""


class Screen:
    """The restrictions, for the length of one call to one store."""

    def __init__(self, known: Known, store: Store, governed: Callable[[], GovernedStore]) -> None:
        """`governed` is called only if the ledger must be asked whose an object is."""
        assert known.lookup
        self._restricted, self._lookup, self._store = known.restricted, known.lookup, store
        self._governed = governed
        self._further = tuple(store.subject_fields)
        self._refs: dict[str, str] = {}
        self._asked: _Asked | None = None

    def hides_row(self, row_id: object, payload: Mapping[str, Any]) -> bool:
        people = people_in(payload, self._store.owner_fields, self._further)
        return self._hides([], set(map(self._ref, people))) or self._hides([str(row_id)], set())

    def hides_person(self, subject: str) -> bool:
        return self._ref(subject) in self._restricted.people

    def hides_any_of(self, subject: str | None) -> bool:
        return (NOBODY if subject is None else self._ref(subject)) in self._restricted.at_all

    def hides_speaker(self, name: str) -> bool:
        return "actor_id" in self._further and self.hides_any_of(name)

    def hides_deleted(self, memory_id: str) -> bool:
        memory = ObjectId("memory", memory_id)
        if self._hides([memory_id], set()):
            return True
        if memory not in (owners := self._in_ledger([memory])):
            raise SubjectRestrictedError(_UNFILTERED)
        return self._hides([], owners[memory])

    def require_clear(self, call: Call) -> None:
        """Raise unless the read can return nothing that is restricted."""
        if not (asked := self._asked_by(call)).is_clear:
            raise SubjectRestrictedError(_UNFILTERED if asked.none_barred else _RESTRICTED)

    def sifted(self, call: Call, value: Any) -> Any:
        """Return the answer without its restricted rows, and the very same object if it has none."""
        if isinstance(value, Iterator):
            return iter(self.sifted(call, list(value)))
        answer, asked = Answer(value, self._store.owner_fields, self._further), self._asked_by(call)
        if answer.has_loose_text:
            self.require_clear(call)
        owners = self._owners_of(answer.rows, asked)
        hidden = [row for row in answer.rows if self._judge(row, owners.get(id(row)), asked)]
        if any(row.stands_alone for row in hidden):
            raise SubjectRestrictedError(_RESTRICTED)
        is_empty = asked.all_barred and len(hidden) == len(answer.rows)
        return answer.without(hidden, is_empty=is_empty) if hidden else value

    def _judge(self, row: Row, owners: set[str] | None, asked: _Asked) -> bool:
        """Return whether the row is restricted, or raise if nobody can tell."""
        if self._hides(row.ids, owners or set()):
            return True
        if owners is not None:
            if row.ids or owners.isdisjoint(self._restricted.in_part):
                return asked.all_barred
        elif asked.all_barred or asked.is_clear:
            return asked.all_barred
        elif asked.is_confined and asked.none_barred and row.ids:
            return False
        raise SubjectRestrictedError(_UNFILTERED)

    def _hides(self, ids: Collection[str], owners: set[str]) -> bool:
        restricted = self._restricted
        if not restricted.people.isdisjoint(owners):
            return True
        # Two stores may give one number to different people's memories.
        if not restricted.memories or (owners and restricted.in_part.isdisjoint(owners)):
            return False
        return any(memory_ref(self._lookup, key) in restricted.memories for key in ids)

    def _asked_by(self, call: Call) -> _Asked:
        if not self._asked:
            restricted, found = self._restricted, self._owners(call.objects)
            named = set(map(self._ref, call.subjects))
            is_confined = not call.anybody and bool(named or (found and found.keys() >= set(call.objects)))
            barred = [ref in restricted.people for ref in named] + [
                self._hides([each.id] * (each.kind == "memory"), found.get(each, set()))
                for each in call.objects
                if each in found or not named
            ]
            has_part = not restricted.in_part.isdisjoint(named.union(*found.values()))
            is_clear = is_confined and not (any(barred) or has_part)
            self._asked = _Asked(is_confined, not any(barred), is_confined and all(barred), is_clear)
        return self._asked

    def _owners_of(self, rows: list[Row], asked: _Asked) -> dict[int, set[str]]:
        """Return, by each row's identity, its subjects: as it names them, or else as its ids show."""
        owners = {id(row): set(map(self._ref, row.people)) for row in rows if row.people or row.is_nobodys}
        if asked.all_barred or (asked.is_confined and asked.none_barred):
            return owners
        for look_up in (self._in_ledger, self._in_store):
            unknown = {id(row): self._objects_in(row) for row in rows if id(row) not in owners}
            found = look_up([each for objects in unknown.values() for each in objects])
            for key, objects in unknown.items():
                if known := [found[each] for each in objects if each in found]:
                    owners[key] = set().union(*known)
        return owners

    def _objects_in(self, row: Row) -> list[ObjectId]:
        own = [ObjectId(kind, key) for key in row.ids[:1] for kind in self._store.memory_kinds]
        return row.containers or own

    def _owners(self, objects: Collection[ObjectId]) -> dict[ObjectId, set[str]]:
        found = self._in_ledger(objects)
        return found | self._in_store([each for each in objects if each not in found])

    def _in_ledger(self, objects: Collection[ObjectId]) -> dict[ObjectId, set[str]]:
        if not objects:
            return {}
        governed = self._governed()
        governed.ledger.refuse_if_down()
        governed.ledger.flush()
        found: dict[ObjectId, set[str]] = {}
        with governed.ledger.read() as view:
            for kind in {each.kind for each in objects}:
                ids = {key: e for e in objects if e.kind == kind for key in (e.id, as_minted(e.id))}
                for key, refs in view.vault.owners(kind, ids, governed.place).items():
                    found.setdefault(ids[key], set()).update(refs)
        return {each: refs for each, refs in found.items() if ANYBODY not in refs}

    def _in_store(self, objects: Collection[ObjectId]) -> dict[ObjectId, set[str]]:
        with looking_up(), suppress(Exception):  # What it does not tell stays unknown.
            found = self._store.owners(set(objects)) if objects else {}
            return {each: {self._ref(owner)} if owner else set() for each, owner in found.items()}
        return {}

    def _ref(self, subject: str) -> str:
        if not (ref := self._refs.get(subject)):
            ref = self._refs[subject] = self._lookup.reference(
                "subject", self._store.normalize_subject(subject)
            )
        return ref
