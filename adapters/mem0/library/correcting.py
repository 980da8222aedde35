"""Giving a memory a new text, and finding and removing what its old versions left.

Mem0's own `update` copies the old text to the history, and before version 2 it drops the metadata. So the row
is written here, whole, as Mem0 would write it. Each step can be taken again after a crash.
"""

import hashlib
import sys
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from ...calls import ObjectId, Outcome, Status
from ...copies import CopyClass, ReadResult, SubjectQuery
from .. import old_versions, turns
from ..backends import traces, vectors
from ..backends.base import Backend
from ..history import History
from ..old_versions import corrected_id, new_text, once_replaced
from ..scopes import SCOPE_FIELDS
from ..sealing import rows as sealed_rows
from ..sealing.store import Mem0Sealing
from . import merged_entities
from .collections import Collections
from .overrides import mem0s_class

Row = dict[str, Any]
_LEMMAS = "text_lemmatized"


class Corrector:
    def __init__(
        self,
        client: Any,
        backend: Backend,
        collections: Collections,
        history: History,
        sealing: Mem0Sealing,
        link: merged_entities.Link,
    ) -> None:
        self._client, self._backend, self._collections = client, backend, collections
        self._history, self._sealing, self._link = history, sealing, link
        self._mem0 = sys.modules[mem0s_class(client).__module__]

    def correct(self, query: SubjectQuery) -> Outcome:
        key, text = corrected_id(query), new_text(query)
        vector = self._client.embedding_model.embed(text, "update")
        if (stored := self._collections.by_id("memory", [key]).get(key)) is None:
            return Outcome(Status.REJECTED, error="MemoryNotFound")
        if not self._is_new(query):
            self._unlink(query, {key: stored})
            self._write(key, stored, text, vector)
        assert query.replacement
        query.replacement.found = self._is_new(query)
        if hasattr(self._client, "_link_entities_for_memory") and not self._collections.linked(query):
            self._link(key, text, {name: stored[name] for name in SCOPE_FIELDS if stored.get(name)})
        return Outcome(Status.APPLIED)

    def copies(self) -> list[CopyClass]:
        entities = CopyClass("entities", self._find_entities, once_replaced(self._purge_entities))
        return [
            CopyClass("memories", self._find_memory),
            CopyClass("history", self._find_versions, once_replaced(self._purge_versions)),
            CopyClass(
                "messages",
                partial(turns.find, self._history),
                once_replaced(partial(turns.purge, self._history)),
            ),
            *[entities] * self._collections.has_entities,
            # A backend's own purge would remove the memory itself.
            *(replace(each, purge=None) for each in self._backend.memory_copies()),
        ]

    def in_bytes(self, file_bytes: CopyClass) -> CopyClass:
        """Return the class of deleted bytes, made to seek the old text and not the id, which lives on."""

        def find(query: SubjectQuery) -> ReadResult:
            found = file_bytes.find(self._of_old_versions(query))
            in_history = self._history.holds_blanked_text(query)
            in_tables = self._backend.files_with_old_versions(corrected_id(query))
            return replace(
                found, rows=list(dict.fromkeys([*found.rows, *["history"] * in_history, *in_tables]))
            )

        def purge(query: SubjectQuery) -> None:
            assert file_bytes.purge
            file_bytes.purge(self._of_old_versions(query))

        return replace(file_bytes, find=find, purge=purge)

    def _of_old_versions(self, query: SubjectQuery) -> SubjectQuery:
        """Return a query for one object that stands for all that the memory held before its last change."""
        key = corrected_id(query)
        changed = self._collections.by_id("memory", [key]).get(key, {}).get("updated_at")
        return replace(query, known={ObjectId("version", f"before {changed} of {key.replace('-', '')}")})

    def _write(self, key: str, stored: Row, text: str, vector: Any) -> None:
        """Write the history first: a change that it lacks would be put down to an unwrapped replica."""
        keys, vector_store = self._sealing.keys, self._collections.vector_store("memory")
        if (payload := sealed_rows.open_payload(keys, key, stored) if keys else stored) is None:
            raise LookupError("the memory's sealing key has been destroyed")
        fields = self._text_fields(text)
        if _LEMMAS not in payload and not hasattr(self._mem0, "lemmatize_for_bm25"):
            del fields[_LEMMAS]  # Before version 2, Mem0 would show them as metadata.
        payload = {**payload, **fields, "updated_at": datetime.now(UTC).isoformat()}
        row = self._sealing.as_stored(key, vectors.Whole([float(each) for each in vector], payload))
        beside = {name: payload.get(name) for name in ("created_at", "updated_at", "actor_id", "role")}
        self._client.db.add_history(key, None, text, "UPDATE", **beside)
        self._backend.replace(vector_store, {key: row})

    def _text_fields(self, text: str) -> Row:
        fields = {"data": text, "hash": hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()}
        lemmatize = getattr(self._mem0, "lemmatize_for_bm25", str)  # A newer Mem0 may have written the row.
        return fields | {_LEMMAS: lemmatize(text)}

    def _is_new(self, query: SubjectQuery) -> bool | None:
        """Whether the row has the new text and keywords, as loaded and in the file. None if it is gone."""
        key, wanted = corrected_id(query), self._text_fields(new_text(query))
        copies = (read("memory", [key]) for read in (self._collections.loaded, self._collections.stored))
        if not (rows := [self._sealing.opened(key, each[key])[0] for each in copies if key in each]):
            return None
        return all(
            row.get("data") and row.get(name, value) == value
            for row in rows
            for name, value in wanted.items()
        )

    def _find_memory(self, query: SubjectQuery) -> ReadResult:
        selected = self._collections.find_selected(query)
        turns.note_scopes(query, self._collections.selected_memories(query).values())
        found = old_versions.read_memory(query, self._is_new(query))
        return replace(found, objects=selected.objects, doubt=selected.doubt or found.doubt)

    def _find_versions(self, query: SubjectQuery) -> ReadResult:
        found = self._history.find_selected_versions(query)
        old = [row for row in found.rows if not self._is_current(row, query) and _has_text(row)]
        earlier = (text for row in old for text in (row["old_memory"], row["new_memory"]) if text)
        traces.remember(query, {f"version {at}": {"data": text} for at, text in enumerate(earlier)}, {})
        return replace(found, rows=old)

    def _purge_versions(self, query: SubjectQuery) -> None:
        text, old = new_text(query), self._find_versions(query).rows
        current = {row["id"] for row in old if self._opened_version(row)["new_memory"] == text}
        self._history.blank_versions(old, current, query)

    def _is_current(self, version: Row, query: SubjectQuery) -> bool:
        return not version["old_memory"] and self._opened_version(version)["new_memory"] == new_text(query)

    def _opened_version(self, version: Row) -> Row:
        return sealed_rows.for_display(keys, version)[0] if (keys := self._sealing.keys) else version

    def _unlink(self, query: SubjectQuery, memory: vectors.Payloads) -> None:
        """Take the memory off every entity, while its old text still says which names came from it."""
        if not self._collections.has_entities:
            return
        merged_entities.separate(self._collections, query, memory, self._link, self._opened)
        self._collections.remove("entity", self._own_entities(query))
        self._collections.unlink(query)

    def _own_entities(self, query: SubjectQuery) -> vectors.Payloads:
        """Return the entities that no other memory is linked to."""
        ids, linked = query.ids("memory"), self._collections.linked(query)
        return {key: row for key, row in linked.items() if ids.issuperset(row["linked_memory_ids"])}

    def _old_entities(self, query: SubjectQuery) -> list[str]:
        """Return the memory's own entities whose names are not from its new text."""
        if not (own := self._opened(self._own_entities(query))):
            return []
        text, plain = new_text(query), merged_entities.plain
        extracted = getattr(self._mem0, "extract_entities", lambda _: ())(text)
        sources = [plain({"data": each}) for each in (text, *(name for _, name in extracted))]
        return [key for key, row in own.items() if not (plain(row) and any(plain(row) in e for e in sources))]

    def _find_entities(self, query: SubjectQuery) -> ReadResult:
        return replace(self._collections.find_links(query), rows=self._old_entities(query))

    def _purge_entities(self, query: SubjectQuery) -> None:
        self._collections.remove("entity", self._old_entities(query))

    def _opened(self, rows: vectors.Payloads) -> vectors.Payloads:
        return {key: self._sealing.opened(key, row)[0] for key, row in rows.items()}


def _has_text(version: Row) -> bool:
    return bool(version["old_memory"] or version["new_memory"])
