"""Mem0's two vector collections, memories and entities: reading a subject's rows, and removing them."""

from collections.abc import Collection
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from ...calls import ObjectId, as_minted
from ...copies import Control, CopyClass, Doubt, ReadResult, SubjectQuery
from ..backends import pgvector_marker as marker
from ..backends import vectors
from ..backends.base import Backend
from ..backends.embedded_qdrant import EmbeddedQdrant
from ..history import History
from ..scopes import SCOPE_FIELDS
from ..sealing.cipher import key_id_in
from .controls import Controls
from .parts import Parts, ReplacedPartsError
from .version import Version

KINDS = ("memory", "entity")


class Collections:
    def __init__(self, backend: Backend, parts: Parts, history: History, version: Version) -> None:
        self._version = version
        client, self._backend = backend.client, backend
        self._client, self._parts, self._history = client, parts, history
        vector_store = client.vector_store
        self._provider, self.is_exact = backend.name, backend.lists_exactly
        self.names = [client.collection_name, f"{client.collection_name}_entities"]
        self._controls = {kind: Controls(partial(_control_vector, client)) for kind in KINDS}
        is_pgvector = self._provider == "pgvector" and hasattr(vector_store, "connection_pool")
        self.was_reachable = not is_pgvector or marker.is_reachable(vector_store)
        self.marker = marker.establish(vector_store) if is_pgvector and self.was_reachable else None

    @property
    def has_entities(self) -> bool:
        """Whether the version keeps entities, or a newer one may have left some where they can be read."""
        return not self._version.is_before_2 or (self.is_exact and self._provider in ("qdrant", "pgvector"))

    def leave_witnesses(self, query: SubjectQuery) -> None:
        """Make sure that a backend which indexes late can show that it works once the subject is gone."""
        for kind in () if self.is_exact else KINDS:
            with suppress(Exception):  # The read-back then says that the listing is not shown to work.
                if query.ids(kind):
                    self._controls[kind].leave_witness(self.vector_store(kind))

    @property
    def embedded(self) -> EmbeddedQdrant | None:
        return EmbeddedQdrant.behind(self._client.vector_store)

    def have_moved(self) -> bool:
        """As the parts say, or as the server does: a login may come to reach another schema."""
        return self._parts.vectors_have_moved() or (
            self.marker is not None and marker.read(self._client.vector_store) != self.marker
        )

    def copy_class(self, name: str, kind: str) -> CopyClass:
        controls = self._controls[kind]
        control = Control(
            lambda query, key: controls.plant(self.vector_store(kind), query.subject, key),
            lambda key: controls.remove(self.vector_store(kind), key),
        )
        return CopyClass(
            name,
            partial(self._find, kind),
            partial(self.purge, kind),
            gives_ids=kind == "memory",
            control=control if self._backend.mem0_lists and not self.is_exact else None,
        )

    def vector_store(self, kind: str) -> Any:
        """Return the vector store for a kind, or None if opening it would create the entity collection."""
        if self.have_moved():
            raise ReplacedPartsError
        if kind == "memory":
            return self._client.vector_store
        if self._version.is_before_2:
            return self._entities_of_a_newer_version() if self.has_entities else None
        if self._provider == "qdrant" and self.is_exact and self._client._entity_store is None:
            exists = self._client.vector_store.client.collection_exists(self._collection(kind))
            return self._client.entity_store if exists else None
        return self._client.entity_store if self._backend.may_open_entities() else None

    def get(self, object_id: ObjectId) -> dict[str, Any] | None:
        if object_id.kind not in KINDS:
            raise NotImplementedError
        return self.by_id(object_id.kind, [object_id.id]).get(object_id.id)

    def by_id(self, kind: str, ids: Collection[str]) -> vectors.Payloads:
        return {**self.stored(kind, ids), **self.loaded(kind, ids)}

    def loaded(self, kind: str, ids: Collection[str]) -> vectors.Payloads:
        """Return the rows that the client itself finds by these ids."""
        vector_store = self.vector_store(kind)
        return self._backend.get(vector_store, ids) if vector_store and ids else {}

    def stored(self, kind: str, ids: Collection[str]) -> vectors.Payloads:
        """Return these rows from embedded Qdrant's file, which also has what other processes wrote."""
        return embedded.stored_by_id(self._collection(kind), ids) if (embedded := self.embedded) else {}

    def remove(self, kind: str, ids: Collection[str]) -> None:
        if loaded := self.loaded(kind, ids):
            self._backend.remove(self.vector_store(kind), loaded)
        if embedded := self.embedded:
            embedded.remove_by_id(self._collection(kind), ids)

    def rows(self, kind: str, query: SubjectQuery) -> vectors.Payloads:
        return vectors.without_controls(self._listed(kind, query))

    def candidates(self, kind: str, field: str, value: str) -> vectors.Payloads:
        """Return rows of any user's, among which are all that have this value in this field.

        Backends filter metadata by type, in part or not at all, so only Mem0's own ids are left to them.
        """
        if not (vector_store := self.vector_store(kind)):
            return {}
        is_filtered = field in SCOPE_FIELDS and not self._version.is_before_2
        rows = self._backend.listing(vector_store, {field: value} if is_filtered else None)
        if embedded := self.embedded:
            rows = embedded.mentioning(self._collection(kind), value if is_filtered else field) | rows
        return vectors.without_controls(rows)

    def remember(self, kind: str, query: SubjectQuery, rows: vectors.Payloads) -> None:
        """Keep what a search for these rows' bytes needs, since they may be about to be deleted."""
        if rows:
            self._backend.remember(self.vector_store(kind), query, rows)

    def selected_memories(self, query: SubjectQuery) -> vectors.Payloads:
        """Fetch the selected memories by id. Only UUIDs are asked for: some backends raise on other ids."""
        return self.by_id("memory", set(filter(vectors.UUID.fullmatch, map(as_minted, query.ids("memory")))))

    def find_selected(self, query: SubjectQuery) -> ReadResult:
        if rows := self.selected_memories(query):
            self._backend.remember(self.vector_store("memory"), query, rows)
        objects = [*(ObjectId("memory", key) for key in rows), *self.updates_made_elsewhere(rows)]
        trusted = rows or self.listing_works("memory", query)
        return ReadResult(list(rows), objects, None if trusted else Doubt.HIDDEN_ERRORS)

    def find_links(self, query: SubjectQuery) -> ReadResult:
        if rows := self.linked(query):
            self._backend.remember(self.vector_store("entity"), query, rows)
        trusted = rows or self.listing_works("entity", query)
        return ReadResult(list(rows), (), None if trusted else Doubt.HIDDEN_ERRORS)

    def unlink(self, query: SubjectQuery) -> None:
        """Remove the selected memories from each entity, and delete an entity that no other memory cites."""
        entities, ids, embedded = self.vector_store("entity"), query.ids("memory"), self.embedded
        linked = self.linked(query)
        with embedded.unlinking(self._collection("entity"), linked, ids) if embedded else nullcontext():
            for key, row in (self.loaded("entity", linked) if embedded else linked).items():
                others = [each for each in row["linked_memory_ids"] if each not in ids]
                payload = {**row, "linked_memory_ids": others}
                if not others:
                    entities.delete(vector_id=key)
                elif key_id_in(row["data"]):  # The links are in the clear, so this needs no key.
                    vector = [float(each) for each in self._backend.vectors_of(entities, [key])[key]]
                    self._backend.replace(entities, {key: vectors.Whole(vector, payload)})
                else:
                    vector = self._client.embedding_model.embed(row["data"], "update")
                    entities.update(vector_id=key, vector=vector, payload=payload)

    def listing_works(self, kind: str, query: SubjectQuery | None = None) -> bool:
        if not self._backend.mem0_lists:
            return self.is_exact
        may_write, deadline = (query.may_write, query.deadline) if query else (True, None)
        return self.is_exact or self._controls[kind].listing_works(
            self.vector_store(kind), may_write=may_write, deadline=deadline
        )

    def purge(self, kind: str, query: SubjectQuery) -> None:
        vector_store = self.vector_store(kind)
        rows = self._rows_of(vector_store, query.subject)
        if query.subject in self._controls[kind].blind_to:
            with suppress(Exception):  # A backend may cut this listing short, so it proves nothing anyway.
                everything = self._backend.listing(vector_store, None)
                rows |= {key: row for key, row in everything.items() if vectors.owner(row) == query.subject}
        rows = vectors.without_controls(rows)
        query.known.update(ObjectId(kind, key) for key in rows)
        if rows:
            self._backend.remember(vector_store, query, rows)
            self._backend.remove(vector_store, rows)
        if embedded := self.embedded:
            embedded.remove(self._collection(kind), query.subject)

    def filters_exactly(self, subject: str) -> bool:
        """Return whether a listing by user shows only this subject's memories.

        Otherwise `delete_all` would take other people's, or write the history of a control row.
        """
        rows = self._backend.listing(self.vector_store("memory"), {"user_id": subject})
        return all(vectors.owner(row) == subject and not vectors.is_control(row) for row in rows.values())

    def _entities_of_a_newer_version(self) -> Any:
        memories, name = self._client.vector_store, self._collection("entity")
        is_qdrant = self._provider == "qdrant"
        if not (memories.client.collection_exists(name) if is_qdrant else name in memories.list_cols()):
            return None
        # The copy must not close the connections that it shares, as Mem0's class does when it is dropped.
        entities: Any = object.__new__(type("Entities", (type(memories),), {"__del__": lambda _: None}))
        vars(entities).update(vars(memories), collection_name=name)
        return entities

    def updates_made_elsewhere(self, rows: vectors.Payloads) -> list[ObjectId]:
        """Before version 2, an add that repeats a memory for an agent or a run renews it, with no history."""
        scoped = [key for key, row in rows.items() if row.get("agent_id") or row.get("run_id")]
        texts = self._history.latest_texts(scoped) if self._version.is_before_2 and scoped else {}
        changed = {key: row for key, row in rows.items() if key not in texts or texts[key] != row.get("data")}
        return self._history.updates_made_elsewhere(changed)

    def _collection(self, kind: str) -> str:
        return str(self.names[kind == "entity"])

    def _rows_of(self, vector_store: Any, subject: str) -> vectors.Payloads:
        if not vector_store:
            return {}
        rows = self._backend.rows_of(vector_store, subject)
        number = vectors.as_number(subject) if self._version.is_before_2 else None
        if number is not None and self._provider not in ("qdrant", "pgvector"):  # Those match both forms.
            with suppress(Exception):  # A backend whose ids are text may refuse a number.
                numbered = self._backend.listing(vector_store, {"user_id": number})
                rows |= {key: row for key, row in numbered.items() if vectors.owner(row) == subject}
        if not self._version.is_tested and any(vectors.owner(row) is None for row in rows.values()):
            raise LookupError("a listed row names no user, so this version's filter may have done nothing")
        return rows

    def _listed(self, kind: str, query: SubjectQuery) -> vectors.Payloads:
        """Return the subject's rows, and the control rows that bear their id."""
        vector_store, embedded = self.vector_store(kind), self.embedded
        rows = self._rows_of(vector_store, query.subject)
        return {**embedded.stored(self._collection(kind), query.subject), **rows} if embedded else rows

    def _find(self, kind: str, query: SubjectQuery) -> ReadResult:
        listed, doubt = self._listed(kind, query), None
        if not listed and not self.is_exact:
            works = not self._controls[kind].awaits(query.subject) and self.listing_works(kind, query)
            listed = self._listed(kind, query) if works else {}
            doubt = None if works else Doubt.HIDDEN_ERRORS
        if rows := vectors.without_controls(listed):
            self._backend.remember(self.vector_store(kind), query, rows)
        self._controls[kind].listed(controls := [key for key in listed if key not in rows])
        objects = [ObjectId(kind, key) for key in rows]
        if kind == "memory":
            objects += self.updates_made_elsewhere(rows)
            query.under_other_ids = self._under_other_ids(query, rows)
            doubt = doubt or (Doubt.OTHER_ID if query.under_other_ids else None)
        return ReadResult([{"id": key, **row} for key, row in rows.items()], objects, doubt, controls)

    def _under_other_ids(self, query: SubjectQuery, listed: Collection[str]) -> set[ObjectId]:
        """Return the subject's recorded memories that the store has, and not under the subject's id."""
        ids = {each.id for each in query.known if each.kind == "memory"}.difference(listed)
        # An untested backend may leave the user out of its answer, or raise on an id that it lacks.
        own = [query.subject] if self.is_exact else [query.subject, None]
        with nullcontext() if self.is_exact else suppress(Exception):
            rows = self.by_id("memory", set(filter(vectors.UUID.fullmatch, ids)))
            return {ObjectId("memory", key) for key, row in rows.items() if vectors.owner(row) not in own}
        return query.under_other_ids

    def linked(self, query: SubjectQuery) -> vectors.Payloads:
        ids, rows = query.ids("memory"), {}
        if entities := self.vector_store("entity"):
            rows = self.rows("entity", query) if query.subject else self._backend.listing(entities, None)
        stored = embedded.citing(self._collection("entity"), ids) if (embedded := self.embedded) else {}
        return stored | {key: row for key, row in rows.items() if vectors.cites(row, ids)}


def _control_vector(client: Any) -> list[float]:
    vector: list[float] = client.embedding_model.embed("quietus", "add")
    return vector
