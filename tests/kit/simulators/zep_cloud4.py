"""A stateful Zep Cloud 4, modelled on zep-cloud 4's generated client, that can misbehave.

Its defaults are what Zep documents. Where Zep is silent they are the least convenient: an episode's delete
leaves its message, summaries and observations, a flagged episode is hidden by id too, and an empty page
is `{}`.
"""

import json
import threading
import uuid
from datetime import UTC, datetime
from itertools import count
from urllib.parse import parse_qsl, unquote, urlsplit

from kit.simulators.rate_limit import RateLimit
from kit.wire import Upstream, reply

KEY = "z_key"


class Cloud4(Upstream):
    def __init__(self):
        super().__init__(self._answer)
        self.rows = {}
        """By kind and UUID: the kind, the parent's UUID, and the row."""
        self.page = 100
        self.keeps = set()
        """Kinds that outlive the delete of their parent, or of their episode."""
        self.undeletable = set()
        """Kinds whose own delete lies as well."""
        self.delete_ends = "succeeded"
        self.ingests = True
        self.derives = {"nodes", "edges", "hyperedges", "observations", "document-summaries"}
        """The kinds that each episode gives a row of."""
        self.forbidden = None
        """An episode with this word breaks the content policy."""
        self.project = {"uuid": "the-project", "include_policy_violating_episodes": False}
        self.shares_uuids = True
        """A message and its episode have one UUID."""
        self.rate_limit = RateLimit()
        self._deletes, self._flagged = [], set()
        self.broken = {}
        """By the end of a path: the status and body to answer with."""
        self.lost_replies = 0
        """So many writes are applied, and then answered with a 503."""
        self._queue, self._replies, self._numbers, self._lock = [], {}, count(1), threading.Lock()

    def holds(self, text):
        return text in json.dumps(list(self.rows.values()), ensure_ascii=False)

    def all(self, kind, parent=None):
        return [row for k, p, row in self.rows.values() if k == kind and parent in (None, p)]

    def _new(self, kind, parent=None, /, **fields):
        row = {"uuid": str(uuid.UUID(int=0xABC << 100 | next(self._numbers))), **fields}
        self.rows[kind, row["uuid"]] = (kind, parent, row)
        return row

    def _get(self, kind, key):
        if self._is_hidden(kind, key):
            raise KeyError(key)
        return self.rows[kind, key][2]

    def _is_hidden(self, kind, key):
        return (
            kind == "episodes"
            and key in self._flagged
            and not self.project["include_policy_violating_episodes"]
        )

    def _answer(self, seen):
        refused, headers = self.rate_limit.admit()
        answer = reply(429, {"message": "rate limit exceeded"}) if refused else self._admitted(seen)
        status, _, rest = answer.partition(b"\r\n")
        return b"\r\n".join([status, *(f"{name}: {value}".encode() for name, value in headers.items()), rest])

    def _admitted(self, seen):
        url, headers = urlsplit(seen.target), dict(seen.headers)
        path = [unquote(each) for each in url.path.split("/")[1:]]
        with self._lock:
            self._run_deletes()
            while self._queue and self.ingests:
                task, work = self._queue.pop(0)
                work()
                task["status"] = "succeeded"
            if headers.get(b"authorization") != f"Api-Key {KEY}".encode():
                return reply(401, {"message": "unauthorized"})
            for end, answer in self.broken.items():
                if url.path.endswith(end):
                    return reply(*answer)
            key = headers.get(b"idempotency-key") or object()
            if key not in self._replies:
                try:
                    if path[:2] != ["api", "v4"]:
                        raise KeyError
                    body = json.loads(seen.body or "{}")
                    answer = self._route([seen.method, *path[2:]], dict(parse_qsl(url.query)), body)
                    self._replies[key] = reply(200, answer)
                except KeyError:
                    self._replies[key] = reply(404, {"message": "not found"})
            if self.lost_replies and seen.method != "GET":
                self.lost_replies -= 1
                return reply(503, {}, [b"retry-after: 0"])
            return self._replies[key]

    def _route(self, line, query, body):
        match line:
            case ["GET", "project"]:
                return self.project
            case ["POST", "users"]:
                user = self._new("users", **body)
                user["graph_uuid"] = self._new("graphs", user["uuid"], user_uuid=user["uuid"])["uuid"]
                return user
            case ["POST", "users", "lookup"]:
                return {user.get("user_id"): user for user in self.all("users")}[body["user_id"]]
            case ["POST", "threads"]:
                user = self._get("users", body["user_uuid"])
                return self._new("threads", user["uuid"], graph_uuid=user["graph_uuid"], **body)
            case ["POST", "graphs" | "batches" as kind]:
                return self._new(kind, status="draft", **body)
            case ["GET", "threads" | "batches" as kind]:
                rows = self.all(kind, query.get("user_uuid"))
                return self._paged(
                    [row for row in rows if query.get("status") in (None, row.get("status"))], query
                )
            case ["POST", "threads", key, "messages"]:
                graph = self._get("threads", key)["graph_uuid"]
                added = [self._new("messages", key, **each, thread_uuid=key) for each in body["messages"]]
                episodes = [self._episode_of(graph, each) for each in added]
                self._new("thread-summaries", graph, summary=added[0]["content"], thread_uuid=key)
                return {"messages": added, "task": self._ingest(episodes)}
            case ["POST", "graphs", key, "episodes"]:
                episode = self._episode(self._get("graphs", key)["uuid"], body["data"])
                episode["document_id"] = body.get("document_id")
                return {"episode": episode, "task": self._ingest([episode])}
            case ["POST", "graphs", key, "clone"]:
                clone = self._new("graphs", type="standard")
                episodes = [self._episode(clone["uuid"], row["content"]) for row in self.all("episodes", key)]
                return {"graph": clone, "task": self._ingest(episodes)}
            case ["POST", "batches", key, "items"]:
                return {"items": [self._new("items", key, **item) for item in body["items"]]}
            case ["POST", "batches", key, "process"]:
                self._get("batches", key)["status"] = "queued"
                return {"task": self._new("tasks", status="pending")}
            case ["POST", "graphs", key, "content-policy", "events", "list"]:
                return self._paged(self.all("events", self._get("graphs", key)["uuid"]), query)
            case (
                ["POST", "graphs" as parent, key, kind, "list"]
                | ["POST", "graphs" as parent, key, "search", kind]
                | ["GET", "threads" | "batches" as parent, key, kind]
            ):
                self._get(parent, key)
                rows = (row for row in self.all(kind, key) if not self._is_hidden(kind, row["uuid"]))
                return self._paged([row for row in rows if _matches(row, body.get("filters") or {})], query)
            case ["GET", *_, kind, key]:
                return self._get(kind, key)
            case ["PATCH", *_, kind, key]:
                self._get(kind, key).update(body)
                return self._get(kind, key)
            case ["DELETE", *_, kind, key]:
                self._get(kind, key)
                task = self._new("tasks", status="pending")
                self._deletes.append((task, kind, key))
                return {"task": task}
        raise KeyError

    def _paged(self, rows, query):
        end = (start := int(query.get("cursor", 0))) + self.page
        page = {"items": rows[start:end], "next_cursor": str(end) if end < len(rows) else None}
        return {name: value for name, value in page.items() if value}

    def _episode(self, graph, text, **fields):
        now = datetime.now(UTC).isoformat()
        return self._new(
            "episodes", graph, content=text, graph_uuid=graph, processed=False, created_at=now, **fields
        )

    def _episode_of(self, graph, message):
        shared = {"uuid": message["uuid"]} if self.shares_uuids else {}
        return self._episode(graph, message["content"], thread_uuid=message["thread_uuid"], **shared)

    def _derive(self, episode):
        graph, episode["processed"] = episode["graph_uuid"], True
        if self.forbidden and self.forbidden in episode["content"]:
            self._flagged.add(episode["uuid"])
            self._new("events", graph, episode_uuid=episode["uuid"])
            return
        for kind in sorted(self.derives):
            source = {"episode_uuids": [episode["uuid"]], "document_id": episode.get("document_id")}
            self._new(kind, graph, fact=episode["content"], **source)

    def _ingest(self, episodes):
        def work():
            for episode in episodes:
                self._derive(episode)

        self._queue.append((task := self._new("tasks", status="pending"), work))
        return task

    def _run_deletes(self):
        """Take each delete a step on. It is still running when the next request comes."""
        for task, kind, key in self._deletes:
            if task["status"] == "pending":
                task["status"] = "processing"
            else:
                self._remove(kind, key)
                task["status"], task["removed"] = self.delete_ends, True
        self._deletes = [each for each in self._deletes if not each[0].pop("removed", False)]

    def _remove(self, kind, key):
        if kind in self.undeletable or not self.rows.pop((kind, key), None):
            return
        if kind == "episodes":
            self._remove_derived(key)
        elif kind in ("users", "graphs", "threads", "batches"):
            for each, parent, row in list(self.rows.values()):
                if key in (parent, row.get("thread_uuid")) and each not in self.keeps:
                    self._remove(each, row["uuid"])

    def _remove_derived(self, episode):
        for kind, _, row in list(self.rows.values()):
            if kind in ("nodes", "edges", "hyperedges") and episode in row["episode_uuids"]:
                row["episode_uuids"].remove(episode)
                if not row["episode_uuids"] and kind not in self.keeps:
                    self._remove(kind, row["uuid"])


def _matches(row, filters):
    ends = row.get("source_node_uuid"), row.get("target_node_uuid")
    has = {"episode_uuids": row.get("episode_uuids", ()), "connected_node_uuids": ends}
    return all(set(wanted) & set(has[name]) for name, wanted in filters.items())
