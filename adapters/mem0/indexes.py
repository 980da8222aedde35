"""Indexes on Mem0's history file, so that finding one subject's rows does not read everyone's.

An index leaves stale copies of its keys, so no key is an id: each is a few characters or a small hash of one.
Every query here is right without its index, which a file gets once it is large.
"""

import json
import sqlite3
from collections.abc import Collection

LARGE = 200
"""The number of rows from which an index, or a record of what has been read, pays."""
AMONG = "IN (SELECT value FROM json_each(?1))"


def key_of(column: str) -> str:
    """Return SQL for a row's id in lower case and without hyphens."""
    return f"lower(replace(coalesce({column}, ''), '-', ''))"


def prefix_of(column: str) -> str:
    return f"substr({key_of(column)}, 1, 8)"


def _bucket_of(scope: str) -> str:
    """Return SQL for a hash of the user that ends a scope: -1 if it can be read as more than one."""
    user = f"substr({scope}, instr({scope}, 'user_id=') + 8)"
    places = enumerate((*range(1, 9), *range(-8, 0)), 1)
    total = " + ".join(f"coalesce(unicode(substr({user}, {at}, 1)), 0) * {31**n % 4093}" for n, at in places)
    return (
        f"CASE WHEN instr({scope}, char(0)) OR instr({user}, 'user_id=') THEN -1 "
        f"WHEN instr({scope}, 'user_id=') THEN ({total}) % 4093 END"
    )


OF_MEMORIES = (
    f"{prefix_of('memory_id')} IN (SELECT {prefix_of('value')} FROM json_each(?1)) AND memory_id {AMONG}"
)
"""A condition on the history, whose parameter is a JSON list of memory ids."""
OF_USER = (
    f"{_bucket_of('session_scope')} IN (-1, {_bucket_of('?1')}, {_bucket_of('?2')}) "
    "AND (instr(session_scope, ?1) OR instr(session_scope, ?2))"
)
"""A condition on the messages, whose parameters are `user_id=` and an id, as it is and escaped."""
OF_SPEAKER = "name IS NOT NULL AND length(name) >= length(?1) AND instr(name, ?1)"
"""A condition on the messages, whose parameter is a name that theirs contains."""
_INDEXES = {
    "quietus_by_speaker": "messages (length(name)) WHERE name IS NOT NULL",
    "quietus_by_memory": f"history ({prefix_of('memory_id')})",
    "quietus_by_user": f"messages ({_bucket_of('session_scope')})",
    "quietus_by_mark": "quietus_marks (mark)",
}


def is_large(connection: sqlite3.Connection) -> bool:
    query = "SELECT 1 FROM history UNION ALL SELECT 1 FROM messages LIMIT 1 OFFSET ?"
    return bool(connection.execute(query, (LARGE,)).fetchall())


def create(connection: sqlite3.Connection) -> None:
    """Give a large file the indexes that it lacks, each in a transaction of its own."""
    names = {row[0] for row in connection.execute("SELECT name FROM sqlite_master")}
    missing = {name: on for name, on in _INDEXES.items() if name not in names and on.split()[0] in names}
    if missing and is_large(connection):
        for name, on in missing.items():
            connection.execute(f"CREATE INDEX IF NOT EXISTS {name} ON {on}")


def live(connection: sqlite3.Connection, ids: Collection[str]) -> set[str]:
    """Return those of these memories and turns that have a row."""
    query = (
        f"SELECT memory_id FROM history WHERE {OF_MEMORIES} UNION SELECT id FROM messages WHERE id {AMONG}"
    )
    return {row[0] for row in connection.execute(query, (json.dumps([*ids]),))}
