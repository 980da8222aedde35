"""Counting, in a history file, the rows that were deleted without being zeroed.

Nothing is known of such a row, so no search can find it, and only a rewrite removes it. A trigger in the
file counts every delete, by whichever program. A connection that zeroes takes its own off the count.
"""

import sqlite3

_TABLES = ("history", "messages")
_COUNTER = "CREATE TABLE IF NOT EXISTS quietus_deletes AS SELECT 0 AS unzeroed"
_CHANGE = "UPDATE quietus_deletes SET unzeroed = unzeroed + {}"


def discount_own(connection: sqlite3.Connection) -> None:
    """Take this connection's deletes off the count, for as long as it has `secure_delete` on."""
    connection.execute(_COUNTER)
    connection.execute("SELECT * FROM pragma_secure_delete").fetchall()  # Fail now, and not in a delete.
    for table in _TABLES:
        connection.execute(
            f"CREATE TEMP TRIGGER IF NOT EXISTS quietus_zeroed_{table} AFTER DELETE ON main.{table} "
            f"WHEN (SELECT secure_delete FROM pragma_secure_delete) = 1 BEGIN {_CHANGE.format(-1)}; END"
        )


def take_unzeroed(connection: sqlite3.Connection) -> bool:
    """Return whether a row may have been deleted unzeroed since the last call, and count anew."""
    connection.execute(_COUNTER)
    query = "SELECT count(*) FROM sqlite_master WHERE type = 'trigger' AND name GLOB 'quietus_deleted_*'"
    was_counted = connection.execute(query).fetchone() == (len(_TABLES),)
    for table in () if was_counted else _TABLES:
        connection.execute(
            f"CREATE TRIGGER IF NOT EXISTS quietus_deleted_{table} AFTER DELETE ON {table} "
            f"BEGIN {_CHANGE.format(1)}; END"
        )
    changed = connection.execute("UPDATE quietus_deletes SET unzeroed = 0 WHERE unzeroed != 0").rowcount
    return bool(changed) or not was_counted
