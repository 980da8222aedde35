"""Reading the Mem0 Platform: each place where its API shows a subject's data.

A list is read by page number, since a `next` URL could lead our key anywhere. One that comes out
shorter than its own count has shifted under us, and proves nothing.
"""

import itertools
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx

from ...calls import ObjectId
from ...copies import ReadResult, SubjectQuery
from ...http.api import Api, StrangeAnswer, rows
from .routes import users_in

Row = dict[str, Any]

_PAGE = 200
_AT_ONCE = 8
_OVERTIME = 2.0
_TEXT = {"messages", "input", "query", "text", "memory", "old_memory", "new_memory", "data", "profile"}


class ListShifted(Exception):
    """Fewer rows were seen than the store counted."""


def pages(
    api: Api, line: str, body: Any = None, deadline: float | None = None, size: str = "page_size"
) -> Iterator[Row]:
    seen: set[str] = set()
    counted = None
    for page in itertools.count(1):
        _require_time(deadline)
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
    """Those that exist."""
    answers = _each(api, "GET /v1/memories/{}/", ids, deadline)
    return _objects([answer for answer in answers if answer is not None])


def users(api: Api, deadline: float | None = None) -> Iterator[Row]:
    for row in pages(api, "GET /v1/entities/", deadline=deadline):
        if not {"type", "name"} <= row.keys():
            raise StrangeAnswer(row)
        if row["type"] == "user":
            yield row


def fits_a_path(subject: str) -> bool:
    """A server may decode `%2F` before it routes, and then its 404 is about no user."""
    return "/" not in subject and subject not in (".", "..")


def memories(api: Api, search: SubjectQuery) -> ReadResult:
    """Mem0 documents that this filter also matches rows with an agent, an app or a run."""
    found = listing(api, {"user_id": search.subject}, search.deadline)
    if not all(_may_be_theirs(row, search) for row in found):
        raise StrangeAnswer(found)  # Their ids must not pass for the subject's.
    return _finding(found, "memory")


def unlisted_memories(api: Api, search: SubjectQuery) -> ReadResult:
    """What the subject's adds made, and the list omits: Mem0 files the assistant's turns under the agent."""
    ids = search.ids("memory")
    if ids:
        ids -= {ref.id for ref in memories(api, search).objects}
    found = memories_by_id(api, ids, search.deadline)
    return _finding([row for row in found if _may_be_theirs(row, search)], "memory")


def some_memories(api: Api, search: SubjectQuery) -> ReadResult:
    return _finding(memories_by_id(api, search.ids("memory"), search.deadline), "memory")


def some_history(api: Api, search: SubjectQuery) -> ReadResult:
    ids = search.ids("memory")
    answers = _each(api, "GET /v1/memories/{}/history/", ids, search.deadline)
    found = [row for answer in answers if answer is not None for row in _objects(answer)]
    feed = pages(api, "GET /v1/memories/events/", deadline=search.deadline, size="limit")
    found += [row for row in feed if row.get("memory_id") in ids]
    return ReadResult(list({row["id"]: row for row in found}.values()))


def history(api: Api, search: SubjectQuery) -> ReadResult:
    """The project's whole feed has that of memories which were deleted before the ledger began."""
    ids = search.ids("memory")
    found = [
        row
        for answer in _each(api, "GET /v1/memories/{}/history/", ids, search.deadline)
        if answer is not None
        for row in _objects(answer)
    ]
    for row in pages(api, "GET /v1/memories/events/", deadline=search.deadline, size="limit"):
        if "user_id" not in row:
            raise StrangeAnswer(row)
        if search.subject in users_in({"user_id": row["user_id"]}) or row.get("memory_id") in ids:
            found.append(row)
    theirs = {row["id"]: row for row in found if _may_be_theirs(row, search)}.values()
    return ReadResult(
        list(theirs), {ObjectId("memory", str(r["memory_id"])) for r in theirs if r.get("memory_id")}
    )


def entity(api: Api, search: SubjectQuery) -> ReadResult:
    if not fits_a_path(search.subject):
        return _finding(
            [row for row in users(api, search.deadline) if row["name"] == search.subject], "entity"
        )
    answer = _ask(api, "GET /v2/entities/user/{}/", search.subject, deadline=search.deadline)
    return ReadResult() if answer is None else _finding(_objects(answer), "entity")


def profile(api: Api, search: SubjectQuery) -> ReadResult:
    answer = _ask(api, "GET /v2/entities/user/{}/profile/", search.subject, deadline=search.deadline)
    if answer is None:
        return ReadResult()
    if not isinstance(answer, dict) or "profile" not in answer:
        raise StrangeAnswer(answer)
    return ReadResult([answer] if answer["profile"] or answer.get("status") == "pending" else [])


def exports(api: Api, search: SubjectQuery) -> ReadResult:
    """Those that the ledger saw made, or else the latest that was made for this user."""

    def read(**body: Any) -> list[Any]:
        answer = _ask(api, "POST /v1/exports/get/", body=body, deadline=search.deadline)
        return [] if answer is None else [answer]

    known = [row for export in sorted(search.ids("export")) for row in read(memory_export_id=export)]
    return ReadResult(known or read(filters={"user_id": search.subject}))


def events(api: Api, search: SubjectQuery) -> ReadResult:
    ids, found = search.ids("memory"), []
    for row in pages(api, "GET /v1/events/", deadline=search.deadline):
        event = (
            row if "payload" in row else api("GET /v1/event/{}/", str(row["id"]), deadline=search.deadline)
        )
        fields = list(_fields(event))
        about = search.subject in users_in(event) or any(
            value in ids or (key == "entity_id" and value == search.subject)
            for key, value in fields
            if isinstance(value, str)
        )
        bare = any(verb in str(row.get("event_type")).upper() for verb in ("DELETE", "GET"))
        if about and (not bare or any(value for key, value in fields if key in _TEXT)):
            found.append(row)
    return _finding(found, "event")


def _fields(document: Any) -> Iterator[tuple[str, Any]]:
    """Every key and value, at any depth. A list's items have no key."""
    if isinstance(document, dict | list):
        for key, value in document.items() if isinstance(document, dict) else (("", v) for v in document):
            yield key, value
            yield from _fields(value)


def _may_be_theirs(row: Row, search: SubjectQuery) -> bool:
    return not row.get("user_id") or search.subject in users_in({"user_id": row["user_id"]})


def _objects(answer: Any, key: str | None = None) -> list[Row]:
    found = rows(answer, key)
    if not all(isinstance(row, dict) and "id" in row for row in found):
        raise StrangeAnswer(answer)
    return found


def _finding(found: list[Row], kind: str) -> ReadResult:
    return ReadResult(found, [ObjectId(kind, str(row["id"])) for row in found])


def _ask(api: Api, line: str, *ids: str, body: Any = None, deadline: float | None) -> Any:
    """None for a 404, and for nothing else."""
    _require_time(deadline)
    try:
        answer = api(line, *ids, body=body, deadline=deadline)
    except httpx.HTTPStatusError as error:
        if error.response.status_code == 404:
            return None
        raise
    if answer is None:
        raise StrangeAnswer(answer)
    return answer


def _each(api: Api, line: str, ids: Collection[str], deadline: float | None) -> list[Any]:
    def ask_about(share: list[str]) -> list[Any]:
        return [_ask(api, line, each, deadline=deadline) for each in share]

    ordered = sorted(ids)
    shares = [ordered[first::_AT_ONCE] for first in range(min(_AT_ONCE, len(ordered)))]
    return [answer for answers in _side_by_side(ask_about, shares) for answer in answers]


def _side_by_side(work: Callable[[list[str]], list[Any]], shares: list[list[str]]) -> Iterable[list[Any]]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        try:
            answers = pool.map(work, shares)
        except RuntimeError:  # A receipt that is filed as the process exits gets no pool.
            answers = map(work, shares)
        return list(answers)


def _require_time(deadline: float | None) -> None:
    if deadline is not None and time.monotonic() > deadline + _OVERTIME:
        raise TimeoutError
