"""The adapter for `mem0.Memory` and `AsyncMemory`.

Mem0's own `delete_all` leaves the history, the chat turns, often the entities, and the bytes of deleted
rows. Reaching those copies means using Mem0's internals, so an untested version must first be proved.
"""

import inspect
import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from ...answers import Hit, scores_in
from ...calls import Call, Effect, ObjectId, Outcome, Status, as_minted
from ...copies import (
    Attribute,
    CopyClass,
    Doubt,
    FetchedRow,
    ForMany,
    ReadResult,
    RowForm,
    SubjectQuery,
    UnclaimedRow,
)
from ...methods import Arguments
from ...rights.scopes import ScopeCopies, ScopeQuery, unfilterable
from ...scrub import ScrubPlan
from ...store import NOT_COVERED, InMemory, Owners, UnsupportedStore
from .. import turns
from ..backends import vectors
from ..backends.base import Backend
from ..backends.embedded_qdrant import EmbeddedQdrant
from ..backends.known import backend_of
from ..history import History
from ..scope_history import ScopeHistory
from ..scopes import SCOPE_FIELDS
from ..sealing.parts import AsStored
from ..sealing.store import Mem0Sealing
from . import merged_entities, overrides, searching, signing_in
from .by_field import NO_SCOPES, ByField
from .calls import Mem0Calls
from .collections import Collections
from .correcting import Corrector
from .fields import Mem0Fields
from .graph import Graph, graph_store_of
from .own_history import OwnHistory
from .parts import Parts, ReplacedPartsError
from .scanning import Mem0Scanning

T = TypeVar("T")

_TESTED_ON_EVERY_VERSION = ("qdrant", "pgvector")
_MAX_LOOKUPS_BY_ID = 100
_SURVEY_PAGES = (20, 1000, 8000)


class Mem0Library(Mem0Calls):
    gets_by_id = deletes_by_id = clears_turns = True
    sealing: Mem0Sealing

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        if not self._version.is_tested:
            self.untested = f"mem0ai {self.version}"
            _require_known_internals(client, self._version.is_before_2)
        self._stored = AsStored(client)
        self._parts = Parts(self._stored, reset_reconnects=bool(self.loop))
        settings, self._backend = client.config.vector_store, self._open_backend()
        # Neither refers to this object: a cycle would keep a dropped client's files locked.
        connect, live = partial(_own_connection, self._stored), partial(_live, self._backend)
        file = self._parts.history_file
        self._history = History.at(file, live) if file else History(None, connect, live)
        self._vectors = Collections(self._backend, self._parts, self._history, self._version)
        self.sealing = Mem0Sealing(
            client,
            self._backend,
            self._vectors,
            self._history,
            is_before_2=self._version.is_before_2,
            escapes_scopes=self._version.escapes_scopes,
        )
        self.lists_completely, self.marker = self._vectors.is_exact, self._vectors.marker
        self.replica, self.volatile = self._history.identity(), not file
        if embedded := self._vectors.embedded:
            self.location = f"{embedded.identity()}/{client.collection_name}"
            if embedded.folder:
                self.replica += self._history.folder_suffix(embedded.identity(), embedded.folder)
        else:
            self.location = vectors.address(settings.provider, settings.config, client.collection_name)
        self._sign_in()
        self.sole_opening = embedded.sole_opening if embedded else None
        self.location_is_identity = bool(embedded)
        on_server = not embedded and self._backend.paths is None
        if not on_server or self.volatile:
            self.in_memory = InMemory.OWN_WRITES if on_server else InMemory.ALL_ROWS
        # Programs look for the general name, so it stands beside a tested server's own.
        general = ("database_server_storage",) if on_server else ()
        kept = dict.fromkeys((*general, *self._backend.keeps))
        self.not_covered = (*NOT_COVERED, "rows_without_a_user", *kept)
        self.never_verified = self._backend.never_verified
        self._graph = self._open_graph() if graph_store_of(client) else None
        self.scanning = Mem0Scanning(
            self._backend,
            self._vectors,
            self._history,
            self.sealing,
            self._parts,
            has_graph=bool(self._graph),
            escapes_scopes=self._version.escapes_scopes,
        )

    def own_copies(self) -> OwnHistory | None:
        if self._graph and not self._graph.is_in_memory:
            return None  # The graph is part of the instance, and outlives the process.
        file, embedded = self._parts.history_file, self._vectors.embedded
        whole = bool(embedded and not embedded.folder)
        return OwnHistory(file, self._stored.db, self._history.collection.id, is_whole_store=whole)

    def fields(self) -> Mem0Fields:
        parts = self._backend, self._vectors, self._history, self.sealing
        return Mem0Fields(*parts, self._version, self._in_place)

    def has_moved(self) -> bool:
        other_graph = graph_store_of(self.client) is not (self._graph and self._graph.store)
        return other_graph or self._parts.history_has_moved() or self._parts.vectors_have_moved()

    def describe(self, method: str, given: Arguments, defaults: Arguments) -> Call:
        call = super().describe(method, given, defaults)
        if call.effect is Effect.WRITE and self._is_overridden(method):
            return replace(call, reading=overrides.OverriddenAdd(datetime.now(UTC), given.get("messages")))
        return call

    def outcome(self, call: Call, answer: Any) -> Outcome:
        if call.effect is Effect.RESET:
            EmbeddedQdrant.behind(self._stored.vector_store)  # A reset may make a new, unlocked client.
            if not self.has_moved():
                self._sign_in()
                self.sealing.restore_marker()
        outcome = super().outcome(call, answer)
        if call.effect is Effect.WRITE and call.subjects and self._is_overridden("add"):
            with suppress(Exception):  # The add has succeeded, and an erasure asks for each id again.
                return self._as_stored(call, answer, outcome)
        return outcome

    def owners(self, objects: Collection[ObjectId]) -> Owners:
        rows = self._backend.get(self._stored.vector_store, [obj.id for obj in objects])
        rows |= self._vectors.stored("memory", [as_minted(obj.id) for obj in objects if obj.id not in rows])
        keys = {obj: obj.id if obj.id in rows else as_minted(obj.id) for obj in objects}
        return {obj: vectors.owner(rows[key]) for obj, key in keys.items() if key in rows}

    def get_object(self, object_id: ObjectId) -> FetchedRow | None:
        if (row := self._vectors.get(object_id)) is None:
            return None
        # An untested backend may have left the user out of its answer.
        owner = vectors.owner(row) or ("" if self.lists_completely else None)
        return FetchedRow(self.sealing.opened(object_id.id, row)[0], owner)

    def delete_object(self, object_id: ObjectId) -> bool:
        """Delete from the backend itself, since Mem0's `delete` would copy the text to the history."""
        if self._vectors.get(object_id) is None:
            return False
        self._vectors.remove(object_id.kind, [object_id.id])
        return True

    def has_older_rows(self, attribute: Attribute) -> bool | None:
        """Look through the first rows. If there are more than that, older ones are not ruled out."""
        if not self._vectors.was_reachable:
            return None
        for size in _SURVEY_PAGES:
            rows = self._backend.page(self._stored.vector_store, size)
            owned = [key for key, row in vectors.without_controls(rows).items() if vectors.owner(row)]
            if owned and attribute("memory", owned).unowned:
                return True
            if len(rows) < size:
                return False if rows or self.lists_completely else None
        return True

    def everyone(self, deadline: float) -> Collection[str] | None:
        rows = self._backend.listing(self._vectors.vector_store("memory"), None)
        if not rows and not self.lists_completely:
            raise ConnectionError("this backend answers a failed listing with an empty one")
        if self.has_moved():
            raise ReplacedPartsError
        rows = vectors.without_controls(rows)
        self._history.mark_live(rows, [key for key, row in rows.items() if not vectors.owner(row)])
        users = self._history.users() | (self._graph.users() if self._graph else set())
        return users.union(filter(None, map(vectors.owner, rows.values())))

    def reach(self, call: Call) -> Owners:
        scope = call.selection
        if not isinstance(scope, dict) or not scope or not all(scope.values()):
            return {}  # Mem0 will refuse it.
        rows = vectors.without_controls(self._backend.listing(self._stored.vector_store, scope))
        return {ObjectId("memory", key): vectors.owner(row) for key, row in rows.items()}

    def made_here(self, objects: Collection[ObjectId]) -> Collection[ObjectId]:
        return () if self._parts.history_has_moved() else self._history.made_here(objects)

    def has_own_copies(self) -> bool:
        if self._history.has_rows() or (self._graph and self._graph.has_nodes()):
            return True
        embedded = self._vectors.embedded  # Its folder may be a copy, which no other replica reads.
        return bool(embedded and embedded.folder and self._backend.page(self._stored.vector_store, 1))

    def places_holding(self, text: str, since: float) -> Sequence[str]:
        with _own_connection(self._stored) as connection:
            tables = list(searching.tables_holding(connection, text))
        return [
            *tables,
            *searching.collections_holding(self._backend, text),
            *searching.files_holding(self._backend, self._parts.history_file, text, since),
        ]

    def copies(self) -> Sequence[CopyClass]:
        for_many = ForMany(self._find_bytes_in_place, partial(self._purge_in_place, self._purge_bytes_of))
        return self._in_place(
            self._vectors.copy_class("memories", "memory"),
            *self._history.copies(),
            *[self._vectors.copy_class("entities", "entity")] * self._vectors.has_entities,
            *(self._graph.copies() if self._graph else ()),
            *self._backend.copies(),
            replace(self._file_bytes(), for_many=for_many),
        )

    def delete(self, query: SubjectQuery) -> Outcome:
        self._vectors.leave_witnesses(query)
        # With entities in place, Mem0 lists them all and embeds their names again for each memory.
        if self.lists_completely:
            self._vectors.purge("entity", query)
        else:
            with suppress(Exception):  # They are purged again before they are read back.
                self._vectors.purge("entity", query)
        # Once parts have moved, Mem0's own delete would copy the text to a history that Quietus cannot read.
        # Mem0 refuses a user id with a space, which a speaker's name may have.
        is_no_user = self.subject_fields and any(map(str.isspace, query.subject))
        if self.has_moved() or is_no_user or not self._backend.mem0_lists:
            self._vectors.purge("memory", query)
        elif (is_sealed := bool(self.sealing.keys)) or (
            self._version.is_tested
            and (self.lists_completely or self._vectors.filters_exactly(query.subject))
        ):
            ids = self._vectors.rows("memory", query) if self._is_overridden("delete_all") else ()
            try:
                self._call_override("delete_all", ids, user_id=query.subject)
            finally:
                falls_short = self.lists_completely and not self._backend.mem0_deletes_all
                # In a sealed store, Mem0 sees no dark row, and stops at one that fails to open.
                if is_sealed or falls_short or not self._version.deletes_every_page:
                    self._vectors.purge("memory", query)
                else:
                    self.resolve(overrides.mem0s_own(self.client, "delete_all")(user_id=query.subject))
        elif self._graph:  # Mem0's own `delete` would send each memory to the LLM.
            self._vectors.purge("memory", query)
        else:
            vectors.for_each(self._delete_memory, self._vectors.rows("memory", query))
        return Outcome(Status.APPLIED)

    def memory_copies(self) -> Sequence[CopyClass]:
        return self._in_place(
            CopyClass("memories", self._find_selected),
            CopyClass("history", self._history.find_selected_versions, self._history.purge_versions),
            CopyClass("messages", partial(turns.find, self._history), partial(turns.purge, self._history)),
            *[CopyClass("entities", self._vectors.find_links, self._vectors.unlink)]
            * self._vectors.has_entities,
            *(self._graph.memory_copies() if self._graph else ()),
            *self._backend.memory_copies(),
            self._file_bytes(),
        )

    def delete_memories(self, query: SubjectQuery) -> Outcome:
        selected = self._vectors.selected_memories(query)
        try:
            merged_entities.separate(self._vectors, query, selected, self._link_entities, self._opened)
        finally:
            for memory_id, row in selected.items():
                opens = self.sealing.opened(memory_id, row)[1] in (RowForm.CLEAR, RowForm.SEALED)
                if self.has_moved() or not (opens and self._vectors.loaded("memory", [memory_id])):
                    self.delete_object(ObjectId("memory", memory_id))
                else:
                    self._delete_memory(memory_id)
        return Outcome(Status.APPLIED)

    def list_memories(self, query: SubjectQuery) -> ReadResult:
        found = self.copies()[0].find(query)
        return replace(found, rows=[{"id": row["id"], "memory": row.get("data")} for row in found.rows])

    def rank(self, query: str, subject: str, limit: int) -> dict[str, float | None]:
        size = {"limit" if self._version.is_before_2 else "top_k": limit}
        return scores_in(self.resolve(self.search(query, subject, **size)))

    def read_memory(self, memory: ObjectId) -> Hit | None:
        key = as_minted(memory.id)
        found = self.get_object(ObjectId("memory", key))
        return found and Hit(key, found.row.get("data"), found.subject)

    def correct(self, query: SubjectQuery) -> Outcome:
        if self.has_moved():  # The new text would go to a history that Quietus cannot read.
            return Outcome(Status.REJECTED, error=ReplacedPartsError.__name__)
        return self._corrector.correct(query)

    def correction_copies(self) -> Sequence[CopyClass]:
        corrector, in_graph = self._corrector, self._graph.memory_copies() if self._graph else ()
        return self._in_place(*corrector.copies(), *in_graph, corrector.in_bytes(self._file_bytes()))

    def scope_copies(self, scope: ScopeQuery) -> ScopeCopies:
        if scope.field in NO_SCOPES:
            return super().scope_copies(scope)
        rows = ByField(scope, self._vectors, self._opened, self._link_entities)
        history = ScopeHistory(self._history, scope, rows.sessions)

        def delete(query: SubjectQuery) -> Outcome:
            rows.delete(query, self._remove_memories)
            return Outcome(Status.APPLIED)

        classes = self._in_place(
            CopyClass("memories", rows.find_memories, gives_ids=True),
            CopyClass("history", history.find_versions, history.purge_versions),
            CopyClass("messages", history.find_turns, history.purge_turns),
            *[CopyClass("entities", rows.find_entities, rows.purge_entities)] * self._vectors.has_entities,
            *[unfilterable("graph")] * bool(self._graph),
            *self._backend.memory_copies(),
            self._file_bytes(),
        )
        return ScopeCopies(
            classes,
            delete,
            [] if scope.field in SCOPE_FIELDS else ["unrecorded_chat_turns"],
            lambda query: list(map(self.sealing.opened_unclaimed, history.unclaimed(query))),
            history.claim,
        )

    def purge_orphans(self, attribute: Attribute) -> int:
        if self._parts.history_has_moved() or self._vectors.have_moved():
            raise UnsupportedStore("its parts have been replaced, so live memories would look gone")
        if not self._vectors.listing_works("memory"):
            raise ConnectionError(
                "the vector store may be hiding failed reads: live memories would look gone"
            )
        return self._history.purge_orphans(attribute)

    def unclaimed(self, query: SubjectQuery) -> Sequence[UnclaimedRow]:
        return list(map(self.sealing.opened_unclaimed, self._history.unclaimed(query)))

    def claim(self, subject: str, rows: Collection[UnclaimedRow], *, ours: bool) -> None:
        self._history.claim(subject, rows, ours=ours)

    def scrub_plan(self) -> ScrubPlan | None:
        return self._backend.scrub_plan()

    def scrub(self) -> None:
        if self._vectors.have_moved():
            raise UnsupportedStore("its vector store has been replaced since it was wrapped")
        self._backend.scrub()

    def reopen(self) -> None:
        self._backend.reopen()

    @property
    def _corrector(self) -> Corrector:
        parts = self._backend, self._vectors, self._history, self.sealing
        return Corrector(self.client, *parts, self._link_entities)

    def _find_selected(self, query: SubjectQuery) -> ReadResult:
        if not query.subject:
            turns.note_scopes(query, self._vectors.selected_memories(query).values())
        return self._vectors.find_selected(query)

    def _file_bytes(self) -> CopyClass:
        remedy = self._backend.bytes_remedy
        return CopyClass("file_bytes", self._find_bytes, self._purge_bytes, residue=True, remedy=remedy)

    def _opened(self, rows: vectors.Payloads) -> vectors.Payloads:
        return {key: self.sealing.opened(key, row)[0] for key, row in rows.items()}

    def _is_overridden(self, method: str) -> bool:
        return self.foreign_arguments(method, {}, "mem0") is not None

    def _call_override(self, method: str, ids: Collection[str], *args: Any, **options: Any) -> None:
        if self._is_overridden(method) and (override := overrides.confined(self.client, method, ids)):
            with suppress(overrides.OutOfReachError):
                self.resolve(override(*args, **options))

    def _delete_memory(self, key: str) -> None:
        try:
            self._call_override("delete", [key], key)
        finally:
            if not self._is_overridden("delete") or self._vectors.loaded("memory", [key]):
                self.resolve(overrides.mem0s_own(self.client, "delete")(key))

    def _remove_memories(self, ids: Collection[str]) -> None:
        """Remove them from the backend itself, after any subclass's `delete`, which may keep copies."""
        try:
            for key in ids if not self.has_moved() else ():
                self._call_override("delete", [key], key)
        finally:
            self._vectors.remove("memory", ids)

    def _link_entities(self, memory_id: str, text: str, scope: dict[str, Any]) -> None:
        self.resolve(self.client._link_entities_for_memory(memory_id, text, scope))

    def _as_stored(self, call: Call, answer: Any, outcome: Outcome) -> Outcome:
        """Drop the other people's memories that an override named, and mark turns that it gave another id."""
        add = (
            call.reading
            if isinstance(call.reading, overrides.OverriddenAdd)
            else overrides.OverriddenAdd(None, None)
        )
        subject, named = call.subjects[0], outcome.objects or ()
        rows = self._vectors.by_id("memory", [each.id for each in named if vectors.UUID.fullmatch(each.id)])
        made = add.made(answer, rows)
        users = {user for row in made.values() if (user := vectors.owner(row))}
        if users != {subject}:
            self._history.mark_written_for(subject, users - {subject}, add.texts(), add.may_have_written)
        others = {key for key, row in rows.items() if key not in made and vectors.owner(row) != subject}
        return (
            replace(outcome, objects=tuple(each for each in named if each.id not in others))
            if others
            else outcome
        )

    def _sign_in(self) -> None:
        collection = signing_in.collection_of(
            self._backend, self.location, embedded=bool(self._vectors.embedded)
        )
        connect = partial(_own_connection, self._stored)
        self._history.sign_in(collection, connect, escapes=self._version.escapes_scopes)

    def _open_backend(self) -> Backend:
        """Return the backend's description. On a version that it is not tested with, it needs a trial too."""
        if self._version.has_tested_backends:
            return backend_of(self._stored)
        try:
            backend = backend_of(self._stored)
        except (AttributeError, TypeError):  # It does not fit.
            return Backend(self._stored)
        if type(backend) is not Backend and backend.name not in _TESTED_ON_EVERY_VERSION:
            self.untested = f"mem0ai {self.version} on {backend.name}"
        return backend

    def _open_graph(self) -> Graph:
        """Make the graph part of the instance, since another client of the same memories may have another."""
        graph = Graph(self.client, (self.location, self.replica), is_tested=self._version.is_tested)
        self.replica += f"/graph/{graph.location}"
        self.volatile &= graph.is_in_memory
        self.memory_per_process = graph.is_in_memory and not self.volatile
        if graph.is_in_memory and self.in_memory is InMemory.NOTHING:
            self.in_memory = InMemory.OWN_WRITES
        self.not_covered = tuple(dict.fromkeys((*self.not_covered, *graph.keeps)))
        self.never_verified = self.never_verified or graph.never_verified
        return graph

    def _in_place(self, *classes: CopyClass) -> list[CopyClass]:
        """Return the classes, each with a doubt on its reads if the copies are no longer where it looks."""
        return [
            replace(
                copy,
                find=partial(self._find_in_place, copy),
                purge=partial(self._purge_in_place, copy.purge) if copy.purge else None,
            )
            for copy in classes
        ]

    def _purge_in_place(self, purge: Callable[[T], None], query: T) -> None:
        """Purge nothing beside another vector store: it would say which history rows are the subject's."""
        if not self._vectors.have_moved():
            purge(query)

    def _find_in_place(self, copy: CopyClass, query: SubjectQuery) -> ReadResult:
        try:
            result = self.sealing.opened_result(copy.find(query), query)
        except ReplacedPartsError:
            return ReadResult(doubt=Doubt.REPLACED_PARTS)
        except Exception:
            if copy.gives_ids or not self.has_moved():
                raise
            result = ReadResult()
        return replace(result, doubt=Doubt.REPLACED_PARTS) if self.has_moved() else result

    def _find_bytes_in_place(self, queries: Sequence[SubjectQuery]) -> list[ReadResult]:
        try:
            results = self._find_bytes_of(queries)
        except Exception:
            if not self.has_moved():
                raise
            results = [ReadResult()] * len(queries)
        return (
            [replace(each, doubt=Doubt.REPLACED_PARTS) for each in results] if self.has_moved() else results
        )

    def _find_bytes(self, query: SubjectQuery) -> ReadResult:
        return self._find_bytes_of([query])[0]

    def _find_bytes_of(self, queries: Sequence[SubjectQuery]) -> list[ReadResult]:
        """Search each file once for all of these subjects, and say which files hold each one."""
        found = zip(self._history.holding(queries), self._backend.find_bytes(queries), strict=True)
        return [replace(each, rows=[*["history"] * in_history, *each.rows]) for in_history, each in found]

    def _purge_bytes(self, query: SubjectQuery) -> None:
        self._purge_bytes_of([query])

    def _purge_bytes_of(self, queries: Sequence[SubjectQuery]) -> None:
        if not self._parts.history_has_moved():
            self._history.scrub(queries)
        self._backend.purge_bytes(queries)


def _require_known_internals(client: Any, is_before_2: bool) -> None:
    """Raise unless an untested version has the parts that an erasure uses, and `wrap()` does not."""
    parts = [(client.vector_store, name) for name in ("list", "get", "delete")]
    parts += [] if is_before_2 else [(client, "_entity_store"), (type(client), "entity_store")]
    for part, name in parts:
        getattr(part, name)
    kind: type = type(client.vector_store)
    size = vectors.size_argument(kind)
    inspect.signature(client.vector_store.list).bind(filters=None, **{size: 1})
    inspect.signature(client.vector_store.get).bind(vector_id="")


@contextmanager
def _own_connection(client: Any) -> Iterator[sqlite3.Connection]:
    with client.db._lock:
        yield client.db.connection


def _live(backend: Backend, ids: set[str]) -> set[str]:
    vector_store, many = backend.client.vector_store, len(ids) > _MAX_LOOKUPS_BY_ID
    listed = ids & backend.listing(vector_store, None).keys() if many else set()
    loaded = listed | backend.get(vector_store, ids - listed).keys()
    return loaded | backend.stored_ids(ids - loaded)
