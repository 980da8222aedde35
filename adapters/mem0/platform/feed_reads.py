"""Reading the copies that only a list of the whole project shows: history, events and some entities."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from ...calls import ObjectId
from ...copies import Doubt, OutOfTime, ReadResult, SubjectQuery
from ...http.api import Api, StrangeAnswer
from .asking import Row, ask_each, objects
from .feeds import PENDING, Feed, Found
from .reads import end_pass, found_empty, may_be_theirs, result_of, user_named
from .routes import users_in

Find = Callable[[Feed, set[str], SubjectQuery], Found]
"""Returns a feed's rows under some keys, by the query's deadline."""

_TEXT = {"messages", "input", "query", "text", "memory", "old_memory", "new_memory", "data", "profile"}
_UUID = re.compile("[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def history(api: Api, find: Find, query: SubjectQuery) -> ReadResult:
    """Read the subject's history. Only the feed has that of memories that were deleted before the ledger."""
    found = _history(api, find, query, _keys(query))
    theirs = [row for row in found.rows if may_be_theirs(row, query)]
    ids = {str(row["memory_id"]) for row in theirs if row.get("memory_id")}
    # Events may name only these ids, and may outlast the history that shows whose they are.
    if unknown := ids - query.ids("memory"):
        query.progress["in_history"] = sorted(unknown.union(query.progress.get("in_history", ())))
    return ReadResult(theirs, {ObjectId("memory", each) for each in ids}, _doubt(found))


def selected_history(api: Api, find: Find, query: SubjectQuery) -> ReadResult:
    found = _history(api, find, query, set(map(_memory, query.ids("memory"))))
    return ReadResult(found.rows, doubt=_doubt(found))


def scope_history(api: Api, find: Find, query: SubjectQuery) -> ReadResult:
    """As `selected_history`, with the memories' ids, by which the vendor is asked to delete it."""
    found = selected_history(api, find, query)
    ids = {ObjectId("memory", str(row["memory_id"])) for row in found.rows if row.get("memory_id")}
    return ReadResult(found.rows, ids, found.doubt)


def events(api: Api, find: Find, query: SubjectQuery) -> ReadResult:
    """Read the events that hold the subject's data. Those that Quietus's own reads made are among them.

    This is the last read of a pass, and ends it unless the time is up before it has found anything.
    """
    keys = _keys(query)
    try:
        found = find(_EVENTS, keys, query)
    except Exception as error:
        if not isinstance(error, OutOfTime):
            end_pass(query)
        raise
    end_pass(query)
    return result_of([_their_part(event, keys) for event in found.rows], "event", _doubt(found))


def entity_in_list(find: Find, query: SubjectQuery) -> ReadResult:
    found = find(_ENTITIES, {_user(query.subject)}, query)
    return result_of(found.rows, "entity", _doubt(found))


def _history(api: Api, find: Find, query: SubjectQuery, keys: set[str]) -> Found:
    """Read the feed, and ask by id for the history of each memory that the feed has nothing of."""
    found = find(_HISTORY, keys, query)
    if not found.is_complete:
        return found
    ids = query.ids("memory") - {row.get("memory_id") for row in found.rows}
    empty = found_empty(query, "history")
    answers = ask_each(api, "GET /v1/memories/{}/history/", ids, query.deadline, empty=empty)
    return Found([*found.rows, *(row for answer in answers for row in objects(answer))])


def _doubt(found: Found) -> Doubt | None:
    return None if found.is_complete else Doubt.UNFINISHED


def _user(subject: str) -> str:
    return f"user {subject}"


def _memory(memory_id: str) -> str:
    return f"memory {memory_id}"


def _keys(query: SubjectQuery) -> set[str]:
    ids = query.ids("memory").union(query.progress.get("in_history", ()))
    return {_user(query.subject), *map(_memory, ids)}


def _keys_of_history(row: Row) -> set[str]:
    if "user_id" not in row:
        raise StrangeAnswer(row)
    users = users_in({"user_id": row["user_id"]})
    return {*map(_user, users), *([_memory(str(row["memory_id"]))] if row.get("memory_id") else ())}


def _keys_of_entity(row: Row) -> set[str]:
    return set() if (name := user_named(row)) is None else {_user(name)}


def _keys_of_event(event: Row) -> set[str]:
    """Return whose data an event holds. A read or a delete with no text holds nobody's."""
    kind = str(event.get("event_type")).upper()
    keys = set() if event.get("status") in ("SUCCEEDED", "FAILED") else {PENDING}
    if ("DELETE" in kind or "GET" in kind) and not _has_text(event):
        return keys
    return keys | _named_in({**event, "id": None})


def _named_in(document: Any) -> set[str]:
    """Return the keys of the users that a document names, and of its memories that name no user."""
    keys = set(map(_user, users_in(document)))
    for holder, name, value in _fields(document):
        if isinstance(value, str):
            if name == "entity_id":
                keys.add(_user(value))
            elif (name in ("id", "memory_id") or _UUID.fullmatch(value)) and not (
                name == "id" and holder.get("user_id")
            ):
                keys.add(_memory(value))
    return keys


def _has_text(event: Row) -> bool:
    return any(value for _, name, value in _fields(event) if name in _TEXT)


def _fields(document: Any) -> Iterator[tuple[Row, str, Any]]:
    """Yield every object, name and value, at any depth. A list's items have an empty object and name."""
    waiting = [document]
    while waiting:
        if isinstance(each := waiting.pop(), dict):
            waiting += each.values()
            yield from ((each, name, value) for name, value in each.items())
        elif isinstance(each, list):
            waiting += each
            yield from (({}, "", value) for value in each)


def _their_part(event: Row, keys: set[str]) -> Row:
    """Return an event without other people's results and requests, since an export shows it."""
    if not isinstance(results := event.get("results"), list):
        return event
    is_their_call = not keys.isdisjoint(_named_in({**event, "id": None, "results": None}))
    theirs = [row for row in results if keys & _named_in(row) or (is_their_call and not users_in(row))]
    shown = event if is_their_call else {name: event.get(name) for name in ("id", "event_type", "created_at")}
    return {**shown, "results": theirs}


_HISTORY = Feed("GET /v1/memories/events/", _keys_of_history, size_parameter="limit")
_EVENTS = Feed(
    "GET /v1/events/", _keys_of_event, by_id="GET /v1/event/{}/", is_whole=lambda row: "payload" in row
)
_ENTITIES = Feed("GET /v1/entities/", _keys_of_entity)
