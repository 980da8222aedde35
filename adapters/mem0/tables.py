"""The tables of a history file that Quietus reads, and puts triggers on."""

import sqlite3

_MESSAGES = "id TEXT PRIMARY KEY, session_scope TEXT, role TEXT, content TEXT, name TEXT, created_at DATETIME"
_COLUMNS = {
    "history": "id, memory_id, old_memory, new_memory, event, created_at, updated_at",
    "messages": "id, session_scope, role, content, created_at",
}


def require(connection: sqlite3.Connection) -> None:
    """Raise unless the file has the known columns: a trigger on any other would make Mem0's writes fail.

    Before version 2, Mem0 has no table of chat turns. The file gets an empty one, as an upgrade would make
    it, since a newer Mem0 may begin to use the same file at any moment.
    """
    for table, columns in _COLUMNS.items():
        if table == "messages":
            connection.execute(f"CREATE TABLE IF NOT EXISTS messages ({_MESSAGES})")
        connection.execute(f"SELECT {columns} FROM {table} LIMIT 0").fetchall()
