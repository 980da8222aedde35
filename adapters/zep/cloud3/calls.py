"""Zep Cloud 3's reads, each checked for its form: one object, a page, or a whole listing."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import httpx

from ...copies import SubjectQuery
from ...http.api import Api, ListShifted, StrangeAnswer, having, rows
from ..cloud_common.batches import Batches
from ..cloud_common.paging import Page, every_row
from ..cloud_common.session import PAGE, Row, Session

GRAPH_PATHS = {"episode": "episodes", "node": "node", "edge": "edge", "observation": "observation"}
PROJECT = "GET /api/v2/projects/info"
_MESSAGES = "GET /api/v2/threads/{}/messages"


def project_in(answer: Any) -> str:
    if not (uuid := answer["project"]["uuid"]):
        raise StrangeAnswer(None)
    return str(uuid)


def thread_owner(api: Api, thread: str) -> str | None:
    owner = (api(_MESSAGES, thread, query={"limit": 1}, absent=[404]) or {}).get("user_id")
    return str(owner) if owner else None


class Zep:
    def __init__(self, api: Api, query: SubjectQuery) -> None:
        self.session = Session.of(api.response, query)

    def require_project(self) -> None:
        """Raise unless the URL and key open a project. At a wrong URL, everything is a 404."""
        if (answer := self.session.get_once(PROJECT)) is None:
            raise StrangeAnswer(None)
        project_in(answer)

    def get(self, path: str, *ids: str, query: Row | None = None) -> Row | None:
        return self.session.get(f"GET /api/v2/{path}", *ids, query=query)

    def graph_object(self, kind: str, uuid: str) -> Row | None:
        row = self.get(f"graph/{GRAPH_PATHS[kind]}/{{}}", uuid)
        return None if row is None else having("uuid", [row])[0]

    def remove(self, path: str, name: str) -> None:
        self.session.remove(f"DELETE /api/v2/{path}/{{}}", name)

    def thread_page(self, thread: str, cursor: int | None = None) -> Row | None:
        """Return a page of a thread's messages, with its `user_id`, or None if there is no such thread."""
        query = {"limit": PAGE} if cursor is None else {"limit": PAGE, "cursor": cursor}
        page = self.session.get(_MESSAGES, thread, query=query)
        if page is not None and not {"messages", "total_count", "user_id"} & page.keys():
            raise StrangeAnswer(page)
        return page

    def messages(self, thread: str) -> list[Row]:
        """Return all of a thread's messages, whether Zep reads `cursor` as a page number or as an offset.

        A cursor of 1 tells which: only as an offset does it give a part of the first page again.
        """
        page = self.thread_page(thread)
        seen: dict[str, Row] = {}
        is_offset = False
        for number in itertools.count():
            if page is None:
                break
            listed = {row["uuid"]: row for row in having("uuid", as_list(page.get("messages")))}
            new = listed.keys() - seen.keys()
            is_offset |= number == 1 and 0 < len(new) < len(listed)
            seen.update(listed)
            total = page.get("total_count")
            if total is not None and len(seen) >= total:
                break
            if not new and (number != 1 or not seen):  # Page 1 may be the first page again.
                if total:
                    raise ListShifted
                break
            if (page := self.thread_page(thread, len(seen) if is_offset else number + 1)) is None:
                raise ListShifted
        return list(seen.values())

    def summary(self, thread: str) -> Row | None:
        row = self.get("threads/{}/summary", thread)
        return row if row and row.get("summary", True) else None

    def listing(self, path: str, owner: str, **filters: Any) -> Iterator[Row]:
        """Yield the rows of one of a graph's lists, which has none if the graph is gone."""
        # A stated limit of episodes is cut to 50, and the default is 100.
        body = ({} if path.startswith("episodes") else {"limit": PAGE}) | (
            {"filters": filters} if filters else {}
        )

        def fetch(parameters: Row) -> Page:
            if answer := self.session.ask(f"POST /api/v2/graph/{path}/{{}}", owner, body=body | parameters):
                return Page(having("uuid", as_list(answer.body)), answer.cursor)
            if parameters:
                raise ListShifted
            return Page([])

        return every_row(fetch)

    def all_threads(self, most: int | None) -> list[Row]:
        """Return every thread in the project, or only the first page if there are more than `most`."""
        return self._numbered("threads", "thread_id", {"page_size": PAGE}, "page_number", most)

    def users_like(self, text: str) -> list[Row]:
        return self._numbered("users-ordered", "user_id", {"pageSize": PAGE, "search": text}, "pageNumber")

    def batches(self) -> Batches:
        return Batches(self.session, "batch_id", self._batches, self._items, partial(self.get, "batches/{}"))

    def _batches(self, parameters: Row) -> Page:
        try:
            return self._cursored("batches", "batches", "batch_id", parameters)
        except httpx.HTTPStatusError as error:
            if error.response.status_code != 403:  # Not every plan has batches.
                raise
            return Page([])

    def _items(self, batch: str, parameters: Row) -> Page:
        return self._cursored("batches/{}/items", "items", "item_id", parameters, batch)

    def _cursored(self, path: str, key: str, field: str, parameters: Row, *ids: str) -> Page:
        answer = self._page(path, key, *ids, query={"limit": PAGE, **parameters})
        return Page(having(field, as_list(answer.get(key))), answer.get("next_cursor"))

    def _numbered(self, path: str, field: str, query: Row, number: str, most: int | None = None) -> list[Row]:
        seen: dict[str, Row] = {}
        key, counted = path.removesuffix("-ordered"), None
        for page in itertools.count(1):
            answer = self._page(path, key, query={**query, number: page})
            counted = answer.get("total_count") if counted is None else counted
            before = len(seen)
            seen.update((row[field], row) for row in having(field, as_list(answer.get(key))))
            if most and max(counted or 0, len(seen)) > most:
                return list(seen.values())
            if len(seen) in (before, counted):
                break
        if len(seen) < (counted or 0):
            raise ListShifted
        return list(seen.values())

    def _page(self, path: str, key: str, *ids: str, query: Row) -> Row:
        """Fetch one page of a listing. Zep may omit an empty list, but then every count must be zero."""
        answer = self.get(path, *ids, query=query)
        if answer is None or (key not in answer and any(answer.values())):
            raise StrangeAnswer(answer)
        return answer


def as_list(answer: Any) -> list[Any]:
    """Return the list in an answer. Go writes an empty list as `null`."""
    return [] if answer is None else rows(answer)
