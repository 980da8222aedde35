"""The Mem0 Platform, and its SDK's `MemoryClient` and `AsyncMemoryClient`.

Mem0 does not say which copies outlive a delete, so each one that its API shows is read back. Only what
the delete would make unfindable is read before it.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...answers import Hit, scores_in
from ...calls import Call, Effect, FieldValue, ObjectId, Outcome, Status
from ...copies import CopyClass, ReadResult, SubjectQuery
from ...feed_index import ReadsFeeds
from ...http.api import Api, StrangeAnswer, read_or_doubt, require_time
from ...http.routes import Reading
from ...http.sdk import Slot, api_under
from ...http.store import RoutedStore
from ...rights.scopes import ScopeCopies, ScopeQuery
from ...store import NOT_COVERED, Owners, UnsupportedStore
from .. import old_versions
from ..read_rules import PLATFORM_READS
from ..scopes import scopes_of
from . import feed_reads
from . import reads as read
from .asking import Row
from .by_field import ByField
from .feeds import Feed, FeedReader, Found, NotOurProject
from .fields import PlatformFields
from .routes import ENTITY_FIELDS, ROUTES

_Reader = Callable[[Api, SubjectQuery], ReadResult]
_Finder = Callable[[SubjectQuery], ReadResult]
_MOST_HITS = 1000


class Mem0Platform(RoutedStore, ReadsFeeds):
    kind = "mem0-platform"
    routes, read_rules, ownerless_adds_read_anyone = ROUTES, PLATFORM_READS, True
    settle_after = 300
    live_classes = 3
    adds_in_one_request = True
    queues = multi_tenant = True
    not_covered = (
        *NOT_COVERED,
        "raw_messages",
        "graph_entities",
        "profile_of_a_deleted_user",
        "events_no_longer_listed",
        "request_log",
        "rows_without_a_user",
        "exports_of_many_users",
        "webhook_deliveries",
    )
    memory_not_covered = ("raw_chat_turns", "profile", "exports", "events")
    _project_of: tuple[Api, str] | None = None
    """The project that a connection's key opens. A caller's copy of the store has another connection."""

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

    def fields(self) -> PlatformFields:
        return PlatformFields(self.api, lambda: self.copies()[-1])

    def everyone(self, deadline: float) -> Collection[str] | None:
        return {str(row["name"]) for row in read.users(self.api, deadline)}

    def reach(self, call: Call) -> Owners:
        return _owners(read.ids_under(self.api, call.selection))

    def delete(self, query: SubjectQuery) -> Outcome:
        answer = self.api("DELETE /v1/memories/", query={"user_id": query.subject}, deadline=query.deadline)
        # An entity that must be looked for in the project's list is left to the purge.
        return _queued([answer, *(self._delete_entity(query) if read.fits_a_path(query.subject) else ())])

    def copies(self) -> Sequence[CopyClass]:
        """The events come last, so that they include those that the other reads have made."""
        merged, unlisted = self._finder(read.merged_memories), self._finder(read.unlisted_memories)
        return [
            CopyClass("memories", self._finder(read.memories), gives_ids=True),
            CopyClass("merged_memories", merged, self._purge_merged, gives_ids=True),
            CopyClass("unlisted_memories", unlisted, self._purge_unlisted),
            CopyClass("profile", self._finder(read.profile), self._purge_entity),
            CopyClass("entity", self._finder(self._entity), self._purge_entity, after_only=True),
            _kept("exports", self._finder(read.exports), "an export"),
            _kept("history", self._feed_finder(feed_reads.history), "a memory's history"),
            _kept("events", self._feed_finder(feed_reads.events), "an event's payload"),
        ]

    def memory_copies(self) -> Sequence[CopyClass]:
        return [
            CopyClass("memories", self._finder(read.selected_memories)),
            _kept("history", self._feed_finder(feed_reads.selected_history), "a memory's history"),
        ]

    def scopes_of_add(self, options: Mapping[str, Any]) -> tuple[FieldValue, ...]:
        return scopes_of(options, ENTITY_FIELDS)

    def scope_copies(self, scope: ScopeQuery) -> ScopeCopies:
        rows = ByField(self.api, scope)

        def delete(query: SubjectQuery) -> Outcome:
            """Delete by id only what the inventory showed, since the holds were checked for that."""
            shown = (each for each in scope.owners.copy() if each.kind == "memory")
            self._delete_each(({"id": each.id} for each in shown), query)
            return Outcome(Status.APPLIED)

        entity = CopyClass("entity", self._finder(lambda _, query: rows.entity(query)), rows.purge_entity)
        classes = [
            CopyClass("memories", rows.memories, gives_ids=True),
            *[replace(entity, after_only=True)] * rows.is_entity,
            _kept("history", self._feed_finder(feed_reads.scope_history), "a memory's history"),
            _kept("events", self._feed_finder(feed_reads.events), "an event's payload"),
        ]
        return ScopeCopies(classes, delete, ["profile", "exports", "records_without_a_known_memory"])

    def delete_memories(self, query: SubjectQuery) -> Outcome:
        self._delete_each(read.selected_memories(self.api, query).rows, query)
        return Outcome(Status.APPLIED)

    def rank(self, query: str, subject: str, limit: int) -> dict[str, float | None]:
        return scores_in(self.search(query, subject, top_k=min(limit, _MOST_HITS)))

    def read_memory(self, memory: ObjectId) -> Hit | None:
        return next(map(old_versions.as_hit, read.memories_by_id(self.api, [memory.id])), None)

    def correct(self, query: SubjectQuery) -> Outcome:
        if self._find_corrected(self.api, query).rows:
            key, body = old_versions.corrected_id(query), {"text": old_versions.new_text(query)}
            self.api("PUT /v1/memories/{}/", key, body=body, deadline=query.deadline)
        return Outcome(Status.APPLIED)

    def correction_copies(self) -> Sequence[CopyClass]:
        _, history = self.memory_copies()
        return [
            CopyClass("memories", self._finder(self._find_corrected)),
            replace(history, find=lambda query: old_versions.old_among(history.find(query), query)),
        ]

    @staticmethod
    def _find_corrected(api: Api, query: SubjectQuery) -> ReadResult:
        found = map(old_versions.as_hit, read.selected_memories(api, query).rows)
        return old_versions.read_fetched(query, next(found, None))

    def _finder(self, reader: _Reader) -> _Finder:
        def find(query: SubjectQuery) -> ReadResult:
            # A strange answer may hold anybody's rows, so it fails an export, which would show them.
            read_class = partial(reader, self.api, query)
            return read_or_doubt(read_class) if query.may_write else read_class()

        return find

    def _feed_finder(self, reader: Callable[[Api, feed_reads.Find, SubjectQuery], ReadResult]) -> _Finder:
        return self._finder(lambda api, query: reader(api, self._find_in_feed, query))

    def _find_in_feed(self, feed: Feed, keys: set[str], query: SubjectQuery) -> Found:
        if not self.feed_index:
            raise NotOurProject
        deadline = query.deadline
        if not self._project_of or self._project_of[0] is not self.api:
            answer = self.api("GET /v1/ping/", deadline=deadline)
            self._project_of = self.api, self.in_project(_project(answer["org_id"], answer["project_id"]))
        name = f"{self._project_of[1]} {feed.line}"
        with read.waits_for_readings(query, feed.line) as waits:
            reader = FeedReader(self.api, feed, name, self.feed_index(name), deadline, waits)
            return reader.find(keys, some_will_do=query.may_write)

    def _purge_merged(self, query: SubjectQuery) -> None:
        self._delete_each(read.merged_memories(self.api, query).rows, query)

    def _purge_unlisted(self, query: SubjectQuery) -> None:
        self._delete_each(read.fetch_each(self.api, query, read.unlisted_ids(self.api, query)), query)

    def _delete_each(self, memories: Iterable[Row], query: SubjectQuery) -> None:
        for row in memories:
            require_time(query.deadline)
            self.api("DELETE /v1/memories/{}/", str(row["id"]), deadline=query.deadline, absent=[404])

    def _entity(self, api: Api, query: SubjectQuery) -> ReadResult:
        if read.fits_a_path(query.subject):
            return read.entity_by_name(api, query)
        return feed_reads.entity_in_list(self._find_in_feed, query)

    def _purge_entity(self, query: SubjectQuery) -> None:
        self._delete_entity(query)

    def _delete_entity(self, query: SubjectQuery) -> list[Any]:
        by_name = read.fits_a_path(query.subject)
        line = "DELETE /v2/entities/user/{}/" if by_name else "DELETE /v1/entities/user/{}/"
        keys = {query.subject if by_name else obj.id for obj in self._entity(self.api, query).objects}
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


def _kept(name: str, find: _Finder, what: str) -> CopyClass:
    """Return a class that only Mem0 can delete."""
    remedy = f"Mem0's API cannot delete {what}. Ask Mem0 to, then recheck"
    return CopyClass(name, find, after_only=True, remedy=remedy)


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


def _owners(rows: Sequence[Row]) -> dict[ObjectId, str | None]:
    return {ObjectId("memory", str(row["id"])): str(row.get("user_id") or "") or None for row in rows}
