"""Reading a subject back from Zep Cloud 4: by its user, and by every UUID that it is known to have had."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import httpx

from ...calls import ObjectId
from ...copies import ReadResult, SubjectQuery
from ...http.api import Api, StrangeAnswer, rows

Row = dict[str, Any]

_PAGE = 100
_ABSENT = object()
_ENDED = ("succeeded", "partial", "failed", "skipped", "canceled")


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


def name_of(user: Row) -> str:
    """Return a user's subject id: the id that the caller gave, or else the user's UUID."""
    return str(user.get("user_id") or user["uuid"])


class Zep:
    """Quietus's own calls to Zep Cloud 4, under one deadline."""

    def __init__(self, api: Api, deadline: float | None = None) -> None:
        self._api, self._deadline = api, deadline

    def __call__(self, line: str, *ids: str, **options: Any) -> Any:
        method, path = line.split()
        api = self._api.with_headers({**self._api.headers, "idempotency-key": str(uuid.uuid4())})
        return api(f"{method} /api/v4/{path}", *ids, deadline=self._deadline, **options)

    def project(self) -> str:
        return str(_row(self("GET project"))["uuid"])

    def one(self, line: str, *ids: str, **options: Any) -> Row | None:
        """Fetch one row, or return None for a 404. An empty success proves nothing, so it raises."""
        answer = self._unless_absent(line, *ids, **options)
        return None if answer is _ABSENT else _row(answer)

    def get(self, kind: str, key: str) -> Row | None:
        return self.one(f"GET {kind}s/{{}}", key)

    def pages(self, line: str, *ids: str, **query: str) -> Iterator[Row]:
        body: Row | None = {} if line.startswith("POST") else None
        cursors: set[str] = set()
        while True:
            page = self._unless_absent(line, *ids, query={**query, "page_size": _PAGE}, body=body)
            if page is _ABSENT and (ids or query) and not cursors:
                return  # Its parent is gone.
            # An empty page may leave its items out.
            if not isinstance(page, dict) or ("items" not in page and page.get("total_size") != 0):
                raise StrangeAnswer(None if page is _ABSENT else page)
            yield from map(_row, [] if page.get("items") is None else rows(page, "items"))
            if not (cursor := page.get("next_cursor")):
                return
            if cursor in cursors:
                raise StrangeAnswer(None)
            cursors.add(cursor)
            query["cursor"] = cursor

    def users_matching(self, subject: str) -> list[Row]:
        """Return the users that have this id or this UUID."""
        by_id = self.one("POST users/lookup", body={"user_id": subject})
        return list(filter(None, [by_id or (self.get("user", subject) if _is_uuid(subject) else None)]))

    def owner(self, row: Row) -> str | None:
        """Return the subject who owns a thread or a graph, if it has a user who still exists."""
        user = self.get("user", row["user_uuid"]) if row.get("user_uuid") else None
        return name_of(user) if user else None

    def _unless_absent(self, line: str, *ids: str, **options: Any) -> Any:
        try:
            return self(line, *ids, **options)
        except httpx.HTTPStatusError as error:
            if error.response.status_code != 404:
                raise
            return _ABSENT


class Holdings:
    """Reads one subject's data, with one method for each copy class."""

    def __init__(self, api: Api, query: SubjectQuery) -> None:
        self.zep, self._query, self._subject = Zep(api, query.deadline), query, query.subject

    def users(self) -> ReadResult:
        """Read the subject's users. One that matches by UUID but has another id is counted, not deleted."""
        self.zep.project()  # At a wrong URL, everything is a 404.
        found = {user["uuid"]: user for user in self.zep.users_matching(self._subject)}
        for key in self._query.ids("user") - found.keys():
            if (user := self.zep.get("user", key)) and name_of(user) == self._subject:
                found[key] = user
        own = [ObjectId("user", key) for key, user in found.items() if name_of(user) == self._subject]
        return ReadResult(list(found.values()), own)

    def threads(self) -> ReadResult:
        listed = (
            row
            for user in self._parents("user")
            for row in self.zep.pages("GET threads", user_uuid=user)
            if _required(row, "user_uuid") == user
        )
        found = {row["uuid"]: row for row in listed}
        for key in self._query.ids("thread") - found.keys():
            if row := self.zep.get("thread", key):
                found[key] = row
        return self._owned("thread", found)

    def graphs(self) -> ReadResult:
        """Read the user's own graph, and its clones."""
        users = [user for user in self.users().rows if name_of(user) == self._subject]
        keys = {_required(row, "graph_uuid") for row in users}
        keys |= {row["graph_uuid"] for row in self.threads().rows if row.get("graph_uuid")}
        # A graph's contents may be readable though the graph itself is not.
        self._query.known.update(ObjectId("graph", key) for key in keys)
        found = {key: self.zep.get("graph", key) for key in self._query.ids("graph")}
        return self._owned("graph", {key: row for key, row in found.items() if row})

    def children(self, child: ChildKind) -> ReadResult:
        listing = f"GET {child.path}" if child.parent == "thread" else f"POST {child.path}/list"
        parents = self._parents(child.parent)
        found = {
            child.object_id(key, row["uuid"]): row for key in parents for row in self.zep.pages(listing, key)
        }
        for remembered in self._query.ids(child.kind) if child.addressable else ():
            parent, _, key = remembered.partition("/")
            unlisted = parent in parents and child.object_id(parent, key) not in found
            if unlisted and (row := self.zep.one(f"GET {child.path}/{{}}", parent, key)):
                found[child.object_id(parent, key)] = row
        return ReadResult(list(found.values()), list(found))

    def batch_items(self) -> ReadResult:
        """Read the subject's batch items that are waiting to be ingested."""
        waiting = [
            item
            for batch in self.zep.pages("GET batches")
            if batch.get("status") not in _ENDED
            for item in self.zep.pages("GET batches/{}/items", batch["uuid"])
            if any(
                ObjectId(kind, item.get(f"{kind}_uuid", "")) in self._query.known
                for kind in ("user", "thread", "graph")
            )
        ]
        return ReadResult(waiting)

    def _owned(self, kind: str, found: dict[str, Row]) -> ReadResult:
        """Count every row, but return only the ids of rows that no other user owns, which may be deleted."""
        own = [
            ObjectId(kind, key) for key, row in found.items() if self.zep.owner(row) in (None, self._subject)
        ]
        return ReadResult(list(found.values()), own)

    def _parents(self, kind: str) -> set[str]:
        """Return the remembered ids of a kind, present or gone, except any that another user now owns."""
        owner = name_of if kind == "user" else self.zep.owner
        return {
            key
            for key in self._query.ids(kind)
            if not (row := self.zep.get(kind, key)) or owner(row) in (None, self._subject)
        }


def _row(answer: Any) -> Row:
    _required(answer, "uuid")
    return dict(answer)


def _required(answer: Any, field: str) -> str:
    if not isinstance(answer, dict) or not answer.get(field):
        raise StrangeAnswer(answer)
    return str(answer[field])


def _is_uuid(text: str) -> bool:
    try:
        uuid.UUID(text)
    except ValueError:
        return False
    return True
