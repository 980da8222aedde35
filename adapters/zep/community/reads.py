"""Reading the Community Edition: its tables, and the facts in its graph.

The graph has one group for each user and one for each session, named by their ids, in one namespace.
"""

import itertools
import time
from typing import Any

import httpx

from ...calls import ObjectId
from ...copies import Obstacle, ReadResult, SubjectQuery
from ...http.api import Api, StrangeAnswer, having, require_time, rows

Row = dict[str, Any]

_PAGE = 200
_FACTS = 1000
_NO_KEYWORDS = " " * 32
"""The graph service skips its match by keyword for a text with this many spaces."""


class GraphIsShared(Obstacle):
    """One person's session has another person's user id, so the server keeps them in one group."""

    remedy = (
        "A session has another user's id, so Zep keeps two people in one graph, and nothing was deleted. "
        "To accept the other's loss, call `user.delete` yourself, then forget again"
    )


def ask(api: Api, line: str, key: str, **options: Any) -> Any:
    """Send a request about one id, escaping every byte of an id that contains `%`.

    The server decodes an id twice, unless the path has an escape that was not needed.
    """
    if "%" not in key:
        return api(line, key, **options)
    return api(line.format("".join(f"%{byte:02X}" for byte in key.encode())), **options)


def record(api: Api, kind: str, key: str, deadline: float | None = None) -> Row | None:
    """Return a user or a session, or None if it does not exist."""
    try:
        answer = ask(api, f"GET /api/v2/{kind}s/{{}}", key, deadline=deadline)
    except httpx.HTTPStatusError as error:
        if error.response.status_code == 404:
            return None
        raise
    if not isinstance(answer, dict) or answer.get(f"{kind}_id") != key or "user_id" not in answer:
        raise StrangeAnswer(answer)
    return answer


def user(api: Api, query: SubjectQuery) -> ReadResult:
    row = record(api, "user", query.subject, query.deadline)
    return ReadResult([row], [ObjectId("user", str(row["uuid"]))]) if row else ReadResult()


def sessions_by_id(api: Api, query: SubjectQuery) -> dict[str, Row | None]:
    """Return the subject's listed and remembered sessions, with None for a session that is gone.

    A session that another user now owns is left out.
    """
    answer = ask(api, "GET /api/v2/users/{}/sessions", query.subject, deadline=query.deadline)
    listed = having("session_id", rows(answer))
    if any(row.get("user_id") != query.subject for row in listed):
        raise StrangeAnswer(answer)
    found: dict[str, Row | None] = {row["session_id"]: row for row in listed}
    for key in sorted(query.ids("session") - found.keys()):
        row = record(api, "session", key, query.deadline)
        if not row or row["user_id"] in (None, "", query.subject):
            found[key] = row
    return found


def sessions(api: Api, query: SubjectQuery) -> ReadResult:
    found = {key: row for key, row in sessions_by_id(api, query).items() if row}
    return ReadResult(list(found.values()), [ObjectId("session", key) for key in found])


def messages(api: Api, query: SubjectQuery) -> ReadResult:
    found: dict[str, Row] = {}
    for key in sessions_by_id(api, query):
        seen = len(found)
        for page in itertools.count(1):
            params, before = {"cursor": page, "limit": _PAGE}, len(found)
            answer = ask(api, "GET /api/v2/sessions/{}/messages", key, query=params, deadline=query.deadline)
            found.update((row["uuid"], row) for row in having("uuid", rows(answer, "messages")))
            if len(found) - seen >= answer["total_count"]:
                break
            if len(found) == before:
                raise StrangeAnswer(answer)
    return ReadResult(list(found.values()))


def groups(api: Api, query: SubjectQuery) -> list[str]:
    """Return the subject's groups, except a name that another person's user or session has since taken.

    Raise if both are using a name. Reading its group would disclose their facts, and a delete destroy them.
    """

    def is_own(key: str, in_use: bool, other_kind: str) -> bool:
        other = record(api, other_kind, key, query.deadline)
        if other is None or other["user_id"] == query.subject:
            return True
        if in_use and other["user_id"]:
            raise GraphIsShared
        return in_use

    own = [key for key, row in sessions_by_id(api, query).items() if is_own(key, bool(row), "user")]
    if is_own(query.subject, bool(user(api, query).rows), "session"):
        own.append(query.subject)
    return own


def search(api: Api, text: str, names: list[str], deadline: float) -> list[Row]:
    """Return every fact that a search finds. It matches by meaning and by keyword.

    The match by meaning keeps to the named groups. The match by keyword takes the last name alone, and
    as words: for `bob`, it also finds the facts of `Bob` and `bob-2`.
    """
    assert names  # The server would search every group.
    body, limit = {"text": text, "session_ids": names}, _FACTS
    while True:
        answer = api("POST /api/v2/sessions/search", query={"limit": limit}, body=body, deadline=deadline)
        if len(found := having("fact", rows(answer, "results"))) < limit:
            return having("uuid", [row["fact"] for row in found])
        require_time(deadline)
        limit *= 10


def facts_in(api: Api, names: list[str], query: SubjectQuery) -> dict[str, Row]:
    """Return the facts of these groups by id, and no other group's.

    A group's name is a keyword of all its facts, so searching for it lists the subject's own group, with
    some of other people's. Each counts once a search by meaning alone has found it too.
    """
    if not names:
        return {}

    def by_meaning(text: str) -> dict[str, Row]:
        return {row["uuid"]: row for row in search(api, text + _NO_KEYWORDS, names, query.deadline)}

    until = query.deadline
    if query.may_write:  # Leave time for the delete.
        until -= (until - time.monotonic()) * 3 / 4
    found, others = by_meaning("user"), query.progress.setdefault("facts_of_others", {})
    for row in search(api, names[-1].lower(), names[-1:], query.deadline):  # `OR` would be an operator.
        if row["uuid"] not in found and row["uuid"] not in others:
            require_time(until)
            found |= by_meaning(row["fact"])
            if row["uuid"] not in found:
                others[row["uuid"]] = True
    return found


def facts(api: Api, query: SubjectQuery) -> ReadResult:
    """Read the subject's facts, by search and by remembered id.

    The server answers 500 for a fact that is gone. That counts as absent, because the search has just
    shown that the graph service is up.
    """
    found = facts_in(api, groups(api, query), query)
    gone = query.progress.setdefault("facts_gone", {})
    for key in sorted(
        query.ids("fact") - found.keys() - gone.keys() - query.progress.get("facts_of_others", {}).keys()
    ):
        require_time(query.deadline)
        if answer := api("GET /api/v2/facts/{}", key, deadline=query.deadline, absent=[404, 500]):
            found[key] = answer
        else:
            gone[key] = True
    return ReadResult(list(found.values()), [ObjectId("fact", key) for key in found])
