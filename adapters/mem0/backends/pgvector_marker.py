"""A random id kept beside a pgvector table, which tells apart two stores that have one address.

Two logins may reach two schemas through their `search_path`. The id is in a table of its own in the
collection's schema, where Mem0 neither reads it nor drops it in a reset.
"""

import secrets
from typing import Any

_CONNECT_SECONDS = 3

# Through a view or under row security, each login may see other rows of one table: no id stands for those.
_SCHEMA = """
SELECT relnamespace::regnamespace::text, (
    SELECT has_table_privilege(marker.oid, 'SELECT') FROM pg_class marker
    WHERE marker.relnamespace = collection.relnamespace AND marker.relname = 'quietus_marker'
)
FROM pg_class collection
WHERE oid = to_regclass(quote_ident(%s)) AND relkind IN ('r', 'p') AND NOT row_security_active(oid)
"""
# One statement, so the table never exists without its row. Of two replicas that race, the first wins.
_CREATE = """
DO $quietus$ BEGIN
    CREATE TABLE {schema}.quietus_marker AS SELECT '{id}'::text AS id;
    GRANT SELECT ON {schema}.quietus_marker TO PUBLIC;
EXCEPTION WHEN duplicate_table OR duplicate_object OR unique_violation
    OR insufficient_privilege OR read_only_sql_transaction THEN NULL;
END $quietus$
"""


def is_reachable(vector_store: Any) -> bool:
    """Whether the server answers soon. Mem0's pool would keep `wrap()` waiting for half a minute."""
    pool = vector_store.connection_pool
    try:
        if hasattr(pool, "connection"):
            with pool.connection(timeout=_CONNECT_SECONDS):
                pass
    except Exception:
        return False
    return True


def establish(vector_store: Any) -> str | None:
    """Return the store's marker, and make it if there is none. None if this login can do neither."""
    for _ in range(2):  # Mem0's own `CREATE TABLE IF NOT EXISTS` fails in the replica that loses a race.
        try:
            if hasattr(vector_store, "_ensure_collection"):  # Before 2.0.5, Mem0 makes the table at once.
                vector_store._ensure_collection()
            schema, readable = _schema(vector_store)
            if schema and readable is None:
                with vector_store._get_cursor(commit=True) as cursor:
                    cursor.execute(_CREATE.format(schema=schema, id=secrets.token_hex(16)))
                return read(vector_store)
            return _select(vector_store, schema) if readable else None
        except Exception:
            continue
    return None


def read(vector_store: Any) -> str | None:
    schema, readable = _schema(vector_store)
    return _select(vector_store, schema) if readable else None


def _schema(vector_store: Any) -> tuple[str, bool | None]:
    """Return the collection's quoted schema, and whether its marker can be read: None if it has none."""
    with vector_store._get_cursor() as cursor:
        cursor.execute(_SCHEMA, (vector_store.collection_name,))
        schema, readable = cursor.fetchone() or ("", None)
    return schema, readable


def _select(vector_store: Any, schema: str) -> str | None:
    """The names of the database and the schema are part of the marker, because a copy is another store."""
    with vector_store._get_cursor() as cursor:
        cursor.execute(f"SELECT min(id), current_database() FROM {schema}.quietus_marker")
        found, database = cursor.fetchone()
    return f"{found}/{database}/{schema}/{vector_store.collection_name}" if found else None
