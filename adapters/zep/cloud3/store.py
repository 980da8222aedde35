"""Zep Cloud 3, and the `Zep` and `AsyncZep` of zep-cloud 3."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...calls import Call, FieldValue, ObjectId, Outcome, Status
from ...copies import CopyClass, ReadResult, SubjectQuery
from ...http.api import read_or_doubt
from ...http.routes import Reading, RouteTable
from ...http.store import RoutedStore
from ...rights.scopes import ScopeCopies, ScopeQuery
from ...store import NOT_COVERED, Owners
from .. import sdk
from ..cloud_common.batches import ENDED
from ..cloud_common.episodes import MEMORY_NOT_COVERED, memory_copies, refusal
from ..cloud_common.scoped import GRAPH, THREAD
from ..cloud_common.session import copy_classes
from ..read_rules import CLOUD3_READS
from .calls import PROJECT, Zep, project_in, thread_owner
from .episodes import Episodes3
from .reads import Holdings
from .routes import CLONE, PROCESS_BATCH, ROUTES
from .scoped import Graph3, Thread3, scopes_in

_PROGRESS = {
    "task": "GET /api/v2/tasks/{}",
    "batch": "GET /api/v2/batches/{}",
    "episode": "GET /api/v2/graph/episodes/{}",
}
_DELETE_CLONES = "A clone may hold other people's data by now. Delete that user or graph, then recheck"
_DELETE_BATCH = "A batch is running, or has other people's items. Delete it or let it end, then forget again"


class ZepCloud3(RoutedStore):
    kind = "zep-cloud"
    derives = True
    routes, read_rules = RouteTable(ROUTES, scopes=scopes_in), CLOUD3_READS
    settle_after = 300
    queues = multi_tenant = True
    not_covered = (
        *NOT_COVERED,
        "shared_graphs",
        "clones_made_outside_quietus",
        "per_user_settings",
        "task_and_batch_records",
        "batches_that_the_key_cannot_list",
        "unlisted_rows_that_came_back",
        "threads_left_by_earlier_deletes",
    )
    memory_kinds = ("episode",)
    memory_not_covered = MEMORY_NOT_COVERED
    credentials = staticmethod(sdk.credentials)

    def project(self) -> str:
        return project_in(self.api(PROJECT))

    def add(self, text: Any, subject: str, **options: Any) -> Any:
        if self.api("GET /api/v2/users/{}", subject, absent=[404]) is None:
            # A 400 or 409 means that another call has just made the user. If none has, the add fails.
            self.api("POST /api/v2/users", body={"user_id": subject}, absent=[400, 409])
        kind, data = ("text", text) if isinstance(text, str) else ("json", json.dumps(text))
        return self.api("POST /api/v2/graph", body={"type": kind, **options, "data": data, **_only(subject)})

    def search(self, query: Any, subject: str, **options: Any) -> Any:
        body = {**options, "query": query, **_only(subject)}
        return self.api("POST /api/v2/graph/search", body=body, absent=[404]) or {"edges": []}

    def succeeded(self, call: Call, answer: Any) -> Outcome:
        if not isinstance(reading := call.reading, Reading):
            return _queued(answer, (ObjectId("episode", answer["uuid"]),) if _has(answer, "uuid") else ())
        made = tuple(obj for obj in reading.object_ids(reading.route.makes, answer) if obj.id)
        if reading.route is PROCESS_BATCH:
            return Outcome(Status.ACCEPTED, task=json.dumps([["batch", reading.path["batch_id"]]]))
        return _queued(answer, made) if reading.route.queued else Outcome(Status.APPLIED, made or None)

    def outcome(self, call: Call, answer: Any) -> Outcome:
        return _with_possible_clone(call, super().outcome(call, answer))

    def failure(self, call: Call, error: BaseException) -> Outcome:
        return refusal(error) or _with_possible_clone(call, super().failure(call, error))

    def follow(self, task: str) -> Outcome:
        states = []
        for kind, name in reversed(json.loads(task)):  # The last is the likeliest to be running.
            row = self.api(_PROGRESS[kind], name, absent=[404]) or {}
            states.append("succeeded" if row.get("processed") is True else row.get("status"))
            if states[-1] not in ENDED:
                return Outcome(Status.ACCEPTED, task=task)
        if set(states) <= {"succeeded", "completed"}:
            return Outcome(Status.APPLIED)
        return Outcome(Status.INDETERMINATE, error="task_failed", ended=True)

    def owners(self, objects: Collection[ObjectId]) -> Owners:
        """Find owners through threads. Zep names no owner of a node, an edge or a threadless episode."""
        found: dict[ObjectId, str | None] = {}
        for obj in objects:
            thread = obj.id if obj.kind == "thread" else None
            if obj.kind == "episode":
                thread = (self.api(_PROGRESS["episode"], obj.id, absent=[404]) or {}).get("thread_id")
            if thread and (owner := thread_owner(self.api, thread)):
                found[obj] = owner
            elif obj.kind == "graph_clone":
                found[obj] = None
        return found

    def delete(self, query: SubjectQuery) -> Outcome:
        session = Zep(self.api, query).session
        session.begin_erasure()
        session.remove_user("DELETE /api/v2/users/{}", query.subject)
        return Outcome(Status.APPLIED)

    def copies(self) -> Sequence[CopyClass]:
        def find(reader: Callable[[Holdings], ReadResult]) -> Callable[[SubjectQuery], ReadResult]:
            return lambda query: read_or_doubt(partial(reader, Holdings(self.api, query)))

        def purge(remove: Callable[[Holdings], None]) -> Callable[[SubjectQuery], None]:
            return lambda query: remove(Holdings(self.api, query))

        def graph(kind: str, *, deletable: bool = True) -> CopyClass:
            remove = purge(partial(Holdings.purge_graph, kind=kind)) if deletable else None
            return CopyClass(f"{kind}s", find(partial(Holdings.graph, kind=kind)), remove, gives_ids=True)

        after = partial(CopyClass, after_only=True)
        classes = [
            CopyClass("user", find(Holdings.user), gives_ids=True),
            CopyClass("threads", find(Holdings.threads), purge(Holdings.purge_threads), gives_ids=True),
            after("messages", find(Holdings.messages)),
            graph("episode"),
            graph("edge"),
            graph("node"),
            graph("observation", deletable=False),
            after("thread_summaries", find(Holdings.thread_summaries)),
            after(
                "batch_items", find(Holdings.batch_items), purge(Holdings.purge_drafts), remedy=_DELETE_BATCH
            ),
            after("clones", find(Holdings.clones), remedy=_DELETE_CLONES),
        ]
        return copy_classes(lambda query: Zep(self.api, query).session, classes)

    def scopes_of_add(self, options: Mapping[str, Any]) -> tuple[FieldValue, ...]:
        return ()

    def scope_copies(self, scope: ScopeQuery) -> ScopeCopies:
        if scope.field == THREAD:
            return Thread3(self.api, scope).copies()
        return Graph3(self.api, scope).copies() if scope.field == GRAPH else super().scope_copies(scope)

    def delete_memories(self, query: SubjectQuery) -> Outcome:
        Episodes3(self.api, query).delete_episodes()
        return Outcome(Status.APPLIED)

    def memory_copies(self) -> Sequence[CopyClass]:
        return memory_copies(partial(Episodes3, self.api), Episodes3.traced_classes)


def under_sdk(client: Any) -> ZepCloud3:
    return sdk.store_under(client, ZepCloud3)


def _only(subject: str) -> dict[str, str | None]:
    return {"user_id": subject, "graph_id": None}


def _has(answer: Any, key: str) -> bool:
    return isinstance(answer, dict) and bool(answer.get(key))


def _queued(answer: Any, made: tuple[ObjectId, ...]) -> Outcome:
    """Return the outcome of a queued write, which is followed by its task or else by its episodes."""
    parts = answer if isinstance(answer, list) else [answer]
    tasks = dict.fromkeys(ObjectId("task", part["task_id"]) for part in parts if _has(part, "task_id"))
    awaited = list(tasks) or [obj for obj in made if obj.kind == "episode"]
    return Outcome(Status.ACCEPTED, made or None, task=json.dumps(awaited) if awaited else None)


def _with_possible_clone(call: Call, outcome: Outcome) -> Outcome:
    """Add the clone's id to an indeterminate outcome.

    The clone may exist, and only the ledger can lead an erasure to it.
    """
    reading = call.reading
    if outcome.status is Status.INDETERMINATE and isinstance(reading, Reading) and reading.route is CLONE:
        return replace(outcome, objects=tuple(obj for obj in reading.object_ids(CLONE.makes) if obj.id))
    return outcome
