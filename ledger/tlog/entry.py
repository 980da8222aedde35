"""A log entry: canonical JSON (RFC 8785) that holds nothing personal.

Entries use ASCII keys, strings, booleans, null and small integers only. On that subset, sorted
compact JSON is the canonical form.

The ledger gives six fields a meaning, and keeps a table in step with each:

- `subjects` and `derives_from` index the entry under those references.
- `sets` and `clears` name facts, such as a fence, that this entry begins or ends.
- `"type": "write"` is unsettled until another entry's `settles` gives its index.
"""

import functools
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import orjson

from ..errors import NotGenuineError

ENTRY_VERSION = 1


def canonical(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def require_canonical(value: object) -> None:
    """Raise for a value outside the subset, which `canonical` might not encode as RFC 8785 does."""
    pending = [value]
    for each in pending:
        if isinstance(each, str) or each is None:
            continue
        if isinstance(each, (list, tuple)):
            pending += each
        elif isinstance(each, dict):
            if not "".join(each).isascii():
                raise TypeError("an entry's keys must be ASCII text")
            pending += each.values()
        elif not (isinstance(each, int) and abs(each) < 2**53):
            raise TypeError(f"an entry holds text, booleans and small integers, not a {type(each).__name__}")


def mentioned(fields: Mapping[str, Any]) -> set[str]:
    """Return the references that an entry is indexed under."""
    return {*fields.get("subjects", ()), *fields.get("derives_from", ())}


def timestamp(moment: datetime | None = None) -> str:
    """Return the moment, or now, as RFC 3339 in UTC. The width is fixed, so text order is time order."""
    if moment:
        return moment.astimezone(UTC).isoformat(timespec="milliseconds")[:23] + "Z"
    second, millisecond = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{_second(second)}.{millisecond:03}Z"


@functools.lru_cache(1)
def _second(since_epoch: int) -> str:
    return datetime.fromtimestamp(since_epoch, UTC).isoformat()[:19]


def parse_fields(index: int, body: bytes) -> dict[str, Any]:
    try:
        fields = orjson.loads(body)
    except orjson.JSONDecodeError:
        fields = None
    if not (isinstance(fields, dict) and "v" in fields and "type" in fields and "at" in fields):
        raise NotGenuineError(f"entry {index} is not a Quietus entry")
    if fields["v"] != ENTRY_VERSION:
        raise NotGenuineError(f"entry {index} has a newer format than this Quietus reads: upgrade it")
    return fields


@dataclass(frozen=True, slots=True)
class Entry:
    index: int
    fields: Mapping[str, Any]

    @classmethod
    def parse(cls, index: int, body: bytes) -> "Entry":
        return cls(index, parse_fields(index, body))

    @property
    def type(self) -> str:
        return str(self.fields["type"])

    @property
    def at(self) -> datetime:
        return datetime.fromisoformat(self.fields["at"])

    @property
    def subjects(self) -> list[str]:
        return list(self.fields.get("subjects", ()))

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.fields.get(name, default)
