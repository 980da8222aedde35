"""Parsing the answers of a store whose format Quietus does not know in advance.

Only a plainly empty list counts as empty. Any other answer with content counts as data, and any other
answer without content proves nothing.
"""

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple
from uuid import UUID

from .calls import ObjectId, error_class
from .copies import Doubt, ReadResult

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_NOT_FOUND = re.compile("not ?found|no ?result|no ?such|does ?not ?exist", re.IGNORECASE)
_LISTS = ("results", "memories", "data", "items")
_HIT_LISTS = (*_LISTS, "edges", "nodes", "episodes")
_ERRORS = frozenset({"error", "errors", "detail", "warning", "warnings", "partial", "timed_out"})
_FLAGS = frozenset({"ok", "success"})
_STATES = _FLAGS | {"status", "status_code", "code"}
_GOOD_CODES = (0, 200, "ok", "success", "succeeded")
_ECHOES = frozenset(
    {
        "user_id",
        "subject_id",
        "page",
        "page_size",
        "per_page",
        "limit",
        "offset",
        "request_id",
        "took",
        "object",
    }
)


def read_listing(answer: Any) -> ReadResult:
    rows = _as_rows(answer)
    if rows is not None:
        return ReadResult(rows, _memory_ids(rows))
    if isinstance(answer, Mapping):
        return _read_envelope(answer)
    return ReadResult([answer], doubt=Doubt.STRANGE_ANSWER) if answer else ReadResult(doubt=Doubt.NO_ANSWER)


def objects_made(answer: Any) -> tuple[ObjectId, ...] | None:
    """Return the memories that an add's answer names, or None if the answer does not name them all."""
    if not isinstance(answer, list | tuple):
        # An answer with an id of its own is a row, whose lists are its columns, unless they are `results`.
        names = _LISTS if id_of(answer) is None else _LISTS[: isinstance(answer, Mapping)]
        inner = [each for name in names if isinstance(each := field_of(answer, name), list | Mapping)]
        lists = [each for each in inner if isinstance(each, list)]
        answer = lists[0] if lists else inner[:1] if inner and id_of(answer) is None else [answer]
    ids = [
        row if isinstance(row, UUID) or (isinstance(row, str) and _UUID.fullmatch(row)) else id_of(row)
        for row in answer
    ]
    return None if None in ids else tuple([ObjectId("memory", str(each)) for each in ids])


def read_fetched(answer: Any) -> Any:
    """Return the row in the answer to a request by id, or None if the answer says that there is none."""
    if not isinstance(answer, Mapping) or "id" in answer:
        return answer or None
    if lists := [rows for name in _LISTS if isinstance(rows := answer.get(name), list)]:
        return next(iter(lists[0]), None)
    return None if any(_NOT_FOUND.search(str(answer.get(key))) for key in _ERRORS) else answer or None


def says_not_found(error: Exception) -> bool:
    """Whether an error of a request by id means that there is no such row, as ORMs and SDKs say it."""
    named = f"{error_class(error)} {error}" if type(error) is ValueError else error_class(error)
    return (
        isinstance(error, LookupError)
        or named.endswith(" 404")
        or (not isinstance(error, OSError | ImportError) and bool(_NOT_FOUND.search(named)))
    )


def id_of(row: Any) -> Any:
    """Return a row's `id`, whether the row is a mapping or an object."""
    if isinstance(row, (dict, Mapping)):
        return row.get("id")
    return found if isinstance(found := getattr(row, "id", None), str | int | UUID) else None


class Hit(NamedTuple):
    id: str | None
    text: str | None
    subject: str | None


def hits_in(answer: Any) -> list[Hit] | None:
    """Return the hits in a list, an envelope around lists, or one row. None for any other answer."""
    if isinstance(answer, list | tuple):
        return [_hit(row) for row in answer]
    if lists := [rows for name in _HIT_LISTS if isinstance(rows := field_of(answer, name), list)]:
        return [_hit(row) for rows in lists for row in rows]
    return None if (hit := _hit(answer)).id is None else [hit]


def scores_in(answer: Any) -> dict[str, float | None]:
    """Return the score of each hit in a search's answer, by id and in the answer's order."""
    lists = [answer] if isinstance(answer, list | tuple) else (field_of(answer, name) for name in _HIT_LISTS)
    rows = [row for each in lists if isinstance(each, list | tuple) for row in each]
    scores = ((_hit(row).id, field_of(row, "score")) for row in rows)
    return {key: float(score) if isinstance(score, int | float) else None for key, score in scores if key}


def text_of(row: Any, *more_names: str) -> str | None:
    values = (field_of(row, name) for name in ("memory", "text", "content", "fact", *more_names))
    return next((value for value in values if isinstance(value, str)), None)


def _hit(row: Any) -> Hit:
    ids = (field_of(row, name) for name in ("id", "uuid", "uuid_"))
    subject = field_of(row, "user_id")
    found = next((str(each) for each in ids if each is not None), None)
    return Hit(found, text_of(row), None if subject is None else str(subject))


def field_of(row: Any, name: str) -> Any:
    return row.get(name) if isinstance(row, Mapping) else getattr(row, name, None)


def _read_envelope(answer: Mapping[Any, Any]) -> ReadResult:
    lists = {key: rows for key in _LISTS if (rows := _as_rows(answer.get(key))) is not None}
    if found := [row for rows in lists.values() for row in rows]:
        return ReadResult(found, _memory_ids(found))
    rest = {key: value for key, value in answer.items() if key not in lists and key not in _ECHOES}
    failed = any(rest.get(key) for key in _ERRORS) or not all(
        _is_good(key, rest[key]) for key in _STATES & rest.keys()
    )
    explained = _ERRORS | _STATES | ({"message"} if failed else set())
    if any(value for key, value in rest.items() if key not in explained):
        return ReadResult([answer], doubt=Doubt.STRANGE_ANSWER)
    return ReadResult() if lists and not failed else ReadResult(doubt=Doubt.NO_ANSWER)


def _is_good(key: str, state: Any) -> bool:
    """Return whether a status field reports success.

    `"ok": 1` and `"code": 0` do; `"ok": 0` and `"code": 1` do not.
    """
    if isinstance(state, bool):
        return state
    if key in _FLAGS:
        return bool(state == 1)
    return (state.lower() if isinstance(state, str) else state) in _GOOD_CODES


def _as_rows(value: Any) -> list[Any] | None:
    is_rows = isinstance(value, Sequence | Set | Iterator) and not isinstance(value, str | bytes | bytearray)
    return list(value) if is_rows else None


def _memory_ids(rows: Sequence[Any]) -> tuple[ObjectId, ...]:
    return tuple([ObjectId("memory", str(found)) for found in map(id_of, rows) if found is not None])
