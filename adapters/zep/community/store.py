"""The adapter for Zep's Community Edition, and for zep-python's `Zep` and `AsyncZep`.

The server empties the graph's groups only when it deletes an existing user, and does that last. To remove
what a failed delete left, Quietus creates the user and their sessions again, empty, and deletes once
more. Facts are never deleted one by one, because they are the only sign that episodes and nodes remain.
"""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote

import httpx

from ...calls import Call, Effect, ObjectId, Outcome, Status
from ...copies import CopyClass, Obstacle, ReadResult, SubjectQuery
from ...http.api import Api, StrangeAnswer, read_or_doubt, require_time
from ...http.messages import Reply
from ...http.routes import Reading
from ...http.sdk import Slot
from ...http.store import RoutedStore
from ...queue import Queue
from ...store import NOT_COVERED, Owners
from .. import sdk
from ..read_rules import COMMUNITY_READS
from . import reads as read
from .queue import queue_of
from .routes import ROUTES

_SESSIONS_AT_ONCE = 10
_QUEUED_ANYWAY = Outcome(Status.ACCEPTED, error="HTTP 400")


class DeleteWouldEmptyAnotherGraph(Obstacle):
    """The server would take this id for someone else's."""

    remedy = (
        "Zep would read this id as someone else's and empty their graph, so nothing was deleted. "
        "Remove the person's rows in Zep's two databases directly"
    )


class GraphNotEmptied(Obstacle):
    """The server did not empty the subject's groups, whose episodes and nodes nobody can read."""

    remedy = (
        "Check Zep's graph service, then recheck. Zep cannot empty the graph of an id that has "
        "`#`, `?`, `/` or `%XX`: remove that group in the graph's database directly"
    )


class ZepCommunity(RoutedStore):
    kind = "zep-ce"
    derives = True
    routes, read_rules = ROUTES, COMMUNITY_READS
    queues = True
    not_covered = (
        *NOT_COVERED,
        "graph_episodes_and_nodes",
        "sessions_without_a_user",
        "server_logs",
        "database_storage",
    )
    credentials = staticmethod(sdk.credentials)
    probe_patience = 10.0

    def __init__(self, api: Api, slots: Sequence[Slot] = ()) -> None:
        api.url = sdk.origin(api.url)
        super().__init__(api, slots)
        self._half_deleted: set[str] = set()

    def add(self, text: Any, subject: str, **options: Any) -> Any:
        messages = [{"role_type": "user", "content": text}] if isinstance(text, str) else text
        messages = [messages] if isinstance(messages, dict) else messages
        session = _own_session(subject)
        if not read.record(self.api, "session", session):
            self._make(subject, [session])
        if (read.record(self.api, "session", session) or {}).get("user_id") != subject:
            raise StrangeAnswer(None)
        turns = [{"role_type": message.get("role"), **message} for message in messages]
        return self.api("POST /api/v2/sessions/{}/memory", session, body={**options, "messages": turns})

    def search(self, query: Any, subject: str, **options: Any) -> Any:
        body = {"text": query, "user_id": subject}
        return self.api("POST /api/v2/sessions/search", query={"limit": options.get("limit", 10)}, body=body)

    def succeeded(self, call: Call, answer: Any) -> Outcome:
        if not isinstance(reading := call.reading, Reading):
            return Outcome(
                Status.ACCEPTED, tuple(ObjectId("session", _own_session(s)) for s in call.subjects)
            )
        if call.effect is Effect.DELETE_SUBJECT:
            self._half_deleted.difference_update(call.subjects)
        status = Status.ACCEPTED if reading.route.queued else Status.APPLIED
        return Outcome(status, reading.object_ids(reading.route.makes, answer) or None)

    def outcome(self, call: Call, answer: Any) -> Outcome:
        if isinstance(answer, Reply) and _is_queued_anyway(call, answer):
            return _QUEUED_ANYWAY
        return self._note_partial_delete(call, super().outcome(call, answer))

    def failure(self, call: Call, error: BaseException) -> Outcome:
        if isinstance(error, httpx.HTTPStatusError):
            reply = Reply(error.response.status_code, [], error.response.content)
            if _is_queued_anyway(call, reply):
                return _QUEUED_ANYWAY
        return self._note_partial_delete(call, super().failure(call, error))

    def owners(self, objects: Collection[ObjectId]) -> Owners:
        """Return each session's user. A missing session has none: a message would create it without one."""
        found = {obj: read.record(self.api, "session", obj.id) for obj in objects if obj.kind == "session"}
        return {obj: (row["user_id"] or None) if row else None for obj, row in found.items()}

    def delete(self, query: SubjectQuery) -> Outcome:
        subject, deadline = query.subject, query.deadline
        if not query.known and subject not in self._half_deleted:
            return Outcome(Status.APPLIED)  # Neither the ledger nor the inventory knows of them.
        groups, sessions = read.groups(self.api, query), read.sessions_by_id(self.api, query)
        self._refuse_if_shared(groups, deadline)
        if subject in groups:
            self._half_deleted.add(subject)
            self._empty_groups(query, {key: bool(sessions[key]) for key in groups if key in sessions})
            self._half_deleted.discard(subject)
        for obj in read.sessions(self.api, query).objects:
            read.ask(self.api, "DELETE /api/v2/sessions/{}/memory", obj.id, deadline=deadline, absent=[404])
        return Outcome(Status.APPLIED)

    def queue(self) -> Queue:
        return queue_of(self.api, self.probe_patience)

    def copies(self) -> Sequence[CopyClass]:
        return [
            self._copy("user", read.user),
            replace(self._copy("sessions", read.sessions), gives_ids=True),
            self._copy("messages", read.messages),
            self._copy("facts", self._facts),
        ]

    def _empty_groups(self, query: SubjectQuery, exists: Mapping[str, bool]) -> None:
        """Delete the user with their sessions, and again with those that are gone, a few at a time.

        The server vacuums its database for each session, and gives up on a request after 30 seconds.
        """
        subject, deadline, emptied = query.subject, query.deadline, query.progress.setdefault("emptied", {})
        live = [key for key in exists if exists[key]]
        gone, refused = [key for key in exists if not (exists[key] or key in emptied)], set[str]()
        while True:
            batch, gone = gone[:_SESSIONS_AT_ONCE], gone[_SESSIONS_AT_ONCE:]
            made = self._make(subject, batch, deadline)
            read.ask(self.api, "DELETE /api/v2/users/{}", subject, deadline=deadline)
            emptied.update(dict.fromkeys([*live, *made], True))
            # A delete that was cut short leaves a hidden row under the session's id. This one has purged it.
            again = [key for key in batch if key not in made]
            if refused.intersection(again):
                raise GraphNotEmptied
            refused.update(again)
            if not (gone := gone + again):
                break
            require_time(deadline)
        del query.progress["emptied"]  # A later erasure must empty them all again.

    def _copy(self, name: str, reader: Callable[[Api, SubjectQuery], ReadResult]) -> CopyClass:
        return CopyClass(name, partial(self._find, reader), partial(self._purge, reader))

    def _find(self, reader: Callable[[Api, SubjectQuery], ReadResult], query: SubjectQuery) -> ReadResult:
        find = partial(reader, self.api, query)
        return (
            find() if reader is read.sessions else read_or_doubt(find)
        )  # Without their ids, delete nothing.

    def _purge(self, reader: Callable[[Api, SubjectQuery], ReadResult], query: SubjectQuery) -> None:
        if query.subject in self._half_deleted or reader(self.api, query).rows:
            self.delete(query)

    def _facts(self, api: Api, query: SubjectQuery) -> ReadResult:
        result = read.facts(api, query)
        names = [query.subject, *query.ids("session")] if query.known else []
        unreachable = any("/" in name or _as_graph_service_reads(name) != name for name in names)
        if not result.rows and (unreachable or query.subject in self._half_deleted):
            raise GraphNotEmptied
        return result

    def _note_partial_delete(self, call: Call, outcome: Outcome) -> Outcome:
        theirs = call.effect is Effect.DELETE_SUBJECT and call.reading
        if theirs and outcome.status is Status.INDETERMINATE:
            self._half_deleted.update(call.subjects)
        return outcome

    def _make(self, subject: str, sessions: Sequence[str], deadline: float | None = None) -> list[str]:
        """Create a user and their sessions, and return the new sessions. The server refuses a taken id."""
        create = partial(self.api, deadline=deadline, absent=[400])
        create("POST /api/v2/users", body={"user_id": subject})
        return [
            key
            for key in sessions
            if create("POST /api/v2/sessions", body={"session_id": key, "user_id": subject})
        ]

    def _refuse_if_shared(self, groups: list[str], deadline: float) -> None:
        for name in set(filter(None, map(_as_graph_service_reads, groups))) - set(groups):
            if any(read.record(self.api, kind, name, deadline) for kind in ("user", "session")):
                raise DeleteWouldEmptyAnotherGraph


def under_sdk(client: Any) -> ZepCommunity:
    return sdk.store_under(client, ZepCommunity)


def _is_queued_anyway(call: Call, reply: Reply) -> bool:
    """Whether a refused add was stored and queued, as one of more than 30 messages is.

    The server answers 400, goes on, and appends a second answer, so the body is no longer JSON.
    """
    queued = call.reading.route.queued if isinstance(call.reading, Reading) else call.effect is Effect.WRITE
    return queued and reply.status == 400 and reply.json() is None


def _own_session(subject: str) -> str:
    return f"quietus_{hashlib.sha256(subject.encode()).hexdigest()[:32]}"


def _as_graph_service_reads(name: str) -> str:
    """Return the group name that the graph service sees, since the server puts it in a URL unescaped."""
    return unquote(re.split("[#?]", name)[0]).rstrip("/")
