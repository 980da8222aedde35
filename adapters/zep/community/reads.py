"""Reading the Community Edition: its tables, and the facts in its graph.

The graph has one group for each user and one for each session, named by their ids, in one namespace.
"""

import itertools
from typing import Any

import httpx

from ...calls import ObjectId
from ...copies import ReadResult, SubjectQuery
from ...http.api import Api, StrangeAnswer, having, rows

Row = dict[str, Any]

_PAGE = 200
_FACTS = 1000


def ask(api: Api, line: str, key: str, **options: Any) -> Any:
    """The server decodes an id twice, unless the path has an escape that it did not need."""
    if "%" not in key:
        return api(line, key, **options)
    return api(line.format("".join(f"%{byte:02X}" for byte in key.encode())), **options)


def record(api: Api, kind: str, key: str, deadline: float | None = None) -> Row | None:
    """A user or a session, if it exists."""
    try:
        answer = ask(api, f"GET /api/v2/{kind}s/{{}}", key, deadline=deadline)
    except httpx.HTTPStatusError as error:
        if error.response.status_code == 404:
            return None
        raise
    if not isinstance(answer, dict) or answer.get(f"{kind}_id") != key or "user_id" not in answer:
        raise StrangeAnswer(answer)
    return answer


def user(api: Api, search: SubjectQuery) -> ReadResult:
    row = record(api, "user", search.subject, search.deadline)
    return ReadResult([row], [ObjectId("user", str(row["uuid"]))]) if row else ReadResult()


def sessions_by_id(api: Api, search: SubjectQuery) -> dict[str, Row | None]:
    """Listed or remembered, with None for one that is gone. Not those that are someone else's now."""
    answer = ask(api, "GET /api/v2/users/{}/sessions", search.subject, deadline=search.deadline)
    listed = having("session_id", rows(answer))
    if any(row.get("user_id") != search.subject for row in listed):
        raise StrangeAnswer(answer)
    found: dict[str, Row | None] = {row["session_id"]: row for row in listed}
    for key in sorted(search.ids("session") - found.keys()):
        row = record(api, "session", key, search.deadline)
        if not row or row["user_id"] in (None, "", search.subject):
            found[key] = row
    return found


def sessions(api: Api, search: SubjectQuery) -> ReadResult:
    found = {key: row for key, row in sessions_by_id(api, search).items() if row}
    return ReadResult(list(found.values()), [ObjectId("session", key) for key in found])


def messages(api: Api, search: SubjectQuery) -> ReadResult:
    found: dict[str, Row] = {}
    for key in sessions_by_id(api, search):
        seen = len(found)
        for page in itertools.count(1):
            query, before = {"cursor": page, "limit": _PAGE}, len(found)
            answer = ask(api, "GET /api/v2/sessions/{}/messages", key, query=query, deadline=search.deadline)
            found.update((row["uuid"], row) for row in having("uuid", rows(answer, "messages")))
            if len(found) - seen >= answer["total_count"]:
                break
            if len(found) == before:
                raise StrangeAnswer(answer)
    return ReadResult(list(found.values()))


def groups(api: Api, search: SubjectQuery) -> list[str]:
    """The subject's groups. A name that is gone, and now another's user or session, is not among them."""

    def is_taken(kind: str, key: str) -> bool:
        row = record(api, kind, key, search.deadline)
        return row is not None and row["user_id"] != search.subject

    own = [key for key, row in sessions_by_id(api, search).items() if row or not is_taken("user", key)]
    if user(api, search).rows or not is_taken("session", search.subject):
        own.append(search.subject)
    return own


def facts_in(api: Api, names: list[str], deadline: float) -> list[Row]:
    if not names:
        return []  # A search of no group is one of all.
    body = {"text": "user", "session_ids": names}
    answer = api("POST /api/v2/sessions/search", query={"limit": _FACTS}, body=body, deadline=deadline)
    return having("uuid", [row["fact"] for row in having("fact", rows(answer, "results"))])


def facts(api: Api, search: SubjectQuery) -> ReadResult:
    """The server answers 500 for a fact that is gone. The search has just shown that its graph is up."""
    found = {row["uuid"]: row for row in facts_in(api, groups(api, search), search.deadline)}
    for key in sorted(search.ids("fact") - found.keys()):
        if row := api("GET /api/v2/facts/{}", key, deadline=search.deadline, absent=[404, 500]):
            found[key] = row
    return ReadResult(list(found.values()), [ObjectId("fact", key) for key in found])
