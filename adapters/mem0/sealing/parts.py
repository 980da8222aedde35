"""Proxies on the three parts through which Mem0 stores anything: `vector_store`, `entity_store` and `db`.

The client keeps its real parts, and becomes an instance of a subclass that hands out a proxy in place of
each. So the parts that Mem0 makes later, as in a reset, are sealed too. Nothing that the client keeps refers
back to it: an embedded store lets go of its files when it is freed.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import wrapt

from ...calls import as_minted
from ...sealing import Keys, SealState
from .. import scopes
from ..backends import vectors
from ..backends.base import Backend
from . import rows, searches
from .cipher import Cipher, Unreadable, key_id_in
from .rows import TURN_COLUMNS, VERSION_COLUMNS, Row

_SEALER = "_quietus_sealer"
_REMEMBERED = 20_000


class Sealer:
    """What a client's proxies share."""

    def __init__(self, keys: Keys, backend: type[Backend], *, escapes_scopes: bool) -> None:
        self.keys, self.backend, self.escapes_scopes = keys, backend, escapes_scopes
        self.subjects: dict[str, str | None] = {}
        """Of the rows last written or fetched. Mem0 writes a memory's history next, and names no user."""

    def remember(self, row_id: object, payload: Row) -> None:
        self.subjects.pop(key := as_minted(str(row_id)), None)
        self.subjects[key] = vectors.owner(payload)
        if len(self.subjects) > 2 * _REMEMBERED:
            self.subjects = dict(list(self.subjects.items())[-_REMEMBERED:])

    def cipher_for_writing(self, subject: str | None) -> Cipher | None:
        key = self.keys.for_writing(subject)
        return Cipher.of(key) if key else None


def sealer_of(client: Any) -> Sealer | None:
    sealer: Sealer | None = vars(client).get(_SEALER)
    return sealer


def attach(client: Any, sealer: Sealer) -> None:
    was_sealed, vars(client)[_SEALER] = sealer_of(client) is not None, sealer
    if not was_sealed:
        own_class: Any = type(client)
        client.__class__ = _sealed_class(own_class)


def detach(client: Any) -> None:
    if sealer_of(client):
        [client.__class__] = type(client).__bases__
        del vars(client)[_SEALER]


class AsStored:
    """A client with its real parts, whether or not it is sealed. Erasures read and delete through this."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return _real(getattr(self._client, name))


class _Proxy(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, part: Any, client: Any) -> None:
        super().__init__(part)
        self._self_client = client
        self._self_sealer: Sealer = vars(client)[_SEALER]


class _SealedVectors(_Proxy):
    def insert(self, vectors: Any, payloads: Any = None, ids: Any = None) -> Any:
        sealer = self._self_sealer
        if not (ids and payloads):
            raise sealer.keys.refusal("a row needs its id and its payload before it can be stored")
        ciphers = functools.cache(sealer.cipher_for_writing)
        stored = [
            self._self_stored(ciphers(_owner(payload)), key, vector, payload)
            for key, vector, payload in zip(ids, vectors, payloads, strict=True)
        ]
        return sealer.backend.taking_vectors(self.__wrapped__).insert(
            vectors=[vector for vector, _ in stored], payloads=[payload for _, payload in stored], ids=ids
        )

    def update(self, vector_id: Any, vector: Any = None, payload: Row | None = None) -> Any:
        """Write the vector with the payload, unless it is known to be in the same form already."""
        sealer = self._self_sealer
        if payload is None:
            if not (row := self.get(vector_id)):
                return None
            payload = row.payload
        cipher = sealer.cipher_for_writing(_owner(payload))
        if vector is None and not self._self_keeps_form(vector_id, cipher):
            vector = self._self_client.embedding_model.embed(payload["data"], "update")
        vector, payload = self._self_stored(cipher, vector_id, vector, payload)
        writer = sealer.backend.taking_vectors(self.__wrapped__)
        return writer.update(vector_id=vector_id, vector=vector, payload=payload)

    def get(self, vector_id: Any) -> Any:
        self._self_sealer.keys.settings()
        row = self.__wrapped__.get(vector_id=vector_id)
        if not (row and self._self_opened(row)):
            return None
        self._self_sealer.remember(vector_id, row.payload or {})
        return row

    def list(self, filters: Any = None, top_k: int | None = None) -> Any:
        searches.require_clear_fields(self._self_sealer.keys, filters)
        size = top_k
        while answer := self.__wrapped__.list(filters=filters, **({} if size is None else {"top_k": size})):
            listed = vectors.rows_in(answer)
            shown = [row for row in listed if self._self_opened(row)]
            if not (top_k and size) or len(shown) >= top_k or len(listed) < size:
                return [shown[:top_k]]
            size *= searches.WIDENING  # Dark rows have taken the place of others.
        return answer

    def search(self, query: Any, vectors: Any, top_k: int = 5, filters: Any = None) -> Any:
        def ask(cipher: Cipher | None, size: int) -> Any:
            text, vector = ("", cipher.turn(vectors)) if cipher else (query, vectors)
            return self.__wrapped__.search(query=text, vectors=vector, top_k=size, filters=filters)

        return self._self_best(ask, top_k, filters)

    def search_batch(self, queries: Any, vectors_list: Any, top_k: int = 1, filters: Any = None) -> Any:
        return [self.search(*each, top_k, filters) for each in zip(queries, vectors_list, strict=True)]

    def keyword_search(self, query: str, top_k: int = 5, filters: Any = None) -> Any:
        def ask(cipher: Cipher | None, size: int) -> Any:
            words = cipher.tokens(query) if cipher else query
            return self.__wrapped__.keyword_search(query=words, top_k=size, filters=filters) if words else []

        return self._self_best(ask, top_k, filters)

    def _self_best(self, ask: searches.Ask, count: int, filters: Any) -> Any:
        sealer, filters = self._self_sealer, filters or {}
        searches.require_clear_fields(sealer.keys, filters)
        if (state := sealer.keys.settings().state) is SealState.UNSEALED:
            answer = ask(None, count)
            return answer and [row for row in answer if self._self_opened(row)]
        subject = searches.only_subject(sealer.keys, filters, sealer.backend.taking_vectors(self.__wrapped__))
        is_named = "user_id" in filters
        return searches.Search(sealer.keys, state, subject, ask, self._self_opened, is_named=is_named).best(
            count
        )

    def _self_stored(self, cipher: Cipher | None, row_id: Any, vector: Any, payload: Row) -> tuple[Any, Row]:
        sealer = self._self_sealer
        sealer.remember(row_id, payload)
        if not cipher:
            return vector, payload
        fields, in_text = sealer.keys.settings().fields, sealer.backend.indexes_text
        sealed = rows.seal_payload(cipher, row_id, payload, fields, tokens_in_text=in_text)
        return None if vector is None else cipher.turn(vector), sealed

    def _self_keeps_form(self, row_id: Any, cipher: Cipher | None) -> bool:
        if self._self_sealer.keys.settings().state.is_mixed:
            return False
        row = self.__wrapped__.get(vector_id=row_id)
        return bool(row) and key_id_in((row.payload or {}).get("data")) == (cipher and cipher.key_id)

    def _self_opened(self, row: Any) -> bool:
        keys, stored = self._self_sealer.keys, row.payload or {}
        try:
            payload = rows.open_payload(keys, row.id, stored)
        except Unreadable as error:
            raise keys.unreadable(f"the row {row.id}", str(error)) from None
        if payload is None or vectors.is_control(payload):
            return False
        row.payload = payload
        return True


class _SealedHistory(_Proxy):
    def add_history(
        self, memory_id: str, old_memory: Any, new_memory: Any, *rest: Any, **options: Any
    ) -> Any:
        row = self._self_sealed({"memory_id": memory_id, "old_memory": old_memory, "new_memory": new_memory})
        return self.__wrapped__.add_history(memory_id, row["old_memory"], row["new_memory"], *rest, **options)

    def batch_add_history(self, records: Sequence[Row]) -> Any:
        return self.__wrapped__.batch_add_history([self._self_sealed(each) for each in records])

    def get_history(self, memory_id: str) -> list[Row]:
        stored, context = self.__wrapped__.get_history(memory_id), rows.version_context(memory_id)
        return self._self_opened(stored, VERSION_COLUMNS, context, lambda _: f"the history of {memory_id}")

    def save_messages(self, messages: Sequence[Row], session_scope: str) -> Any:
        sealer, context = self._self_sealer, rows.turn_context(session_scope)
        subject = scopes.user_of(session_scope, escaped=sealer.escapes_scopes)
        cipher = sealer.cipher_for_writing(subject) if messages else None
        sealed = [rows.seal_columns(cipher, each, TURN_COLUMNS, context) for each in messages or ()]
        return self.__wrapped__.save_messages(sealed, session_scope)

    def get_last_messages(self, session_scope: str, *rest: Any, **options: Any) -> list[Row]:
        stored = self.__wrapped__.get_last_messages(session_scope, *rest, **options)
        context = rows.turn_context(session_scope)
        return self._self_opened(
            stored, TURN_COLUMNS, context, lambda row: f"the chat turn of {row.get('created_at')}"
        )

    def _self_sealed(self, record: Row) -> Row:
        memory_id = record["memory_id"]
        cipher = self._self_cipher_of(as_minted(str(memory_id)))
        return rows.seal_columns(cipher, record, VERSION_COLUMNS, rows.version_context(memory_id))

    def _self_cipher_of(self, memory_id: str) -> Cipher | None:
        """The write or the fetch of the memory has just brought its key up to date."""
        sealer, subject = self._self_sealer, None
        if not sealer.keys.settings().state.seals_writes:
            return None
        try:
            subject = sealer.subjects[memory_id]
        except KeyError:
            if key := sealer.keys.of_memories([memory_id]).get(memory_id):
                return Cipher.of(key)
            with suppress(AttributeError):  # It is gone, and nobody knows whose it was.
                subject = _owner(_real(self._self_client.vector_store).get(vector_id=memory_id).payload)
        key = sealer.keys.of_subject(subject)
        return Cipher.of(key) if key else sealer.cipher_for_writing(subject)

    def _self_opened(
        self, stored: Sequence[Row], columns: Sequence[str], context: str, name: Callable[[Row], str]
    ) -> list[Row]:
        keys, shown = self._self_sealer.keys, []
        keys.settings()
        for each in stored:
            try:
                shown.append(rows.open_columns(keys, each, columns, context))
            except Unreadable as error:
                raise keys.unreadable(name(each), str(error)) from None
        return [row for row in shown if row is not None]


_owner = vectors.owner
"""For the methods in which Mem0's own parameter hides the module."""
_PROXIES = {"vector_store": _SealedVectors, "_entity_store": _SealedVectors, "db": _SealedHistory}


def _real(part: Any) -> Any:
    return part.__wrapped__ if type(part) in (_SealedVectors, _SealedHistory) else part


@functools.cache
def _sealed_class(own_class: Any) -> Any:
    def part(name: str, proxy: type[_Proxy]) -> property:
        def get(client: Any) -> Any:
            if name not in vars(client):
                raise AttributeError(name)
            return None if (real := vars(client)[name]) is None else proxy(real, client)

        def put(client: Any, value: Any) -> None:
            vars(client)[name] = _real(value)

        return property(get, put, lambda client: vars(client).pop(name))

    members = {name: getattr(own_class, name) for name in ("__module__", "__qualname__", "__doc__")}
    members |= {name: part(name, proxy) for name, proxy in _PROXIES.items()}
    return type(own_class)(own_class.__name__, (own_class,), {**members, "__slots__": ()})
