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
from datetime import datetime
from typing import Any

from ...calls import Call, Effect, ObjectId, as_minted
from ...copies import Attribution, CopyClass, ReadResult, SubjectQuery, UnclaimedRow
from ...rights.fields import (
    SPEAKER,
    UNSURE_TURN,
    Fields,
    Row,
    Rows,
    created_at,
    messages_in,
    people_in,
    scope_of,
)
from ...rights.scopes import texts_of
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
        sent = list(map(_words, messages_in(arguments)))
        same = [each for each in saved if all(_words(turn) in sent for turn in each.values())]
        # Mem0 rewrites a message that has pictures, so its turn cannot be told in that way.
        is_plain = all(isinstance(content, str) for _, content in sent)
        chosen = same if same or is_plain else saved
        kind = "message" if len(chosen) == 1 else UNSURE_TURN
        return {ObjectId(kind, key): row for each in chosen for key, row in each.items()}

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
            turns = self.turns_under(call.subjects[0])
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

    def inferred_under(self, user: str | None, deadline: float) -> Rows:
        """Only a memory that was stored as it was said has a `role`."""
        rows = self._backend.listing(
            self._collections.vector_store("memory"), {"user_id": user} if user else None
        )
        return {
            key: row
            for key, row in vectors.without_controls(rows).items()
            if "role" not in row and vectors.owner(row) == user
        }

    def spoken_by(self, person: str) -> set[str]:
        return {key for key, whose in self._spoken(person).items() if whose is Whose.OURS}

    def last_texts(self, ids: Collection[str]) -> dict[str, str | None]:
        rows = map(
            self._opened_row, self._history.rows("history", OF_MEMORIES, json.dumps([*ids])) if ids else ()
        )
        return {row["memory_id"]: row["new_memory"] or row["old_memory"] for row in rows}

    def turns_of(self, person: str) -> Rows:
        return self._turns_of(person, Whose.OURS)

    def turns_under(self, user: str | None) -> Rows:
        if user:
            turns = self._turns(OF_USER, f"user_id={user}", f"user_id={scopes.escape(user)}")
        else:
            turns = self._turns("instr(session_scope, 'user_id=') = 0")
        return {key: row for key, row in turns.items() if row.get("user_id") == user}

    def calls_by_id(self, objects: Collection[ObjectId]) -> dict[ObjectId, Row]:
        turns = self._turns(f"id {AMONG}", json.dumps([each.id for each in objects])) if objects else {}
        return {each: turns.get(each.id, {}) for each in objects}

    def call_copies(self) -> CopyClass:
        return self._in_place(CopyClass("messages", self._find_turns, self._purge_turns))[0]

    def unclaimed(self, person: str) -> list[UnclaimedRow]:
        """A claim on such a turn says whose collection it is in, and nothing of its user."""
        unclear = {key for key, whose in self._spoken(person).items() if whose is Whose.UNCLEAR}
        gone = self.last_texts(unclear - self.by_id(unclear, 0).keys())
        return [
            *(
                UnclaimedRow(key, "speaker_turns", row["created_at"], row["session_scope"], row["content"])
                for key, row in self._turns_of(person, Whose.UNCLEAR).items()
            ),
            *(UnclaimedRow(key, "history", None, None, text) for key, text in gone.items()),
        ]

    def speaks_elsewhere(self, person: str, own_ids: Collection[str]) -> bool:
        rows: list[Row] = []
        with suppress(Exception):  # A backend may have no such filter, and an older Mem0 has no turns.
            rows += (self.turns_of(person) | self._turns_of(person, Whose.UNCLEAR)).values()
        with suppress(Exception):
            vector_store = self._collections.vector_store("memory")
            rows += self._backend.sample(vector_store, SPEAKER, person, _SAMPLE).values()
        return any(
            person in people_in(row, [SPEAKER]) and scope_of(row).get("user_id") not in own_ids
            for row in rows
        )

    def _find_turns(self, query: SubjectQuery) -> ReadResult:
        rows = self._history.rows("messages", f"id {AMONG}", json.dumps([*query.ids("message")]))
        return ReadResult(rows, [ObjectId("message", row["id"]) for row in rows])

    def _purge_turns(self, query: SubjectQuery) -> None:
        self._history.remove_turns(query.ids("message"), query)

    def _spoken(self, person: str) -> dict[str, Whose]:
        rows = self._history.rows("history", "instr(actor_id, ?)", person)
        return self._whose({row["memory_id"] for row in rows if person in people_in(row, [SPEAKER])})

    def _turns_of(self, person: str, whose: Whose) -> Rows:
        turns = self._turns(OF_SPEAKER, person, wanted=whose)
        return {key: row for key, row in turns.items() if person in people_in(row, [SPEAKER])}

    def _calls_in(self, scope: Mapping[str, str]) -> dict[datetime, Rows]:
        """Return a conversation's turns by their time, which is the same for all that one call saved."""
        calls: dict[datetime, Rows] = defaultdict(dict)
        for key, row in self.turns_under(scope.get("user_id")).items():
            if scope_of(row) == scope and (time := created_at(row)):
                calls[time][key] = row
        return calls

    def _turns(self, where: str, *values: str, wanted: Whose = Whose.OURS) -> Rows:
        """Return this collection's turns, opened, and with the ids that their scope names."""
        stored = self._history.rows("messages", where, *values)
        whose = self._whose({row["id"] for row in stored})
        return {e["id"]: self._opened_row(e) | self._ids_in(e) for e in stored if whose[e["id"]] is wanted}

    def _ids_in(self, turn: Row) -> dict[str, str]:
        scope = turn["session_scope"] or ""
        escaped = scopes.ids_in(scope, escaped=True) if self._version.escapes_scopes else {}
        return escaped or scopes.ids_in(scope, escaped=False)

    def _whose(self, ids: Collection[str]) -> dict[str, Whose]:
        """Return whether each turn or memory is this collection's, in a file that others may share."""
        attributor = self._history.attributor(lambda _, asked: Attribution(set(), set(asked)))
        return attributor.collection_of(ids) if ids else {}

    def _opened(self, rows: vectors.Payloads) -> Rows:
        return {key: self._sealing.opened(key, row)[0] for key, row in rows.items()}

    def _opened_row(self, row: dict[str, Any]) -> dict[str, Any]:
        return sealed_rows.for_display(keys, row)[0] if (keys := self._sealing.keys) else row


def _words(message: Row) -> tuple[list[str], object]:
    """SQLite keeps a name that is a number as a text."""
    return list(texts_of(message.get("name"))), message.get("content")
