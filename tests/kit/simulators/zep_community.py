"""A stateful Zep Community Edition on loopback, compared with the real one. It can misbehave.

Its graph service has one queue for all groups. The model takes each message for one fact.
"""

import itertools
import json
import re
import threading
import uuid
from urllib.parse import parse_qsl, quote, unquote

from kit.wire import Upstream, reply

KEY = "zep-secret"
_ROUTES = []


class Refused(Exception):
    """A status."""


def route(line, status=200):
    def register(handler):
        method, path = line.split()
        _ROUTES.append((re.compile(f"{method} /api/v2{path}".replace("{}", "([^/]+)")), handler, status))
        return handler

    return register


def words(text):
    return re.findall(r"\w+", text.lower())


def found(table, key, status=404):
    if key not in table:
        raise Refused(status)
    return table[key]


class Community(Upstream):
    def __init__(self):
        super().__init__(self._answer)
        self.down = False
        """It hangs up on every request."""
        self.lie = False
        """Deletes succeed, and do nothing."""
        self.keeps_sessions = False
        """A user's delete leaves them."""
        self.graph_fails = False
        """The last step of a user's delete fails."""
        self.extracts = True
        """Each episode gives a fact."""
        self.lag = False
        """Episodes wait for `ingest()`."""
        self.purge_fails = False
        """A user's delete hides their first session, and fails before it has purged the row."""
        self.sessions_in_time = 1000
        """A user's delete times out after this many sessions."""
        self.page = 200
        self.fail = {}
        """By a pattern of `METHOD /path`: the status and body to answer with."""
        self.users, self.sessions, self.messages, self.graph = {}, {}, {}, []
        self.queue, self.hidden_sessions = [], {}
        self._ids, self._lock = itertools.count(1), threading.RLock()

    def holds(self, text):
        return text in repr([self.users, self.sessions, self.messages, self.hidden_sessions, self.graph])

    def ingest(self, most=None):
        with self._lock:
            for group, text in self.queue[:most]:
                self.graph.append({"group": group, "episode": text})
                if self.extracts:
                    self.graph.append({"group": group, "fact": self._row(fact=text)})
            del self.queue[:most]

    def _row(self, **fields):
        return {"uuid": str(uuid.UUID(int=next(self._ids))), "created_at": "2026-01-01T00:00:00Z", **fields}

    def _answer(self, seen):
        if self.down:
            return None
        with self._lock:
            try:
                status, body = self._handle(seen)
            except Refused as refusal:
                status, body = refusal.args[0], b'{"message": "refused"}\n' + b"".join(refusal.args[1:])
        return reply(status, body, [b"content-type: application/json"])

    def _handle(self, seen):
        raw, _, query = seen.target.partition("?")
        if dict(seen.headers).get(b"authorization") != f"Api-Key {KEY}".encode():
            raise Refused(401)
        # Go keeps the raw path only if it would have escaped it differently.
        line = f"{seen.method} {unquote(raw) if quote(unquote(raw), '/$&+,:;=@') == raw else raw}"
        for pattern, answer in self.fail.items():
            if re.search(pattern, line):
                return answer
        for pattern, handler, status in _ROUTES:
            if match := pattern.fullmatch(line):
                fields = {**dict(parse_qsl(query)), **json.loads(seen.body or "{}")}
                return status, handler(self, fields, *map(unquote, match.groups())) or {"message": "OK"}
        raise Refused(404)

    def _delete_group(self, name):
        if self.graph_fails or "/" in name.rstrip("/"):
            raise Refused(500)
        name = unquote(re.split("[#?]", name)[0]).rstrip("/")
        self.graph = [row for row in self.graph if row["group"] != name]

    def _facts(self):
        return {row["fact"]["uuid"]: row["fact"] for row in self.graph if "fact" in row}

    def _matches(self, row, text, groups):
        """By meaning, which here is a shared word; or by keyword, where the last group's name is a phrase."""
        asked, fact, group = set(words(text)), words(row["fact"]["fact"]), words(row["group"])
        if asked.intersection(fact) and (not groups or row["group"] in groups):
            return True
        in_group = not groups or f" {' '.join(words(groups[-1]))} " in f" {' '.join(group)} "
        return len(text.split(" ")) + len(groups) < 32 and in_group and asked.intersection(fact + group)

    @route("POST /users", 201)
    def add_user(self, fields):
        if (key := fields["user_id"]) in self.users:
            raise Refused(400)
        self.graph.append({"group": key, "node": f"User {fields.get('first_name')}"})
        return self.users.setdefault(key, self._row(**fields))

    @route("GET /users/{}")
    def get_user(self, fields, key):
        return found(self.users, key)

    @route("PATCH /users/{}")
    def update_user(self, fields, key):
        found(self.users, key).update(fields)
        return self.users[key]

    @route("GET /users/{}/sessions")
    def user_sessions(self, fields, key):
        rows = [row for row in self.sessions.values() if row["user_id"] == key and key in self.users]
        return json.dumps(rows).encode()

    @route("DELETE /users/{}")
    def delete_user(self, fields, key):
        found(self.users, key)
        if self.lie:
            return
        sessions = [name for name, row in self.sessions.items() if row["user_id"] == key]
        for number, name in enumerate([] if self.keeps_sessions else sessions):
            if number == self.sessions_in_time:
                raise Refused(500)
            self.hidden_sessions[name] = self.sessions.pop(name), self.messages.pop(name)
            if self.purge_fails:
                raise Refused(500)
            self.hidden_sessions.clear()
        del self.users[key]
        for name in (key, *sessions):
            self._delete_group(name)
        self.hidden_sessions.clear()

    @route("POST /sessions", 201)
    def add_session(self, fields):
        key, user = fields["session_id"], fields.get("user_id")
        if key in self.sessions or key in self.hidden_sessions or (user and user not in self.users):
            raise Refused(400)
        if user:
            self.graph.append({"group": key, "node": f"User {self.users[user].get('first_name')}"})
        self.messages[key] = []
        return self.sessions.setdefault(key, self._row(**{**fields, "user_id": user}))

    @route("POST /sessions/search")
    def search(self, fields):
        groups = [*filter(None, [fields.get("user_id")]), *fields.get("session_ids", [])]
        rows = [row for row in self.graph if "fact" in row and self._matches(row, fields["text"], groups)]
        return {"results": [{"fact": row["fact"]} for row in rows][: int(fields.get("limit", 10))]}

    @route("GET /sessions/{}")
    def get_session(self, fields, key):
        return found(self.sessions, key)

    @route("PATCH /sessions/{}")
    def update_session(self, fields, key):
        found(self.sessions, key)["metadata"] = fields["metadata"]
        return self.sessions[key]

    @route("POST /sessions/{}/memory", 201)
    def add_memory(self, fields, key):
        if not all(message.get("role_type") for message in fields["messages"]):
            raise Refused(400)
        session = self.sessions.get(key) or self.add_session({"session_id": key})
        messages = fields["messages"]
        self.messages[key] += [self._row(**message) for message in messages]
        if any(message["role_type"] not in ("user", "assistant", "system") for message in messages):
            raise Refused(500)  # The graph service knows no other role.
        for group in filter(None, (key, session["user_id"])):
            self.queue += [(group, message["content"]) for message in messages]
        if not self.lag:
            self.ingest()
        if len(messages) > 30:
            raise Refused(400, b'{"message": "OK"}')  # The server reports its limit, and does not stop at it.

    @route("DELETE /sessions/{}/memory")
    def delete_session(self, fields, key):
        found(self.sessions, key)
        if not self.lie:
            if self.messages[key]:
                self._delete_group(key)
            del self.sessions[key], self.messages[key]

    @route("GET /sessions/{}/messages")
    def list_messages(self, fields, key):
        size, every = min(int(fields.get("limit", 100)), self.page), self.messages.get(key, [])
        rows = every[(int(fields.get("cursor", 1)) - 1) * size :][:size]
        return {"messages": rows, "total_count": len(every) if rows else 0, "row_count": len(rows)}

    @route("PATCH /sessions/{}/messages/{}")
    def update_message(self, fields, key, message):
        row = found({row["uuid"]: row for row in self.messages.get(key, [])}, message)
        row["metadata"] = fields["metadata"]
        return row

    @route("GET /facts/{}")
    def get_fact(self, fields, key):
        return {"fact": found(self._facts(), key, 500)}

    @route("DELETE /facts/{}")
    def delete_fact(self, fields, key):
        fact = found(self._facts(), key, 500)
        self.graph = [row for row in self.graph if row.get("fact") != fact]
