"""Zep Cloud 4, and zep-cloud 4's `Zep` and `AsyncZep`. The server mints every id but the user's own."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jmespath

from ...calls import Call, Effect, ObjectId, Outcome, Status
from ...copies import CopyClass, Doubt, ReadResult, SubjectQuery
from ...http.api import Api, StrangeAnswer, doubting
from ...http.routes import Reading, RouteTable
from ...http.sdk import Slot
from ...http.store import RoutedStore
from ...store import NOT_COVERED, Owners
from .. import sdk
from .reads import PARTS, Holdings, Part, Row, Zep, name_of
from .routes import ROUTES

_Look = Callable[[Holdings], ReadResult]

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
        """By the user's UUID, the tasks of a delete whose own receipt is being made."""

    def project(self) -> str:
        return Zep(self.api).project()

    def add(self, text: Any, subject: str, **options: Any) -> Any:
        """Text becomes an episode, and messages go into a new thread."""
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
            made = [*reading.refs(reading.route.makes, answer), *_parts_made(reading.path, answer)]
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
        for ref in objects:
            if ref.kind != "batch" and (row := zep.get(*ref)):
                owner = name_of(row) if ref.kind == "user" else zep.owner(row)
                if owner or not row.get("user_uuid"):
                    found[ref] = owner
        return found

    def delete(self, search: SubjectQuery) -> Outcome:
        if not (task := " ".join(self._remove(Holdings.users, search))):
            return Outcome(Status.APPLIED)
        self._deleting.update(dict.fromkeys(search.ids("user"), task))
        return Outcome(Status.ACCEPTED, task=task)

    def copies(self) -> Sequence[CopyClass]:
        def purge(look: _Look) -> Callable[[SubjectQuery], None]:
            def run(search: SubjectQuery) -> None:
                self._remove(look, search)

            return run

        def of_part(name: str, part: Part) -> CopyClass:
            look = partial(Holdings.parts, part=part)
            return CopyClass(name, partial(self._find, look), purge(look) if part.deletable else None)

        return [
            CopyClass("user", self._find_user, purge(Holdings.users), gives_ids=True),
            *(
                CopyClass(name, partial(self._find, look), purge(look), gives_ids=True)
                for name, look in (("threads", Holdings.threads), ("graphs", Holdings.graphs))
            ),
            *(of_part(name, part) for name, part in PARTS.items()),
            CopyClass("batch_items", partial(self._find, Holdings.batch_items), remedy=_DELETE_THE_BATCH),
        ]

    def _find(self, look: _Look, search: SubjectQuery) -> ReadResult:
        read = partial(look, Holdings(self.api, search))
        # Without the ids that a strange answer hides, nothing may be deleted.
        return read() if look in (Holdings.users, Holdings.threads, Holdings.graphs) else doubting(read)

    def _find_user(self, search: SubjectQuery) -> ReadResult:
        """While its delete is running, Zep may hide what it still holds."""
        finding = self._find(Holdings.users, search)
        for user in () if finding.rows else search.ids("user"):
            if (task := self._deleting.get(user)) and self.follow(task).status is Status.ACCEPTED:
                return replace(finding, doubt=Doubt.NO_ANSWER)
            self._deleting.pop(user, None)
        return finding

    def _remove(self, look: _Look, search: SubjectQuery) -> list[str]:
        """Deletes what a fresh look shows to be the subject's, and returns the tasks."""
        holdings = Holdings(self.api, search)
        paths = {part.kind: part.path for part in PARTS.values()}
        answers = [
            holdings.zep(f"DELETE {paths.get(kind, kind + 's')}/{{}}", *key.split("/"), absent=[404])
            for kind, key in look(holdings).objects
        ]
        return list(filter(None, map(_task_of, answers)))

    def _user(self, subject: str) -> Row | None:
        return next((user for user in Zep(self.api).answering_to(subject) if name_of(user) == subject), None)

    def _create(self, subject: str) -> Row:
        """A 409 means that another writer has just done so."""
        user = Zep(self.api)("POST users", body={"user_id": subject}, absent=[409]) or self._user(subject)
        if not user:
            raise StrangeAnswer(None)
        return user


def under_sdk(client: Any) -> ZepCloud4:
    return sdk.store_under(client, ZepCloud4)


def _task_of(answer: Any) -> str | None:
    task = jmespath.search("task.uuid", answer)
    return str(task) if task else None


def _parts_made(path: Mapping[str, str], answer: Any) -> list[ObjectId]:
    return [
        part.ref(path[part.parent], str(key))
        for part in PARTS.values()
        if part.addressable and part.parent in path
        for key in jmespath.search(f"[{part.kind}, {part.segment}][].uuid", answer) or ()
    ]
