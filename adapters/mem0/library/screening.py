"""Keeping restricted rows from Mem0 itself, so that neither a result nor a prompt can hold them.

An application's call runs on a twin of the client, which has the same attributes, and whose parts leave those
rows out. The client is never changed, so Quietus's own reads through it still see everything.
"""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import wrapt

from ...calls import Call, Effect, ObjectId, as_minted
from ...methods import Arguments, id_text, is_id
from ...rights.screening import Screen
from .. import scopes
from ..backends import vectors

_READS = frozenset({"search", "get_all", "get", "history"})
_WIDENING, _WIDEST = 4, 10_000


def can_screen(client: Any) -> bool:
    """Whether each read is Mem0's own. An override may answer from a cache, and a patch ignores a twin."""
    modules = (str(getattr(getattr(client, name), "__module__", "")) for name in _READS)
    return _READS.isdisjoint(vars(client)) and all(each.startswith("mem0.") for each in modules)


def can_screen_adds(client: Any) -> bool:
    """A graph's add shows the LLM relations, of which nothing says which memory they came from."""
    return "add" not in vars(client) and not getattr(client, "enable_graph", False)


def read_call(method: str, args: tuple[Any, ...], kwargs: Arguments, normalize: Callable[[str], str]) -> Call:
    if method in ("get", "history"):
        key = args[0] if args else kwargs.get("memory_id")
        return Call(method, Effect.READ, objects=(ObjectId("memory", as_minted(id_text(key))),))
    user = _user_in(kwargs.get("filters")) or _user_in(kwargs)
    return Call(method, Effect.READ, (normalize(user),) if user else (), anybody=not user)


def twin_of(client: Any, screen: Screen) -> Any:
    own_class: Any = type(client)
    twin = object.__new__(_twin_class(own_class))
    twin.__dict__ = client.__dict__
    twin._quietus_behind = client, screen
    return twin


def _user_in(filters: object) -> str | None:
    user = filters.get("user_id") if isinstance(filters, dict | Mapping) else None
    return id_text(user) if user is not None and is_id(user) and user != "*" else None


class _Part(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, part: Any, client: Any, screen: Screen) -> None:
        super().__init__(part)
        self._self_client, self._self_screen = client, screen


class _Vectors(_Part):
    def get(self, vector_id: Any) -> Any:
        row = self.__wrapped__.get(vector_id=vector_id)
        return None if row and not self._self_shows(row) else row

    def list(self, *args: Any, **options: Any) -> Any:
        return [self._self_filled(self.__wrapped__.list, args, options)]

    def search(self, *args: Any, **options: Any) -> Any:
        return self._self_filled(self.__wrapped__.search, args, options)

    def keyword_search(self, *args: Any, **options: Any) -> Any:
        return self._self_filled(self.__wrapped__.keyword_search, args, options) or None

    def search_batch(self, *args: Any, **options: Any) -> Any:
        answers = self.__wrapped__.search_batch(*args, **options)
        return [[row for row in rows or () if self._self_shows(row)] for rows in answers]

    def _self_shows(self, row: Any) -> bool:
        key, payload = (row.get("id"), row.get("payload")) if isinstance(row, dict) else (row.id, row.payload)
        return not self._self_screen.hides_row(key, payload or {})

    def _self_filled(self, ask: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Return the rows that may be shown, asking for more while hidden ones take the others' places."""
        if (user := _user_in(options.get("filters"))) and self._self_screen.hides_person(user):
            return []
        name = "limit" if "limit" in options else "top_k"
        wanted = size = options.get(name)
        while True:
            rows = vectors.rows_in(ask(*args, **options)) or []
            shown = [row for row in rows if self._self_shows(row)]
            if not (wanted and size) or len(shown) >= wanted or len(rows) < size or size >= _WIDEST:
                return shown[:wanted]
            options = {**options, name: (size := min(size * _WIDENING, _WIDEST))}


class _History(_Part):
    def get_history(self, memory_id: str) -> Any:
        if not (versions := self.__wrapped__.get_history(memory_id)):
            return versions
        if row := self._self_client.vector_store.get(vector_id=memory_id):
            return [] if self._self_screen.hides_row(memory_id, row.payload or {}) else versions
        return [] if self._self_screen.hides_deleted(str(memory_id)) else versions

    def get_last_messages(self, session_scope: str, *args: Any, **options: Any) -> Any:
        """Return no turn if one of them may hold what is restricted: a reply repeats what it answers."""
        users: Collection[str | None] = scopes.users_in(session_scope) or [None]
        if any(map(self._self_screen.hides_any_of, users)):
            return []
        turns = self.__wrapped__.get_last_messages(session_scope, *args, **options)
        speakers = (str(name) for turn in turns if (name := turn.get("name")))
        return [] if any(map(self._self_screen.hides_speaker, speakers)) else turns


class _Graph(_Part):
    """Nothing says which memory a relation came from, so one restricted memory hides them all."""

    def search(self, query: Any, filters: Any, *args: Any, **options: Any) -> Any:
        return [] if self._self_hides(filters) else self.__wrapped__.search(query, filters, *args, **options)

    def get_all(self, filters: Any, *args: Any, **options: Any) -> Any:
        return [] if self._self_hides(filters) else self.__wrapped__.get_all(filters, *args, **options)

    def _self_hides(self, filters: Any) -> bool:
        return not (user := _user_in(filters)) or self._self_screen.hides_any_of(user)


_PARTS = {"vector_store": _Vectors, "_entity_store": _Vectors, "db": _History, "graph": _Graph}


@functools.cache
def _twin_class(own_class: Any) -> Any:
    def part(name: str, proxy: type[_Part]) -> property:
        def get(twin: Any) -> Any:
            client, screen = twin._quietus_behind
            return None if (real := getattr(client, name)) is None else proxy(real, client, screen)

        return property(get, lambda twin, value: setattr(twin._quietus_behind[0], name, value))

    members = {name: getattr(own_class, name) for name in ("__module__", "__qualname__", "__doc__")}
    members |= {name: part(name, proxy) for name, proxy in _PARTS.items()}
    members |= {"__slots__": ("_quietus_behind",), "__del__": lambda twin: None}
    return type(own_class)(own_class.__name__, (own_class,), members)
