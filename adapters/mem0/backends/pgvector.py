"""pgvector. Deleted rows stay in the tables' files, and samples of them in the planner's statistics.

`VACUUM FULL` reports success when it has skipped a table, and when it has copied dead rows that an older
transaction could still see. So the scrub checks each table's `relfrozenxid`, which the rewrite sets to the
oldest transaction whose deletes it had to keep.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ...scrub import ScrubPlan
from . import pgvector_marker, servers, vectors
from .base import Backend
from .servers import ScrubIncomplete

_PATIENCE_SECONDS = 10
"""For a lock, or for older transactions to end, unless the login has a `lock_timeout` of its own."""
_LOCK_NOT_AVAILABLE = "55P03"
_MADE_MEANWHILE = ("23505", "42P07", "42710")
"""What `CREATE TABLE IF NOT EXISTS` raises in the slower of two transactions."""
_STATISTICS = ("pg_catalog.pg_statistic", "pg_catalog.pg_statistic_ext_data")

_COLLECTION = "SELECT oid::regclass::text, relkind FROM pg_class WHERE oid = to_regclass(quote_ident(%s))"
_PARTITIONS = "SELECT relid::text FROM pg_partition_tree(%s::regclass) WHERE isleaf"
_OWNS_DATABASE = "SELECT pg_has_role(datdba, 'USAGE') FROM pg_database WHERE datname = current_database()"
_FILE = "SELECT pg_relation_filenode(%s::regclass)"
_NEW_TRANSACTION = "SELECT mod(txid_current(), 4294967296)::text"
_OLDER_TRANSACTIONS = """
SELECT count(*) FROM pg_stat_activity, age(%s::text::xid) AS ours
WHERE pid <> pg_backend_pid() AND backend_type IS DISTINCT FROM 'autovacuum worker'
    AND (age(backend_xid) >= ours OR (datname = current_database() AND age(backend_xmin) >= ours))
"""
_IS_CLEAN = "SELECT age(relfrozenxid) < age(%s::text::xid) FROM pg_class WHERE oid = %s::regclass"
# ANALYZE leaves an empty table's old statistics in place. No other transaction sees this row.
_ANALYZE = """
DO $quietus$ DECLARE filler uuid; BEGIN
    IF NOT EXISTS (SELECT FROM {table}) THEN
        INSERT INTO {table} (id) VALUES (md5(random()::text)::uuid) RETURNING id INTO filler;
    END IF;
    ANALYZE {table};
    DELETE FROM {table} WHERE id = filler;
END $quietus$
"""
_HELD_BACK = (
    "PostgreSQL keeps deleted rows for an older transaction, replication slot or standby. End it "
    "(see pg_stat_activity, pg_prepared_xacts and pg_replication_slots), and scrub again"
)
_REMAINS = {
    servers.WRITE_AHEAD_LOG: "Repeat `SELECT pg_switch_wal()`, a write and `CHECKPOINT` until each older "
    "file in pg_wal has been reused or removed, and expire the archived WAL.",
    servers.QUERY_LOG: "Delete the server's older log files. They can quote a failed or slow statement.",
    servers.SNAPSHOTS: "Expire older base backups and snapshots. A standby follows the scrub by itself.",
}
_STATISTICS_STEP = (
    "The planner's statistics keep samples of rows, and only the database's owner can rewrite them. "
    "Scrub as that owner, or have them run `VACUUM FULL pg_statistic, pg_statistic_ext_data` after the scrub."
)


class Pgvector(Backend):
    lists_exactly = mem0_deletes_all = True

    @property
    def keeps(self) -> Sequence[str]:
        return servers.ALL_STORAGE

    def listing(self, vector_store: Any, filters: dict[str, Any] | None) -> vectors.Payloads:
        """Mem0 makes a table at its first use, and the application may be doing so too."""
        try:
            return super().listing(vector_store, filters)
        except Exception as error:
            if _code_of(error) not in _MADE_MEANWHILE:
                raise
        return super().listing(vector_store, filters)

    def pages(self, vector_store: Any) -> Iterator[vectors.Payloads]:
        self.page(vector_store, 1)  # Mem0 makes the table at its first use.
        table, order = _name(vector_store), f"ORDER BY id LIMIT {vectors.PAGE}"
        after, last = ">=", "00000000-0000-0000-0000-000000000000"
        while True:
            with vector_store._get_cursor() as cursor:
                cursor.execute(f"SELECT id, payload FROM {table} WHERE id {after} %s {order}", (last,))
                rows = {str(key): payload or {} for key, payload in cursor.fetchall()}
            if not rows:
                return
            after, last = ">", next(reversed(rows))
            yield rows

    def vectors_of(self, vector_store: Any, ids: Collection[str]) -> Mapping[str, Any]:
        with vector_store._get_cursor() as cursor:
            query = f"SELECT id::text, vector::text FROM {_name(vector_store)} WHERE id = ANY(%s::uuid[])"
            cursor.execute(query, (list(ids),))
            return {key: json.loads(vector) for key, vector in cursor.fetchall()}

    def replace(self, vector_store: Any, rows: Mapping[str, vectors.Whole]) -> None:
        with vector_store._get_cursor(commit=True) as cursor:
            cursor.executemany(
                f"UPDATE {_name(vector_store)} SET vector = %s::vector, payload = %s::jsonb WHERE id = %s",
                [(json.dumps(vector), json.dumps(payload), key) for key, (vector, payload) in rows.items()],
            )

    def scrub_plan(self) -> ScrubPlan:
        vector_store, is_owner = self.client.vector_store, False
        if pgvector_marker.is_reachable(vector_store):
            with vector_store._get_cursor() as cursor:
                is_owner = _value(cursor, _OWNS_DATABASE)
        locks = "Every read and write of a table waits while that table is rewritten."
        if not is_owner:
            does = "Runs VACUUM FULL and ANALYZE on the tables of memories and entities."
            remains = {servers.DEAD_ROWS: _STATISTICS_STEP, **_REMAINS}
            return ScrubPlan(does, locks, (servers.INDEX_FILES,), remains)
        return ScrubPlan(
            "Runs VACUUM FULL on the tables of memories and entities, and renews the planner's statistics.",
            f"{locks} The database's other queries wait while its statistics are rewritten.",
            (servers.DEAD_ROWS, servers.INDEX_FILES),
            _REMAINS,
        )

    def scrub(self) -> None:
        with _maintenance(self.client.vector_store) as (cursor, patience):
            tables = [
                table for name in servers.collection_names(self.client) for table in _table(cursor, name)
            ]
            _rewrite(cursor, [part for table in tables for part in _parts(cursor, table)], patience)
            for table in tables:
                cursor.execute(_ANALYZE.format(table=table))
            if _value(cursor, _OWNS_DATABASE):
                _rewrite(cursor, _STATISTICS, patience)


@contextmanager
def _maintenance(vector_store: Any) -> Iterator[tuple[Any, float]]:
    """Yield a cursor outside any transaction, and for how many seconds it waits for a lock."""
    with vector_store._get_cursor() as cursor:
        connection = cursor.connection
        was, connection.autocommit = connection.autocommit, True
        own = int(_value(cursor, "SELECT setting FROM pg_settings WHERE name = 'lock_timeout'"))
        try:
            cursor.execute(f"SET lock_timeout = {own or _PATIENCE_SECONDS * 1000}")
            yield cursor, own / 1000 or _PATIENCE_SECONDS
        except Exception as error:
            if _code_of(error) == _LOCK_NOT_AVAILABLE:
                raise ScrubIncomplete(
                    "another transaction kept a table locked. End it (see pg_locks), and scrub again"
                ) from None
            raise
        finally:
            if not connection.closed:
                cursor.execute(f"SET lock_timeout = {own}")
                connection.autocommit = was


def _code_of(error: Exception) -> str | None:
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


def _name(vector_store: Any) -> str:
    """Return the collection's table, quoted for a statement that has parameters."""
    return '"{}"'.format(vector_store.collection_name.replace('"', '""').replace("%", "%%"))


def _table(cursor: Any, collection: str) -> list[str]:
    """Return the collection's quoted table, or nothing if Mem0 has not made it yet."""
    cursor.execute(_COLLECTION, (collection,))
    found = cursor.fetchall()
    if any(kind not in ("r", "p") for _, kind in found):
        raise ScrubIncomplete(f"{collection} is not a table. Run VACUUM FULL on the tables behind it")
    return [table for table, _ in found]


def _parts(cursor: Any, table: str) -> list[str]:
    cursor.execute(_PARTITIONS, (table,))
    return [part for (part,) in cursor.fetchall()] or [table]


def _rewrite(cursor: Any, tables: Sequence[str], patience: float) -> None:
    """Rewrite the tables without any row that has been deleted so far."""
    now = _value(cursor, _NEW_TRANSACTION)
    servers.wait_until(lambda: not _value(cursor, _OLDER_TRANSACTIONS, now), patience, _HELD_BACK)
    for table in tables:
        file = _value(cursor, _FILE, table)
        cursor.execute(f"VACUUM FULL {table}")
        if _value(cursor, _FILE, table) == file:
            raise ScrubIncomplete(f"PostgreSQL did not let this login rewrite {table}. Scrub as its owner")
        if not _value(cursor, _IS_CLEAN, now, table):
            raise ScrubIncomplete(_HELD_BACK)


def _value(cursor: Any, query: str, *values: str) -> Any:
    cursor.execute(query, values)
    return cursor.fetchone()[0]
