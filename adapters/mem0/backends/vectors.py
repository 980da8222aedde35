"""Listing Mem0's vector stores to the end, and telling Quietus's control rows from data."""

import inspect
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime
from functools import cache
from itertools import islice
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Payloads = dict[str, dict[str, Any]]

CONTROL_HASH = "quietus-control"
"""Marks a control row. Every backend keeps `hash`, and Mem0 lets no caller set it."""
SEAL_MARKER = "5ea1ed00-0000-4000-8000-717569657475"
"""The id of the control row by which a sealed store names its ledger."""

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
PAGE = 1000
"""How many rows a scan of everyone's holds at a time."""
_FIRST_PAGE = 1000
_TELEMETRY_COLLECTION = "mem0migrations"
"""The `AsyncMemory` of 0.1.118 writes this name over its own collection's, in its settings."""
_ADDRESS = re.compile(
    r"host|port|ur[il]|path|endpoint|connection_string|contact_points|_name$|^db|namespace|keyspace"
)
_SECRET = re.compile(r"(?<=://)[^/]*@|\b(password|user)=('[^']*'|[^\s&]*)")


class Whole(NamedTuple):
    """All that a row holds."""

    vector: list[float]
    payload: dict[str, Any]


def listing(vector_store: Any, filters: dict[str, Any] | None, size: int = _FIRST_PAGE) -> Payloads:
    """Return every matching row, expired ones and control rows too.

    Mem0 has no offset, so a full page is asked for again with a larger size.
    """
    rows = page(vector_store, filters, size)
    while len(rows) >= size:
        size *= 8
        if not (rows := page(vector_store, filters, size)):
            raise ConnectionError("a full listing came back empty when it was asked for again, longer")
    return rows


def in_pages(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while page := list(islice(remaining, PAGE)):
        yield page


def of_subject(rows: Payloads, subject: str) -> Payloads:
    """Return the rows that name the subject, or nobody: a backend may leave the user out of its answer."""
    return {key: row for key, row in rows.items() if str(row.get("user_id", subject)) == subject}


def as_number(subject: str) -> int | None:
    """Return a subject id as an integer, if it is one. Older Mem0 stored a numeric id as a number."""
    return int(subject) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", subject) else None


def control_payload(user: str, now: datetime) -> dict[str, Any]:
    return {
        "user_id": user,
        "data": "",
        "hash": CONTROL_HASH,
        "created_at": now.isoformat(),
        "expiration_date": "1970-01-01",
    }


def is_control(row: dict[str, Any]) -> bool:
    return row.get("hash") == CONTROL_HASH and not row.get("data")


def without_controls(rows: Payloads) -> Payloads:
    return {key: row for key, row in rows.items() if not is_control(row)}


def cites(entity: dict[str, Any], memories: Collection[str]) -> bool:
    return any(each in memories for each in entity.get("linked_memory_ids") or ())


def address(provider: str, config: Any, collection: str | None = None) -> str:
    """Return the settings that locate the store, without credentials, which may change."""
    settings = {**vars(config), **getattr(getattr(config, "client", None), "init_options", {})}
    if collection and settings.get("collection_name") == _TELEMETRY_COLLECTION:
        settings["collection_name"] = collection
    if pool := settings.get("connection_pool"):
        settings["connection_string"] = getattr(pool, "conninfo", None)
    where = {
        name: _SECRET.sub("", str(value))
        for name, value in settings.items()
        if _ADDRESS.search(name) and value and isinstance(value, str | int | list)
    }
    return json.dumps([provider, where], sort_keys=True)


def page(vector_store: Any, filters: dict[str, Any] | None, size: int = _FIRST_PAGE) -> Payloads:
    kind: type = type(vector_store)
    answer = vector_store.list(filters=filters, **{size_argument(kind): size})
    return {str(row.id): row.payload or {} for row in rows_in(answer)}


@cache
def size_argument(kind: type) -> str:
    """Return the name by which a vector store takes the length of a listing. Version 2 renamed it."""
    methods = (method for each in kind.__mro__ if inspect.isfunction(method := vars(each).get("list")))
    names = (name for method in methods for name in inspect.signature(method).parameters)
    return next((name for name in names if name in ("top_k", "limit")), "top_k")


def rows_in(answer: Any) -> Any:
    return answer[0] if answer and isinstance(answer[0], list | tuple) else answer


def owner(payload: dict[str, Any] | None) -> str | None:
    owner = (payload or {}).get("user_id")
    return None if owner is None else str(owner)


def for_each(delete: Callable[[str], object], keys: Collection[str]) -> None:
    """Try every key, then raise the first error. A listing that lags may show a row that has gone."""
    errors = []
    for key in keys:
        try:
            delete(key)
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
