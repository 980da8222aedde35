"""The ledger's tables, and the SQL interface that both databases provide."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

SCHEMA_VERSION = 1
"""Of a new ledger."""
SCHEMA_WITH_SEALS = 2
"""The same tables. The number keeps out the releases that would write in the clear to a sealed store."""
SCHEMA_WITH_RESTRICTIONS = NEWEST_SCHEMA = 3
"""The same again. It keeps out releases that ignore restrictions, subject fields, scopes or approvals."""
SEAL_FACTS = "seal"

TABLES = """
CREATE TABLE ledger (version INTEGER NOT NULL, lookup_key BLOB NOT NULL);

-- The latest signed checkpoint, and the first key slot that nobody has claimed.
CREATE TABLE head (checkpoint TEXT NOT NULL, next_slot INTEGER NOT NULL);

-- `hashes` is the leaf's hash, then that of each subtree which this leaf completes.
CREATE TABLE entries (idx INTEGER PRIMARY KEY, body BLOB NOT NULL, hashes BLOB NOT NULL);

-- The checkpoint that a certified entry was issued under.
CREATE TABLE checkpoints (idx INTEGER PRIMARY KEY, checkpoint TEXT NOT NULL);

-- These three follow from the entries, and verification derives them again. `standing` holds the facts.
CREATE TABLE standing (name TEXT PRIMARY KEY, idx INTEGER NOT NULL) {clustered};
CREATE TABLE unsettled (idx INTEGER PRIMARY KEY);
CREATE TABLE mentions (subject TEXT, idx INTEGER, PRIMARY KEY (subject, idx)) {clustered};

-- These three hold what must be able to disappear: keys' slots, and text sealed under those keys.
CREATE TABLE subjects (subject TEXT PRIMARY KEY, content_slot INTEGER, locator_slot INTEGER) {clustered};
CREATE TABLE sealed (subject TEXT, name TEXT, value BLOB NOT NULL, PRIMARY KEY (subject, name)) {clustered};
CREATE TABLE objects (
    object TEXT, place TEXT, subject TEXT, origin TEXT, sealed_id BLOB,
    PRIMARY KEY (object, place, subject)
) {clustered};
CREATE INDEX objects_of_subject ON objects (subject);
"""


Query = tuple[str, tuple[Any, ...]]
"""A statement and its parameters."""


class Rows(Protocol):
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...


class Fetched:
    """Rows that are already in memory."""

    def __init__(self, rows: list[Any]) -> None:
        self._rows = rows

    def fetchone(self) -> Any:
        return self._rows[0] if self._rows else None

    def fetchall(self) -> list[Any]:
        return self._rows


class Sql(Protocol):
    """An open transaction. Parameters are written `?`."""

    def execute(self, statement: str, parameters: Sequence[Any] = ..., /) -> Rows: ...
    def executemany(self, statement: str, parameters: Iterable[Sequence[Any]], /) -> object: ...


def marks(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))
