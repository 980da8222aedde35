"""What a subclass's own `add`, `delete` and `delete_all` may do: each may change the id that it is given.

An erasure calls an overriding delete, which may clear a cache. It calls it on a twin of the client, which has
the same attributes and can reach only the rows being erased.
"""

import functools
import inspect
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any, NamedTuple

from ..backends import vectors

_PARTS = ("vector_store", "entity_store", "_entity_store", "db", "enable_graph")


class OutOfReachError(Exception):
    """An override asked a part for something that may touch other people's rows."""


class OverriddenAdd(NamedTuple):
    began: datetime | None
    messages: Any

    def texts(self) -> list[Any]:
        messages = self.messages if isinstance(self.messages, list) else [self.messages]
        return [each.get("content") if isinstance(each, dict) else each for each in messages]

    def made(self, answer: Any, rows: vectors.Payloads) -> vectors.Payloads:
        """Return the rows that this call may have made, of those that its answer names."""
        results = answer.get("results") if isinstance(answer, dict) else answer
        named = [each for each in results if isinstance(each, dict)] if isinstance(results, list) else []
        added = {str(each.get("id")) for each in named if each.get("event") == "ADD"}
        return {
            key: row
            for key, row in rows.items()
            if (key in added if added else self.may_have_written(row.get("created_at")))
        }

    def may_have_written(self, created_at: object) -> bool:
        try:
            return not self.began or datetime.fromisoformat(str(created_at)) >= self.began
        except (TypeError, ValueError):
            return True


def mem0s_class(client: Any) -> Any:
    return next(each for each in client.__class__.__mro__ if each.__module__.partition(".")[0] == "mem0")


def mem0s_own(client: Any, method: str) -> Callable[..., Any]:
    return functools.partial(getattr(mem0s_class(client), method), client)


def confined(client: Any, method: str, ids: Collection[str]) -> Callable[..., Any] | None:
    """Return the override, able to reach only these memories. None if it is bound to the client itself."""
    if method in vars(client) or not inspect.ismethod(getattr(client, method)):
        return None
    own_class: Any = type(client)
    twin = object.__new__(_twin_class(own_class))
    twin.__dict__ = client.__dict__
    twin._quietus_parts = {
        "vector_store": _Rows(client.vector_store, ids),
        "entity_store": _Rows(None, ()),  # The erasure purges the entities itself.
        "_entity_store": None,
        "enable_graph": False,  # And the graph too.
        "db": _History(client.db, ids),
    }
    override: Callable[..., Any] = getattr(twin, method)
    return override


@functools.cache
def _twin_class(own_class: Any) -> Any:
    def part(name: str) -> property:
        return property(lambda twin: twin._quietus_parts[name])

    members = {name: part(name) for name in _PARTS}
    return type(own_class)(
        own_class.__name__,
        (own_class,),
        {**members, "__slots__": ("_quietus_parts",), "__del__": lambda twin: None},
    )


class _Confined:
    def __init__(self, part: Any, ids: Collection[str]) -> None:
        self._part, self._ids = part, ids

    def __getattr__(self, name: str) -> Any:
        if isinstance(value := getattr(self._part, name, None), str | int):
            return value
        raise OutOfReachError(name)


class _Rows(_Confined):
    def list(self, *args: Any, **options: Any) -> Any:
        answer = self._part.list(*args, **options) if self._ids else []
        return [[row for row in vectors.rows_in(answer) if str(row.id) in self._ids]]

    def get(self, vector_id: str) -> Any:
        return self._part.get(vector_id=vector_id) if str(vector_id) in self._ids else None

    def delete(self, vector_id: str) -> None:
        if str(vector_id) in self._ids:
            self._part.delete(vector_id=vector_id)


class _History(_Confined):
    def add_history(self, memory_id: str, *args: Any, **options: Any) -> None:
        if str(memory_id) in self._ids:
            self._part.add_history(memory_id, *args, **options)

    def get_history(self, memory_id: str) -> Any:
        return self._part.get_history(memory_id)
