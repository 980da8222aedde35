"""The self-hosted Mem0 server's HTTP face, over a real offline Mem0.

Its statuses and bodies were compared by hand with the real server's, on PostgreSQL with pgvector.
"""

import json
import threading
from collections import Counter
from urllib.parse import parse_qsl, unquote

from kit.loopback import Handler, Loopback
from kit.mem0 import open_mem0, shut

ADMIN_KEY, MEMBER_KEY = "admin-key-of-the-simulator", "member-key-of-the-simulator"
_SCOPE = ("user_id", "agent_id", "run_id")


class _Refused(Exception):
    pass


class Mem0ServerSimulator(Loopback):
    """`requests` lists each method, target and key. With `deletes` off, it only says that it deleted."""

    def __init__(self, folder):
        self.folder, self.memory, self.requests, self.deletes = folder, open_mem0(folder), [], True
        self.history_db = self.memory.config.history_db_path
        self._lock = threading.Lock()
        super().__init__(_Handler)

    def __exit__(self, *error):
        super().__exit__(*error)
        shut(self.memory)

    def answer(self, method, target, key, body):
        self.requests.append((method, target, key))
        path, _, query = target.partition("?")
        if key not in (ADMIN_KEY, MEMBER_KEY):
            return 401, {"detail": "Invalid API key."}
        try:
            with self._lock:
                segments = unquote(path).split("/")[1:]
                return 200, self._route(method, segments, dict(parse_qsl(query, True)), key, body)
        except _Refused as refusal:
            return refusal.args[0], {"detail": refusal.args[1]}
        except ValueError as error:
            if method == "GET" or (method == "DELETE" and not path.startswith("/memories/")):
                return 502, {"detail": "Upstream provider error.", "code": "unknown", "request_id": "0"}
            return 404 if "not found" in str(error) else 400, {"detail": str(error)}

    def _route(self, method, segments, query, key, body):
        memory, scope = self.memory, {name: query[name] for name in _SCOPE if query.get(name)}
        match method, *segments:
            case "POST", "memories":
                _require(
                    any(body.get(name) for name in _SCOPE),
                    400,
                    "At least one identifier (user_id, agent_id, run_id) is required.",
                )
                return memory.add(**body)
            case "GET", "memories":
                top_k = int(query.get("top_k", 20 if scope else 1000))
                _require(
                    top_k <= 1000,
                    422,
                    [
                        {
                            "type": "less_than_equal",
                            "loc": ["query", "top_k"],
                            "msg": "Input should be less than or equal to 1000",
                            "input": str(top_k),
                            "ctx": {"le": 1000},
                        }
                    ],
                )
                if scope:
                    expired = query.get("show_expired") == "true"
                    return memory.get_all(filters=scope, top_k=top_k, show_expired=expired)
                _require(key == ADMIN_KEY, 403, "Admin role required to list all memories.")
                return {"results": [memory.get(row.id) for row in memory.vector_store.list(top_k=top_k)[0]]}
            case "GET", "entities":
                payloads = [row.payload for row in memory.vector_store.list(top_k=10_000)[0]]
                counts = Counter(
                    (name[:-3], row[name]) for row in payloads for name in _SCOPE if row.get(name)
                )
                dates = {"created_at": None, "updated_at": None}
                return [
                    {"id": name, "type": kind, "total_memories": count, **dates}
                    for (kind, name), count in sorted(counts.items())
                ]
            case "POST", "search":
                return memory.search(**body)
            case "GET", "memories", memory_id if memory_id:
                return memory.get(memory_id)
            case "GET", "memories", memory_id, "history":
                return memory.history(memory_id)
            case "PUT", "memories", memory_id:
                return memory.update(memory_id, body["text"])
            case "DELETE", "memories", memory_id if memory_id:
                if self.deletes:
                    memory.delete(memory_id)
                return {"message": "Memory deleted successfully"}
            case "DELETE", "memories":
                self._delete_all(scope, key)
                return {"message": "All relevant memories deleted"}
            case "DELETE", "entities", ("user" | "agent" | "run") as kind, entity_id:
                self._delete_all({f"{kind}_id": entity_id}, key)
                return {"message": "Entity deleted"}
        raise _Refused(404, "Not Found")

    def _delete_all(self, scope, key):
        _require(key == ADMIN_KEY, 403, "Admin role required.")
        _require(scope, 400, "At least one identifier is required.")
        if self.deletes:
            self.memory.delete_all(**scope)


def _require(condition, status, detail):
    if not condition:
        raise _Refused(status, detail)


class _Handler(Handler):
    def respond(self):
        status, answer = self.owner.answer(self.command, self.path, self.headers["x-api-key"], self.json())
        self.send(status, json.dumps(answer).encode())
