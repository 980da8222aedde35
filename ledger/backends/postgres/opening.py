"""Finding or making a ledger's schema, and granting a role its use.

The keys are always supplied. One made here would differ from host to host, and one kept in the
database would let whoever can edit the log sign it too.
"""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import psycopg
from psycopg.sql import SQL, Identifier, Literal

from ...errors import LedgerDownError, LedgerUnavailableError
from ...keys.key_set import KeySet
from ...keys.keyring import KeyKind, Keyring, supplied_keyrings
from ...location import PostgresUrl
from ...schema import SCHEMA_VERSION, TABLES
from ..protocol import Storage
from .database import PostgresDatabase
from .leases import Leases
from .session import Connection
from .slot_table import SlotTable

_TYPES = {"INTEGER": "BIGINT", "BLOB": "BYTEA", "TEXT": 'TEXT COLLATE "C"'}
_OWN_TABLES = """
CREATE TABLE slots (slot BIGINT PRIMARY KEY, held BYTEA NOT NULL);
CREATE TABLE leases (process TEXT PRIMARY KEY, renewed TIMESTAMPTZ NOT NULL, length INTERVAL NOT NULL);
"""
_GRANTS = """
REVOKE ALL ON ALL TABLES IN SCHEMA {schema} FROM {role};
GRANT USAGE ON SCHEMA {schema} TO {role};
GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {role};
GRANT INSERT ON entries, checkpoints, mentions TO {role};
GRANT UPDATE ON head TO {role};
GRANT UPDATE (version) ON ledger TO {role};
GRANT INSERT, UPDATE ON subjects, objects, slots TO {role};
GRANT INSERT, UPDATE, DELETE ON standing, unsettled, sealed, leases TO {role};
"""
_CAN_CHANGE = """
SELECT bool_or(has_table_privilege(pg_roles.oid, name, 'UPDATE, DELETE, TRUNCATE, TRIGGER'))
FROM pg_roles, unnest(ARRAY['entries', 'checkpoints', 'mentions']) AS name
WHERE pg_has_role(%s, pg_roles.oid, 'MEMBER')
"""
# A failed connection has no SQLSTATE, so a refusal that waiting will not end is known by its words.
_REFUSAL = re.compile(
    "authentication failed|no password supplied|does not exist|no such database|pg_hba|permission denied for"
    "|not permitted to log in|certificate"
)
_MAKING_LOCK = int.from_bytes(b"quietus")

logger = logging.getLogger("quietus")


def open_postgres(url: PostgresUrl, keys: Mapping[str, str], *, create: bool) -> Storage:
    key_set, database = key_set_for(url, keys), PostgresDatabase(url)
    with admin_transaction(database) as connection:
        if not has_ledger(connection, url):
            if not create:
                raise LedgerUnavailableError(
                    f"there is no ledger at {url}: check the URL, or run `quietus init`"
                )
            if make_tables(connection, url, key_set):
                note, lookup_key = key_set.initial_state()
                connection.execute("INSERT INTO ledger VALUES (%s, %s)", (SCHEMA_VERSION, lookup_key))
                connection.execute("INSERT INTO head VALUES (%s, 1)", (note,))
                logger.warning("Quietus made a new ledger at %s. Back it up: it holds your fences.", url)
    return Storage(
        database,
        key_set,
        SlotTable,
        Leases(database),
        lambda: True,
        partial(_knock, database),
        is_remote=True,
    )


def _knock(database: PostgresDatabase) -> None:
    with admin_transaction(database):
        pass


def grant_use(url: PostgresUrl, role: str) -> None:
    """Let a role use the ledger: it can append to the log, and neither change nor remove an entry."""
    with admin_transaction(PostgresDatabase(url)) as connection:
        owner = "SELECT pg_has_role(%s, nspowner, 'MEMBER') FROM pg_namespace WHERE nspname = %s"
        if connection.execute(owner, (role, url.schema)).fetchone() == (True,):
            raise LedgerUnavailableError(
                "this role owns the ledger, so it could change the log: name another"
            )
        connection.execute(SQL(_GRANTS).format(schema=Identifier(url.schema), role=Identifier(role)))
        if connection.execute(_CAN_CHANGE, (role,)).fetchone() != (False,):
            raise LedgerUnavailableError(
                "this role could change the log, through PUBLIC or a role that it belongs to: name another"
            )


def key_set_for(url: PostgresUrl, keys: Mapping[str, str]) -> KeySet:
    try:
        folder = url.keys
        rings = (
            {k: Keyring(k, folder / k.file, supplied=True) for k in KeyKind}
            if folder
            else supplied_keyrings(keys)
        )
    except OSError as error:
        raise LedgerUnavailableError(f"the keys for {url} cannot be read: {error}") from None
    if missing := [f"{kind.variable}_FILE" for kind in KeyKind if kind not in rings]:
        raise LedgerUnavailableError(
            f"a ledger on PostgreSQL needs the same keys on every host. Make them once with `quietus keygen "
            f"DIR`, then set {' and '.join(missing)}, or add keys=DIR to the URL"
        )
    return KeySet(rings)


@contextmanager
def admin_transaction(database: PostgresDatabase) -> Iterator[Connection]:
    """Yield a new connection, with one transaction open in the ledger's schema."""
    try:
        with database.connect() as connection, connection.transaction():
            connection.execute(
                SQL("SET LOCAL search_path = {}, pg_temp").format(Identifier(database.url.schema))
            )
            yield connection
    except psycopg.Error as error:
        is_down = isinstance(error, psycopg.OperationalError) and not _REFUSAL.search(str(error))
        kind = LedgerDownError if is_down else LedgerUnavailableError
        raise kind(database.failure("be opened", error)) from None


def has_ledger(connection: Connection, url: PostgresUrl) -> bool:
    """Return whether the schema has any table. A ledger that has lost some tables is never made anew."""
    query = "SELECT FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE nspname = %s"
    if connection.execute(query, (url.schema,)).fetchone() is None:
        return False
    if connection.execute("SELECT has_schema_privilege(%s, 'USAGE')", (url.schema,)).fetchone() != (True,):
        raise LedgerUnavailableError(
            f"this role may not use the ledger at {url}: its owner can run `quietus init --grant ROLE`"
        )
    return True


def make_tables(connection: Connection, url: PostgresUrl, key_set: KeySet) -> bool:
    """Make the schema and its tables, or return False if another host has just made them.

    The schema's comment names the origin of its keys, so that no two tenants can share keys.
    """
    connection.execute("SELECT pg_advisory_xact_lock(%s)", (_MAKING_LOCK,))
    if has_ledger(connection, url):
        return False
    schema, origin = Identifier(url.schema), key_set.signers[0].key.name
    users = "SELECT FROM pg_namespace WHERE obj_description(oid, 'pg_namespace') = %s AND nspname != %s"
    if connection.execute(users, (origin, url.schema)).fetchone() is not None:
        raise LedgerUnavailableError(f"these keys are another tenant's: make new ones for {url}")
    if connection.execute("SELECT FROM pg_namespace WHERE nspname = %s", (url.schema,)).fetchone() is None:
        connection.execute(SQL("CREATE SCHEMA {}").format(schema))
    connection.execute(SQL("COMMENT ON SCHEMA {} IS {}").format(schema, Literal(origin)))
    tables = re.sub("|".join(_TYPES), lambda word: _TYPES[word[0]], TABLES.format(clustered=""))
    connection.execute((tables + _OWN_TABLES).encode())
    return True
