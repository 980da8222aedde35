"""A stateful Zep Cloud 3 on loopback, written from zep-cloud's generated client. It can misbehave.

Its defaults are what Zep documents. Where Zep is silent they are the least convenient: an episode's delete
leaves its message, its thread's summary and its observations, and a user's delete leaves draft batches.

Ids count up and the clock stands still, so two simulators given the same calls give the same replies.
"""

import itertools
import json
import re
import threading
import uuid
from collections import defaultdict
from urllib.parse import parse_qsl, unquote

from ..loopback import Handler, Loopback
from .rate_limit import RateLimit

SDK = "zep-cloud==3.30.0"
KEY = "z_ours"
CREATED = {"created_at": "2026-01-01T00:00:00Z"}
KINDS = ("episodes", "node", "edge", "observation", "thread-summary")
_ROUTES = []


class Refused(Exception):
    """A status and a body."""


def route(line):
    def register(handler):
        _ROUTES.append((re.compile(line.replace(" ", " /api/v2/").replace("{}", "([^/]+)")), handler))
        return handler

    return register


def found(table, key):
    if key not in table:
        raise Refused(404, {"message": "not found"})
    return table[key]


def shown(row):
    return {key: value for key, value in row.items() if key != "graph"}


class Cloud3(Loopback):
    def __init__(self):
        self.lie = False
        """Deletes are answered, and do nothing."""
        self.lag = False
        """Queued work waits until this is unset."""
        self.task_end = "succeeded"
        self.page = 50
        self.fail = {}
        """By a pattern of `METHOD /path`: the status and body to answer with."""
        self.lose_answers = False
        """Writes are done, and answered with 504."""
        self.survives = set()
        """Of `threads` and KINDS: what the delete of their user, thread or episode leaves."""
        self.first_page = 1
        """The `cursor` of a thread's first page of messages, as in Zep's handler. None makes it an offset."""
        self.observes = True
        """Each episode gives an observation."""
        self.filters = True
        """A listing honours its `filters`."""
        self.rate_limit = RateLimit()
        self.users, self.graphs, self.threads, self.batches = {}, {}, {}, {}
        self.rows = {kind: {} for kind in KINDS}
        self.requests = []
        self._tasks, self._queue = {}, []
        self._ids, self._lock = defaultdict(itertools.count), threading.Lock()
        super().__init__(_Handler)

    def holds(self, text):
        with self._lock:
            return text in repr([self.users, self.graphs, self.threads, self.batches, self.rows, self._queue])

    def answer(self, method, target, authorization, body):
        """A status, a body, and perhaps the next page's cursor."""
        path, _, query = target.partition("?")
        with self._lock:
            self.requests.append(line := f"{method} {path}")
            while self._queue and not self.lag:
                self._queue.pop(0)[0]()
            try:
                reply = self._dispatch(line, authorization, {**dict(parse_qsl(query)), **(body or {})})
            except Refused as refusal:
                reply = refusal.args
            status, reply, *cursor = reply if isinstance(reply, tuple) else (200, reply)
            return 504 if self.lose_answers and method != "GET" else status, json.dumps(reply), cursor

    def _dispatch(self, line, authorization, given):
        if authorization != f"Api-Key {KEY}":
            return 401, {"message": "unauthorized"}
        for pattern, failure in list(self.fail.items()):
            if re.fullmatch(pattern, line):
                return failure
        if self.lie and line.startswith("DELETE"):
            return {"message": "deleted"}
        for pattern, handler in _ROUTES:
            if match := pattern.fullmatch(line):
                return handler(self, given, *map(unquote, match.groups())) or (200, {"message": "ok"})
        return 404, {"message": "not found"}

    def _id(self, kind):
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{kind} {next(self._ids[kind])}"))

    def _slice(self, rows, start, size):
        end = int(start) + min(int(size), self.page)
        return rows[int(start) : end], end if end < len(rows) else None

    def _graph(self, given, prefix=""):
        kind = "user" if given.get(f"{prefix}user_id") else "graph"
        found(self.users if kind == "user" else self.graphs, given.get(f"{prefix}{kind}_id"))
        return kind, given[f"{prefix}{kind}_id"]

    def _put(self, kind, graph, **fields):
        row = {**CREATED, **fields, "uuid": self._id(kind), "graph": graph}
        self.rows[kind][row["uuid"]] = row
        return row

    def _of(self, kind, graph):
        return [row for row in self.rows[kind].values() if row["graph"] == graph]

    def _derive(self, graph, text, *episodes):
        node = self._put("node", graph, name=text, summary=text, episodes=list(episodes))
        ends = {"source_node_uuid": node["uuid"], "target_node_uuid": node["uuid"]}
        self._put("edge", graph, name="SAID", fact=text, episodes=list(episodes), **ends)
        if self.observes:
            self._put("observation", graph, name=text)  # Only Zep's own console is told its episodes.

    def _drop(self, kind, name):
        """Delete a row. An episode takes what it alone supports, and a node takes its edges."""
        del self.rows[kind][found(self.rows[kind], name)["uuid"]]
        for edge in list(self.rows["edge"].values()) if kind == "node" else ():
            if name in (edge["source_node_uuid"], edge["target_node_uuid"]):
                self._drop("edge", edge["uuid"])
        for derived in ("edge", "node") if kind == "episodes" else ():
            for row in [row for row in self.rows[derived].values() if name in row["episodes"]]:
                row["episodes"] = [each for each in row["episodes"] if each != name]
                if not row["episodes"] and derived not in self.survives:
                    self._drop(derived, row["uuid"])

    def _ingest(self, graph, text, **fields):
        episode = self._put("episodes", graph, content=text, processed=False, **fields)

        def work():
            self._derive(graph, text, episode["uuid"])
            if fields:
                self._put("thread-summary", graph, summary=text, **fields)
            episode["processed"] = True

        self._queue.append((work, text))
        return episode

    def _task(self, work=lambda: None):
        name = self._id("task")
        task = self._tasks[name] = {"task_id": name, "status": "pending"}
        self._queue.append((lambda: (work(), task.update(status=self.task_end)), None))
        return name

    @route("GET projects/info")
    def _project(self, given):
        return {"project": {"uuid": "project-1", "name": "ours"}}

    @route("GET tasks/{}")
    def _get_task(self, given, name):
        return found(self._tasks, name)

    @route("POST users")
    def _add_user(self, given):
        if given["user_id"] in self.users:
            return 400, {"message": "user already exists"}
        self.users[given["user_id"]] = {**given, "uuid": self._id("user"), **CREATED}
        return 201, self.users[given["user_id"]]

    @route("GET users/{}")
    def _get_user(self, given, name):
        return found(self.users, name)

    @route("PATCH users/{}")
    def _update_user(self, given, name):
        found(self.users, name).update(given)
        return self.users[name]

    @route("GET (users-ordered|threads)")
    def _list_all(self, given, path):
        key = path.removesuffix("-ordered")
        rows = [{k: v for k, v in row.items() if k != "messages"} for row in getattr(self, key).values()]
        number, size = ("pageNumber", "pageSize") if key == "users" else ("page_number", "page_size")
        size = min(int(given.get(size, 10)), self.page)
        page, _ = self._slice(rows, (int(given.get(number, 1)) - 1) * size, size)
        return {key: page, "total_count": len(rows)}

    @route("DELETE users/{}")
    def _delete_user(self, given, name):
        del self.users[found(self.users, name)["user_id"]]
        if "threads" not in self.survives:
            self.threads = {key: row for key, row in self.threads.items() if row["user_id"] != name}
        self._empty(("user", name), set(KINDS) - self.survives)

    def _empty(self, graph, kinds):
        for kind in kinds:
            for row in self._of(kind, graph):
                del self.rows[kind][row["uuid"]]

    @route("GET users/{}/threads")
    def _threads(self, given, name):
        found(self.users, name)
        return 200, [
            {"thread_id": k, "user_id": name} for k, t in self.threads.items() if t["user_id"] == name
        ]

    @route("POST threads")
    def _add_thread(self, given):
        found(self.users, given["user_id"])
        if given["thread_id"] in self.threads:
            return 400, {"message": "thread already exists"}
        self.threads[given["thread_id"]] = {**given, "messages": []}
        return 201, given

    @route("DELETE threads/{}")
    def _delete_thread(self, given, name):
        del self.threads[found(self.threads, name)["thread_id"]]
        for kind in {"episodes", "thread-summary"} - self.survives:
            for row in [row for row in self.rows[kind].values() if row.get("thread_id") == name]:
                self._drop(kind, row["uuid"])

    @route("POST threads/{}/messages(-batch|)")
    def _add_messages(self, given, name, batch):
        thread, uuids = found(self.threads, name), []
        for message in given["messages"]:
            uuids.append(
                self._ingest(("user", thread["user_id"]), message["content"], thread_id=name)["uuid"]
            )
            thread["messages"].append({**message, "uuid": uuids[-1]})
        return {"message_uuids": uuids, **({"task_id": self._task()} if batch else {})}

    @route("GET threads/{}/messages")
    def _messages(self, given, name):
        thread = found(self.threads, name)
        cursor, size = int(given.get("cursor", 0)), min(int(given.get("limit", 100)), self.page)
        start = cursor if self.first_page is None else max(0, cursor - self.first_page) * size
        page, _ = self._slice(thread["messages"], start, size)
        return {"messages": page, "total_count": len(thread["messages"]), "user_id": thread["user_id"]}

    @route("GET threads/{}/summary")
    def _summary(self, given, name):
        return shown(found({row["thread_id"]: row for row in self.rows["thread-summary"].values()}, name))

    @route("POST graph")
    def _add(self, given):
        return 202, shown(self._ingest(self._graph(given), given["data"]))

    @route("POST graph/add-fact-triple")
    def _add_triple(self, given):
        graph = self._graph(given)
        return 202, {"task_id": self._task(lambda: self._derive(graph, given["fact"]))}

    @route("POST graph/create")
    def _add_graph(self, given):
        return self.graphs.setdefault(given["graph_id"], given)

    @route("POST graph/clone")
    def _clone(self, given):
        source, kind = self._graph(given, "source_"), "user" if given.get("target_user_id") else "graph"
        name = given.get(f"target_{kind}_id") or self._id("clone")
        getattr(self, f"{kind}s")[name] = {f"{kind}_id": name}
        for each in KINDS[:4]:
            for row in self._of(each, source):
                self._put(each, (kind, name), **{k: v for k, v in shown(row).items() if k != "thread_id"})
        return 202, {f"{kind}_id": name, "task_id": self._task()}

    @route("POST graph/search")
    def _search(self, given):
        return {
            "edges": [
                shown(row) for row in self._of("edge", self._graph(given)) if given["query"] in row["fact"]
            ]
        }

    @route("POST graph/{}/(user|graph)/{}")
    def _list(self, given, kind, owner, name):
        rows = list(map(shown, self._of(kind, self._graph({f"{owner}_id": name}))))
        filters = given.get("filters", {}) if self.filters else {}
        if episodes := set(filters.get("episode_uuids", ())):
            rows = [row for row in rows if episodes & set(row["episodes"])]
        if nodes := set(filters.get("connected_node_uuids", ())):
            rows = [row for row in rows if nodes & {row["source_node_uuid"], row["target_node_uuid"]}]
        page, more = self._slice(rows, given.get("cursor", 0), given.get("limit", 100))
        return (200, page, more) if more else (200, page)

    @route("GET graph/{}/{}")
    def _get(self, given, kind, name):
        return shown(found(self.rows[kind], name))

    @route("DELETE graph/(episodes|node|edge)/{}")
    def _delete(self, given, kind, name):
        self._drop(kind, name)

    @route("GET graph/{}")
    def _get_graph(self, given, name):
        return found(self.graphs, name)

    @route("DELETE graph/{}")
    def _delete_graph(self, given, name):
        del self.graphs[found(self.graphs, name)["graph_id"]]
        self._empty(("graph", name), KINDS)

    @route("POST batches")
    def _add_batch(self, given):
        name = self._id("batch")
        self.batches[name] = {"batch_id": name, "status": "draft", "items": []}
        return self._get_batch(given, name)

    @route("GET batches/{}")
    def _get_batch(self, given, name):
        return {"batch_id": name, "status": found(self.batches, name)["status"]}

    @route("GET batches")
    def _batches(self, given):
        names = [name for name, row in self.batches.items() if given.get("status") in (None, row["status"])]
        page, more = self._slice(names, given.get("cursor", 0), given.get("limit", 100))
        return {"batches": [self._get_batch(given, name) for name in page], "next_cursor": more}

    @route("POST batches/{}/items")
    def _add_items(self, given, name):
        items = [{**item, "item_id": self._id("item")} for item in given["items"]]
        found(self.batches, name)["items"] += items
        return 200, [{"item_id": item["item_id"]} for item in items]

    @route("GET batches/{}/items")
    def _items(self, given, name):
        page, more = self._slice(found(self.batches, name)["items"], given.get("cursor", 0), 100)
        items = [{key: item.get(key) for key in ("item_id", "user_id", "thread_id")} for item in page]
        return {"items": items, "next_cursor": more}

    @route("POST batches/{}/process")
    def _process(self, given, name):
        batch = found(self.batches, name)
        for item in batch["items"]:
            if item.get("thread_id"):
                self._add_messages({"messages": [{"content": item.pop("content")}]}, item["thread_id"], "")
            else:
                self._ingest(self._graph(item), item.pop("data"))
        batch["status"] = "queued"
        self._task(lambda: batch.update(status=self.task_end))
        return self._get_batch(given, name)

    @route("DELETE batches/{}")
    def _delete_batch(self, given, name):
        if found(self.batches, name)["status"] != "draft":
            return 409, {"message": "batch is processed"}
        del self.batches[name]
        return None


class _Handler(Handler):
    def respond(self):
        authorization, body = self.headers["authorization"], self.json()
        refused, headers = self.owner.rate_limit.admit()
        if refused:
            self.send(429, b'{"message": "rate limit exceeded"}', headers)
            return
        status, reply, cursor = self.owner.answer(self.command, self.path, authorization, body)
        self.send(status, reply.encode(), headers | ({"Zep-Next-Cursor": cursor[0]} if cursor else {}))
