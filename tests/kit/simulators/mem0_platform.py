"""A stateful Mem0 Platform on loopback, written from its OpenAPI file, its docs and its SDKs.

By default it does what Mem0 documents, and the least convenient thing where Mem0 is silent. History, events,
exports and merged memories outlive a user's delete, until `purge_user`. Reads are events too, with their
results. A deleted memory's history shows only in the feed. Feeds run newest first, and the event list takes
no page size.

Ids and times count up, so two simulators given the same calls give the same replies.
"""

import itertools
import json
import re
import threading
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, unquote

from ..loopback import Handler, Loopback

KEY, SECOND_KEY, OTHER_KEY = "m0-ours", "m0-ours-too", "m0-theirs"
SCOPES = ("user_id", "agent_id", "app_id", "run_id")
TIMES = {"created_at": "2026-01-01T00:00:00Z", "updated_at": "2026-01-01T00:00:00Z"}
KEPT = frozenset({"history", "events", "exports", "merged"})
_ROUTES = []


@dataclass
class Project:
    name: str
    memories: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    entities: dict = field(default_factory=dict)
    profiles: dict = field(default_factory=dict)
    exports: dict = field(default_factory=dict)
    events: dict = field(default_factory=dict)
    merged: set = field(default_factory=set)
    """The ids of the memories that reads hide, unless they ask with `include_merged`."""
    older: dict = field(default_factory=dict)
    """Under `events` or `history`: that feed's oldest rows, as a sequence with a method `purge(user)`."""

    def holds(self, text):
        return text in repr(self)


class Refused(Exception):
    """A status and a body."""


def route(line):
    def register(handler):
        _ROUTES.append((re.compile(line.replace("{}", "([^/]+)") + "?"), handler))
        return handler

    return register


def matches(row, filters):
    def holds(key, wanted):
        if key in ("AND", "OR"):
            return (all if key == "AND" else any)(matches(row, each) for each in wanted)
        if key == "metadata":
            return wanted.items() <= (row.get(key) or {}).items()
        if isinstance(wanted, dict):
            return row.get(key) in wanted["in"]
        return bool(row.get(key)) if wanted == "*" else row.get(key) == wanted

    return all(holds(key, wanted) for key, wanted in filters.items())


def times(tick):
    """Return the times of a feed's row. They are half a minute apart."""
    moment = (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=30 * tick)).isoformat()
    return {"created_at": moment, "updated_at": moment}


def names(document, user):
    return json.dumps({"user_id": user})[1:-1] in json.dumps(document)


def found(table, key):
    if key not in table:
        raise Refused(404, {"error": "Not found."})
    return table[key]


class Platform(Loopback):
    def __init__(self, survives=KEPT):
        self.lie = False
        """Deletes are accepted, and do nothing."""
        self.lag = 0
        """Seconds for which queued work stays pending."""
        self.page = 200
        self.fail = {}
        """By a pattern of `METHOD /path`: the status and body to answer with."""
        self.survives = set(survives)
        """Of history, entity, profile, exports, events and merged: what a user's delete leaves."""
        self.order = "newest"
        """What the feeds begin with: `newest`, `oldest`, or the lowest `id`."""
        self.logs_whole_rows = True
        """A listing's event has every field of its results, whichever `fields` it asked for."""
        self.before_request = lambda line: None
        """Called with each `METHOD /path`, so that a test can change a project between two pages."""
        self.ours, self.theirs = Project("ours"), Project("theirs")
        self.keys = {KEY: self.ours, SECOND_KEY: self.ours, OTHER_KEY: self.theirs}
        self.requests = []
        """Each one's method, raw path, status and reply."""
        self._queue, self._ids, self._lock = [], defaultdict(itertools.count), threading.Lock()
        super().__init__(_Handler)

    def count(self, line):
        return sum(f"{method} {path}" == line for method, path, *_ in self.requests)

    def merge(self, memory_id):
        """Fold a memory into a fuller one, as Mem0 does by itself."""
        self.ours.merged.add(memory_id)

    def purge_user(self, user):
        """Do what Mem0's staff do when they are asked to: remove all that our project has of a user."""
        with self._lock:
            project = self.ours
            ids = {row["memory_id"] for row in project.history if row["user_id"] == user}
            for event in project.events.values():
                if event["event_type"] == "ADD" and names(event["payload"], user):
                    ids.update(row["id"] for row in event.get("results", ()))
            project.memories = {key: row for key, row in project.memories.items() if key not in ids}
            project.history = [row for row in project.history if row["memory_id"] not in ids]
            project.exports = {key: row for key, row in project.exports.items() if not names(row, user)}
            project.entities.pop(("user", user), None)
            project.profiles.pop(user, None)
            self._drop_events(project, lambda e: names(e, user) or any(each in repr(e) for each in ids))
            for rows in project.older.values():
                rows.purge(user)

    def answer(self, method, target, key, body):
        path, _, query = target.partition("?")
        self.before_request(f"{method} {path}")
        with self._lock:
            while self._queue and self._queue[0][0] <= time.monotonic():
                self._queue.pop(0)[1]()
            try:
                reply = self._dispatch(f"{method} {unquote(path)}", key, dict(parse_qsl(query)), body)
                status, reply = reply if isinstance(reply, tuple) else (200, reply)
            except Refused as refusal:
                status, reply = refusal.args
            self.requests.append((method, path, status, json.loads(json.dumps(reply))))
            return status, json.dumps(reply).encode()

    def _dispatch(self, line, key, query, body):
        if key not in self.keys:
            return 401, {"detail": "Invalid API key."}
        for pattern, failure in list(self.fail.items()):
            if re.fullmatch(pattern, line):
                return failure
        for pattern, handler in _ROUTES:
            if match := pattern.fullmatch(line):
                return handler(self, self.keys[key], query, body, *match.groups())
        return 404, {"detail": "Not found."}

    def _id(self, kind):
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{kind} {next(self._ids[kind])}"))

    def _paged(self, count, row_at, query, size):
        page, size = int(query.get("page", 1)), min(int(size), self.page)
        if page > 1 and (page - 1) * size >= count:
            raise Refused(404, {"detail": "Invalid page."})
        return {
            "count": count,
            "next": "http://127.0.0.1:1/never-follow" if page * size < count else None,
            "previous": None,
            "results": [row_at(at) for at in range((page - 1) * size, min(page * size, count))],
        }

    def _feed_page(self, older, rows, query, size):
        rows = sorted(rows, key=lambda row: row["id"]) if self.order == "id" else list(rows)
        count = len(older) + len(rows)

        def row_at(at):
            at = count - 1 - at if self.order == "newest" else at
            return older[at] if at < len(older) else rows[at - len(older)]

        return self._paged(count, row_at, query, size)

    def _log(self, project, kind, payload, **rest):
        event = {"id": self._id(f"{kind} event"), "event_type": kind, "payload": payload, **rest}
        project.events[event["id"]] = event
        event.update(times(next(self._ids["event time"])))
        return event

    def _log_read(self, project, kind, payload, results):
        self._log(project, kind, payload, status="SUCCEEDED", results=[dict(row) for row in results])

    def _drop_events(self, project, is_doomed):
        project.events = {
            key: event
            for key, event in project.events.items()
            if event["status"] == "PENDING" or not is_doomed(event)
        }

    def _enqueue(self, project, kind, payload, work):
        event = self._log(project, kind, payload, status="PENDING")
        self._queue.append(
            (time.monotonic() + self.lag, lambda: event.update(results=work() or [], status="SUCCEEDED"))
        )
        return {"message": "Queued.", "event_id": event["id"]}

    def _note(self, project, memory, event, old=None):
        project.history.append(
            {
                "id": self._id("history"),
                "memory_id": memory["id"],
                "input": [{"role": "user", "content": memory["memory"]}],
                "old_memory": old,
                "new_memory": memory["memory"],
                "user_id": memory.get("user_id", ""),
                "event": event,
                **times(next(self._ids["history time"])),
            }
        )

    def _store(self, project, body):
        scope, results = {key: str(body[key]) for key in SCOPES if body.get(key)}, []
        for key, name in scope.items():
            kind = key.removesuffix("_id")
            number = next(self._ids["entity"])
            entity = {"id": str(number), "name": name, "type": kind, "owner": "o", **times(number)}
            project.entities.setdefault((kind, name), entity)
        for message in body["messages"]:
            memory = {"id": self._id("memory"), "memory": message["content"], **scope, **TIMES}
            memory.update({key: body[key] for key in ("metadata", "expiration_date") if key in body})
            if body.get("infer", True) and {"user_id", "agent_id"} <= scope.keys():
                del memory["user_id" if message["role"] == "assistant" else "agent_id"]
            project.memories[memory["id"]] = memory
            self._note(project, memory, "ADD")
            results.append({"id": memory["id"], "data": {"memory": memory["memory"]}, "event": "ADD"})
        return results

    def _remove(self, project, ids):
        if self.lie:
            return
        for memory_id in ids:
            self._note(project, project.memories.pop(memory_id), "DELETE")
        if "history" not in self.survives:
            project.history = [row for row in project.history if row["memory_id"] not in ids]
        if "events" not in self.survives:
            self._drop_events(project, lambda e: any(row["id"] in ids for row in e.get("results", ())))

    def _sweep(self, project, filters):
        kept = project.merged if "merged" in self.survives else ()
        doomed = [key for key, row in project.memories.items() if matches(row, filters) and key not in kept]
        self._remove(project, doomed)
        if self.lie or filters.keys() != {"user_id"}:
            return
        if "events" not in self.survives:
            user = filters["user_id"]
            self._drop_events(project, lambda e: "DELETE" not in e["event_type"] and names(e, user))
        if "exports" not in self.survives:
            project.exports = {k: each for k, each in project.exports.items() if each["filters"] != filters}

    @route("GET /v1/ping/")
    def _ping(self, project, query, body):
        return {"status": "ok", "org_id": "org", "project_id": project.name, "user_email": "ops@example.com"}

    @route("POST /v3/memories/add/")
    def _add(self, project, query, body):
        if not any(body.get(key) for key in SCOPES):
            return 400, {"error": "At least one entity ID is required."}
        if body.get("infer", True):
            queued = self._enqueue(project, "ADD", body, lambda: self._store(project, body))
            return {**queued, "status": "PENDING"}
        results = self._store(project, body)
        self._log(project, "ADD", body, status="SUCCEEDED", results=results)
        return {"status": "SUCCEEDED", "results": results}

    @route("POST /v1/memories/")
    def _add_v1(self, project, query, body):
        return [self._add(project, query, {**body, "infer": True})]

    def _select(self, project, body):
        rows = [row for row in project.memories.values() if matches(row, body["filters"])]
        rows = [row for row in rows if body.get("include_merged") or row["id"] not in project.merged]
        return [r for r in rows if body.get("show_expired") or r.get("expiration_date", "9") > "2026"]

    @route("POST /v3/memories/")
    def _list(self, project, query, body):
        rows = self._select(project, body)
        answer = self._paged(len(rows), rows.__getitem__, query, query.get("page_size", 100))
        whole = answer["results"]
        if fields := body.get("fields"):
            answer["results"] = [{key: row[key] for key in fields if key in row} for row in whole]
        self._log_read(project, "GET_ALL", body, whole if self.logs_whole_rows else answer["results"])
        return answer

    @route("POST /v3/memories/search/")
    def _search(self, project, query, body):
        rows = [
            {**row, "score": 0.9} for row in self._select(project, body) if body["query"] in row["memory"]
        ]
        self._log_read(project, "SEARCH", body, rows)
        return {"results": rows}

    @route("GET /v1/memories/events/")
    def _feed(self, project, query, body):
        older = project.older.get("history", ())
        return self._feed_page(older, project.history, query, query.get("limit", 100))

    @route("GET /v1/memories/{}/")
    def _get(self, project, query, body, memory_id):
        is_hidden = memory_id in project.merged and query.get("include_merged") != "true"
        memory = found({} if is_hidden else project.memories, memory_id)
        self._log_read(project, "GET", {"memory_id": memory_id}, [memory])
        return memory

    @route("GET /v1/memories/{}/history/")
    def _history(self, project, query, body, memory_id):
        found(project.memories, memory_id)
        return [row for row in project.history if row["memory_id"] == memory_id]

    @route("PUT /v1/memories/{}/")
    def _update(self, project, query, body, memory_id):
        memory = found(project.memories, memory_id)
        old, memory["memory"] = memory["memory"], body.get("text", memory["memory"])
        self._note(project, memory, "UPDATE", old)
        return memory

    @route("PUT /v1/batch/")
    def _update_batch(self, project, query, body):
        for each in body["memories"]:
            self._update(project, query, each, each["memory_id"])
        return {"message": f"Updated {len(body['memories'])} memories."}

    @route("DELETE /v1/memories/{}/")
    def _delete(self, project, query, body, memory_id):
        self._remove(project, [found(project.memories, memory_id)["id"]])
        return {"message": "Deleted."}

    @route("DELETE /v1/batch/")
    def _delete_batch(self, project, query, body):
        self._remove(project, [found(project.memories, each["memory_id"])["id"] for each in body["memories"]])
        return {"message": f"Deleted {len(body['memories'])} memories."}

    @route("DELETE /v1/memories/")
    def _delete_all(self, project, query, body):
        if not (filters := {key: query[key] for key in SCOPES if key in query}):
            return 400, {"error": "At least one filter is required."}
        return self._enqueue(project, "DELETE_ALL", filters, lambda: self._sweep(project, filters))

    @route("GET /v1/entities/")
    def _entities(self, project, query, body):
        return self._feed_page((), project.entities.values(), query, query.get("page_size", 100))

    @route("GET /v2/entities/{}/{}/")
    def _entity(self, project, query, body, kind, name):
        return [found(project.entities, (kind, name))]

    @route("DELETE /v2/entities/{}/{}/")
    def _delete_entity(self, project, query, body, kind, name):
        def work():
            self._sweep(project, {f"{kind}_id": name})
            if not self.lie and "entity" not in self.survives:
                project.entities.pop((kind, name), None)
            if not self.lie and "profile" not in self.survives and kind == "user":
                project.profiles.pop(name, None)

        found(project.entities, (kind, name))
        return self._enqueue(project, "DELETE_USER", {f"{kind}_id": name}, work)

    @route("DELETE /v1/entities/{}/{}/")
    def _delete_entity_by_number(self, project, query, body, kind, number):
        by_number = {each["id"]: each["name"] for each in project.entities.values()}
        return self._delete_entity(project, query, body, kind, found(by_number, number))

    @route("GET /v2/entities/user/{}/profile/")
    def _profile(self, project, query, body, name):
        if name not in project.profiles:
            found(project.entities, ("user", name))
        profile = project.profiles.get(name)
        return {
            "entity_id": name,
            "profile": profile,
            "status": "succeeded" if profile else "insufficient_data",
        }

    @route("POST /v2/profiles/jobs/")
    def _make_profile(self, project, query, body):
        def work():
            if name := body.get("entity_id"):
                rows = self._select(project, {"filters": {"user_id": name}})
                project.profiles[name] = {"about": [row["memory"] for row in rows]}

        queued = self._enqueue(project, "PROFILE", {"user_id": body.get("entity_id")}, work)
        return 202, {"job_id": "job", "status": "QUEUED", "event_id": queued["event_id"]}

    @route("POST /v1/exports/")
    def _export(self, project, query, body):
        export = self._id("export")
        texts = [row["memory"] for row in self._select(project, body)]
        project.exports[export] = {"filters": body["filters"], "data": {"about": texts}}
        return 201, {"message": "Exporting.", "id": export}

    @route("POST /v1/exports/get/")
    def _get_export(self, project, query, body):
        alike = [key for key, each in project.exports.items() if each["filters"] == body.get("filters")]
        return found(project.exports, body.get("memory_export_id") or (alike or [None])[-1])["data"]

    @route("POST /v1/feedback/")
    def _feedback(self, project, query, body):
        return {"id": found(project.memories, body["memory_id"])["id"], "feedback": body["feedback"]}

    @route("GET /v1/events/")
    def _events(self, project, query, body):
        return self._feed_page(project.older.get("events", ()), project.events.values(), query, 100)

    @route("GET /v1/event/{}/")
    def _event(self, project, query, body, event_id):
        return found(project.events, event_id)

    @route("PATCH /api/v1/orgs/organizations/org/projects/{}/")
    def _update_project(self, project, query, body, name):
        return {"message": "Updated."}


class _Handler(Handler):
    def respond(self):
        key = self.headers.get("authorization", "").removeprefix("Token ")
        target = re.sub("^http://[^/]+", "", self.path)  # It can be its own proxy.
        self.send(*self.owner.answer(self.command, target, key, self.json()))
