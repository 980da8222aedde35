"""Zep Cloud 4's calls, each checked for its form: one object, or the pages of a listing."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx
import jmespath
from tenacity import Retrying, retry_if_result, stop_after_delay, wait_exponential

from ...calls import ObjectId
from ...copies import OutOfTime, SubjectQuery
from ...http.api import Api, StrangeAnswer, answer_in, rows
from ..cloud_common.batches import Batches
from ..cloud_common.paging import Page, every_row
from ..cloud_common.session import PAGE, Row, Session


@dataclass(frozen=True)
class ChildKind:
    """A kind of object inside a thread or a graph. Its ids are `PARENT/UUID`, since its URL needs both."""

    kind: str
    parent: str
    segment: str
    addressable: bool = True
    deletable: bool = False

    @property
    def path(self) -> str:
        return f"{self.parent}s/{{}}/{self.segment}"

    def object_id(self, parent: str, key: str) -> ObjectId:
        return ObjectId(self.kind, f"{parent}/{key}")


CHILD_KINDS = {
    "messages": ChildKind("message", "thread", "messages"),
    "episodes": ChildKind("episode", "graph", "episodes", deletable=True),
    "nodes": ChildKind("node", "graph", "nodes", deletable=True),
    "edges": ChildKind("edge", "graph", "edges", deletable=True),
    "hyperedges": ChildKind("hyperedge", "graph", "hyperedges", deletable=True),
    "observations": ChildKind("observation", "graph", "observations"),
    "thread_summaries": ChildKind("thread_summary", "graph", "thread-summaries", addressable=False),
    "document_summaries": ChildKind("document_summary", "graph", "document-summaries", addressable=False),
}
TASK_ENDS = {"succeeded", "partial", "failed"}
_LONGEST_POLL = 0.5
_POLLS = wait_exponential(0.05, max=_LONGEST_POLL)
_PATHS = {child.kind: child.path for child in CHILD_KINDS.values()}


def name_of(user: Row) -> str:
    """Return a user's subject id: the id that the caller gave, or else the user's UUID."""
    return str(user.get("user_id") or user["uuid"])


def task_of(answer: Any) -> str | None:
    task = jmespath.search("task.uuid", answer)
    return str(task) if task else None


def send(api: Api, line: str, *ids: str, **parts: Any) -> httpx.Response:
    method, path = line.split()
    keyed = api.with_headers({**api.headers, "idempotency-key": str(uuid.uuid4())})
    return keyed.response(f"{method} /api/v4/{path}", *ids, **parts)


class Lookups:
    """Reads single objects. `fetch` returns an answer, or None for a 404."""

    def __init__(self, fetch: Callable[..., Row | None]) -> None:
        self._fetch = fetch

    @classmethod
    def through(cls, api: Api) -> "Lookups":
        """Return lookups for use outside an erasure, which remember nothing."""

        def fetch(line: str, *ids: str, body: Any = None) -> Any:
            response = send(api, line, *ids, body=body)
            return None if response.status_code == 404 else answer_in(response) or {}

        return cls(fetch)

    def get(self, kind: str, key: str) -> Row | None:
        """Fetch one row, or return None for a 404. An empty success proves nothing, so it raises."""
        answer = self._fetch(f"GET {_path(kind)}", *_ids(kind, key))
        return None if answer is None else checked(answer)

    def users_matching(self, subject: str) -> list[Row]:
        """Return the users that have this id or this UUID."""
        if (by_id := self._fetch("POST users/lookup", body={"user_id": subject})) is not None:
            return [checked(by_id)]
        return list(filter(None, [self.get("user", subject) if _is_uuid(subject) else None]))

    def user_named(self, subject: str) -> Row | None:
        return next((user for user in self.users_matching(subject) if name_of(user) == subject), None)

    def owner(self, row: Row) -> str | None:
        """Return the subject who owns a thread or a graph, if it has a user who still exists."""
        user = self.get("user", row["user_uuid"]) if row.get("user_uuid") else None
        return name_of(user) if user else None


class Zep(Lookups):
    """One query's calls, which go through its session."""

    def __init__(self, api: Api, query: SubjectQuery) -> None:
        self.session = Session.of(partial(send, api), query)
        super().__init__(self.session.get)

    def project(self) -> Row:
        """Return the project, or raise. At a wrong URL, everything is a 404."""
        return checked(self.session.get_once("GET project"))

    @property
    def deletes(self) -> list[str]:
        """The tasks of `remove` that have not been seen to end."""
        return list(self.session.progress.get("tasks", ()))

    def remove(self, kind: str, key: str) -> None:
        if task := task_of(self.session.remove(f"DELETE {_path(kind)}", *_ids(kind, key))):
            self.session.progress.setdefault("tasks", []).append(task)

    def await_deletes(self) -> None:
        """Wait for `remove`'s tasks, since Zep may hide what it has not deleted yet. Or raise `OutOfTime`."""

        def any_runs() -> bool:
            tasks = self.session.progress.get("tasks", [])
            while tasks:
                task = self.session.get_afresh("GET tasks/{}", tasks[0])
                if task is not None and required(task, "status") not in TASK_ENDS:
                    return True
                del tasks[0]
            return False

        stop = stop_after_delay(self.session.deadline - time.monotonic() - _LONGEST_POLL)
        retrying = Retrying(
            retry=retry_if_result(bool), wait=_POLLS, stop=stop, retry_error_callback=lambda _: True
        )
        if retrying(any_runs):
            raise OutOfTime

    def is_running(self, tasks: Sequence[str]) -> bool:
        states = (required(self.session.get("GET tasks/{}", key), "status") for key in reversed(tasks))
        return any(state not in TASK_ENDS for state in states)

    def threads(self, user: str) -> Iterator[Row]:
        listed = every_row(lambda parameters: self._page("GET threads", {"user_uuid": user, **parameters}))
        return (row for row in listed if required(row, "user_uuid") == user)

    def children(self, child: ChildKind, parent: str, **filters: Any) -> dict[str, Row]:
        """Return the rows of one kind in a thread or a graph, by their `PARENT/UUID`."""
        line = f"GET {child.path}" if child.parent == "thread" else f"POST {child.path}/list"
        listed = every_row(lambda parameters: self._page(line, parameters, parent, filters=filters))
        return {f"{parent}/{row['uuid']}": row for row in listed}

    def flagged_episodes(self, graph: str) -> set[str]:
        """Return the ids of the episodes that broke the graph's content policy, and that Zep now hides."""
        if self.project().get("include_policy_violating_episodes"):
            return set()
        line = "POST graphs/{}/content-policy/events/list"
        try:
            events = list(every_row(lambda parameters: self._page(line, parameters, graph, "episode_uuid")))
        except httpx.HTTPStatusError as error:
            if error.response.status_code != 403:  # Not every plan has content policies.
                raise
            return set()
        return {f"{graph}/{event['episode_uuid']}" for event in events}

    def batches(self) -> Batches:
        def items(batch: str, parameters: Row) -> Page:
            return self._page("GET batches/{}/items", parameters, batch)

        get = partial(self.session.get, "GET batches/{}")
        return Batches(self.session, "uuid", partial(self._page, "GET batches"), items, get)

    def _page(
        self,
        line: str,
        parameters: Row,
        parent: str | None = None,
        field: str = "uuid",
        filters: Row | None = None,
    ) -> Page:
        body = ({"filters": filters} if filters else {}) if line.startswith("POST") else None
        ids = [parent] if parent else []
        page = self.session.get(line, *ids, query={**parameters, "page_size": PAGE}, body=body)
        if page is None and (parent or "user_uuid" in parameters) and "cursor" not in parameters:
            return Page([])  # Its parent is gone.
        # An empty page may leave its items out, and most pages have no `total_size`.
        if page is None or ("items" not in page and any(page[key] for key in page.keys() - {"next_cursor"})):
            raise StrangeAnswer(page)
        items = [] if page.get("items") is None else rows(page, "items")
        return Page([checked(each, field) for each in items], page.get("next_cursor"))


def checked(answer: Any, field: str = "uuid") -> Row:
    required(answer, field)
    return dict(answer)


def required(answer: Any, field: str) -> str:
    if not isinstance(answer, dict) or not answer.get(field):
        raise StrangeAnswer(answer)
    return str(answer[field])


def _path(kind: str) -> str:
    return f"{_PATHS.get(kind, kind + 's')}/{{}}"


def _ids(kind: str, key: str) -> list[str]:
    return key.split("/", 1) if kind in _PATHS else [key]


def _is_uuid(text: str) -> bool:
    try:
        uuid.UUID(text)
    except ValueError:
        return False
    return True
