"""Where the Mem0 library files people other than the user.

| what an add says | without inference | with inference |
|---|---|---|
| a message's `name` | `actor_id` in its memory and in that one's history | `name` in its chat turn alone |
| `metadata` | each memory | each memory, and no chat turn |

Entities have neither, and sealing leaves the speaker in the clear.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from ...calls import Call, Effect, ObjectId, as_minted
from ...copies import Attribution, CopyClass, Doubt, ReadResult, SubjectQuery
from ...fields import SPEAKER, Fields, Row, Rows, created_at, messages_in, people_in, scope_of
from .. import scopes
from ..backends import vectors
from ..backends.base import Backend
from ..history import History
from ..indexes import AMONG, OF_MEMORIES, OF_SPEAKER, OF_USER
from ..marks import Whose
from ..sealing import rows as sealed_rows
from ..sealing.store import Mem0Sealing
from .collections import Collections
from .version import Version

_SAMPLE = 20


class Mem0Fields(Fields):
    def __init__(
        self,
        backend: Backend,
        collections: Collections,
        history: History,
        sealing: Mem0Sealing,
        version: Version,
        in_place: Callable[[CopyClass], list[CopyClass]],
    ) -> None:
        self._backend, self._collections, self._history = backend, collections, history
        self._sealing, self._version, self._in_place = sealing, version, in_place

    def why_not(self, names: Collection[str]) -> str | None:
        if self._version.is_before_2:
            return "subject_fields needs Mem0 2.0 or later, whose adds name all that they infer"
        if not self._backend.lists_exactly:
            return (
                f"subject_fields needs a backend that is known to list every row, and this set-up of "
                f"{self._backend.name} is not. Use one that the manual's page on backends lists as tested"
            )
        return None

    def arguments(self, call: Call) -> list[Row]:
        return [call.arguments] if call.arguments else []

    def keeps_speakers(self, arguments: Row) -> bool:
        return not (arguments.get("infer", True) or arguments.get("memory_type"))

    def copies_of_call(self, arguments: Row, began: datetime, task: str | None) -> dict[ObjectId, Row]:
        """Return the turns that the add saved. Those of calls that ran beside it are told by their words."""
        if not arguments.get("infer", True) or arguments.get("memory_type"):
            return {}
        saved = [each for time, each in self._calls_in(scope_of(arguments)).items() if time >= began]
        sent = [(each.get("name"), each.get("content")) for each in messages_in(arguments)]
        same = [each for each in saved if all((e["name"], e["content"]) in sent for e in each.values())]
        # Mem0 rewrites a message that has pictures, so its turn cannot be told in that way.
        is_plain = all(isinstance(content, str) for _, content in sent)
        chosen = same if same or is_plain else saved
        return {ObjectId("message", key): row for each in chosen for key, row in each.items()}

    def at_risk(self, call: Call) -> dict[ObjectId, Row]:
        rows = self.by_id({as_minted(each.id) for each in call.objects if each.kind == "memory"}, 0)
        turns = {
            e.id: row for e, row in self.calls_by_id([e for e in call.objects if e.kind == "message"]).items()
        }
        scope = call.selection or (call.effect is Effect.DELETE_SUBJECT and {"user_id": call.subjects[0]})
        if isinstance(scope, dict) and all(scope.values()):
            listed = self._backend.listing(self._collections.vector_store("memory"), scope)
            rows |= self._opened(vectors.without_controls(listed))
        if call.effect is Effect.DELETE_SUBJECT:  # Its receipt may go on to purge the turns.
            turns = self._turns_of_user(call.subjects[0])
        return {
            **{ObjectId("memory", key): row for key, row in rows.items()},
            **{ObjectId("message", key): row for key, row in turns.items()},
        }

    def naming(self, person: str, names: Collection[str], deadline: float) -> Rows:
        keys, found = self._sealing.keys, Rows()
        is_sealed = bool(keys and not keys.settings().fields.isdisjoint(names))
        for stored in (self._collections.candidates("memory", name, person) for name in names):
            readable: Mapping[str, Row] = self._opened(stored) if is_sealed else stored
            found |= self._opened(
                {key: stored[key] for key in stored if person in people_in(readable[key], names)}
            )
        return found

    def by_id(self, ids: Collection[str], deadline: float) -> Rows:
        return self._opened(self._collections.by_id("memory", set(filter(vectors.UUID.fullmatch, ids))))

    def inferred_in(self, scope: Mapping[str, str], deadline: float) -> Rows:
        rows = self._backend.listing(self._collections.vector_store("memory"), dict(scope))
        return {
            key: row
            for key, row in vectors.without_controls(rows).items()
            if "role" not in row and scope_of(row) == scope
        }

    def spoken_by(self, person: str) -> set[str]:
        rows = self._history.rows("history", "instr(actor_id, ?)", person)
        return set(self._whose({row["memory_id"] for row in rows if person in people_in(row, [SPEAKER])}))

    def last_texts(self, ids: Collection[str]) -> dict[str, str | None]:
        rows = map(
            self._opened_row, self._history.rows("history", OF_MEMORIES, json.dumps([*ids])) if ids else ()
        )
        return {row["memory_id"]: row["new_memory"] or row["old_memory"] for row in rows}

    def turns_of(self, person: str) -> Rows:
        turns = self._turns(OF_SPEAKER, person)
        return {key: row for key, row in turns.items() if person in people_in(row, [SPEAKER])}

    def turns_after(self, scope: Mapping[str, str], time: datetime, within: timedelta) -> Rows:
        calls = self._calls_in(scope)
        later = [each for each in calls if time <= each <= time + within]
        return calls[min(later)] if later else {}

    def calls_by_id(self, objects: Collection[ObjectId]) -> dict[ObjectId, Row]:
        turns = self._turns(f"id {AMONG}", json.dumps([each.id for each in objects])) if objects else {}
        return {each: turns.get(each.id, {}) for each in objects}

    def call_copies(self) -> CopyClass:
        return self._in_place(CopyClass("messages", self._find_turns, self._purge_turns))[0]

    def speaks_elsewhere(self, person: str, own_ids: Collection[str]) -> bool:
        rows: list[Row] = []
        with suppress(Exception):  # A backend may have no such filter, and an older Mem0 has no turns.
            rows += self.turns_of(person).values()
        with suppress(Exception):
            vector_store = self._collections.vector_store("memory")
            rows += vectors.page(vector_store, {SPEAKER: person}, _SAMPLE).values()
        return any(
            person in people_in(row, [SPEAKER]) and scope_of(row).get("user_id") not in own_ids
            for row in rows
        )

    def _find_turns(self, query: SubjectQuery) -> ReadResult:
        stored = self._history.rows("messages", f"id {AMONG}", _ids(query))
        whose = self._whose({row["id"] for row in stored})
        rows = [row for row in stored if whose.get(row["id"]) is Whose.OURS]
        doubt = Doubt.UNCLAIMED if Whose.UNCLEAR in whose.values() else None
        return ReadResult(rows, [ObjectId("message", row["id"]) for row in rows], doubt)

    def _purge_turns(self, query: SubjectQuery) -> None:
        self._history.remove_turns([each.id for each in self._find_turns(query).objects], query)

    def _calls_in(self, scope: Mapping[str, str]) -> dict[datetime, Rows]:
        """Return a conversation's turns by their time, which is the same for all that one call saved."""
        if user := scope.get("user_id"):
            turns = self._turns_of_user(user)
        else:
            turns = self._turns("instr(session_scope, 'user_id=') = 0")
        calls: dict[datetime, Rows] = defaultdict(dict)
        for key, row in turns.items():
            if scope_of(row) == scope and (time := created_at(row)):
                calls[time][key] = row
        return calls

    def _turns_of_user(self, user: str) -> Rows:
        turns = self._turns(OF_USER, f"user_id={user}", f"user_id={scopes.escape(user)}")
        return {key: row for key, row in turns.items() if row.get("user_id") == user}

    def _turns(self, where: str, *values: str) -> Rows:
        """Return the turns that may be this collection's, opened, and with the ids that their scope names."""
        stored = self._history.rows("messages", where, *values)
        whose = self._whose({row["id"] for row in stored})
        return {row["id"]: self._opened_row(row) | self._ids_in(row) for row in stored if row["id"] in whose}

    def _ids_in(self, turn: Row) -> dict[str, str]:
        scope = turn["session_scope"] or ""
        escaped = scopes.ids_in(scope, escaped=True) if self._version.escapes_scopes else {}
        return escaped or scopes.ids_in(scope, escaped=False)

    def _whose(self, ids: Collection[str]) -> dict[str, Whose]:
        """Return whether each turn or memory is this collection's, without those that are another's."""
        attributor = self._history.attributor(lambda _, asked: Attribution(set(), set(asked)))
        whose = attributor.collection_of(ids) if ids else {}
        return {key: each for key, each in whose.items() if each is not Whose.OTHERS}

    def _opened(self, rows: vectors.Payloads) -> Rows:
        return {key: self._sealing.opened(key, row)[0] for key, row in rows.items()}

    def _opened_row(self, row: dict[str, Any]) -> dict[str, Any]:
        return sealed_rows.for_display(keys, row)[0] if (keys := self._sealing.keys) else row


def _ids(query: SubjectQuery) -> str:
    return json.dumps([*query.ids("message")])
