"""Zep Cloud 4, and zep-cloud 4's `Zep` and `AsyncZep`. The server mints every id but the user's own."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import jmespath

from ...calls import Call, Effect, ObjectId, Outcome, Status
from ...copies import CopyClass, ReadResult, SubjectQuery
from ...http.api import Api, answer_in, read_or_doubt
from ...http.routes import Reading, RouteTable
from ...http.sdk import Slot
from ...http.store import RoutedStore
from ...rights.scopes import ScopeCopies, ScopeQuery
from ...store import NOT_COVERED, Owners
from .. import sdk
from ..cloud_common.episodes import MEMORY_NOT_COVERED, memory_copies, refusal
from ..cloud_common.scoped import GRAPH, THREAD
from ..cloud_common.session import Row, copy_classes
from ..read_rules import CLOUD4_READS
from .calls import CHILD_KINDS, TASK_ENDS, ChildKind, Lookups, Zep, checked, name_of, required, send, task_of
from .episodes import Episodes4, unreadable
from .reads import SHOW_HIDDEN, Holdings
from .routes import ROUTES
from .scoped import Graph4, Thread4, is_minted, scopes_in

_OWN_ADD_MAKES = {
    "graph": "[episode.graph_uuid]",
    "thread": "messages[].thread_uuid",
    "episode": "[episode][?graph_uuid && uuid].join('/', [graph_uuid, uuid])",
    "message": "messages[?thread_uuid && uuid].join('/', [thread_uuid, uuid])",
}
_DELETE_THE_BATCH = "a batch that is not yet ingested has items of this subject. Delete it, then recheck"


class ZepCloud4(RoutedStore):
    kind = "zep-cloud"
    derives = True
    routes, read_rules = RouteTable(ROUTES, idempotent=True, scopes=scopes_in), CLOUD4_READS
    settle_after = 300
    queues = multi_tenant = True
    delete_leaves_copies = True  # So the ledger keeps a delete's task, and every later receipt waits for it.
    not_covered = (
        *NOT_COVERED,
        "shared_graphs",
        "unrecorded_clones",
        "finished_batches",
        "user_groups",
        "agent_traces_and_skills",
        "debug_logs",
        "episodes_hidden_by_content_policy",
        "unlisted_rows_that_came_back",
    )
    memory_kinds = ("episode", "message")
    memory_not_covered = MEMORY_NOT_COVERED
    credentials = staticmethod(sdk.credentials)

    def __init__(self, api: Api, slots: Sequence[Slot] = ()) -> None:
        super().__init__(api, slots)
        self._deleting: dict[str, str] = {}
        """The tasks of each delete whose receipt is still being made, by the user's UUID."""

    def project(self) -> str:
        return required(self._call("GET project"), "uuid")

    def add(self, text: Any, subject: str, **options: Any) -> Any:
        """Add text as an episode, or messages as a new thread."""
        zep, user = self._call, self._user(subject) or self._create(subject)
        if isinstance(text, str):
            body = {"type": "text", **options, "data": text}
            return zep("POST graphs/{}/episodes", user["graph_uuid"], body=body)
        thread = zep("POST threads", body={"user_uuid": user["uuid"]})
        messages = [text] if isinstance(text, dict) else text
        return zep("POST threads/{}/messages", thread["uuid"], body={**options, "messages": messages})

    def add_verbatim(self, text: str, subject: str) -> Any:
        return self.add([{"role": "user", "content": text}], subject)

    def search(self, query: Any, subject: str, **options: Any) -> Any:
        if not (user := self._user(subject)):
            return {"items": []}
        page = {"page_size": options.pop("limit")} if "limit" in options else None
        body = {**options, "query": query}
        return self._call("POST graphs/{}/search/edges", user["graph_uuid"], query=page, body=body)

    def succeeded(self, call: Call, answer: Any) -> Outcome:
        reading = call.reading if isinstance(call.reading, Reading) else None
        if reading and reading.route.subjects and not call.subjects:
            return Outcome(Status.APPLIED)  # A user with no id: `owners` names it when it is first used.
        if call.effect is Effect.DELETE_SUBJECT and (task := task_of(answer)):
            self._deleting.update((user.id, task) for user in call.objects)
        if reading:
            made = [*reading.object_ids(reading.route.makes, answer), *_children_made(reading.path, answer)]
        else:
            found = ((kind, jmespath.search(place, answer) or ()) for kind, place in _OWN_ADD_MAKES.items())
            made = [ObjectId(kind, key) for kind, keys in found for key in keys if key]
        objects = tuple(dict.fromkeys(made)) or None
        if reading and not reading.route.queued:
            return Outcome(Status.APPLIED, objects)
        return Outcome(Status.ACCEPTED, objects, task=task_of(answer))

    def failure(self, call: Call, error: BaseException) -> Outcome:
        return refusal(error) or super().failure(call, error)

    def follow(self, task: str) -> Outcome:
        states = set()
        for key in reversed(task.split()):  # The last is the likeliest to be running.
            states.add(self._call("GET tasks/{}", key)["status"])
            if states - TASK_ENDS:
                return Outcome(Status.ACCEPTED, task=task)
        self._ended(task)
        if states == {"succeeded"}:
            return Outcome(Status.APPLIED)
        return Outcome(Status.INDETERMINATE, error=f"task_{min(states)}", ended=True)

    def owners(self, objects: Collection[ObjectId]) -> Owners:
        zep = Lookups.through(self.api)
        found: dict[ObjectId, str | None] = {}
        for obj in objects:
            kind, key = obj
            if child := next((each for each in CHILD_KINDS.values() if each.kind == kind), None):
                if "/" not in key or not zep.get(kind, key):
                    continue
                kind, key = child.parent, key.partition("/")[0]
            if kind != "batch" and (row := zep.get(kind, key)):
                owner = name_of(row) if kind == "user" else zep.owner(row)
                if owner or not row.get("user_uuid"):
                    found[obj] = owner
        return found

    def delete(self, query: SubjectQuery) -> Outcome:
        if not (tasks := self._holdings(query).delete_users()):
            return Outcome(Status.APPLIED)
        self._deleting.update(dict.fromkeys(tasks, task := " ".join(tasks.values())))
        return Outcome(Status.ACCEPTED, task=task)

    def copies(self) -> Sequence[CopyClass]:
        def strict(reader: Callable[[Holdings], ReadResult]) -> Callable[[SubjectQuery], ReadResult]:
            """Without the ids that a strange answer hides, nothing may be deleted."""
            return lambda query: reader(self._holdings(query))

        def find(reader: Callable[[Holdings], ReadResult]) -> Callable[[SubjectQuery], ReadResult]:
            return lambda query: read_or_doubt(partial(reader, self._holdings(query)))

        def purge(remove: Callable[[Holdings], None]) -> Callable[[SubjectQuery], None]:
            return lambda query: remove(self._holdings(query))

        def of_child(name: str, child: ChildKind) -> CopyClass:
            lost_by_delete = child.addressable and child.parent == "graph"
            return CopyClass(
                name,
                find(partial(Holdings.children, child=child)),
                purge(partial(Holdings.purge_children, child=child)) if child.deletable else None,
                gives_ids=lost_by_delete,
                after_only=not lost_by_delete,
            )

        first = partial(CopyClass, gives_ids=True)
        hidden = find(Holdings.hidden_episodes), purge(Holdings.purge_hidden_episodes)
        classes = [
            first("user", strict(Holdings.users)),
            first("threads", strict(Holdings.threads), purge(Holdings.purge_threads)),
            first("graphs", strict(Holdings.graphs), purge(Holdings.purge_graphs)),
            *(of_child(name, child) for name, child in CHILD_KINDS.items()),
            first("hidden_episodes", *hidden, remedy=SHOW_HIDDEN),
            CopyClass("batch_items", find(Holdings.batch_items), after_only=True, remedy=_DELETE_THE_BATCH),
        ]
        return copy_classes(lambda query: Zep(self.api, query).session, classes)

    def scope_copies(self, scope: ScopeQuery) -> ScopeCopies:
        if scope.field not in (THREAD, GRAPH) or not is_minted(scope.value):
            return super().scope_copies(scope)
        if scope.field == GRAPH:
            return Graph4(self.api, scope).copies()
        return Thread4(self.api, scope).copies(*unreadable(self._episodes))

    def delete_memories(self, query: SubjectQuery) -> Outcome:
        self._episodes(query).delete_episodes()
        task = " ".join(Zep(self.api, query).deletes)
        return Outcome(Status.ACCEPTED, task=task) if task else Outcome(Status.APPLIED)

    def memory_copies(self) -> Sequence[CopyClass]:
        return memory_copies(self._episodes, Episodes4.traced_classes, *unreadable(self._episodes))

    def _holdings(self, query: SubjectQuery) -> Holdings:
        return Holdings(self.api, query, self._is_deleting)

    def _episodes(self, query: SubjectQuery) -> Episodes4:
        return Episodes4(self.api, query)

    def _is_deleting(self, zep: Zep, user: str) -> bool:
        if (task := self._deleting.get(user)) and not zep.is_running(task.split()):
            self._ended(task)
        return user in self._deleting

    def _ended(self, task: str) -> None:
        for user in [user for user, each in self._deleting.copy().items() if each == task]:
            self._deleting.pop(user, None)

    def _call(self, line: str, *ids: str, **parts: Any) -> Any:
        return answer_in(send(self.api, line, *ids, **parts))

    def _user(self, subject: str) -> Row | None:
        return Lookups.through(self.api).user_named(subject)

    def _create(self, subject: str) -> Row:
        """Create the subject's user. A 409 means that another writer has just created it."""
        response = send(self.api, "POST users", body={"user_id": subject})
        return checked(self._user(subject) if response.status_code == 409 else answer_in(response))


def under_sdk(client: Any) -> ZepCloud4:
    return sdk.store_under(client, ZepCloud4)


def _children_made(path: Mapping[str, str], answer: Any) -> list[ObjectId]:
    return [
        child.object_id(path[child.parent], str(key))
        for child in CHILD_KINDS.values()
        if child.addressable and child.parent in path
        for key in jmespath.search(f"[{child.kind}, {child.segment}][].uuid", answer) or ()
    ]
