"""Where the Mem0 Platform files people other than the user.

Its filters match a top-level key of the metadata exactly. No memory is documented to keep a message's `name`,
so whatever comes of a call with speakers goes to review. The call's messages stay in its event.
"""

from collections.abc import Callable, Collection
from datetime import datetime
from functools import partial

from ...calls import Call, Effect, ObjectId
from ...copies import CopyClass, ReadResult, SubjectQuery
from ...http.api import Api
from ...http.routes import Reading
from ...rights.fields import SCOPE, Fields, Row, Rows, people_in
from ..backends.vectors import as_number
from . import reads as read
from .asking import ask_each, objects, page, whole_list

_SHOWN_OF_AN_EVENT = ("id", "event_type", "created_at")
"""The rest may hold other speakers' words."""


class PlatformFields(Fields):
    not_covered = ("profile", "exports")
    calls_name_memories = True

    def __init__(self, api: Api, events: Callable[[], CopyClass]) -> None:
        """`events` returns the class that finds the events which name a query's memories."""
        self._api, self._events = api, events

    def arguments(self, call: Call) -> list[Row]:
        bodies = call.reading.bodies if isinstance(call.reading, Reading) else ()
        documents = [each for each in bodies if isinstance(each, dict)]
        batched = [e for each in documents if isinstance(rows := each.get("memories"), list) for e in rows]
        return [*documents, *(each for each in batched if isinstance(each, dict))]

    def keeps_speakers(self, arguments: Row) -> bool:
        return False

    def copies_of_call(self, arguments: Row, began: datetime, task: str | None) -> dict[ObjectId, Row]:
        return {ObjectId("event", key): {} for key in (task or "").split()}

    def at_risk(self, call: Call) -> dict[ObjectId, Row]:
        rows = _by_id(read.memories_by_id(self._api, [e.id for e in call.objects if e.kind == "memory"]))
        if call.selection is not None:
            rows |= self._listed(call.selection, None)
        elif call.effect is Effect.DELETE_SUBJECT and call.subjects:
            rows |= self._listed({"user_id": call.subjects[0]}, None)
        return {ObjectId("memory", key): row for key, row in rows.items()}

    def naming(self, person: str, names: Collection[str], deadline: float) -> Rows:
        values = [person] if (number := as_number(person)) is None else [person, number]
        anywhere = {"OR": [{name: "*"} for name in SCOPE]}
        named = {"OR": [{"metadata": {name: value}} for name in sorted(names) for value in values]}
        rows = self._listed({"AND": [anywhere, named]}, deadline)
        return {key: row for key, row in rows.items() if person in people_in(row, names)}

    def by_id(self, ids: Collection[str], deadline: float) -> Rows:
        return _by_id(read.memories_by_id(self._api, ids, deadline))

    def inferred_under(self, user: str | None, deadline: float) -> Rows:
        """Without a user, it is any agent's, app's or run's memory: Mem0 may take a name for the user."""
        others = {"OR": [{name: "*"} for name in SCOPE if name != "user_id"]}
        return self._listed({"user_id": user} if user else others, deadline)

    def call_copies(self) -> CopyClass:
        events = self._events()
        return CopyClass(events.name, partial(self._find_events, events))

    def _find_events(self, events: CopyClass, query: SubjectQuery) -> ReadResult:
        by_id = objects(ask_each(self._api, "GET /v1/event/{}/", query.ids("event"), query.deadline))
        of_memories = SubjectQuery(
            "", query.attribute, query.deadline, query.may_write, query.known, progress=query.progress
        )
        named = events.find(of_memories) if query.ids("memory") else ReadResult()
        rows = [{name: row.get(name) for name in _SHOWN_OF_AN_EVENT} for row in (*by_id, *named.rows)]
        return read.result_of(rows, "event", named.doubt)

    def _listed(self, filters: object, deadline: float | None) -> Rows:
        body = {"filters": filters, "show_expired": True, "include_merged": True}
        return _by_id(list(whole_list(partial(page, self._api, read.LIST, body=body, deadline=deadline))))


def _by_id(rows: Collection[Row]) -> Rows:
    return {str(row["id"]): row for row in rows}
