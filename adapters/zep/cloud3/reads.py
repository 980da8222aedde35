"""Reading each place where Zep Cloud 3's API shows a subject's data.

Deleting a user hides what was listed under them, so each class is also read by its remembered ids.
Callers choose thread ids and may reuse one, so a thread counts only while no other user has it.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import httpx

from ...calls import ObjectId
from ...copies import Doubt, ReadResult, SubjectQuery
from ...http.api import Api, ListShifted, StrangeAnswer, having, require_time, rows

Row = dict[str, Any]

GRAPH_PATHS = {"episode": "episodes", "node": "node", "edge": "edge", "observation": "observation"}
ENDED = ("succeeded", "completed", "partial", "failed", "canceled")
_PAGE = 100


class WrongUser(Exception):
    """The URL of one user showed another."""


def project(api: Api, deadline: float | None = None) -> str:
    if not (uuid := api("GET /api/v2/projects/info", deadline=deadline)["project"]["uuid"]):
        raise StrangeAnswer(None)
    return str(uuid)


def thread_page(api: Api, thread: str, deadline: float | None = None, cursor: int = 0) -> Row | None:
    """Return a page of a thread's messages, with its `user_id`, or None if there is no such thread."""
    params = {"limit": _PAGE, "cursor": cursor}
    page = _get(api, "GET /api/v2/threads/{}/messages", thread, query=params, deadline=deadline)
    if page is not None and not {"messages", "total_count", "user_id"} & page.keys():
        raise StrangeAnswer(page)
    return page


@dataclass(frozen=True)
class Reads:
    api: Api
    query: SubjectQuery

    def user(self) -> ReadResult:
        subject = self.query.subject
        if (row := self._get("users/{}", subject)) is not None:
            if having("user_id", [row])[0]["user_id"] != subject:
                raise WrongUser
            return ReadResult([row], [ObjectId("user", subject)])
        project(self.api, self.query.deadline)  # A wrong URL answers 404 too.
        if "/" not in subject:
            return ReadResult()
        # A server that decodes `%2F` before it routes has said nothing about this user.
        everyone = self._numbered("users-ordered", "users", "user_id", "pageNumber", "pageSize")
        return ReadResult([row for row in everyone if row["user_id"] == subject])

    def threads(self) -> ReadResult:
        subject, known = self.query.subject, self.query.ids("thread")
        response = self._send("GET", "users/{}/threads", subject)
        listed = having("thread_id", _list(response.json())) if response else []
        if not all(self._may_be_theirs(row) for row in listed):
            raise StrangeAnswer(listed)
        if not response and (not self.query.ids("user") or any("/" in each for each in known)):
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
        for thread in sorted(self.query.ids("thread")):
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
        found = {row["uuid"]: row for row in self._listing(f"{path}/user", self.query.subject)}
        for uuid in sorted(self.query.ids(kind) - found.keys()):
            row = self._get(f"graph/{path}/{{}}", uuid)
            if row is not None and not self._is_someone_elses(having("uuid", [row])[0].get("thread_id")):
                found[uuid] = row
        return ReadResult(list(found.values()), [ObjectId(kind, uuid) for uuid in found])

    def thread_summaries(self) -> ReadResult:
        found = list(self._listing("thread-summary/user", self.query.subject))
        for thread in sorted(self.query.ids("thread") - {row.get("thread_id") for row in found}):
            row = self._get("threads/{}/summary", thread)
            if row and row.get("summary", True) and not self._is_someone_elses(thread):
                found.append(row)
        return ReadResult(found)

    def clones(self) -> ReadResult:
        found = []
        for kind in ("user", "graph"):
            for name in sorted(self.query.ids(f"{kind}_clone")):
                if (kind, name) == ("user", self.query.subject):
                    continue  # The subject is this clone, which the other classes read.
                record = self._get("users/{}" if kind == "user" else "graph/{}", name)
                lists = (self._listing(f"{path}/{kind}", name) for path in GRAPH_PATHS.values())
                if record is not None or any(itertools.chain.from_iterable(lists)):
                    found.append(ObjectId(f"{kind}_clone", name))
        return ReadResult([obj._asdict() for obj in found], found)

    def batch_items(self) -> ReadResult:
        found = [item for _, theirs, _ in self.open_batches() for item in theirs]
        return ReadResult(found, doubt=Doubt.OTHER_ID if self._has_items_in_reused_threads() else None)

    def _has_items_in_reused_threads(self) -> bool:
        """Whether a batch that was written for the subject names a thread id that has a new owner."""
        for name in self.query.ids("batch"):
            batch = self._get("batches/{}", name)
            if batch is not None and batch.get("status") not in ENDED:
                items = self._cursored("batches/{}/items", "items", "item_id", name)
                threads = self.query.ids("thread") & {item.get("thread_id") for item in items}
                if any(map(self._is_someone_elses, threads)):
                    return True
        return False

    def open_batches(self) -> Iterator[tuple[Row, list[Row], int]]:
        """Yield each unfinished batch that has the subject's items, with those items and the batch's size."""
        try:
            batches = {row["batch_id"]: row for row in self._cursored("batches", "batches", "batch_id")}
        except httpx.HTTPStatusError as error:
            if error.response.status_code != 403:  # Not every plan has batches.
                raise
            batches = {}
        for name in self.query.ids("batch") - batches.keys():
            if (row := self._get("batches/{}", name)) is not None:
                batches[name] = having("batch_id", [row])[0]
        for name, batch in batches.items():
            if batch.get("status") not in ENDED:
                items = list(self._cursored("batches/{}/items", "items", "item_id", name))
                if theirs := [item for item in items if self._names_subject(item)]:
                    yield batch, theirs, len(items)

    def _names_subject(self, item: Row) -> bool:
        if item.get("user_id"):
            return bool(item["user_id"] == self.query.subject)
        return item.get("thread_id") in self.query.ids("thread") and not self._is_someone_elses(
            item["thread_id"]
        )

    def _may_be_theirs(self, row: Row) -> bool:
        return row.get("user_id") in (None, "", self.query.subject)

    def _their_thread(self, thread: str, cursor: int = 0) -> Row | None:
        page = thread_page(self.api, thread, self.query.deadline, cursor)
        return page if page and self._may_be_theirs(page) else None

    def _is_someone_elses(self, thread: str | None) -> bool:
        page = thread_page(self.api, thread, self.query.deadline) if thread else None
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
        params = {"limit": _PAGE}
        while True:
            answer = self._page(path, key, *ids, query=params)
            yield from having(field, _list(answer.get(key)))
            if not answer.get("next_cursor"):
                return
            params["cursor"] = answer["next_cursor"]

    def _page(self, path: str, key: str, *ids: str, query: Row) -> Row:
        """Fetch one page of a listing. Zep may omit an empty list, but then every count must be zero."""
        answer = self._get(path, *ids, query=query)
        if answer is None or (key not in answer and any(answer.values())):
            raise StrangeAnswer(answer)
        return answer

    def _get(self, path: str, *ids: str, query: Row | None = None) -> Row | None:
        return _get(self.api, f"GET /api/v2/{path}", *ids, query=query, deadline=self.query.deadline)

    def _send(self, method: str, path: str, *ids: str, body: Any = None) -> httpx.Response | None:
        return _send(self.api, f"{method} /api/v2/{path}", *ids, body=body, deadline=self.query.deadline)


def _send(api: Api, line: str, *ids: str, deadline: float | None, **parts: Any) -> httpx.Response | None:
    """Send a request and return the response, or None for a 404. Any other failure raises."""
    require_time(deadline)
    response = api.response(line, *ids, deadline=deadline, **parts)
    return None if response.status_code == 404 else response.raise_for_status()


def _get(api: Api, line: str, *ids: str, query: Row | None, deadline: float | None) -> Row | None:
    if not (response := _send(api, line, *ids, query=query, deadline=deadline)):
        return None
    if not isinstance(answer := response.json(), dict):
        raise StrangeAnswer(answer)
    return answer


def _list(answer: Any) -> list[Any]:
    """Return the list in an answer. Go writes an empty list as `null`."""
    return [] if answer is None else rows(answer)
