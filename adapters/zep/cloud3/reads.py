"""Reading Zep Cloud 3: each place where its API shows a subject's data.

A missing user hides what was listed under them, so each class is also read by the ids that are
remembered. Callers choose thread ids, and may reuse one: a thread counts only while nobody else has it.
"""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import httpx

from ...calls import ObjectId
from ...copies import ReadResult, SubjectQuery
from ...http.api import Api, StrangeAnswer, having, rows

Row = dict[str, Any]

GRAPH_PATHS = {"episode": "episodes", "node": "node", "edge": "edge", "observation": "observation"}
ENDED = ("succeeded", "completed", "partial", "failed", "canceled")
_PAGE = 100
_OVERTIME = 2.0


class ListShifted(Exception):
    """Fewer rows were seen than the store counted, or its pages went round in a circle."""


class WrongUser(Exception):
    """The URL of one user showed another."""


def project(api: Api, deadline: float | None = None) -> str:
    if not (uuid := api("GET /api/v2/projects/info", deadline=deadline)["project"]["uuid"]):
        raise StrangeAnswer(None)
    return str(uuid)


def thread_page(api: Api, thread: str, deadline: float | None = None, cursor: int = 0) -> Row | None:
    """Some of its messages, and its `user_id`. None if there is no such thread."""
    query = {"limit": _PAGE, "cursor": cursor}
    page = _get(api, "GET /api/v2/threads/{}/messages", thread, query=query, deadline=deadline)
    if page is not None and not {"messages", "total_count", "user_id"} & page.keys():
        raise StrangeAnswer(page)
    return page


@dataclass(frozen=True)
class Reads:
    api: Api
    search: SubjectQuery

    def user(self) -> ReadResult:
        subject = self.search.subject
        if (row := self._get("users/{}", subject)) is not None:
            if having("user_id", [row])[0]["user_id"] != subject:
                raise WrongUser
            return ReadResult([row], [ObjectId("user", subject)])
        project(self.api, self.search.deadline)  # A wrong URL answers 404 too.
        if "/" not in subject:
            return ReadResult()
        # A server that decodes `%2F` before it routes has said nothing about this user.
        everyone = self._numbered("users-ordered", "users", "user_id", "pageNumber", "pageSize")
        return ReadResult([row for row in everyone if row["user_id"] == subject])

    def threads(self) -> ReadResult:
        subject, known = self.search.subject, self.search.ids("thread")
        response = self._send("GET", "users/{}/threads", subject)
        listed = having("thread_id", _list(response.json())) if response else []
        if not all(self._may_be_theirs(row) for row in listed):
            raise StrangeAnswer(listed)
        if not response and (not self.search.ids("user") or any("/" in each for each in known)):
            # The user went before any inventory, or a 404 for a thread would prove nothing.
            every = self._numbered("threads", "threads", "thread_id", "page_number", "page_size")
            listed = [row for row in every if row.get("user_id") == subject]
        ids = {row["thread_id"] for row in listed}
        ids |= {thread for thread in known - ids if self._their_thread(thread)}
        return ReadResult(
            [{"thread_id": each} for each in sorted(ids)], [ObjectId("thread", each) for each in ids]
        )

    def messages(self) -> ReadResult:
        found: dict[str, Row] = {}
        for thread in sorted(self.search.ids("thread")):
            seen: dict[str, Row] = {}
            while page := self._their_thread(thread, len(seen)):
                before = len(seen)
                seen.update((row["uuid"], row) for row in having("uuid", _list(page.get("messages"))))
                if "total_count" in page and len(seen) >= page["total_count"]:
                    break
                if len(seen) == before:
                    if page.get("total_count"):
                        raise ListShifted
                    break
            found.update(seen)
        return ReadResult(list(found.values()), [ObjectId("episode", uuid) for uuid in found])

    def graph(self, kind: str) -> ReadResult:
        path = GRAPH_PATHS[kind]
        found = {row["uuid"]: row for row in self._listing(f"{path}/user", self.search.subject)}
        for uuid in sorted(self.search.ids(kind) - found.keys()):
            row = self._get(f"graph/{path}/{{}}", uuid)
            if row is not None and not self._is_anothers(having("uuid", [row])[0].get("thread_id")):
                found[uuid] = row
        return ReadResult(list(found.values()), [ObjectId(kind, uuid) for uuid in found])

    def thread_summaries(self) -> ReadResult:
        found = list(self._listing("thread-summary/user", self.search.subject))
        for thread in sorted(self.search.ids("thread") - {row.get("thread_id") for row in found}):
            row = self._get("threads/{}/summary", thread)
            if row and row.get("summary", True) and not self._is_anothers(thread):
                found.append(row)
        return ReadResult(found)

    def clones(self) -> ReadResult:
        found = []
        for kind in ("user", "graph"):
            for name in sorted(self.search.ids(f"{kind}_clone")):
                if (kind, name) == ("user", self.search.subject):
                    continue  # They are the clone.
                record = self._get("users/{}" if kind == "user" else "graph/{}", name)
                lists = (self._listing(f"{path}/{kind}", name) for path in GRAPH_PATHS.values())
                if record is not None or any(itertools.chain.from_iterable(lists)):
                    found.append(ObjectId(f"{kind}_clone", name))
        return ReadResult([ref._asdict() for ref in found], found)

    def batch_items(self) -> ReadResult:
        return ReadResult([item for _, theirs, _ in self.open_batches() for item in theirs])

    def open_batches(self) -> Iterator[tuple[Row, list[Row], int]]:
        """Each batch that has yet to ingest items of theirs, with those, and how many it has in all."""
        try:
            batches = {row["batch_id"]: row for row in self._cursored("batches", "batches", "batch_id")}
        except httpx.HTTPStatusError as error:
            if error.response.status_code != 403:  # Not every plan has batches.
                raise
            batches = {}
        for name in self.search.ids("batch") - batches.keys():
            if (row := self._get("batches/{}", name)) is not None:
                batches[name] = having("batch_id", [row])[0]
        for name, batch in batches.items():
            if batch.get("status") not in ENDED:
                items = list(self._cursored("batches/{}/items", "items", "item_id", name))
                if theirs := [item for item in items if self._names_them(item)]:
                    yield batch, theirs, len(items)

    def _names_them(self, item: Row) -> bool:
        if item.get("user_id"):
            return bool(item["user_id"] == self.search.subject)
        return item.get("thread_id") in self.search.ids("thread") and not self._is_anothers(item["thread_id"])

    def _may_be_theirs(self, row: Row) -> bool:
        return row.get("user_id") in (None, "", self.search.subject)

    def _their_thread(self, thread: str, cursor: int = 0) -> Row | None:
        page = thread_page(self.api, thread, self.search.deadline, cursor)
        return page if page and self._may_be_theirs(page) else None

    def _is_anothers(self, thread: str | None) -> bool:
        page = thread_page(self.api, thread, self.search.deadline) if thread else None
        return page is not None and not self._may_be_theirs(page)

    def _listing(self, path: str, owner: str) -> Iterator[Row]:
        body: Row = {"limit": _PAGE}
        cursors = set()
        while response := self._send("POST", f"graph/{path}/{{}}", owner, body=body):
            yield from having("uuid", _list(response.json()))
            if not (cursor := response.headers.get("zep-next-cursor")):
                return
            if cursor in cursors:
                break
            cursors.add(cursor)
            body["cursor"] = cursor
        if cursors:
            raise ListShifted

    def _numbered(self, path: str, key: str, field: str, number: str, size: str) -> list[Row]:
        seen: dict[str, Row] = {}
        counted = None
        for page in itertools.count(1):
            answer = self._page(path, key, query={number: page, size: _PAGE})
            counted = answer.get("total_count") if counted is None else counted
            before = len(seen)
            seen.update((row[field], row) for row in having(field, _list(answer.get(key))))
            if len(seen) in (before, counted):
                break
        if len(seen) < (counted or 0):
            raise ListShifted
        return list(seen.values())

    def _cursored(self, path: str, key: str, field: str, *ids: str) -> Iterator[Row]:
        query = {"limit": _PAGE}
        while True:
            answer = self._page(path, key, *ids, query=query)
            yield from having(field, _list(answer.get(key)))
            if not answer.get("next_cursor"):
                return
            query["cursor"] = answer["next_cursor"]

    def _page(self, path: str, key: str, *ids: str, query: Row) -> Row:
        """Zep may leave an empty list out, and then has only counts to show."""
        answer = self._get(path, *ids, query=query)
        if answer is None or (key not in answer and any(answer.values())):
            raise StrangeAnswer(answer)
        return answer

    def _get(self, path: str, *ids: str, query: Row | None = None) -> Row | None:
        return _get(self.api, f"GET /api/v2/{path}", *ids, query=query, deadline=self.search.deadline)

    def _send(self, method: str, path: str, *ids: str, body: Any = None) -> httpx.Response | None:
        return _send(self.api, f"{method} /api/v2/{path}", *ids, body=body, deadline=self.search.deadline)


def _send(api: Api, line: str, *ids: str, deadline: float | None, **parts: Any) -> httpx.Response | None:
    """None for a 404, and for nothing else."""
    if deadline is not None and time.monotonic() > deadline + _OVERTIME:
        raise TimeoutError
    response = api.response(line, *ids, deadline=deadline, **parts)
    return None if response.status_code == 404 else response.raise_for_status()


def _get(api: Api, line: str, *ids: str, query: Row | None, deadline: float | None) -> Row | None:
    if not (response := _send(api, line, *ids, query=query, deadline=deadline)):
        return None
    if not isinstance(answer := response.json(), dict):
        raise StrangeAnswer(answer)
    return answer


def _list(answer: Any) -> list[Any]:
    """Go writes an empty list as `null`."""
    return [] if answer is None else rows(answer)
