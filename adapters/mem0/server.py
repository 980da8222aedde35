"""The adapter for the self-hosted Mem0 server.

Over HTTP, history can be read but not deleted, and chat turns can be neither read nor deleted. Both are
in one SQLite file. So no erasure is verified unless `history_db` names that file, and the server shows
that it is using it.
"""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ..answers import Hit, objects_made, scores_in
from ..calls import Call, Effect, FieldValue, ObjectId, Outcome, Status, as_minted
from ..copies import Attribute, CopyClass, Doubt, ForMany, ReadResult, SubjectQuery, UnclaimedRow
from ..http.api import Api, StrangeAnswer, having, rows
from ..http.routes import Reading, Route, RouteTable, administration, reads
from ..http.store import RoutedStore
from ..rights.scopes import ScopeCopies, ScopeQuery, unfilterable
from ..store import NOT_COVERED, Owners
from . import files, old_versions, turns
from .history import History
from .marks import Mem0Collection, digest
from .read_rules import SERVER_READS
from .scope_history import ScopeHistory
from .scopes import SCOPE_FIELDS, scopes_of

LONGEST_LIST = 1000
_MOST_SCANNED = 10_000  # `GET /entities` looks at no more memories than this.
_BY_ID = {"path.memory_id": "memory"}
_PROBE = "quietus-probe-"
_CROSS_CHECKS = 100  # A sample is enough, because the file is already shown to be the server's.
_GRACE = 1.0  # The last read-back begins at the deadline.
_REMEDY = "Mem0 keeps this in its history file. Set `history_db` to that file, then forget again"

T = TypeVar("T")


class HistoryDbNotFound(Exception):
    """`history_db` names no file. A receipt gives only an error's class, so the name says what to fix."""


class HistoryDbIsNotTheServers(Exception):
    """`history_db` names a file that the server does not use."""


class TooManyMemoriesToListUsers(Exception):
    """The server's list of users may be cut short, so a baseline must be given their ids."""


def _no_wildcard(call: Call, reading: Reading) -> Call:
    return replace(call, wildcard="*" in call.subjects)


def _by_query(call: Call, reading: Reading) -> Call:
    """Refine a delete by query as the server reads it: a parameter's last value counts, unless empty."""
    last = {key: reading.query[key][-1] for key in SCOPE_FIELDS if key in reading.query}
    return _deleting(call, {key: value for key, value in last.items() if value})


def _by_entity(call: Call, reading: Reading) -> Call:
    key = f"{reading.path['type']}_id"
    return _deleting(call, {key: reading.path["id"]} if key in SCOPE_FIELDS else {})


def _deleting(call: Call, scope: Mapping[str, str]) -> Call:
    user = scope.get("user_id", "").strip()
    call = replace(call, subjects=(user,) if user else (), wildcard=user == "*")
    if user and len(scope) == 1:
        return replace(call, effect=Effect.DELETE_SUBJECT)
    return replace(call, effect=Effect.DELETE, anybody=not user, selection=scope)


def _scopes_in(reading: Reading) -> Iterator[FieldValue]:
    return (each for body in reading.bodies if isinstance(body, dict) for each in scopes_of(body))


ROUTES = [
    Route("POST /memories", Effect.WRITE, subjects=["body.user_id"], refine=_no_wildcard),
    Route("PUT /memories/{memory_id}", Effect.UPDATE, objects=_BY_ID, reads_body=True),
    Route("DELETE /memories/{memory_id}", Effect.DELETE, objects=_BY_ID),
    Route("DELETE /memories", Effect.DELETE, refine=_by_query),
    Route("DELETE /entities/{type}/{id}", Effect.DELETE, refine=_by_entity),
    Route("POST /reset", Effect.RESET),
    *reads("POST /search", "POST /generate-instructions", "POST /auth/login", "POST /auth/refresh"),
    *administration(
        "POST /configure",
        "POST /api-keys",
        "DELETE /api-keys/{key_id}",
        "POST /auth/register",
        "PATCH /auth/me",
        "POST /auth/change-password",
        "POST /auth/onboarding-complete",
    ),
]


class Mem0Server(RoutedStore):
    kind = "mem0-server"
    adds_in_one_request = True
    routes, read_rules, ownerless_adds_read_anyone = RouteTable(ROUTES, scopes=_scopes_in), SERVER_READS, True
    delete_leaves_copies = True
    longest_list = LONGEST_LIST
    clears_turns = True
    not_covered = (
        *NOT_COVERED,
        "rows_without_a_user",
        "entities",
        "request_log",
        "server_logs",
        "database_server_storage",
    )

    def __init__(self, api: Api, history_db: Path | None) -> None:
        super().__init__(api)
        self._history_db = history_db
        self._same_collections: set[str] = set()

    @staticmethod
    def credentials(api_key: str) -> dict[str, str]:
        return {"x-api-key": api_key}

    def normalize_subject(self, subject: str) -> str:
        return subject.strip()

    def succeeded(self, call: Call, answer: Any) -> Outcome:
        return Outcome(Status.APPLIED, objects_made(answer) if call.effect is Effect.WRITE else None)

    def owners(self, objects: Collection[ObjectId]) -> Owners:
        return {obj: _owner(row) for obj in objects if (row := self._memory(obj.id))}

    def everyone(self, deadline: float) -> Collection[str] | None:
        entities = self.api("GET /entities", deadline=deadline, absent=[403, 404])
        if entities is None:  # An older server has no such route.
            return None
        totals: Counter[str] = Counter()
        for row in having("total_memories", having("type", having("id", rows(entities)))):
            totals[row["type"]] += row["total_memories"]
        # A memory counts once for each id that it has, so the sum is the most that were scanned.
        if totals.total() >= _MOST_SCANNED:
            raise TooManyMemoriesToListUsers
        users = {str(row["id"]) for row in entities if row["type"] == "user"}
        if self._history_db:
            history = self._history(deadline, prove=False)
            listed = rows(self.api("GET /memories", deadline=deadline, absent=[403]) or [], "results")
            history.mark_live([row["id"] for row in listed], [row["id"] for row in listed if not _owner(row)])
            users |= history.users()
        return users

    def reach(self, call: Call) -> Owners:
        if not isinstance(call.selection, dict) or not call.selection:
            return {}  # The server will refuse it.
        return {ObjectId("memory", row["id"]): _owner(row) for row in self._list(call.selection)}

    def add(self, text: Any, subject: str, **options: Any) -> Any:
        messages = [{"role": "user", "content": text}] if isinstance(text, str) else text
        return self.api("POST /memories", body={**options, "messages": messages, "user_id": subject})

    def add_verbatim(self, text: str, subject: str) -> Any:
        return self.add(text, subject, infer=False)

    def search(self, query: Any, subject: str, **options: Any) -> Any:
        filters = {**(options.pop("filters", None) or {}), "user_id": subject}
        options.pop("user_id", None)  # It would override the filter.
        return self.api("POST /search", body={**options, "query": query, "filters": filters})

    def delete(self, query: SubjectQuery) -> Outcome:
        """Delete the subject, after learning the id of each of their memories.

        History is found by memory id, and a listing has no next page. So the memories of a full listing
        are deleted one by one, to bring the rest into view.
        """
        seen: set[ObjectId] = set()
        while True:
            listed = set(self._find_memories(query).objects)
            query.known.update(listed)
            if len(listed) < LONGEST_LIST or listed <= seen:
                break
            seen |= listed
            for obj in _until(query.deadline, listed):
                self.api("DELETE /memories/{}", obj.id, deadline=query.deadline, absent=[404])
        self.api("DELETE /memories", query={"user_id": query.subject}, deadline=query.deadline)
        return Outcome(Status.APPLIED)

    def copies(self) -> Sequence[CopyClass]:
        memories = CopyClass("memories", self._find_memories, gives_ids=True)
        if not self._history_db:
            return [
                memories,
                CopyClass("history", self._find_served_history, remedy=_REMEDY),
                CopyClass("messages", _unreadable, remedy=_REMEDY),
                CopyClass("file_bytes", _unreadable, remedy=_REMEDY),
            ]
        in_file = self._in_file
        for_many = ForMany(self._in_file_for_many(_find_bytes_of), self._in_file_for_many(History.scrub))
        return [
            memories,
            CopyClass("history", in_file(self._find_history), in_file(History.purge_versions)),
            CopyClass("messages", in_file(History.find_messages), in_file(History.purge_messages)),
            CopyClass("file_bytes", in_file(_find_bytes), in_file(_scrub), residue=True, for_many=for_many),
        ]

    def memory_copies(self) -> Sequence[CopyClass]:
        _, history, messages, file_bytes = self.copies()
        if self._history_db:
            history = replace(history, find=self._in_file(self._find_selected_history))
            messages = CopyClass("messages", self._in_file(turns.find), self._in_file(turns.purge))
        return [CopyClass("memories", self._find_selected), history, messages, file_bytes]

    def rank(self, query: str, subject: str, limit: int) -> dict[str, float | None]:
        return scores_in(self.search(query, subject, top_k=min(limit, LONGEST_LIST)))

    def read_memory(self, memory: ObjectId) -> Hit | None:
        return old_versions.as_hit(row) if (row := self._memory(as_minted(memory.id))) else None

    def correct(self, query: SubjectQuery) -> Outcome:
        """Send the metadata too, which an update drops before Mem0 2."""
        key, text = old_versions.corrected_id(query), old_versions.new_text(query)
        if not (row := self._memory(key, query.deadline)):
            return Outcome(Status.REJECTED, error="MemoryNotFound")
        if row.get("memory") != text:
            body = {"text": text, "metadata": row.get("metadata")}
            self.api("PUT /memories/{}", key, body=body, deadline=query.deadline)
        self._find_corrected(query)
        return Outcome(Status.APPLIED)

    def correction_copies(self) -> Sequence[CopyClass]:
        _, history, messages, file_bytes = self.memory_copies()
        in_file, once_replaced = self._in_file, old_versions.once_replaced
        if self._history_db:
            history = CopyClass("history", in_file(self._find_old), once_replaced(in_file(_blank_old)))
            messages = replace(messages, purge=once_replaced(in_file(turns.purge)))
            file_bytes = replace(file_bytes, find=in_file(_find_blanked_bytes))
        else:
            history = replace(history, find=lambda e: old_versions.old_among(self._find_served_history(e), e))
        return [CopyClass("memories", self._find_corrected), history, messages, file_bytes]

    def delete_memories(self, query: SubjectQuery) -> Outcome:
        for obj in _until(query.deadline, self._find_selected(query).objects):
            self.api("DELETE /memories/{}", obj.id, deadline=query.deadline, absent=[404])
        return Outcome(Status.APPLIED)

    def scopes_of_add(self, options: Mapping[str, Any]) -> tuple[FieldValue, ...]:
        return scopes_of(options)

    def scope_copies(self, scope: ScopeQuery) -> ScopeCopies:
        def in_file(step: Callable[[ScopeHistory, SubjectQuery], T]) -> Callable[[SubjectQuery], T]:
            return self._in_file(lambda history, query: step(ScopeHistory(history, scope), query))

        def delete(query: SubjectQuery) -> Outcome:
            for obj in _until(query.deadline, [each for each in scope.owners if each.kind == "memory"]):
                self.api("DELETE /memories/{}", obj.id, deadline=query.deadline, absent=[404])
            return Outcome(Status.APPLIED)

        def claim(rows: Collection[UnclaimedRow], ours: bool) -> None:
            ScopeHistory(self._history(None, prove=True), scope).claim(rows, ours)

        memories = CopyClass("memories", partial(self._find_in_scope, scope), gives_ids=True)
        _, *rest = self.copies()
        if not self._history_db:
            return ScopeCopies([memories, *rest], delete)
        versions = in_file(lambda history, query: self._with_served(history.find_versions(query), query))
        messages = CopyClass("messages", in_file(ScopeHistory.find_turns), in_file(ScopeHistory.purge_turns))
        classes = [
            memories,
            CopyClass("history", versions, in_file(ScopeHistory.purge_versions)),
            # Turns are tied to metadata by their times, and the server has a clock of its own.
            messages if scope.field in SCOPE_FIELDS else unfilterable("messages"),
            rest[-1],
        ]
        return ScopeCopies(classes, delete, (), in_file(ScopeHistory.unclaimed), claim)

    def purge_orphans(self, attribute: Attribute) -> int:
        return self._history(None, prove=True).purge_orphans(attribute) if self._history_db else 0

    def unclaimed(self, query: SubjectQuery) -> Sequence[UnclaimedRow]:
        return self._history(query.deadline, prove=False).unclaimed(query) if self._history_db else ()

    def claim(self, subject: str, rows: Collection[UnclaimedRow], *, ours: bool) -> None:
        self._history(None, prove=True).claim(subject, rows, ours=ours)

    def _list(self, scope: Mapping[str, str], deadline: float | None = None) -> list[Any]:
        query = {**scope, "top_k": LONGEST_LIST, "show_expired": True}
        return rows(self.api("GET /memories", query=query, deadline=deadline), "results")

    def _memory(self, memory_id: str, deadline: float | None = None) -> Any:
        """Fetch one memory. The server answers `null` for a memory that it does not have."""
        return self.api("GET /memories/{}", memory_id, deadline=deadline)

    def _versions(self, memory_id: str, deadline: float | None) -> list[Any]:
        return rows(self.api("GET /memories/{}/history", memory_id, deadline=deadline))

    def _find_memories(self, query: SubjectQuery) -> ReadResult:
        listed = self._list({"user_id": query.subject}, query.deadline)
        if any(_owner(row) != query.subject for row in listed):
            raise StrangeAnswer("the server did not filter by user, and might not when it deletes")
        return ReadResult(listed, [ObjectId("memory", row["id"]) for row in listed])

    def _find_in_scope(self, scope: ScopeQuery, query: SubjectQuery) -> ReadResult:
        """List an agent's or a run's memories. Of any other field, only the recorded ones can be found."""
        is_listed = scope.field in SCOPE_FIELDS
        listed = self._list({scope.field: scope.value}, query.deadline) if is_listed else []
        if not all(map(scope.is_in, listed)):
            raise StrangeAnswer("the server did not filter by the field")
        is_whole = is_listed and len(listed) < LONGEST_LIST
        for key in _until(
            query.deadline + _GRACE, () if is_whole else query.ids("memory") - {e["id"] for e in listed}
        ):
            if (row := self._memory(key, query.deadline)) and scope.is_in(
                {**(row.get("metadata") or {}), **row}
            ):
                listed.append(row)
            elif row:
                query.under_other_ids.add(ObjectId("memory", key))
        owners = {ObjectId("memory", row["id"]): _owner(row) for row in listed}
        scope.owners.update(owners)
        return ReadResult(listed, list(owners), None if is_listed else Doubt.CANNOT_FILTER)

    def _find_selected(self, query: SubjectQuery) -> ReadResult:
        ids = _until(query.deadline + _GRACE, set(map(as_minted, query.ids("memory"))))
        found = {key: row for key in ids if (row := self._memory(key, query.deadline))}
        turns.note_scopes(query, found.values())
        live = [ObjectId("memory", key) for key in found]
        return ReadResult(live, live)

    def _find_corrected(self, query: SubjectQuery) -> ReadResult:
        row = self._memory(old_versions.corrected_id(query), query.deadline)
        turns.note_scopes(query, [row] if row else ())
        return old_versions.read_fetched(query, old_versions.as_hit(row) if row else None)

    def _find_old(self, history: History, query: SubjectQuery) -> ReadResult:
        """Find the old versions in the file. If it has none, the server must show none either."""
        filed = old_versions.old_among(history.find_selected_versions(query), query)
        if filed.rows or filed.doubt:
            return filed
        return old_versions.old_among(self._served(query.ids("memory"), query.deadline), query)

    def _find_selected_history(self, history: History, query: SubjectQuery) -> ReadResult:
        filed = history.find_selected_versions(query)
        return filed if filed.doubt else self._with_served(filed, query)

    def _served(self, ids: Iterable[str], deadline: float) -> ReadResult:
        versions = {key: self._versions(key, deadline) for key in _until(deadline + _GRACE, ids)}
        held = [ObjectId("memory", key) for key in versions if versions[key]]
        return ReadResult([row for each in versions.values() for row in each], held)

    def _find_served_history(self, query: SubjectQuery) -> ReadResult:
        """Read history over HTTP, which cannot show memories that were deleted before the ledger began."""
        return replace(self._served(query.ids("memory"), query.deadline), doubt=Doubt.NO_READ_BACK)

    def _find_history(self, history: History, query: SubjectQuery) -> ReadResult:
        return self._with_served(history.find_versions(query), query)

    def _with_served(self, filed: ReadResult, query: SubjectQuery) -> ReadResult:
        unfiled = sorted(query.ids("memory") - {obj.id for obj in filed.objects})
        served = self._served(unfiled[:_CROSS_CHECKS], query.deadline)
        return ReadResult([*filed.rows, *served.rows], {*filed.objects, *served.objects}, filed.doubt)

    def _in_file(self, step: Callable[[History, SubjectQuery], T]) -> Callable[[SubjectQuery], T]:
        return lambda query: step(self._history(query.deadline, prove=query.may_write), query)

    def _in_file_for_many(
        self, step: Callable[[History, Sequence[SubjectQuery]], T]
    ) -> Callable[[Sequence[SubjectQuery]], T]:
        return lambda queries: step(self._history(queries[0].deadline, prove=queries[0].may_write), queries)

    def _history(self, deadline: float | None, *, prove: bool) -> History:
        if not (path := self._history_db) or not path.is_file():
            raise HistoryDbNotFound
        if prove:
            self._require_in_use(path, deadline)
        collection = Mem0Collection(
            digest(self.location),
            None,
            False,
            lambda user: bool(self._list({"user_id": user}, deadline)),
            self._same_collections,
        )
        return History.at(path, partial(self._live, deadline), collection)

    def _require_in_use(self, path: Path, deadline: float | None) -> None:
        """Raise unless a probe row that is put in the file shows over HTTP.

        Otherwise a stale copy of the file would be purged, and the erasure would pass.
        """
        probe = _PROBE + secrets.token_hex(16)
        if self._versions(probe, deadline):  # Asked first, so that a refused caller writes nothing.
            raise StrangeAnswer("the server has history for a memory that never was")
        with closing(files.connect(path)) as connection:
            connection.execute("INSERT INTO history (id, memory_id) VALUES (?, ?)", (probe, probe))
            try:
                shown = self._versions(probe, deadline)
            finally:
                connection.execute("DELETE FROM history WHERE id = ?", (probe,))
        if not shown:
            raise HistoryDbIsNotTheServers

    def _live(self, deadline: float | None, ids: set[str]) -> set[str]:
        """Return the ids whose memories exist. Another erasure's probe counts, since it is no orphan.

        Only an admin may list everyone's memories, so an id that is not listed is fetched singly.
        """
        everyones = self.api("GET /memories", deadline=deadline, absent=[403])
        listed = {row["id"] for row in rows(everyones or [], "results")}
        rest = {key for key in ids - listed if not key.startswith(_PROBE)}
        return ids - {
            key for key in _until(deadline and deadline + _GRACE, rest) if not self._memory(key, deadline)
        }


def _until(deadline: float | None, items: Iterable[T]) -> Iterator[T]:
    for item in items:
        if deadline is not None and time.monotonic() > deadline:
            raise TimeoutError
        yield item


def _unreadable(query: SubjectQuery) -> ReadResult:
    return ReadResult(doubt=Doubt.NO_READ_BACK)


def _find_bytes(history: History, query: SubjectQuery) -> ReadResult:
    return _find_bytes_of(history, [query])[0]


def _find_bytes_of(history: History, queries: Sequence[SubjectQuery]) -> list[ReadResult]:
    return [ReadResult(["history"] * holds) for holds in history.holding(queries)]


def _blank_old(history: History, query: SubjectQuery) -> None:
    old = old_versions.old_among(history.find_selected_versions(query), query).rows
    current = {row["id"] for row in old if row["new_memory"] == old_versions.new_text(query)}
    history.blank_versions(old, current, query)


def _find_blanked_bytes(history: History, query: SubjectQuery) -> ReadResult:
    return ReadResult(["history"] * history.holds_blanked_text(query))


def _scrub(history: History, query: SubjectQuery) -> None:
    history.scrub([query])


def _owner(row: Mapping[str, Any]) -> str | None:
    return None if row.get("user_id") is None else str(row["user_id"])
