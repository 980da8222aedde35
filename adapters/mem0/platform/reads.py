"""Reading each place where the Mem0 Platform's API shows a subject's data.

A list is read by page number, because following a `next` URL could send the API key anywhere. A list that
is shorter than its own count changed while it was read, and proves nothing.
"""

import itertools
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx

from ...calls import ObjectId
from ...copies import ReadResult, SubjectQuery
from ...http.api import Api, ListShifted, StrangeAnswer, require_time, rows
from .routes import users_in

Row = dict[str, Any]

_PAGE = 200
_AT_ONCE = 8
_TEXT = {"messages", "input", "query", "text", "memory", "old_memory", "new_memory", "data", "profile"}


def pages(
    api: Api, line: str, body: Any = None, deadline: float | None = None, size: str = "page_size"
) -> Iterator[Row]:
    seen: set[str] = set()
    counted = None
    for page in itertools.count(1):
        require_time(deadline)
        answer = api(line, query={"page": page, size: _PAGE}, body=body, deadline=deadline)
        found = _objects(answer, "results")
        if not isinstance(answer, dict) or not isinstance(answer.get("count"), int) or "next" not in answer:
            raise StrangeAnswer(answer)
        counted = answer["count"] if counted is None else counted
        for row in found:
            if str(row["id"]) not in seen:
                seen.add(str(row["id"]))
                yield row
        if not answer["next"] or not found:
            if answer["next"] or len(seen) < counted:
                raise ListShifted if seen else StrangeAnswer(answer)
            return


def listing(api: Api, filters: Any, deadline: float | None = None) -> list[Row]:
    return list(pages(api, "POST /v3/memories/", {"filters": filters, "show_expired": True}, deadline))


def memories_by_id(api: Api, ids: Collection[str], deadline: float | None = None) -> list[Row]:
    """Return the memories that exist, among these ids."""
    return _objects(_ask_each(api, "GET /v1/memories/{}/", ids, deadline))


def users(api: Api, deadline: float | None = None) -> Iterator[Row]:
    for row in pages(api, "GET /v1/entities/", deadline=deadline):
        if not {"type", "name"} <= row.keys():
            raise StrangeAnswer(row)
        if row["type"] == "user":
            yield row


def fits_a_path(subject: str) -> bool:
    """Return whether an id is safe in a URL's path.

    A server may decode `%2F` before it routes, and then its 404 says nothing about the user.
    """
    return "/" not in subject and subject not in (".", "..")


def memories(api: Api, query: SubjectQuery) -> ReadResult:
    """List the subject's memories, including, as Mem0 documents, those with an agent, an app or a run."""
    found = listing(api, {"user_id": query.subject}, query.deadline)
    if not all(_may_be_theirs(row, query) for row in found):
        raise StrangeAnswer(found)  # Other people's ids must not be taken for the subject's.
    return _result_of(found, "memory")


def unlisted_memories(api: Api, query: SubjectQuery) -> ReadResult:
    """Fetch the memories that the subject's adds made and that the listing omits.

    Mem0 files the assistant's turns under the agent, not the user.
    """
    ids = query.ids("memory")
    if ids:
        ids -= {obj.id for obj in memories(api, query).objects}
    found = memories_by_id(api, ids, query.deadline)
    return _result_of([row for row in found if _may_be_theirs(row, query)], "memory")


def selected_memories(api: Api, query: SubjectQuery) -> ReadResult:
    return _result_of(memories_by_id(api, query.ids("memory"), query.deadline), "memory")


def selected_history(api: Api, query: SubjectQuery) -> ReadResult:
    ids = query.ids("memory")
    found = _history_by_id(api, query)
    feed = pages(api, "GET /v1/memories/events/", deadline=query.deadline, size="limit")
    found += [row for row in feed if row.get("memory_id") in ids]
    return ReadResult(list({row["id"]: row for row in found}.values()))


def history(api: Api, query: SubjectQuery) -> ReadResult:
    """Read the subject's history, by memory id and from the project's whole feed.

    Only the feed has the history of memories that were deleted before the ledger began.
    """
    ids = query.ids("memory")
    found = _history_by_id(api, query)
    for row in pages(api, "GET /v1/memories/events/", deadline=query.deadline, size="limit"):
        if "user_id" not in row:
            raise StrangeAnswer(row)
        if query.subject in users_in({"user_id": row["user_id"]}) or row.get("memory_id") in ids:
            found.append(row)
    theirs = {row["id"]: row for row in found if _may_be_theirs(row, query)}.values()
    return ReadResult(
        list(theirs), {ObjectId("memory", str(r["memory_id"])) for r in theirs if r.get("memory_id")}
    )


def entity(api: Api, query: SubjectQuery) -> ReadResult:
    if not fits_a_path(query.subject):
        return _result_of(
            [row for row in users(api, query.deadline) if row["name"] == query.subject], "entity"
        )
    answer = _ask(api, "GET /v2/entities/user/{}/", query.subject, deadline=query.deadline)
    return ReadResult() if answer is None else _result_of(_objects(answer), "entity")


def profile(api: Api, query: SubjectQuery) -> ReadResult:
    answer = _ask(api, "GET /v2/entities/user/{}/profile/", query.subject, deadline=query.deadline)
    if answer is None:
        return ReadResult()
    if not isinstance(answer, dict) or "profile" not in answer:
        raise StrangeAnswer(answer)
    return ReadResult([answer] if answer["profile"] or answer.get("status") == "pending" else [])


def exports(api: Api, query: SubjectQuery) -> ReadResult:
    """Fetch the exports that the ledger recorded, or else the latest export that was made for this user."""

    def read(**body: Any) -> list[Any]:
        answer = _ask(api, "POST /v1/exports/get/", body=body, deadline=query.deadline)
        return [] if answer is None else [answer]

    known = [row for export in sorted(query.ids("export")) for row in read(memory_export_id=export)]
    return ReadResult(known or read(filters={"user_id": query.subject}))


def events(api: Api, query: SubjectQuery) -> ReadResult:
    ids, found = query.ids("memory"), []
    for row in pages(api, "GET /v1/events/", deadline=query.deadline):
        event = row if "payload" in row else api("GET /v1/event/{}/", str(row["id"]), deadline=query.deadline)
        fields = list(_fields(event))
        about = query.subject in users_in(event) or any(
            value in ids or (key == "entity_id" and value == query.subject)
            for key, value in fields
            if isinstance(value, str)
        )
        bare = any(verb in str(row.get("event_type")).upper() for verb in ("DELETE", "GET"))
        if about and (not bare or any(value for key, value in fields if key in _TEXT)):
            found.append(row)
    return _result_of(found, "event")


def _history_by_id(api: Api, query: SubjectQuery) -> list[Row]:
    answers = _ask_each(api, "GET /v1/memories/{}/history/", query.ids("memory"), query.deadline)
    return [row for answer in answers for row in _objects(answer)]


def _fields(document: Any) -> Iterator[tuple[str, Any]]:
    """Yield every key and value, at any depth. A list's items have an empty key."""
    if isinstance(document, dict | list):
        for key, value in document.items() if isinstance(document, dict) else (("", v) for v in document):
            yield key, value
            yield from _fields(value)


def _may_be_theirs(row: Row, query: SubjectQuery) -> bool:
    return not row.get("user_id") or query.subject in users_in({"user_id": row["user_id"]})


def _objects(answer: Any, key: str | None = None) -> list[Row]:
    found = rows(answer, key)
    if not all(isinstance(row, dict) and "id" in row for row in found):
        raise StrangeAnswer(answer)
    return found


def _result_of(found: list[Row], kind: str) -> ReadResult:
    return ReadResult(found, [ObjectId(kind, str(row["id"])) for row in found])


def _ask(api: Api, line: str, *ids: str, body: Any = None, deadline: float | None) -> Any:
    """Return the JSON answer to a request, or None for a 404. An empty success raises."""
    require_time(deadline)
    try:
        answer = api(line, *ids, body=body, deadline=deadline)
    except httpx.HTTPStatusError as error:
        if error.response.status_code == 404:
            return None
        raise
    if answer is None:
        raise StrangeAnswer(answer)
    return answer


def _ask_each(api: Api, line: str, ids: Collection[str], deadline: float | None) -> list[Any]:
    """Send one request for each id, several at a time, and return the answers that were not a 404."""

    def ask_about(share: list[str]) -> list[Any]:
        return [_ask(api, line, each, deadline=deadline) for each in share]

    ordered = sorted(ids)
    shares = [ordered[first::_AT_ONCE] for first in range(min(_AT_ONCE, len(ordered)))]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        try:
            batches = pool.map(ask_about, shares)
        except RuntimeError:  # Python starts no pool while it exits, and a receipt may be filed then.
            batches = map(ask_about, shares)
        return [answer for batch in batches for answer in batch if answer is not None]
