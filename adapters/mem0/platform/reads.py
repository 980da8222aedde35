"""Reading the copies that the Mem0 Platform's API can be asked for, by user or by id.

Mem0 keeps each read as an event, with its results. So an erasure asks a listing only for ids.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import httpx

from ...calls import ObjectId
from ...copies import Doubt, OutOfTime, ReadResult, SubjectQuery
from ...http.api import Api, ListShifted, StrangeAnswer
from .asking import AT_ONCE, Page, Row, ask, ask_each, objects, page, whole_list
from .routes import users_in

LIST = "POST /v3/memories/"
_ONLY_IDS = {"fields": ["id", "user_id"]}
_BY_ID_BEFORE_DELETE = 16
"""Enough to show that this is the subject's project. The rest are as easy to find after the delete."""


def ids_under(api: Api, filters: Any) -> list[Row]:
    """Return the id and the user of each memory that a filter selects."""
    body = {"filters": filters, "show_expired": True, "include_merged": True, **_ONLY_IDS}
    return list(whole_list(partial(page, api, LIST, body=body)))


def memories_by_id(
    api: Api, ids: Collection[str], deadline: float | None = None, gone: list[str] | None = None
) -> list[Row]:
    """Return the memories that exist, among these ids. Those in `gone` do not, and the others join them."""
    return objects(ask_each(api, "GET /v1/memories/{}/", ids, deadline, {"include_merged": "true"}, gone))


def users(api: Api, deadline: float | None = None) -> Iterator[Row]:
    listed = whole_list(partial(page, api, "GET /v1/entities/", deadline=deadline))
    return (row for row in listed if user_named(row) is not None)


def user_named(entity: Row) -> str | None:
    """Return an entity's name if it is a user."""
    if not {"type", "name"} <= entity.keys():
        raise StrangeAnswer(entity)
    return str(entity["name"]) if entity["type"] == "user" else None


def fits_a_path(subject: str) -> bool:
    """Return whether an id is safe in a URL's path.

    A server may decode `%2F` before it routes, and then its 404 says nothing about the user.
    """
    return "/" not in subject and subject not in (".", "..")


def memories(api: Api, query: SubjectQuery) -> ReadResult:
    """List the subject's memories, including, as Mem0 documents, those with an agent, an app or a run."""
    return result_of(_listing(api, query, with_merged=False), "memory")


def merged_memories(api: Api, query: SubjectQuery) -> ReadResult:
    """List the memories that Mem0 has folded into fuller ones, which it keeps and hides."""
    every = _listing(api, query, with_merged=True)
    shown = {row["id"] for row in _listing(api, query, with_merged=False)} if every else ()
    return result_of([row for row in every if row["id"] not in shown], "memory")


def unlisted_memories(api: Api, query: SubjectQuery) -> ReadResult:
    """Fetch the memories that the subject's adds made and that the listing omits.

    Mem0 files the assistant's turns under the agent, not the user.
    """
    ids = unlisted_ids(api, query)
    if not query.is_inventory:
        return result_of(list(fetch_each(api, query, ids)), "memory")
    query.progress.pop("inventory", None)  # That was its last listing.
    found, is_all = list(fetch_each(api, query, ids[:_BY_ID_BEFORE_DELETE])), not ids[_BY_ID_BEFORE_DELETE:]
    if not (found or is_all):
        raise OutOfTime
    return result_of(found, "memory", None if is_all else Doubt.UNFINISHED)


def unlisted_ids(api: Api, query: SubjectQuery) -> list[str]:
    """Return the known ids that the listing omits, and that this pass has not found to be gone."""
    if (ids := query.ids("memory").difference(found_empty(query, "memory"))) or query.is_inventory:
        ids -= {str(row["id"]) for row in _listing(api, query, with_merged=True)}
    return sorted(ids)


def fetch_each(api: Api, query: SubjectQuery, ids: Sequence[str]) -> Iterator[Row]:
    """Yield the subject's memories among these ids as they come, so that a purge gets on with any number."""
    for start in range(0, len(ids), AT_ONCE):
        found = memories_by_id(
            api, ids[start : start + AT_ONCE], query.deadline, found_empty(query, "memory")
        )
        yield from (row for row in found if may_be_theirs(row, query))


def found_empty(query: SubjectQuery, kind: str) -> list[str]:
    """Return the list of the ids that the pass under way has asked about in vain, to which it adds.

    A pass reads every class once, and may take several time-outs.
    """
    ids: list[str] = query.progress.setdefault("pass", {}).setdefault(kind, [])
    return ids


@contextmanager
def waits_for_readings(query: SubjectQuery, feed: str) -> Iterator[dict[str, int]]:
    """Yield where a read of a feed notes that it waits for a new reading. No pass ends an unfinished wait."""
    unfinished = query.progress.setdefault("unfinished_feeds", {})
    unfinished[feed] = True
    yield query.progress.setdefault("readings", {})
    unfinished.pop(feed, None)


def end_pass(query: SubjectQuery) -> None:
    """Have the next read ask about every id again, since a row can come back."""
    query.progress.pop("pass", None)
    if not query.progress.get("unfinished_feeds"):
        query.progress.pop("unfinished_feeds", None)
        query.progress.pop("readings", None)


def selected_memories(api: Api, query: SubjectQuery) -> ReadResult:
    return result_of(memories_by_id(api, query.ids("memory"), query.deadline), "memory")


def entity_by_name(api: Api, query: SubjectQuery) -> ReadResult:
    answer = ask(api, "GET /v2/entities/user/{}/", query.subject, deadline=query.deadline)
    return ReadResult() if answer is None else result_of(objects(answer), "entity")


def profile(api: Api, query: SubjectQuery) -> ReadResult:
    answer = ask(api, "GET /v2/entities/user/{}/profile/", query.subject, deadline=query.deadline)
    if answer is None:
        return ReadResult()
    if not isinstance(answer, dict) or "profile" not in answer:
        raise StrangeAnswer(answer)
    return ReadResult([answer] if answer["profile"] or answer.get("status") == "pending" else [])


def exports(api: Api, query: SubjectQuery) -> ReadResult:
    """Fetch the exports that the ledger recorded, and the latest export that was made for this user."""

    def read(**body: Any) -> list[Any]:
        answer = ask(api, "POST /v1/exports/get/", body=body, deadline=query.deadline)
        return [] if answer is None else [answer]

    known = [row for export in sorted(query.ids("export")) for row in read(memory_export_id=export)]
    return ReadResult(known + [row for row in read(filters={"user_id": query.subject}) if row not in known])


def may_be_theirs(row: Row, query: SubjectQuery) -> bool:
    return not row.get("user_id") or query.subject in users_in({"user_id": row["user_id"]})


def result_of(found: list[Row], kind: str, doubt: Doubt | None = None) -> ReadResult:
    return ReadResult(found, [ObjectId(kind, str(row["id"])) for row in found], doubt)


def _listing(api: Api, query: SubjectQuery, *, with_merged: bool) -> list[Row]:
    body: Row = {"filters": {"user_id": query.subject}, "show_expired": True}
    body |= {"include_merged": True} if with_merged else {}
    body |= _ONLY_IDS if query.may_write else {}  # An export and a baseline need the text.
    page_at = partial(page, api, LIST, body=body, deadline=query.deadline)

    def kept_page(number: int) -> Page:
        """Keep an inventory's pages until it is whole, so that a long one goes on after a time-out."""
        pages, name = query.progress.setdefault("inventory", {}), f"{with_merged} {number}"
        if name not in pages:
            rows, *rest = page_at(number)
            pages[name] = [[{key: row.get(key) for key in _ONLY_IDS["fields"]} for row in rows], *rest]
        return Page(*pages[name])

    try:
        found = list(whole_list(kept_page if query.is_inventory and query.may_write else page_at))
    except (ListShifted, httpx.HTTPStatusError):
        query.progress.pop("inventory", None)
        raise
    if not all(may_be_theirs(row, query) for row in found):
        query.progress.pop("inventory", None)
        raise StrangeAnswer(found)  # Other people's ids must not be taken for the subject's.
    return found
