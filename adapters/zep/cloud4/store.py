"""Zep Cloud 4, and zep-cloud 4's `Zep` and `AsyncZep`. The server mints every id but the user's own."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jmespath

from ...calls import Call, Effect, ObjectId, Outcome, Status
from ...copies import CopyClass, Doubt, ReadResult, SubjectQuery
from ...http.api import Api, StrangeAnswer, read_or_doubt
from ...http.routes import Reading, RouteTable
from ...http.sdk import Slot
from ...http.store import RoutedStore
from ...store import NOT_COVERED, Owners
from .. import sdk
from .reads import CHILD_KINDS, ChildKind, Holdings, Row, Zep, name_of
from .routes import ROUTES

_Reader = Callable[[Holdings], ReadResult]

_OWN_ADD_MAKES = {"graph": "[episode.graph_uuid]", "thread": "messages[].thread_uuid"}
_DELETE_THE_BATCH = "a batch that is not yet ingested has items of this subject. Delete it, then recheck"


class ZepCloud4(RoutedStore):
    kind = "zep-cloud"
    derives = True
    routes = RouteTable(ROUTES, idempotent=True)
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
    )
    credentials = staticmethod(sdk.credentials)

    def __init__(self, api: Api, slots: Sequence[Slot] = ()) -> None:
        super().__init__(api, slots)
        self._deleting: dict[str, str] = {}
        """The tasks of each delete whose receipt is still being made, by the user's UUID."""

    def project(self) -> str:
        return Zep(self.api).project()

    def add(self, text: Any, subject: str, **options: Any) -> Any:
        """Add text as an episode, or messages as a new thread."""
        zep, user = Zep(self.api), self._user(subject) or self._create(subject)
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
        return Zep(self.api)("POST graphs/{}/search/edges", user["graph_uuid"], query=page, body=body)

    def succeeded(self, call: Call, answer: Any) -> Outcome:
        reading = call.reading if isinstance(call.reading, Reading) else None
        if reading and reading.route.subjects and not call.subjects:
            return Outcome(Status.APPLIED)  # A user with no id: `owners` names it when it is first used.
        if call.effect is Effect.DELETE_SUBJECT and (task := _task_of(answer)):
            self._deleting.update((user.id, task) for user in call.objects)
        if reading:
            made = [*reading.object_ids(reading.route.makes, answer), *_children_made(reading.path, answer)]
        else:
            found = ((kind, jmespath.search(place, answer) or ()) for kind, place in _OWN_ADD_MAKES.items())
            made = [ObjectId(kind, key) for kind, keys in found for key in keys if key]
        objects = tuple(dict.fromkeys(made)) or None
        if reading and not reading.route.queued:
            return Outcome(Status.APPLIED, objects)
        return Outcome(Status.ACCEPTED, objects, task=_task_of(answer))

    def follow(self, task: str) -> Outcome:
        states = {Zep(self.api)("GET tasks/{}", key)["status"] for key in task.split()}
        if states - {"succeeded", "partial", "failed"}:
            return Outcome(Status.ACCEPTED, task=task)
        if states == {"succeeded"}:
            return Outcome(Status.APPLIED)
        return Outcome(Status.INDETERMINATE, error=f"task_{min(states)}", ended=True)

    def owners(self, objects: Collection[ObjectId]) -> Owners:
        zep = Zep(self.api)
        found: dict[ObjectId, str | None] = {}
        for obj in objects:
            if obj.kind != "batch" and (row := zep.get(*obj)):
                owner = name_of(row) if obj.kind == "user" else zep.owner(row)
                if owner or not row.get("user_uuid"):
                    found[obj] = owner
        return found

    def delete(self, query: SubjectQuery) -> Outcome:
        if not (task := " ".join(self._remove(Holdings.users, query))):
            return Outcome(Status.APPLIED)
        self._deleting.update(dict.fromkeys(query.ids("user"), task))
        return Outcome(Status.ACCEPTED, task=task)

    def copies(self) -> Sequence[CopyClass]:
        def purge(reader: _Reader) -> Callable[[SubjectQuery], None]:
            def run(query: SubjectQuery) -> None:
                self._remove(reader, query)

            return run

        def of_child(name: str, child: ChildKind) -> CopyClass:
            reader = partial(Holdings.children, child=child)
            return CopyClass(name, partial(self._find, reader), purge(reader) if child.deletable else None)

        return [
            CopyClass("user", self._find_user, purge(Holdings.users), gives_ids=True),
            *(
                CopyClass(name, partial(self._find, reader), purge(reader), gives_ids=True)
                for name, reader in (("threads", Holdings.threads), ("graphs", Holdings.graphs))
            ),
            *(of_child(name, child) for name, child in CHILD_KINDS.items()),
            CopyClass("batch_items", partial(self._find, Holdings.batch_items), remedy=_DELETE_THE_BATCH),
        ]

    def _find(self, reader: _Reader, query: SubjectQuery) -> ReadResult:
        read = partial(reader, Holdings(self.api, query))
        # Without the ids that a strange answer hides, nothing may be deleted.
        return (
            read() if reader in (Holdings.users, Holdings.threads, Holdings.graphs) else read_or_doubt(read)
        )

    def _find_user(self, query: SubjectQuery) -> ReadResult:
        """Read the user. An empty answer proves nothing while a delete runs: Zep may hide what remains."""
        result = self._find(Holdings.users, query)
        for user in () if result.rows else query.ids("user"):
            if (task := self._deleting.get(user)) and self.follow(task).status is Status.ACCEPTED:
                return replace(result, doubt=Doubt.NO_ANSWER)
            self._deleting.pop(user, None)
        return result

    def _remove(self, reader: _Reader, query: SubjectQuery) -> list[str]:
        """Delete what a fresh read shows to be the subject's, and return the ids of the deletes' tasks."""
        holdings = Holdings(self.api, query)
        paths = {child.kind: child.path for child in CHILD_KINDS.values()}
        answers = [
            holdings.zep(f"DELETE {paths.get(kind, kind + 's')}/{{}}", *key.split("/"), absent=[404])
            for kind, key in reader(holdings).objects
        ]
        return list(filter(None, map(_task_of, answers)))

    def _user(self, subject: str) -> Row | None:
        return next(
            (user for user in Zep(self.api).users_matching(subject) if name_of(user) == subject), None
        )

    def _create(self, subject: str) -> Row:
        """Create the subject's user. A 409 means that another writer has just created it."""
        user = Zep(self.api)("POST users", body={"user_id": subject}, absent=[409]) or self._user(subject)
        if not user:
            raise StrangeAnswer(None)
        return user


def under_sdk(client: Any) -> ZepCloud4:
    return sdk.store_under(client, ZepCloud4)


def _task_of(answer: Any) -> str | None:
    task = jmespath.search("task.uuid", answer)
    return str(task) if task else None


def _children_made(path: Mapping[str, str], answer: Any) -> list[ObjectId]:
    return [
        child.object_id(path[child.parent], str(key))
        for child in CHILD_KINDS.values()
        if child.addressable and child.parent in path
        for key in jmespath.search(f"[{child.kind}, {child.segment}][].uuid", answer) or ()
    ]
