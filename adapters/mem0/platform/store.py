"""The Mem0 Platform, and its SDK's `MemoryClient` and `AsyncMemoryClient`.

Mem0 does not say which copies outlive a delete, so each one that its API shows is read back.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from ...calls import Call, Effect, ObjectId, Outcome, Status
from ...copies import CopyClass, ReadResult, SubjectQuery
from ...http.api import Api, StrangeAnswer, read_or_doubt
from ...http.routes import Reading
from ...http.sdk import Slot, api_under
from ...http.store import RoutedStore
from ...store import NOT_COVERED, Owners, UnsupportedStore
from . import reads as read
from .routes import ROUTES

_ASK_MEM0 = "Mem0's API cannot delete {}. Ask Mem0 to, then recheck"


class Mem0Platform(RoutedStore):
    kind = "mem0-platform"
    routes = ROUTES
    settle_after = 300
    live_classes = 2
    adds_in_one_request = True
    queues = multi_tenant = True
    not_covered = (*NOT_COVERED, "rows_without_a_user", "exports_of_many_users", "webhook_deliveries")
    memory_not_covered = ("raw_chat_turns", "profile", "exports", "events")

    @staticmethod
    def credentials(api_key: str) -> dict[str, str]:
        return {"authorization": f"Token {api_key}"}

    def project(self) -> str:
        answer = self.api("GET /v1/ping/")
        return _project(answer["org_id"], answer["project_id"])

    def add(self, text: Any, subject: str, **options: Any) -> Any:
        messages = [{"role": "user", "content": text}] if isinstance(text, str) else text
        messages = [messages] if isinstance(messages, dict) else messages
        return self.api("POST /v3/memories/add/", body={**options, "messages": messages, "user_id": subject})

    def add_verbatim(self, text: str, subject: str) -> Any:
        return self.add(text, subject, infer=False)

    def search(self, query: Any, subject: str, **options: Any) -> Any:
        own, narrower = {"user_id": subject}, options.pop("filters", None)
        filters = {"AND": [own, narrower]} if narrower else own
        return self.api("POST /v3/memories/search/", body={**options, "query": query, "filters": filters})

    def succeeded(self, call: Call, answer: Any) -> Outcome:
        reading = call.reading if isinstance(call.reading, Reading) else None
        if reading and not reading.route.queued:
            return Outcome(Status.APPLIED, reading.object_ids(reading.route.makes, answer) or None)
        if isinstance(answer, dict) and answer.get("status") == "FAILED":
            return _ended([answer])
        results = answer.get("results") if isinstance(answer, dict) else answer
        pending = [answer, *results] if isinstance(results, list) else [answer]
        if call.effect is Effect.WRITE and isinstance(results, list) and not any(map(_is_queued, pending)):
            return Outcome(Status.APPLIED, _made(results))
        return _queued(pending)

    def follow(self, task: str) -> Outcome:
        events = [self.api("GET /v1/event/{}/", event_id) for event_id in task.split()]
        if all(event["status"] in ("SUCCEEDED", "FAILED") for event in events):
            return _ended(events)
        return Outcome(Status.ACCEPTED, task=task)

    def owners(self, objects: Collection[ObjectId]) -> Owners:
        found = _owners(read.memories_by_id(self.api, [obj.id for obj in objects if obj.kind == "memory"]))
        if any(obj.kind == "entity" for obj in objects):
            entities = {ObjectId("entity", str(row["id"])): row["name"] for row in read.users(self.api)}
            found.update({obj: entities[obj] for obj in objects if obj in entities})
        return found

    def everyone(self, deadline: float) -> Collection[str] | None:
        return {str(row["name"]) for row in read.users(self.api, deadline)}

    def reach(self, call: Call) -> Owners:
        return _owners(read.listing(self.api, call.selection))

    def delete(self, query: SubjectQuery) -> Outcome:
        answer = self.api("DELETE /v1/memories/", query={"user_id": query.subject}, deadline=query.deadline)
        return _queued([answer, *self._delete_entity(query)])

    def copies(self) -> Sequence[CopyClass]:
        return [
            CopyClass("memories", self._finder(read.memories), gives_ids=True),
            CopyClass("unlisted_memories", self._finder(read.unlisted_memories), self._purge_unlisted),
            CopyClass("history", self._finder(read.history), remedy=_ASK_MEM0.format("a memory's history")),
            CopyClass("entity", self._finder(read.entity), self._purge_entity),
            CopyClass("profile", self._finder(read.profile), self._purge_entity),
            CopyClass("exports", self._finder(read.exports), remedy=_ASK_MEM0.format("an export")),
            CopyClass("events", self._finder(read.events), remedy=_ASK_MEM0.format("an event's payload")),
        ]

    def memory_copies(self) -> Sequence[CopyClass]:
        remedy = _ASK_MEM0.format("a memory's history")
        return [
            CopyClass("memories", self._finder(read.selected_memories)),
            CopyClass("history", self._finder(read.selected_history), remedy=remedy),
        ]

    def delete_memories(self, query: SubjectQuery) -> Outcome:
        for obj in read.selected_memories(self.api, query).objects:
            self.api("DELETE /v1/memories/{}/", obj.id, deadline=query.deadline, absent=[404])
        return Outcome(Status.APPLIED)

    def _finder(
        self, reader: Callable[[Api, SubjectQuery], ReadResult]
    ) -> Callable[[SubjectQuery], ReadResult]:
        return lambda query: read_or_doubt(partial(reader, self.api, query))

    def _purge_unlisted(self, query: SubjectQuery) -> None:
        for obj in read.unlisted_memories(self.api, query).objects:
            self.api("DELETE /v1/memories/{}/", obj.id, deadline=query.deadline, absent=[404])

    def _purge_entity(self, query: SubjectQuery) -> None:
        self._delete_entity(query)

    def _delete_entity(self, query: SubjectQuery) -> list[Any]:
        by_name = read.fits_a_path(query.subject)
        line = "DELETE /v2/entities/user/{}/" if by_name else "DELETE /v1/entities/user/{}/"
        keys = {query.subject if by_name else obj.id for obj in read.entity(self.api, query).objects}
        return [self.api(line, key, deadline=query.deadline, absent=[404]) for key in keys]


def under_sdk(client: Any) -> Mem0Platform:
    name = "async_client" if hasattr(client, "async_client") else "client"
    try:
        slots = [Slot(client, name), Slot(client.project, "_client")]
        if slots[0].get() is not slots[1].get():
            raise AttributeError
        api = api_under(slots, client.host, Mem0Platform.credentials(client.api_key))
        project = _project(client.org_id, client.project_id)
    except (AttributeError, StrangeAnswer):
        raise UnsupportedStore(
            "this Mem0 client does not keep its connection and project where mem0ai 2.2 does: "
            "install that version, or use the sidecar"
        ) from None
    store = Mem0Platform(api, slots)
    store.location = store.in_project(project)
    return store


def _project(org_id: Any, project_id: Any) -> str:
    if not (org_id and project_id):
        raise StrangeAnswer(None)
    return f"{org_id}/{project_id}"


def _is_queued(answer: Any) -> bool:
    if not isinstance(answer, dict) or answer.get("status") == "SUCCEEDED":
        return False
    return bool(answer.get("event_id") or answer.get("status"))


def _queued(answers: Sequence[Any]) -> Outcome:
    ids = [str(each["event_id"]) for each in answers if isinstance(each, dict) and each.get("event_id")]
    return Outcome(Status.ACCEPTED, task=" ".join(dict.fromkeys(ids)) or None)


def _ended(events: Sequence[Any]) -> Outcome:
    """Return the outcome of finished events. A failed add is indeterminate: it may have stored a part."""
    results = [event.get("results") for event in events if event.get("event_type", "ADD") == "ADD"]
    made = _made([row for each in results for row in each]) if _all_lists(results) else None
    if any(event["status"] == "FAILED" for event in events):
        return Outcome(Status.INDETERMINATE, made or None, error="event_failed", ended=True)
    return Outcome(Status.APPLIED, made)


def _all_lists(values: Sequence[Any]) -> bool:
    return bool(values) and all(isinstance(each, list) for each in values)


def _made(results: Sequence[Any]) -> tuple[ObjectId, ...] | None:
    if not all(isinstance(row, dict) and row.get("id") for row in results):
        return None
    made = tuple(ObjectId("memory", str(row["id"])) for row in results if row.get("event", "ADD") == "ADD")
    return made if made or not results else None


def _owners(rows: Sequence[read.Row]) -> dict[ObjectId, str | None]:
    return {ObjectId("memory", str(row["id"])): str(row.get("user_id") or "") or None for row in rows}
